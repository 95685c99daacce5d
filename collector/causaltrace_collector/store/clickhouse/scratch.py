"""The spans that one fold reads, copied aside once for the several queries of the analysis."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector import budget
from causaltrace_collector.analysis.causality import shared_ids
from causaltrace_collector.store import local
from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.fetching import ROW_BYTES, fetch
from causaltrace_collector.store.clickhouse.replicas import at_least, caught_up
from causaltrace_collector.store.clickhouse.schema import names, span_identity
from causaltrace_collector.store.fold import MAX_EARLIER_LINKS, WORK_BYTES_PER_SPAN
from causaltrace_collector.table import CORE

EACH_LINK = "ARRAY JOIN link_trace_hi AS link_hi, link_trace_lo AS link_lo"

_COLUMNS = CORE.append(pa.field("fresh", pa.bool_()))
_MOST_LIKELY_BYTES = 40 * 10**6
_TRACES = "SELECT trace_hi, trace_lo FROM spans"
_WITH_TWINS = f"{_TRACES} GROUP BY trace_hi, trace_lo, span_id HAVING count(*) > 1"
_EARLIER_TARGETS = f"""SELECT link_hi, link_lo FROM spans {EACH_LINK} WHERE NOT fresh
    ORDER BY arrived_ns DESC LIMIT {MAX_EARLIER_LINKS} BY trace_hi, trace_lo"""
_LINKING_TO_TWINS = f"{_TRACES} {EACH_LINK} WHERE (link_hi, link_lo) IN ({_WITH_TWINS})"
_CHANGING = f"(trace_hi, trace_lo) IN ({_WITH_TWINS} UNION ALL {_LINKING_TO_TWINS})"
# The spans that `late_twins.corrected` needs.
_NEAR_TWINS = f"""FROM spans WHERE {_CHANGING}
    OR (trace_hi, trace_lo) IN (SELECT link_hi, link_lo FROM spans {EACH_LINK} WHERE {_CHANGING})"""


@dataclass
class Scratch:
    connection: Connection
    # A SELECT of the core columns and `fresh`.
    relation: str
    # Weighing a result takes as long as making it, so room is set aside for a row from each span.
    likely_bytes: int = 0
    # The folded spans that were arranged here, as they were recorded and as they now are.
    twins: tuple[pa.Table, pa.Table] | None = None

    @classmethod
    def of(
        cls, connection: Connection, rows: Callable[[str], str], trace_ids: str, fresh: str
    ) -> "Scratch":
        """The spans of some traces, and of those that their earlier spans link to.

        `fresh` is a condition on `span_rows`. `rows` makes one from a SELECT of trace ids, and some
        row must meet it.
        """
        scratch = cls(connection, _copied(connection, rows(trace_ids), fresh))
        (found,) = scratch.run(
            f"""SELECT (SELECT count(*) FROM spans) AS size,
                (SELECT count(*) FROM ({_WITH_TWINS})) AS twins,
                (SELECT count(*) FROM ({_EARLIER_TARGETS})
                    WHERE (link_hi, link_lo) NOT IN ({_TRACES})) AS further"""
        ).to_pylist()
        scratch.likely_bytes = min(found["size"] * ROW_BYTES, _MOST_LIKELY_BYTES)
        if found["further"]:
            wider = scratch._over_spans(f"{_TRACES} UNION ALL ({_EARLIER_TARGETS})")
            scratch.relation = _copied(connection, rows(wider), fresh)
        if found["twins"] or found["further"]:
            scratch._arrange()
        return scratch

    def _over_spans(self, sql: str) -> str:
        return f"WITH spans AS ({self.relation}) SELECT * FROM ({sql})"

    def run(self, sql: str) -> pa.Table:
        return fetch(self.connection, self._over_spans(sql), likely_bytes=self.likely_bytes)

    def _arrange(self) -> None:
        """Traces in which spans share an id are arranged here, and take the place of their copy."""
        rows = self.run(f"SELECT * {_NEAR_TWINS} ORDER BY fresh, arrived_ns, start_ns")
        if not len(rows):
            return
        budget.charge(WORK_BYTES_PER_SPAN * len(rows))
        recorded = local.distinct(rows.cast(_COLUMNS))
        spans, folded = shared_ids.arranged(recorded), pc.invert(recorded["fresh"])
        self.twins = recorded.filter(folded), spans.filter(folded)
        fold = secrets.randbits(63)
        self.connection.insert("folding", spans.append_column("fold", pa.repeat(fold, len(spans))))
        arranged = _relation(fold, len(spans))
        self.relation = f"""SELECT * FROM ({self.relation}) WHERE (trace_hi, trace_lo)
            NOT IN (SELECT trace_hi, trace_lo FROM ({arranged})) UNION ALL {arranged}"""


def _copied(connection: Connection, rows: str, fresh: str) -> str:
    """Copy the rows aside, and return a SELECT of them."""
    fold = secrets.randbits(63)
    statement = f"""INSERT INTO folding (fold, total, {names(_COLUMNS)})
        SELECT {fold}, count(*) OVER (), {names(_COLUMNS)} FROM (
            SELECT {names(CORE)}, {fresh} AS fresh FROM span_rows WHERE {rows}
            ORDER BY fresh, arrived_ns, start_ns LIMIT 1 BY {span_identity()})
        SETTINGS parallel_distributed_insert_select = 0"""
    caught_up(lambda: connection.command(statement))
    return _relation(fold, "greatest(max(total), 1)")


def _relation(fold: int, count: int | str) -> str:
    rows = f"FROM folding WHERE fold = {fold}"
    return f"SELECT {names(_COLUMNS)} {rows} AND {at_least(count, rows)}"
