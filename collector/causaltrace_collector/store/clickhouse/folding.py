"""Folding inside ClickHouse, which any collector may do at any time.

Each writer numbers its appends by arrival time and commits them one after another, so a
`Position`, the last arrival taken from each writer, names an exact set of appends. A checkpoint
is evidence with the position that it covers. Whoever saved it, it is right, and folding the
appends beyond it counts every span once.
"""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field, replace

import msgspec
import pyarrow as pa

from causaltrace_collector.analysis.evidence import Evidence, Probe, gather
from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.edges import notable
from causaltrace_collector.store.clickhouse.schema import SECOND, arrived, names, of_traces
from causaltrace_collector.store.limits import MAX_TRACE_SPANS
from causaltrace_collector.table import CORE

FOLD_SPANS = 2_000_000
_FOLD_APPENDS = 10_000
# A commit that takes longer than this was given up, and so never acknowledged.
_SLOWEST_COMMIT_NS = 3600 * SECOND

Position = dict[int, int]


def within(position: Position) -> str:
    """A condition on `span_rows` or `appends`."""
    if not position:
        return "false"
    writers, times = list(position), list(position.values())
    return f"""arrived_ns <= transform(writer, CAST({writers} AS Array(UInt64)),
        CAST({times} AS Array(Int64)), toInt64(0))"""


@dataclass(frozen=True)
class Checkpoint:
    position: Position = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence.empty)
    full_traces: frozenset[tuple[int, int]] = frozenset()
    # How many it has covered. Of two checkpoints, the one with more is further on.
    appends: int = 0

    def to_bytes(self) -> bytes:
        evidence = self.evidence.to_bytes()
        return msgspec.msgpack.encode((self.position, evidence, self.full_traces, self.appends))

    @classmethod
    def from_bytes(cls, data: bytes) -> Checkpoint:
        position, evidence, full_traces, appends = msgspec.msgpack.decode(
            data, type=tuple[Position, bytes, frozenset[tuple[int, int]], int]
        )
        return cls(position, Evidence.from_bytes(evidence), full_traces, appends)

    def since(self, horizon_ns: int) -> Checkpoint:
        evidence = self.evidence.since(horizon_ns)
        position = {writer: at_ns for writer, at_ns in self.position.items() if at_ns > horizon_ns}
        if evidence is self.evidence and position == self.position:
            return self
        return replace(self, evidence=evidence, position=position)

    def unfolded(self, now_ns: int, horizon_ns: int) -> str:
        """The FROM and WHERE of the appends that this does not cover."""
        latest_ns = min(max(self.position.values(), default=0), now_ns)
        after_ns = max(horizon_ns, latest_ns - _SLOWEST_COMMIT_NS)
        return f"FROM appends WHERE arrived_ns > {after_ns:d} AND NOT ({within(self.position)})"


def fold(
    connection: Connection, before: Checkpoint, now_ns: int, horizon_ns: int
) -> tuple[Checkpoint, bool]:
    """Fold the next appends. Also returns whether there may be more."""
    appends = connection.query(
        f"""SELECT writer, arrived_ns, span_count, exports {before.unfolded(now_ns, horizon_ns)}
        ORDER BY arrived_ns LIMIT {_FOLD_APPENDS}"""
    ).to_pylist()
    if not appends:
        return before, False
    position, count, spans = dict(before.position), before.appends, 0
    exports: list[Probe] = []
    for append in appends:
        # The client may have sent a commit twice.
        if append["arrived_ns"] > position.get(append["writer"], 0):
            position[append["writer"]] = append["arrived_ns"]
            exports += msgspec.json.decode(append["exports"], type=list[Probe])
            count, spans = count + 1, spans + append["span_count"]
        if spans >= FOLD_SPANS:
            break
    after = replace(before, position=position, appends=count)
    first_ns, last_ns = appends[0]["arrived_ns"], append["arrived_ns"]
    parts = [before.evidence, Evidence.of_probes(exports)]
    if spans:
        relation = _gather_spans(
            connection, before, after, arrived(first_ns - 1, last_ns), horizon_ns
        )

        def run(sql: str) -> pa.Table:
            return connection.query(f"WITH spans AS ({relation}) SELECT * FROM ({sql})")

        evidence, violated = gather(run, notable(run))
        parts.append(evidence)
        note_violated(connection, violated, last_ns)
        full = run(
            f"""SELECT trace_hi, trace_lo FROM spans GROUP BY trace_hi, trace_lo
            HAVING count(*) >= {MAX_TRACE_SPANS}"""
        )
        ids = zip(*full.to_pydict().values(), strict=True)
        after = replace(after, full_traces=before.full_traces.union(ids))
    after = replace(after, evidence=Evidence.merge(parts).thinned(last_ns))
    return after, spans >= FOLD_SPANS or len(appends) == _FOLD_APPENDS


def note_violated(connection: Connection, traces: pa.Table, arrived_ns: int) -> None:
    if len(traces):
        times = pa.repeat(arrived_ns, len(traces))
        connection.insert("violated", traces.append_column("arrived_ns", times))


def _gather_spans(
    connection: Connection, before: Checkpoint, after: Checkpoint, stretch: str, horizon_ns: int
) -> str:
    """Copy the new spans and those related to them aside, and return a SELECT of the copy."""
    folded, taken = within(before.position), within(after.position)
    new = f"{stretch} AND {taken} AND NOT ({folded})"
    own = f"SELECT trace_hi, trace_lo FROM span_rows WHERE {new}"
    related = f"""{own}
        UNION ALL SELECT link_hi, link_lo FROM span_rows
            ARRAY JOIN link_trace_hi AS link_hi, link_trace_lo AS link_lo WHERE {new}
        UNION ALL SELECT trace_hi, trace_lo FROM links WHERE (link_hi, link_lo) IN ({own})"""
    fold_id = secrets.randbits(63)
    connection.command(
        f"""INSERT INTO folding (fold, {names(CORE)}, fresh)
        SELECT {fold_id}, {names(CORE)}, NOT ({folded}) AS fresh FROM span_rows
        WHERE {of_traces(related)} AND {arrived(horizon_ns)} AND {taken}
        ORDER BY fresh, arrived_ns LIMIT 1 BY trace_hi, trace_lo, span_id
        SETTINGS parallel_distributed_insert_select = 0"""
    )
    return f"SELECT {names(CORE)}, fresh FROM folding WHERE fold = {fold_id}"
