"""Folding: what a batch of spans adds to the evidence, given the spans folded before it."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector import budget
from causaltrace_collector.analysis.arrays import Words, places, starts
from causaltrace_collector.analysis.causality import rules, shared_ids
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.sparse import joined, tidied, widened
from causaltrace_collector.store import local
from causaltrace_collector.store.arrival import arrived_in
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import TraceIds, among, first_copies, kept, of_traces
from causaltrace_collector.store.late_twins import corrected
from causaltrace_collector.store.limits import MAX_TRACE_SPANS
from causaltrace_collector.store.segments import STORED
from causaltrace_collector.table import CORE

# What a fold takes in memory for each of the earlier spans that it needs, beside the span itself.
WORK_BYTES_PER_SPAN = 600
# A trace's edges are judged together, so a fold also reads the traces that its earlier spans link
# to: for each trace, those of so many of its latest links.
MAX_EARLIER_LINKS = 10_000

_IDS = pa.schema(STORED.field(name) for name in shared_ids.READ)
# Of earlier spans, only the edges and the flags matter.
_CONTEXT = pa.schema(f for f in STORED if f.name in {*rules.READ, *shared_ids.READ, "violated"})


@dataclass
class Fold:
    """Takes spans, and collects what comes of them."""

    history: History
    # The evidence so far, in parts that are yet to be merged.
    evidence: list[Evidence]
    # Set when stored spans are folded again: only those that arrived by then count as folded.
    until_ns: int | None = None
    full_traces: TraceIds = field(default_factory=lambda: TraceIds.from_ints([]))

    def take(self, spans: pa.Table) -> None:
        """A batch that needs too many of the earlier spans is folded some traces at a time."""
        traces = TraceIds.of(spans)

        def take_some(keys: Words) -> None:
            if len(keys) == len(traces.distinct_keys):
                self._take(spans, traces)
            else:
                some = tidied(kept(spans, among(traces.keys, keys)))
                self._take(some, TraceIds.of(some))

        budget.in_parts("fold", traces.distinct_keys, take_some)

    def _take(self, spans: pa.Table, traces: TraceIds) -> None:
        context = self._context(spans, traces)
        first = first_copies(joined([context, spans], _IDS))[len(context) :]
        if not first.any():
            return
        fresh = spans if first.all() else tidied(spans.filter(first))
        whole = shared_ids.arranged(recorded := joined([widened(context, CORE), fresh], CORE))
        if whole is not recorded:
            folded = slice(len(context))
            self.evidence = corrected(self.evidence, recorded[folded], whole[folded])
        violated = TraceIds.of(context.select(["trace_hi", "trace_lo"]).filter(context["violated"]))
        evidence, revealed = local.gather(whole, len(context))
        self.evidence.append(evidence)
        violated += TraceIds.of(revealed)
        self._note_full(TraceIds.of(whole))
        flags = pa.array(TraceIds.of(fresh).among(violated))
        self.history = self.history.adding(fresh.append_column("violated", flags))

    def _context(self, spans: pa.Table, traces: TraceIds) -> pa.Table:
        """The folded spans of the traces whose edges may change, and of those that they link to."""
        changing = traces + self.history.linking_to(traces)
        earlier = self._folded(changing)
        targets = TraceIds.linked_from(spans) + _latest_targets(earlier)
        if not len(targets):
            return earlier
        return pa.concat_tables([earlier, self._folded(targets[~targets.among(changing)])])

    def _folded(self, traces: TraceIds) -> pa.Table:
        stored = replace(self.history, recent=()).spans_of(traces, _CONTEXT)
        if self.until_ns is not None:
            stored = (arrived_in(part, None, self.until_ns) for part in stored)
        recent = (of_traces(spans.select(_CONTEXT.names), traces) for spans in self.history.recent)
        parts = []
        for part in filter(len, itertools.chain(stored, recent)):
            budget.charge(part.nbytes + WORK_BYTES_PER_SPAN * len(part))
            parts.append(part)
        return joined(parts, _CONTEXT)

    def _note_full(self, traces: TraceIds) -> None:
        if len(traces) >= MAX_TRACE_SPANS:
            _, rows, counts = np.unique(traces.keys, return_index=True, return_counts=True)
            rows = rows[counts >= MAX_TRACE_SPANS]
            self.full_traces += traces[rows]


def _latest_targets(spans: pa.Table) -> TraceIds:
    if len(targets := TraceIds.linked_from(spans)) <= MAX_EARLIER_LINKS:
        return targets
    rows = pc.list_parent_indices(spans["link_trace_lo"]).to_numpy()
    owners = TraceIds.of(spans).keys[rows]
    order = np.lexsort([-spans["arrived_ns"].to_numpy()[rows], owners])
    return targets[order[places(starts(owners[order])) < MAX_EARLIER_LINKS]]
