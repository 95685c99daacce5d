"""Findings about a store's unanswered calls. A trace is read again only when it has grown."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector import budget
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.findings.arrivals import Cursor, Window
from causaltrace_collector.findings.attempts import CANDIDATES, Attempts, attempts_in
from causaltrace_collector.findings.places import key_of, trace_of
from causaltrace_collector.findings.roster import Roster
from causaltrace_collector.findings.shapes import Unanswered
from causaltrace_collector.findings.verdicts import judge
from causaltrace_collector.sparse import widened
from causaltrace_collector.store.protocol import Store
from causaltrace_collector.table import CORE, SCHEMA

# What a live collector keeps. Files are examined whole.
MAX_CALLS = 5_000

_TRACES_AT_ONCE = 1_000
_WITH_ATTRIBUTES = CORE.append(SCHEMA.field("attributes"))
# For the memory budget.
_COPIES, _BYTES_PER_SPAN = 2, 2_000


class CallWatch:
    def __init__(self, store: Store, live: bool) -> None:
        self._store = store
        self.window = Window(store, [], CANDIDATES, MAX_CALLS if live else None)
        self._arrivals = Cursor(store, "SELECT DISTINCT trace_hi, trace_lo FROM spans")
        self._roster = Roster(store)
        self._attempts: dict[int, list[Attempts]] = {}

    def find(self, fleet: Fleet, floor_ns: int | None) -> list[Unanswered]:
        self.window.update(floor_ns)
        calls = {key_of(call) for call in self.window.spans.to_pylist()}
        traces = {trace for trace, _ in calls}
        self._attempts = {t: self._attempts[t] for t in traces & self._attempts.keys()}
        self._forget_grown(floor_ns)
        self._read(sorted(traces - self._attempts.keys()))
        kept = [a for each in self._attempts.values() for a in each if key_of(a.call) in calls]
        if not all(attempts.servers for attempts in kept):
            self._roster.update(floor_ns)
        outcome_of = self._roster.judge(fleet)
        return [judge(attempts, fleet, outcome_of) for attempts in kept]

    def _forget_grown(self, floor_ns: int | None) -> None:
        if not self._attempts:
            self._arrivals.skip()
            return
        arrived = self._arrivals.read(floor_ns)
        arrived = arrived.filter(pc.is_in(arrived["trace_lo"], self.window.spans["trace_lo"]))
        for span in arrived.to_pylist():
            self._attempts.pop(trace_of(span), None)

    def _read(self, traces: list[int]) -> None:
        for start in range(0, len(traces), _TRACES_AT_ONCE):
            budget.in_parts("find", traces[start : start + _TRACES_AT_ONCE], self._read_some)

    def _read_some(self, traces: list[int]) -> None:
        if len(traces) > 1:
            return self._examine(traces, _WITH_ATTRIBUTES)
        try:
            with budget.essential("find", refused_above=math.inf):
                return self._examine(traces, _WITH_ATTRIBUTES)
        except budget.NeverFits:
            pass
        # The verdicts do not need the attributes, though a retry is known only by its URL.
        return self._examine(traces, CORE)

    def _examine(self, traces: list[int], schema: pa.Schema) -> None:
        spans = self._store.traces(traces, schema)
        budget.charge(_COPIES * spans.nbytes + _BYTES_PER_SPAN * len(spans))
        read: dict[int, list[Attempts]] = {trace: [] for trace in traces}
        for attempts in attempts_in(widened(spans, _WITH_ATTRIBUTES)):
            read[trace_of(attempts.call)].append(attempts)
        self._attempts |= read
