"""The spans that one fold reads, copied aside once for the several queries of the analysis."""

import secrets
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.causality import shared_ids
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.store import local
from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.replicas import at_least, caught_up
from causaltrace_collector.store.clickhouse.schema import SPAN_IDENTITY, names
from causaltrace_collector.store.late_twins import corrections
from causaltrace_collector.table import CORE

_COLUMNS = CORE.append(pa.field("fresh", pa.bool_()))
_WITH_TWINS = """SELECT trace_hi, trace_lo FROM spans
    GROUP BY trace_hi, trace_lo, span_id HAVING count(*) > 1"""
_ARRANGED_AT_ONCE = 200_000


@dataclass
class Scratch:
    connection: Connection
    # A SELECT of the core columns and `fresh`.
    relation: str
    corrections: list[Evidence] = field(default_factory=list)

    @classmethod
    def of(cls, connection: Connection, rows: str, fresh: str) -> "Scratch":
        """`rows` and `fresh` are conditions on `span_rows`. Some row must meet the first."""
        fold = secrets.randbits(63)
        statement = f"""INSERT INTO folding (fold, total, {names(_COLUMNS)})
            SELECT {fold}, count(*) OVER (), {names(_COLUMNS)} FROM (
                SELECT {names(CORE)}, {fresh} AS fresh FROM span_rows WHERE {rows}
                ORDER BY fresh, arrived_ns LIMIT 1 BY {SPAN_IDENTITY})
            SETTINGS parallel_distributed_insert_select = 0"""
        caught_up(lambda: connection.command(statement))
        scratch = cls(connection, _relation(fold, "greatest(max(total), 1)"))
        scratch._arrange()
        return scratch

    def run(self, sql: str) -> pa.Table:
        statement = f"WITH spans AS ({self.relation}) SELECT * FROM ({sql})"
        return caught_up(lambda: self.connection.query(statement))

    def _arrange(self) -> None:
        """Traces in which spans share an id are arranged here, and take the place of their copy."""
        twinned = f"(trace_hi, trace_lo) IN ({_WITH_TWINS})"
        count = self.run(f"SELECT count(*) FROM spans WHERE {twinned}")[0][0].as_py()
        if not count:
            return
        fold, parts = secrets.randbits(63), -(-count // _ARRANGED_AT_ONCE)
        for part in range(parts):
            recorded = self.run(
                f"""SELECT * FROM spans
                WHERE {twinned} AND cityHash64(trace_hi, trace_lo) % {parts} = {part}"""
            ).cast(_COLUMNS)
            spans, folded = shared_ids.arranged(recorded), pc.invert(recorded["fresh"])
            self.corrections += corrections(
                recorded.filter(folded), spans.filter(folded), local.evidence_of
            )
            self.connection.insert(
                "folding", spans.append_column("fold", pa.repeat(fold, len(spans)))
            )
        arranged = _relation(fold, str(count))
        self.relation = f"""SELECT * FROM ({self.relation}) WHERE (trace_hi, trace_lo)
            NOT IN (SELECT trace_hi, trace_lo FROM ({arranged})) UNION ALL {arranged}"""


def _relation(fold: int, count: str) -> str:
    rows = f"FROM folding WHERE fold = {fold}"
    return f"SELECT {names(_COLUMNS)} {rows} AND {at_least(count, rows)}"
