"""What a live store refuses, so that its work stays bounded."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector import budget
from causaltrace_collector.analysis.causality import shared_ids
from causaltrace_collector.sparse import joined
from causaltrace_collector.store.identity import Mask, TraceIds, first_copies, kept
from causaltrace_collector.store.protocol import Refused
from causaltrace_collector.table import CORE, HostSource

MAX_TRACE_SPANS = 200_000
# Of each, in an hour. Browsers and phones do not count as hosts: they would crowd out the servers.
MAX_HOSTS = MAX_SERVICES = 10_000
MAX_PODS = 100_000
_NAME_MEMORY_NS = 3600 * 10**9

TOO_MANY_SPANS = f"its trace already has {MAX_TRACE_SPANS:,} spans"
TOO_MANY_HOSTS, TOO_MANY_SERVICES, TOO_MANY_PODS = (
    f"its {what} is new, and {most:,} others have sent spans in the last hour"
    for what, most in (("host", MAX_HOSTS), ("service", MAX_SERVICES), ("pod", MAX_PODS))
)

IDENTIFYING = pa.schema(CORE.field(name) for name in shared_ids.READ)
# Reads those columns of some traces, as `Store.traces` does.
Stored = Callable[[Sequence[int], pa.Schema], pa.Table]

_BUCKET_BITS = 16


class Names:
    """The names that were heard in the last hour, up to a number."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._seen_ns: OrderedDict[str, int] = OrderedDict()  # the longest silent first

    def strangers(self, names: Iterable[str], now_ns: int) -> list[str]:
        """Remember the names, and return those for which there is no room."""
        strangers = []
        with self._lock:
            for name in names:
                if self._seen_ns.pop(name, None) is None and len(self._seen_ns) >= self._most:
                    if now_ns - next(iter(self._seen_ns.values())) < _NAME_MEMORY_NS:
                        strangers.append(name)
                        continue
                    self._seen_ns.popitem(last=False)
                self._seen_ns[name] = now_ns
        return strangers


class Limits:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._names = {
            "host": (Names(MAX_HOSTS), TOO_MANY_HOSTS),
            "service": (Names(MAX_SERVICES), TOO_MANY_SERVICES),
            "pod": (Names(MAX_PODS), TOO_MANY_PODS),
        }
        self._full = TraceIds.from_ints([])
        # Spans by a hash of their trace. No trace can have had more than its bucket.
        self._buckets = np.zeros(2**_BUCKET_BITS, np.int64)
        # That leaves out what came before a restart, or to other collectors. So a trace is also
        # counted in the store whenever these have grown by a tenth of the limit.
        self._uncounted = np.zeros(2**_BUCKET_BITS, np.int64)
        self._admitted = 0

    def close_traces(self, full: TraceIds) -> None:
        """Refuse all further spans of these traces."""
        with self._lock:
            self._full += full[~full.among(self._full)]

    def admit(
        self, spans: pa.Table, now_ns: int, stored: Stored | None = None
    ) -> tuple[pa.Table, Refused]:
        """With `stored`, a trace is cut at its limit without waiting for a fold to count it."""
        refused: Refused = {}
        admitted = np.ones(len(spans), np.bool_)
        if not len(spans):
            return spans, refused
        traces = TraceIds.of(spans)
        if len(self._full):
            admitted = ~traces.among(self._full)
        if stored:
            self._cut_long_traces(spans, traces, admitted, stored)
        if not admitted.all():
            refused[TOO_MANY_SPANS] = np.flatnonzero(~admitted)
        servers = spans["host_source"].to_numpy() != HostSource.DEVICE
        for name, (names, reason) in self._names.items():
            counted = admitted & servers if name == "host" else admitted
            heard = pc.unique(kept(spans.select([name]), counted)[name]).to_pylist()
            if strangers := names.strangers(filter(None, heard), now_ns):
                strange = counted & pc.is_in(spans[name], pa.array(strangers)).to_numpy()
                refused[reason] = np.flatnonzero(strange)
                admitted = admitted & ~strange
        return kept(spans, admitted), refused

    def _cut_long_traces(
        self, spans: pa.Table, traces: TraceIds, admitted: Mask, stored: Stored
    ) -> None:
        """Unmark the rows that would take a trace past the limit. A copy of a span adds nothing."""
        buckets = (traces.keys >> np.uint64(64 - _BUCKET_BITS)).astype(np.intp)
        with self._lock:
            # Ordinary traffic fills every bucket in the end, and then each would look suspect.
            if self._admitted > len(self._buckets) * (MAX_TRACE_SPANS // 20):
                self._buckets[:] = self._uncounted[:] = self._admitted = 0
            self._admitted += len(buckets)
            for counts in self._buckets, self._uncounted:
                np.add.at(counts, buckets, 1)
            due = self._uncounted[buckets] > MAX_TRACE_SPANS // 10
            suspect = admitted & (due | (self._buckets[buckets] > MAX_TRACE_SPANS))
        for key in np.unique(traces.keys[suspect]):
            rows = np.flatnonzero(traces.keys == key)
            trace_id = traces[rows[:1]].to_ints()[0]
            with budget.essential("count"):
                before = stored([trace_id], IDENTIFYING)
            both = joined([before, spans.select(IDENTIFYING.names).take(rows)], IDENTIFYING)
            new = first_copies(both)[len(before) :]
            admitted[rows[new & (len(before) + np.cumsum(new) > MAX_TRACE_SPANS)]] = False
            with self._lock:
                bucket = buckets[rows[0]]
                self._buckets[bucket] = max(self._buckets[bucket], len(before) + new.sum())
                self._uncounted[bucket] = 0
            if len(before) >= MAX_TRACE_SPANS:
                self.close_traces(TraceIds.from_ints([trace_id]))
