"""Folding: what a batch of spans adds to the evidence, given the spans folded before it."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.causality import rules, shared_ids
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.sparse import joined, tidied, widened
from causaltrace_collector.store import local
from causaltrace_collector.store.arrival import arrived_in
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import TraceIds, first_copies, kept
from causaltrace_collector.store.limits import MAX_TRACE_SPANS
from causaltrace_collector.store.segments import STORED
from causaltrace_collector.table import CORE

# A batch that needs more of the earlier spans than this is folded in parts.
MAX_CONTEXT_ROWS = 300_000

_IDS = pa.schema(STORED.field(name) for name in shared_ids.READ)
# Of earlier spans, only the edges and the flags matter.
_CONTEXT = pa.schema(f for f in STORED if f.name in {*rules.READ, *shared_ids.READ, "violated"})


@dataclass
class Fold:
    """Takes spans, and collects what comes of them."""

    history: History
    # Set when stored spans are folded again: only those that arrived by then count as folded.
    until_ns: int | None = None
    evidence: list[Evidence] = field(default_factory=list)
    full_traces: TraceIds = field(default_factory=lambda: TraceIds.from_ints([]))

    def take(self, spans: pa.Table) -> None:
        traces = TraceIds.of(spans)
        divisible = len(traces.distinct_keys) > 1
        context = self._context(spans, traces, MAX_CONTEXT_ROWS if divisible else None)
        if context is None:
            self._take_halves(spans, traces)
            return
        first = first_copies(joined([context, spans], _IDS))[len(context) :]
        if not first.any():
            return
        fresh = spans if first.all() else tidied(spans.filter(first))
        whole = joined([widened(context, CORE), fresh], CORE)
        violated = TraceIds.of(context.select(["trace_hi", "trace_lo"]).filter(context["violated"]))
        evidence, revealed = local.gather(whole, len(context))
        self.evidence.append(evidence)
        violated += TraceIds.of(revealed)
        self._note_full(TraceIds.of(whole))
        flags = pa.array(TraceIds.of(fresh).among(violated))
        self.history = self.history.adding(fresh.append_column("violated", flags))

    def _take_halves(self, spans: pa.Table, traces: TraceIds) -> None:
        lower = traces.keys < traces.distinct_keys[len(traces.distinct_keys) // 2]
        self.take(tidied(kept(spans, lower)))
        self.take(tidied(kept(spans, ~lower)))

    def _context(self, spans: pa.Table, traces: TraceIds, most: int | None) -> pa.Table | None:
        """The folded spans of the same traces and of those linked either way, unless too many."""
        related = traces + TraceIds.linked_from(spans) + self.history.linking_to(traces)
        parts, rows = [], 0
        for part in self.history.spans_of(related, _CONTEXT):
            parts.append(part)
            rows += len(part)
            if most is not None and rows > most:
                return None
        return arrived_in(joined(parts, _CONTEXT), None, self.until_ns)

    def _note_full(self, traces: TraceIds) -> None:
        if len(traces) >= MAX_TRACE_SPANS:
            _, rows, counts = np.unique(traces.keys, return_index=True, return_counts=True)
            rows = rows[counts >= MAX_TRACE_SPANS]
            self.full_traces += TraceIds(traces.hi[rows], traces.lo[rows])
