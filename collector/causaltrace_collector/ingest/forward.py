"""Passes every stored span on, in corrected time.

The store is the queue: spans go out in order of arrival, and a cursor is saved after each request.
So an outage or a restart loses nothing. Only a request whose answer was lost is sent again.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import numpy.typing as npt
import prometheus_client
import pyarrow as pa

from causaltrace_collector import budget, table
from causaltrace_collector.analysis.arrays import Words
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.shared_ids import DISTINGUISHING, in_context
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.analysis.shapes import Notice
from causaltrace_collector.formats.encode import to_protobuf
from causaltrace_collector.ingest.target import Target, TargetDown, TargetRefuses
from causaltrace_collector.store.identity import TraceIds, among
from causaltrace_collector.store.protocol import Store

log = logging.getLogger(__name__)

Shifts = npt.NDArray[np.int64]

_STATE = "forward"
_ORDER = ("arrived_ns", "trace_hi", "trace_lo", "span_id", *DISTINGUISHING)
_WINDOW_SPANS = 20_000
_REQUEST_SPANS = 2_000
# Many receivers take no more than this in one request.
_REQUEST_BYTES = 4 * 2**20
_LONGEST_PAUSE_S = 30
# For the memory budget. The spans are held as they were read, sorted, and partly encoded.
_COPIES = 3
_CORRECTING_BYTES_PER_SPAN = 1_000
_ARRIVALS = """
    SELECT arrived_ns, count(*) AS arrivals FROM spans WHERE arrived_ns <= $until
    GROUP BY arrived_ns ORDER BY arrived_ns LIMIT 100000
