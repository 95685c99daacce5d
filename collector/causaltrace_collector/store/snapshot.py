"""Reading the embedded store as it stood at one moment."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.sparse import PACKED, joined, unpacked, unpacked_bytes, widened
from causaltrace_collector.store import local, search, tally, timing
from causaltrace_collector.store.conditions import conditions
from causaltrace_collector.store.facets import LATEST_OPERATIONS, OPERATIONS, facets
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import TraceIds, of_traces, only_traces
from causaltrace_collector.store.matching import matches
from causaltrace_collector.store.memo import Memo
from causaltrace_collector.store.protocol import Facets, Page, Parameters, Query
from causaltrace_collector.store.scanning import Digest, Scan
from causaltrace_collector.store.segments import STORED, Segment
from causaltrace_collector.table import SCHEMA

_BY_TRACE = Digest("traces", timing.by_trace, lambda _: timing.TIMED)
_STARTS = pa.schema(SCHEMA.field(name) for name in ("start_ns", "flaw"))
_EXTENT = Digest("extent", timing.ends, lambda _: _STARTS)


@dataclass(frozen=True)
class Snapshot:
    folder: Folder
    waiting: Sequence[pa.Table]  # not yet folded, so some may be copies
    history: History
    operations: pa.Table  # those of the segments
    memo: Memo

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema) -> pa.Table:
        spans = only_traces(self._spans_of(TraceIds.from_ints(trace_ids), schema), trace_ids)
        budget.charge(unpacked_bytes(spans))
        return unpacked(arranged(local.distinct(spans)))

    def _spans_of(self, traces: TraceIds, schema: pa.Schema) -> pa.Table:
        schema = pa.schema(PACKED.field(name) for name in schema.names)
        waiting = (of_traces(spans.select(schema.names), traces) for spans in self.waiting)
        parts = []
        for part in filter(len, itertools.chain(self.history.spans_of(traces, schema), waiting)):
            # They are copied once more on their way out.
            budget.charge(2 * part.nbytes)
            parts.append(part)
        return joined(parts, schema)

    def search(self, query: Query) -> Page:
        if query.trace_id is not None:
            found = search.ranked_in(self.traces([query.trace_id], SCHEMA), query)
        elif search.needs_every_match(query):
            found = local.select(search.ranking(query), self._matching_traces(query))
        else:
            found = search.latest_of(query, self._scan(query).matches(self.waiting))
        return search.page(query, found, self._spans_of)

    def plot(self, query: Query, extent: tuple[int, int]) -> pa.Table:
        return local.select(search.plotting(query, extent), self._matching_traces(query))

    def _matching_traces(self, query: Query) -> pa.Table:
        matched = self._scan(query).digests(_BY_TRACE, self.memo, self.waiting)
        if not query.violations and not any(conditions(query)):
            return timing.whole_traces(matched)
        # A trace's head need not be among its spans that match.
        found = TraceIds.of(joined(matched, timing.TRACES))
        holding = set(self.history.holding(found.keys))
        every = self._scan(Query()).digests(_BY_TRACE, self.memo, self.waiting, holding)
        return timing.whole_traces(matched, every)

    def extent(self, query: Query) -> tuple[int, int] | None:
        segments = self.history.segments
        # A segment's note will do, unless a span in it has no usable time.
        flawed = {segment for segment in segments if "flaw" in segment.note.columns}
        parts = self._scan(Query()).digests(_EXTENT, self.memo, self.waiting, flawed)
        stretches = [part["start_ns"].to_pylist() for part in parts if len(part)]
        stretches += [segment.note.starts_ns for segment in segments if segment not in flawed]
        inside = [part for stretch in stretches if (part := query.clipped(*stretch))]
        return (min(inside)[0], max(last for _, last in inside)) if inside else None

    def tally(self, query: Query, grouping: tally.Grouping) -> pa.Table:
        """Only of the folded spans, among which there is no copy."""
        scan, key = self._scan(query), grouping.split

        def columns(segment: Segment | None) -> pa.Schema:
            return tally.read_for(grouping, not segment or not key or scan.on_spans(segment, key))

        digest = Digest(grouping, partial(tally.tallied, grouping), columns)
        # Whoever opens one service has usually just seen them all, and those tallies hold its own.
        wider = self._scan(replace(query, service=None, operation=None))
        if not self.memo.recall(wider.memo_key(digest)):
            return tally.merged(scan.digests(digest, self.memo))
        named = Query(query.service, query.operation)
        parts = wider.digests(digest, self.memo)
        return tally.merged([matches(part, named, part.column_names) for part in parts])

    def _scan(self, query: Query) -> Scan:
        return Scan(self.folder, self.history, query)

    def _in_memory(self) -> pa.Table:
        waiting = widened(joined(self.waiting, PACKED), STORED)
        return pa.concat_tables([*self.history.recent, waiting])

    def facets(self) -> Facets:
        spans = joined([self.operations, *self.history.recent, *self.waiting], OPERATIONS)
        return facets(local.select(LATEST_OPERATIONS, spans))

    def select(self, sql: str, parameters: Parameters | None, after_ns: int | None) -> pa.Table:
        segments = [s for s in self.history.segments if after_ns is None or s.last_ns > after_ns]
        files = [segment.path for segment in segments]
        return local.select(sql, self._in_memory(), parameters, files, after_ns)
