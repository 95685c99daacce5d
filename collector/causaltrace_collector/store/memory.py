"""A store for files: everything in memory, with no limits and no retention."""

import threading
import time
from collections.abc import Iterator, Sequence

import pyarrow as pa

from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.analysis.evidence import Evidence, Probe
from causaltrace_collector.sparse import unpacked
from causaltrace_collector.store import local, search, tally, timing
from causaltrace_collector.store.arrival import arrived_in
from causaltrace_collector.store.facets import LATEST_OPERATIONS, facets
from causaltrace_collector.store.identity import TraceIds, of_traces, only_traces
from causaltrace_collector.store.matching import matches
from causaltrace_collector.store.protocol import Facets, Health, Page, Parameters, Query, Refused
from causaltrace_collector.table import SCHEMA


class MemoryStore:
    """It leaves `arrived_ns` as it is given, since a file's spans did not arrive at any time."""

    def __init__(self) -> None:
        # The same rows, with their recorded ids and with an id of its own for each.
        self.recorded = self.spans = SCHEMA.empty_table()
        self._lock = threading.Lock()
        self._exports: list[Probe] = []
        self._evidence: Evidence | None = None
        self._state: dict[str, bytes] = {}

    def append(self, spans: pa.Table, exports: Sequence[Probe] = ()) -> Refused:
        spans = unpacked(spans)
        with self._lock:
            # The first table may have only the core columns.
            whole = pa.concat_tables([self.recorded, spans]) if len(self.spans) else spans
            self.recorded = local.distinct(whole)
            self.spans = arranged(self.recorded)
            self._exports += exports
            self._evidence = None
        return {}

    def evidence(self) -> Evidence:
        with self._lock:
            if self._evidence is None:
                parts = [local.evidence_of(self.spans), Evidence.of_probes(self._exports)]
                self._evidence = Evidence.merge(parts)
            return self._evidence

    def trace(self, trace_id: int) -> pa.Table:
        return self.traces([trace_id])

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema = SCHEMA) -> pa.Table:
        spans = only_traces(of_traces(self.spans, TraceIds.from_ints(trace_ids)), trace_ids)
        return spans if schema is SCHEMA else spans.select(schema.names)

    def search(self, query: Query) -> Page:
        spans = self.spans if query.trace_id is None else self.trace(query.trace_id)

        def spans_of(traces: TraceIds, schema: pa.Schema) -> pa.Table:
            return of_traces(spans.select(schema.names), traces)

        return search.page(query, search.ranked_in(spans, query), spans_of)

    def extent(self, query: Query) -> tuple[int, int] | None:
        within = Query(since_ns=query.since_ns, until_ns=query.until_ns)
        ends = timing.ends(matches(self.spans, within, ["start_ns", "flaw"]))
        return query.clipped(*ends["start_ns"].to_pylist()) if len(ends) else None

    def plot(self, query: Query, extent: tuple[int, int]) -> pa.Table:
        return local.select(search.plotting(query, extent), search.traces_in(self.spans, query))

    def tally(self, query: Query, grouping: tally.Grouping) -> pa.Table:
        found = matches(self.spans, query, tally.read_for(grouping).names)
        return tally.merged([tally.tallied(grouping, found)])

    def facets(self) -> Facets:
        return facets(self.select(LATEST_OPERATIONS))

    def select(
        self, sql: str, parameters: Parameters | None = None, after_ns: int | None = None
    ) -> pa.Table:
        return local.select(sql, self.spans, parameters, after_ns=after_ns)

    def arrived_between(self, after_ns: int, until_ns: int) -> Iterator[pa.Table]:
        if len(spans := arrived_in(self.recorded, after_ns, until_ns)):
            yield spans

    def now_ns(self) -> int:
        return time.time_ns()

    def settled_ns(self) -> int:
        return self.now_ns()

    def load(self, name: str) -> bytes | None:
        return self._state.get(name)

    def save(self, name: str, data: bytes) -> None:
        self._state[name] = data

    def lead(self) -> bool:
        return True

    def maintain(self) -> None:
        pass

    def health(self) -> Health:
        return {"kind": "memory", "disk_bytes": 0, "unfolded_spans": 0, "problems": []}

    def close(self) -> None:
        pass
