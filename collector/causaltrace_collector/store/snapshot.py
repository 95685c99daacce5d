"""Reading the embedded store as it stood at one moment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.sparse import PACKED, joined, unpacked, widened
from causaltrace_collector.store import local
from causaltrace_collector.store.facets import LATEST_OPERATIONS, OPERATIONS, facets
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import TraceIds, kept, only_traces
from causaltrace_collector.store.protocol import Facets, Page, Parameters, Query
from causaltrace_collector.store.search import DUCKDB_WORDS, SEARCHED_COLUMNS, Select, search
from causaltrace_collector.store.segments import STORED, Segment, groups_to_search
from causaltrace_collector.store.terms import with_attributes
from causaltrace_collector.table import CORE

_WIDEN_BY = 8
_SEARCHED = pa.schema(STORED.field(name) for name in SEARCHED_COLUMNS)


@dataclass(frozen=True)
class Snapshot:
    folder: Folder
    waiting: Sequence[pa.Table]  # not yet folded, so some may be copies
    history: History
    operations: pa.Table  # those of the segments

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema) -> pa.Table:
        held = pa.schema(PACKED.field(name) for name in schema.names)
        spans = only_traces(self._spans_of(TraceIds.from_ints(trace_ids), held), trace_ids)
        return unpacked(local.distinct(spans))

    def _spans_of(self, traces: TraceIds, schema: pa.Schema) -> pa.Table:
        parts = list(self.history.spans_of(traces, schema))
        parts += [kept(spans, TraceIds.of(spans).among(traces)) for spans in self.waiting]
        return joined([part for part in parts if len(part)], schema)

    def search(self, query: Query) -> Page:
        return search(
            query, DUCKDB_WORDS, self._windows(query), partial(self._spans_of, schema=CORE)
        )

    def _windows(self, query: Query) -> Iterator[Select]:
        if query.trace_id is not None:
            spans = self._spans_of(TraceIds.from_ints([query.trace_id]), PACKED)
            yield partial(_select, local.flagged(local.distinct(spans)), ())
            return
        in_memory = self._in_memory()
        if query.violations and not self._any_violated(in_memory):
            yield partial(_select, in_memory, ())
            return
        # A flag on any of a trace's spans counts, so a search for violations must see them all.
        tables = [in_memory if query.violations else with_attributes(in_memory, query)]
        whole: list[Segment] = []
        taken, enough = 0, 1
        for segment in reversed(self.history.segments):
            groups = groups_to_search(self.folder, segment, query)
            if query.violations and "violated" in segment.note.columns:
                groups[:] = True
            if not groups.any():
                continue
            if groups.all() or query.violations:
                whole.append(segment)
            else:
                tables.append(
                    widened(with_attributes(segment.read(_SEARCHED, groups), query), STORED)
                )
            if (taken := taken + 1) == enough:
                yield partial(_select, pa.concat_tables(tables), whole)
                enough *= _WIDEN_BY if whole else 2
        yield partial(_select, pa.concat_tables(tables), whole)

    def _any_violated(self, in_memory: pa.Table) -> bool:
        on_disk = any("violated" in segment.note.columns for segment in self.history.segments)
        return on_disk or bool(pc.any(in_memory["violated"]).as_py())

    def _in_memory(self) -> pa.Table:
        waiting = widened(joined(self.waiting, PACKED), STORED)
        return pa.concat_tables([*self.history.recent, waiting])

    def facets(self) -> Facets:
        spans = joined([self.operations, *self.history.recent, *self.waiting], OPERATIONS)
        return facets(local.select(LATEST_OPERATIONS, spans))

    def select(self, sql: str, parameters: Parameters | None, after_ns: int | None) -> pa.Table:
        segments = [s for s in self.history.segments if after_ns is None or s.last_ns > after_ns]
        return _select(self._in_memory(), segments, sql, parameters, after_ns)


def _select(
    in_memory: pa.Table,
    segments: Sequence[Segment],
    sql: str,
    parameters: Parameters | None,
    after_ns: int | None = None,
) -> pa.Table:
    files = [segment.path for segment in segments]
    return local.select(sql, in_memory, parameters, files, after_ns)