"""
_ANY_UNTIL = "SELECT 1 FROM spans WHERE arrived_ns <= $until LIMIT 1"


class Cursor(msgspec.Struct, frozen=True):
    """Sent: all that arrived up to `after_ns`, and the first `further` spans to arrive after it."""

    after_ns: int
    further: int = 0


class _Interrupted(Exception):
    """This collector is stopping, or no longer leads."""


class Forwarder:
    def __init__(
        self,
        store: Store,
        fleet: Callable[[], Fleet],
        target: Target,
        delay_ns: int,
        registry: prometheus_client.CollectorRegistry,
    ) -> None:
        self._store = store
        self._fleet = fleet
        self._target = target
        self._delay_ns = delay_ns
        self._stopping = threading.Event()
        self._trouble: str | None = None
        self._failures = 0
        self._resume_at = 0.0
        self._rejected = self._expired = 0
        # How many spans were due when the store was last asked, by arrival time.
        self._due: dict[int, int] = {}
        self._spans = prometheus_client.Counter(
            "causaltrace_forwarded_spans", "Spans passed on.", ["outcome"], registry=registry
        )
        prometheus_client.Gauge(
            "causaltrace_forward_up", "0 while the target takes nothing.", registry=registry
        ).set_function(lambda: self._trouble is None)
        self._cursor = Cursor(0)
        if store.load(_STATE) is None:
            self._save(Cursor(store.settled_ns()))

    def forward(self) -> None:
        """Send all that is due, unless the target is down."""
        if time.monotonic() < self._resume_at or not self._store.lead():
            return
        try:
            self._cursor = msgspec.json.decode(self._store.load(_STATE) or b"", type=Cursor)
            with contextlib.suppress(_Interrupted):
                for commits in self._windows(self._cursor.after_ns):
                    budget.in_parts("forward", commits, self._forward)
        except TargetDown as down:
            if not self._trouble:
                log.warning("The --forward target is down: %s. Spans wait in the store.", down)
            pause_s = max(down.retry_after_s, 2 ** min(self._failures, 10) / 2)
            self._resume_at = time.monotonic() + min(pause_s, _LONGEST_PAUSE_S)
            self._trouble, self._failures = str(down), self._failures + 1

    def stop(self) -> None:
        """Make `forward` return after its current request."""
        self._stopping.set()

    def notices(self) -> list[Notice]:
        notices = []
        if trouble := self._trouble:
            text = f"The --forward target takes nothing: {trouble}."
            remedy = "Spans wait until it is back, or until retention removes them."
            notices.append(Notice(code="forward_down", count=1, hosts=[], text=text, remedy=remedy))
        if count := self._rejected:
            text = f"Spans that the --forward target rejected: {count:,}."
            remedy = "They are still stored here. The target's log should say why."
            notices.append(
                Notice(code="forward_rejected", count=count, hosts=[], text=text, remedy=remedy)
            )
        if count := self._expired:
            text = f"Spans that expired before they could be forwarded: {count:,}."
            remedy = "Raise --retention or --max-disk, so that spans outlast the target's outages."
            notices.append(
                Notice(code="forward_expired", count=count, hosts=[], text=text, remedy=remedy)
            )
        return notices

    def _forward(self, commits: list[int]) -> None:
        """Send the spans from the cursor to the last of these arrival times."""
        parts = []
        for part in self._store.arrived_between(self._cursor.after_ns, commits[-1]):
            budget.charge(_COPIES * part.nbytes)
            parts.append(part)
        if parts:
            # An order that compaction and restarts do not change.
            spans = pa.concat_tables(parts).sort_by([(name, "ascending") for name in _ORDER])
            arrivals = spans["arrived_ns"].to_numpy()
            shift_ns = self._shifts(spans.select(table.CORE.names))
            sent = self._cursor.further
            while sent < len(spans):
                sent += self._send(spans[sent:], shift_ns[sent:])
                if sent < len(spans):
                    first = int(np.searchsorted(arrivals, arrivals[sent]))
                    self._advance(Cursor(int(arrivals[sent]) - 1, sent - first))
        self._advance(Cursor(commits[-1]))

    def _advance(self, cursor: Cursor) -> None:
        self._save(cursor)
        if self._trouble:
            log.info("Forwarding again")
        self._trouble, self._failures = None, 0
        if self._stopping.is_set() or not self._store.lead():
            raise _Interrupted

    def _windows(self, after_ns: int) -> Iterator[list[int]]:
        """The arrival times that are due, in runs that hold a bounded number of spans."""
        due_ns = min(self._store.settled_ns(), self._store.now_ns() - self._delay_ns)
        with budget.essential("forward"):
            commits = self._store.select(_ARRIVALS, {"until": due_ns}, after_ns=after_ns)
        due = dict(zip(*commits.to_pydict().values(), strict=True))
        self._note_expired(after_ns, min(due, default=due_ns + 1))
        self._due, window, held = due, [], 0
        for arrived_ns, count in due.items():
            window.append(arrived_ns)
            if (held := held + count) >= _WINDOW_SPANS:
                yield window
                window, held = [], 0
        if window:
            yield window

    def _note_expired(self, sent_ns: int, kept_ns: int) -> None:
        """Count the spans that were due, between the last that was sent and the first kept."""
        count = sum(n for at_ns, n in self._due.items() if sent_ns < at_ns < kept_ns)
        # The oldest expire first. If older ones are left, these were copies that a fold dropped.
        if count and not len(self._store.select(_ANY_UNTIL, {"until": sent_ns})):
            log.error("%d spans expired before they could be forwarded", count)
            self._expired += count
            self._spans.labels("expired").inc(count)

    def _shifts(self, spans: pa.Table) -> Shifts:
        """Correct the spans within their whole traces, so that a trace's parts agree."""
        fleet, traces = self._fleet(), TraceIds.of(spans)
        shift_ns = np.zeros(len(spans), np.int64)

        def correct(keys: Words) -> None:
            rows = np.flatnonzero(among(traces.keys, keys))
            stored = self._store.traces(list(set(traces[rows].to_ints())), table.CORE)
            budget.charge(_CORRECTING_BYTES_PER_SPAN * len(stored))
            # Retention may have taken some of them just now.
            whole = in_context(spans.take(rows), stored)
            shift_ns[rows] = shifts(whole, edges_of(whole), fleet)[: len(rows)]

        budget.in_parts("forward", traces.distinct_keys, correct)
        return shift_ns

    def _send(self, spans: pa.Table, shift_ns: Shifts) -> int:
        """Deal with some of the first spans, and say how many. Halving isolates a refused one."""
        count = min(len(spans), _REQUEST_SPANS)
        while True:
            request = to_protobuf(spans[:count], shift_ns[:count])
            if len(request) <= _REQUEST_BYTES or count == 1:
                try:
                    return self._count(count, rejected=min(self._target.send(request), count))
                except TargetRefuses:
                    if count == 1:
                        return self._count(1, rejected=1)
            count //= 2

    def _count(self, spans: int, rejected: int) -> int:
        self._rejected += rejected
        self._spans.labels("accepted").inc(spans - rejected)
        self._spans.labels("rejected").inc(rejected)
        return spans

    def _save(self, cursor: Cursor) -> None:
        self._store.save(_STATE, msgspec.json.encode(cursor))
        self._cursor = cursor
