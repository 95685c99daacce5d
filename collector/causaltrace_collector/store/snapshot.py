"""Reading the embedded store as it stood at one moment."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.sparse import PACKED, joined, unpacked, unpacked_bytes, widened
from causaltrace_collector.store import local
from causaltrace_collector.store.facets import LATEST_OPERATIONS, OPERATIONS, facets
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import TraceIds, of_traces, only_traces
from causaltrace_collector.store.matching import matches
from causaltrace_collector.store.protocol import Facets, Page, Parameters, Query
from causaltrace_collector.store.scanning import Scan
from causaltrace_collector.store.search import SUMMARISED, page, ranked
from causaltrace_collector.store.segments import STORED
from causaltrace_collector.table import SCHEMA


@dataclass(frozen=True)
class Snapshot:
    folder: Folder
    waiting: Sequence[pa.Table]  # not yet folded, so some may be copies
    history: History
    operations: pa.Table  # those of the segments

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema) -> pa.Table:
        held = pa.schema(PACKED.field(name) for name in schema.names)
        spans = only_traces(self._spans_of(TraceIds.from_ints(trace_ids), held), trace_ids)
        budget.charge(unpacked_bytes(spans))
        return unpacked(arranged(local.distinct(spans)))

    def _spans_of(self, traces: TraceIds, schema: pa.Schema) -> pa.Table:
        waiting = (of_traces(spans.select(schema.names), traces) for spans in self.waiting)
        parts = []
        for part in filter(len, itertools.chain(self.history.spans_of(traces, schema), waiting)):
            # They are copied once more on their way out.
            budget.charge(2 * part.nbytes)
            parts.append(part)
        return joined(parts, schema)

    def search(self, query: Query) -> Page:
        found: Iterable[pa.Table]
        if query.trace_id is None:
            found = Scan(self.folder, self.history, query).matches(self.waiting)
        else:
            found = [matches(self.traces([query.trace_id], SCHEMA), query)]
        return page(query, ranked(query, found), partial(self._spans_of, schema=SUMMARISED))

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
