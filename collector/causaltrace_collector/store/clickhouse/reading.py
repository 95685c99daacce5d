"""Reading spans back from ClickHouse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.store import local, search, tally, timing
from causaltrace_collector.store.clickhouse.conditions import Spans
from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.expressions import Named
from causaltrace_collector.store.clickhouse.expressions import sql as sql_of
from causaltrace_collector.store.clickhouse.fetching import fetch
from causaltrace_collector.store.clickhouse.ledger import Ledger, within
from causaltrace_collector.store.clickhouse.replicas import Times
from causaltrace_collector.store.clickhouse.schema import (
    SECOND,
    arrived,
    names,
    of_traces,
    span_identity,
)
from causaltrace_collector.store.facets import LATEST_OPERATIONS, facets
from causaltrace_collector.store.identity import TraceIds
from causaltrace_collector.store.protocol import BATCH_ROWS, Facets, Page, Parameters, Query
from causaltrace_collector.table import SCHEMA

_WINDOWS_NS = [seconds * SECOND for seconds in (10, 120, 1_800, 28_800)]
# Their ids are written out in the statement, whose size is limited.
_TRACES_AT_ONCE = 20_000
_SPAN = Named()
# What copies of a span share. Their starts may be rounded apart, and a tally has its own steps.
_COPY = "trace_hi, trace_lo, span_id, host_name"
_HAS_TIME = sql_of(timing.has_time(_SPAN))


@dataclass(frozen=True)
class Reader:
    connection: Connection
    now_ns: int
    # A TTL deletes in its own time, so what is older is left out here.
    horizon_ns: int
    # What the replica that answers must have.
    ledger: Ledger

    @property
    def _times(self) -> Times:
        return Times(self.now_ns, self.horizon_ns)

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema) -> pa.Table:
        starts = range(0, max(len(trace_ids), 1), _TRACES_AT_ONCE)
        each = (TraceIds.from_ints(trace_ids[at : at + _TRACES_AT_ONCE]) for at in starts)
        spans = pa.concat_tables(self._spans_of(some, schema) for some in each)
        return arranged(local.distinct(spans))

    def _spans_of(self, traces: TraceIds, schema: pa.Schema) -> pa.Table:
        sql = f"SELECT {names(schema)} FROM spans ORDER BY arrived_ns, start_ns"
        return self._select(self._among(traces), sql).cast(schema)

    def _among(self, traces: TraceIds) -> str:
        ids = list(zip(traces.hi.tolist(), traces.lo.tolist(), strict=True))
        listed = f"SELECT untuple(arrayJoin(CAST({ids} AS Array(Tuple(UInt64, UInt64)))))"
        return f"{of_traces(listed, self._times.first_recent)} AND {arrived(self.horizon_ns)}"

    def _select(
        self, condition: str, sql: str, parameters: Parameters | None = None, after_ns: int = 0
    ) -> pa.Table:
        """Waits for a replica that lacks any of the spans that arrived after `after_ns`."""
        shown = self.ledger.spans_shown(self._times, after_ns)
        relation = f"SELECT {names(SCHEMA)} FROM span_rows WHERE {condition} AND {shown}"
        rows = fetch(
            self.connection, f"WITH spans AS ({relation}) SELECT * FROM ({sql})", parameters
        )
        for place, name in enumerate(rows.column_names):
            if name in SCHEMA.names and SCHEMA.field(name).type == pa.binary():
                rows = rows.set_column(place, name, rows[name].cast(pa.binary()))
        return rows

    def select(self, sql: str, parameters: Parameters | None, after_ns: int | None) -> pa.Table:
        after_ns = max(after_ns or 0, self.horizon_ns)
        return self._select(arrived(after_ns), sql, parameters, after_ns)

    def _where(self, spans: Spans, query: Query) -> str:
        shown = self.ledger.violated_shown(self._times) if query.violations else "true"
        return f"{spans.where(query)} AND {shown}"

    def search(self, query: Query) -> Page:
        if query.trace_id is None:
            starts = [self.now_ns - window_ns for window_ns in _WINDOWS_NS]
            conditions = [arrived(start_ns) for start_ns in starts if start_ns > self.horizon_ns]
            conditions.append(arrived(self.horizon_ns))
        else:
            conditions = [self._among(TraceIds.from_ints([query.trace_id]))]
        spans = Spans()
        wanted = self._where(spans, query)
        if search.needs_every_match(query):
            sql, conditions = search.ranking(query, _traces(wanted)), conditions[-1:]
        else:
            sql = search.latest(query, wanted)
        # Most searches are answered by the first, which holds only the latest arrivals.
        for condition in conditions:
            found = self._select(condition, sql, spans.parameters)
            if len(found) > search.page_end(query):
                break
        return search.page(query, found, self._spans_of)

    def extent(self, query: Query) -> tuple[int, int] | None:
        inside = Spans().where(Query(since_ns=query.since_ns, until_ns=query.until_ns))
        sql = f"SELECT min(start_ns), max(start_ns) FROM spans WHERE {inside} AND {_HAS_TIME}"
        first_ns, last_ns = (ends[0].as_py() for ends in self.select(sql, None, None).columns)
        return (first_ns, last_ns) if last_ns else None

    def plot(self, query: Query, extent: tuple[int, int]) -> pa.Table:
        spans = Spans()
        sql = search.plotting(query, extent, _traces(self._where(spans, query)))
        return self.select(sql, spans.parameters, None)

    def tally(self, query: Query, grouping: tally.Grouping) -> pa.Table:
        spans, key = Spans(), grouping.split
        split = "''" if key is None else spans.split(key)
        sql = f"""SELECT service, name, {split} AS split, kind, error,
                intDiv(start_ns, {grouping.step_ns:d}) AS step,
                toInt16({sql_of(tally.bin_of(_SPAN))}) AS bin,
                toInt64(uniqExact(cityHash64({_COPY}))) AS counted
            FROM spans WHERE {self._where(spans, query)} AND {_HAS_TIME} GROUP BY ALL"""
        rows = self.select(sql, spans.parameters, None)
        return tally.merged([rows.rename_columns(tally.TALLY.names).cast(tally.TALLY)])

    def facets(self) -> Facets:
        relation = f"SELECT * FROM operations WHERE arrived_ns > {self.horizon_ns:d}"
        return facets(self.connection.query(f"WITH spans AS ({relation}) {LATEST_OPERATIONS}"))

    def first_arrivals(self, after_ns: int, until_ns: int) -> Iterator[pa.Table]:
        after_ns, counted = max(after_ns, self.horizon_ns), within(self.ledger.position)
        while after_ns < until_ns:
            # Far enough for a batch, and never into the middle of an append.
            (ends,) = fetch(
                self.connection,
                f"""SELECT max(arrived_ns) AS end_ns, count(*) AS spans FROM (
                    SELECT arrived_ns FROM span_rows WHERE {arrived(after_ns, until_ns)}
                        AND {self.ledger.spans_shown(self._times, after_ns)}
                    ORDER BY slot, arrived_ns LIMIT {BATCH_ROWS})""",
            ).to_pylist()
            if not ends["spans"]:
                return
            window = f"{arrived(after_ns, ends['end_ns'])} AND {counted}"
            own = f"SELECT trace_hi, trace_lo FROM span_rows WHERE {window}"
            earlier = f"""SELECT {span_identity("arrayJoin([-1, 0, 1])")} FROM span_rows
                WHERE {of_traces(own, self._times.first_recent)}
                    AND {arrived(self.horizon_ns, after_ns)} AND {counted}"""
            rows = self._select(
                f"{window} AND ({span_identity()}) NOT IN ({earlier})",
                "SELECT * FROM spans ORDER BY arrived_ns, start_ns",
            )
            spans = local.distinct(rows.cast(SCHEMA))
            for start in range(0, len(spans), BATCH_ROWS):
                yield spans[start : start + BATCH_ROWS]
            after_ns = ends["end_ns"]


def _traces(wanted: str) -> str:
    """A relation with the columns of `timing.TRACES`. A copy of a span changes only `matches`."""
    matching = f"SELECT trace_hi, trace_lo FROM spans WHERE {wanted}"
    among = "" if wanted == "true" else f"WHERE (trace_hi, trace_lo) IN ({matching})"
    own = f"""SELECT trace_hi, trace_lo, start_ns AS began, error AS failed, arrived_ns AS came,
        toInt64({sql_of(timing.rank(_SPAN))}) AS standing, {wanted} AS met,
        toInt64({sql_of(timing.lasted(_SPAN))}) AS lasted FROM spans {among}"""
    return f"""(SELECT trace_hi, trace_lo, max(standing) AS rank,
            argMin(began, (-standing, began)) AS start_ns, max(failed) AS error,
            countIf(met) AS matches, maxIf(lasted, met) AS longest_ns,
            maxIf(came, met) AS arrived_ns
        FROM ({own}) GROUP BY trace_hi, trace_lo)"""
