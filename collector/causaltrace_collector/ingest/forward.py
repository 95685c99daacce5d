"""Passes every stored span on, in corrected time.

The store is the queue: spans go out in order of arrival, and a cursor is saved after each request.
So an outage or a restart loses nothing. Only a request whose answer was lost is sent again.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import numpy.typing as npt
import prometheus_client
import pyarrow as pa

from causaltrace_collector import table
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.shared_ids import DISTINGUISHING, in_context
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.analysis.shapes import Notice
from causaltrace_collector.formats.encode import to_protobuf
from causaltrace_collector.ingest.target import Target, TargetDown, TargetRefuses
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
_ARRIVALS = """
    SELECT arrived_ns, count(*) AS arrivals FROM spans WHERE arrived_ns <= $until
    GROUP BY arrived_ns ORDER BY arrived_ns LIMIT 100000
"""


class Cursor(msgspec.Struct, frozen=True):
    """Sent: all that arrived up to `after_ns`, and the first `further` spans to arrive after it."""

    after_ns: int
    further: int = 0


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
        self._rejected = 0
        self._spans = prometheus_client.Counter(
            "causaltrace_forwarded_spans", "Spans passed on.", ["outcome"], registry=registry
        )
        prometheus_client.Gauge(
            "causaltrace_forward_up", "0 while the target takes nothing.", registry=registry
        ).set_function(lambda: self._trouble is None)
        if store.load(_STATE) is None:
            self._save(Cursor(store.settled_ns()))

    def forward(self) -> None:
        """Send all that is due, unless the target is down."""
        if time.monotonic() < self._resume_at or not self._store.lead():
            return
        try:
            for _ in self._requests():
                if self._trouble:
                    log.info("Forwarding again")
                self._trouble, self._failures = None, 0
                if self._stopping.is_set() or not self._store.lead():
                    return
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
        return notices

    def _requests(self) -> Iterator[None]:
        """Yields after each request, with the cursor saved."""
        cursor = msgspec.json.decode(self._store.load(_STATE) or b"", type=Cursor)
        for until_ns in self._windows(cursor.after_ns):
            parts = list(self._store.arrived_between(cursor.after_ns, until_ns))
            if parts:
                # An order that compaction and restarts do not change.
                order = [(name, "ascending") for name in _ORDER]
                spans = pa.concat_tables(parts).sort_by(order)
                arrivals = spans["arrived_ns"].to_numpy()
                shift_ns = self._shifts(spans)
                sent = cursor.further
                while sent < len(spans):
                    sent += self._send(spans[sent:], shift_ns[sent:])
                    if sent < len(spans):
                        first = int(np.searchsorted(arrivals, arrivals[sent]))
                        self._save(Cursor(int(arrivals[sent]) - 1, sent - first))
                        yield
            self._save(cursor := Cursor(until_ns))
            yield

    def _windows(self, after_ns: int) -> Iterator[int]:
        """The ends of stretches of arrival time that are due, each of a bounded number of spans."""
        due_ns = min(self._store.settled_ns(), self._store.now_ns() - self._delay_ns)
        commits = self._store.select(_ARRIVALS, {"until": due_ns}, after_ns=after_ns).to_pydict()
        held = 0
        for arrived_ns, count in zip(commits["arrived_ns"], commits["arrivals"], strict=True):
            held += count
            if held >= _WINDOW_SPANS or arrived_ns == commits["arrived_ns"][-1]:
                yield arrived_ns
                held = 0

    def _shifts(self, spans: pa.Table) -> Shifts:
        """Correct the spans within their whole traces, so that a trace's parts agree."""
        halves = zip(spans["trace_hi"].to_pylist(), spans["trace_lo"].to_pylist(), strict=True)
        stored = self._store.traces([hi << 64 | lo for hi, lo in set(halves)], table.CORE)
        # Retention may have taken some of them just now.
        whole = in_context(spans.select(table.CORE.names), stored)
        return shifts(whole, edges_of(whole), self._fleet())[: len(spans)]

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
