"""Folding inside ClickHouse, which any collector may do at any time.

Each writer numbers its appends by arrival time and commits them one after another, so a
`Position`, the last arrival taken from each writer, names an exact set of appends. A checkpoint
is evidence with the position that it covers. Whoever saved it, it is right, and folding the
appends beyond it counts every span once.

A fold must see all that it marks as folded, even on a replica that lags. So each append names the
one before it and its number of spans, and a fold goes only as far as it finds both.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import chain

import msgspec
import pyarrow as pa

from causaltrace_collector.analysis.evidence import Evidence, Probe, gather
from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.edges import notable
from causaltrace_collector.store.clickhouse.replicas import LONGEST_LAG_NS, at_least
from causaltrace_collector.store.clickhouse.schema import SECOND, arrived, of_traces
from causaltrace_collector.store.clickhouse.scratch import Scratch
from causaltrace_collector.store.limits import MAX_TRACE_SPANS

FOLD_SPANS = 2_000_000
_FOLD_APPENDS = 10_000
# A commit that takes longer than this was given up, and so never acknowledged.
_SLOWEST_COMMIT_NS = 3600 * SECOND
# A fold also needs the earlier spans of its traces. Those of this long before are counted too.
_EARLIER_NS = 30 * SECOND
# Spans this near the end of their retention are not, since the TTL may take them meanwhile.
_EXPIRING_NS = 120 * SECOND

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

    def floor_ns(self, now_ns: int, horizon_ns: int) -> int:
        """Appends that arrived up to this time are no longer looked for."""
        latest_ns = min(max(self.position.values(), default=0), now_ns)
        return max(horizon_ns, latest_ns - _SLOWEST_COMMIT_NS)

    def unfolded(self, now_ns: int, horizon_ns: int) -> str:
        """The FROM and WHERE of the appends that this does not cover."""
        after_ns = self.floor_ns(now_ns, horizon_ns)
        return f"FROM appends WHERE arrived_ns > {after_ns:d} AND NOT ({within(self.position)})"


class _Append(msgspec.Struct):
    writer: int
    arrived_ns: int
    # The arrival time of the same writer's append before it, or 0.
    previous_ns: int
    span_count: int
    exports: str


def _next_appends(
    connection: Connection, before: Checkpoint, now_ns: int, horizon_ns: int
) -> tuple[list[_Append], bool]:
    """Those that follow on from the position with no gap, and whether there may be more."""
    rows = connection.query(
        f"""SELECT {", ".join(_Append.__struct_fields__)} {before.unfolded(now_ns, horizon_ns)}
        ORDER BY arrived_ns LIMIT {_FOLD_APPENDS}"""
    )
    floor_ns, lost_ns = before.floor_ns(now_ns, horizon_ns), now_ns - LONGEST_LAG_NS
    position, taken, spans = dict(before.position), [], 0
    for append in msgspec.convert(rows.to_pylist(), list[_Append]):
        last_ns = position.get(append.writer, 0)
        follows = append.previous_ns <= max(last_ns, floor_ns) or append.arrived_ns < lost_ns
        # The client may have sent a commit twice.
        if follows and append.arrived_ns > last_ns:
            position[append.writer] = append.arrived_ns
            taken.append(append)
            if (spans := spans + append.span_count) >= FOLD_SPANS:
                return taken, True
    return taken, len(rows) == _FOLD_APPENDS


def fold(
    connection: Connection, before: Checkpoint, now_ns: int, horizon_ns: int
) -> tuple[Checkpoint, bool]:
    """Fold the next appends. Also returns whether there may be more."""
    appends, more = _next_appends(connection, before, now_ns, horizon_ns)
    if not appends:
        return before, False
    position = before.position | {append.writer: append.arrived_ns for append in appends}
    after = replace(before, position=position, appends=before.appends + len(appends))
    last_ns = appends[-1].arrived_ns
    probes = (msgspec.json.decode(append.exports, type=list[Probe]) for append in appends)
    parts = [before.evidence, Evidence.of_probes(list(chain.from_iterable(probes)))]
    if scratch := _related_spans(connection, before, after, appends, now_ns, horizon_ns):
        evidence, violated = gather(scratch.run, notable(scratch.run))
        parts += [evidence, *scratch.corrections]
        note_violated(connection, violated, last_ns)
        full = scratch.run(
            f"""SELECT trace_hi, trace_lo FROM spans GROUP BY trace_hi, trace_lo
            HAVING count(*) >= {MAX_TRACE_SPANS}"""
        )
        ids = zip(*full.to_pydict().values(), strict=True)
        after = replace(after, full_traces=before.full_traces.union(ids))
    return replace(after, evidence=Evidence.merge(parts).thinned(last_ns)), more


def note_violated(connection: Connection, traces: pa.Table, arrived_ns: int) -> None:
    if len(traces):
        times = pa.repeat(arrived_ns, len(traces))
        connection.insert("violated", traces.append_column("arrived_ns", times))


def _related_spans(
    connection: Connection,
    before: Checkpoint,
    after: Checkpoint,
    appends: list[_Append],
    now_ns: int,
    horizon_ns: int,
) -> Scratch | None:
    """The appends' spans, and the earlier ones of the same and linked traces. None if no spans."""
    if not any(append.span_count for append in appends):
        return None
    folded, taken = within(before.position), within(after.position)
    first_ns, last_ns = appends[0].arrived_ns, appends[-1].arrived_ns
    new = f"{arrived(first_ns - 1, last_ns)} AND {taken} AND NOT ({folded})"
    own = f"SELECT trace_hi, trace_lo FROM span_rows WHERE {new}"
    related = of_traces(
        f"""{own}
        UNION ALL SELECT link_hi, link_lo FROM span_rows
            ARRAY JOIN link_trace_hi AS link_hi, link_trace_lo AS link_lo WHERE {new}
        UNION ALL SELECT trace_hi, trace_lo FROM links WHERE (link_hi, link_lo) IN ({own})"""
    )
    since_ns = max(first_ns - _EARLIER_NS, now_ns - LONGEST_LAG_NS, horizon_ns + _EXPIRING_NS)
    awaited = sum(append.span_count for append in appends if append.arrived_ns > since_ns)
    new_rows = f"FROM span_rows WHERE {related} AND {new}"
    if not awaited and not len(connection.query(f"SELECT 1 {new_rows} LIMIT 1")):
        return None
    earlier = f"""(SELECT sum(span_count) FROM (SELECT DISTINCT writer, arrived_ns, span_count
        FROM appends WHERE arrived_ns > {since_ns:d} AND {folded}))"""
    conditions = [
        f"{related} AND {arrived(horizon_ns)} AND {taken}",
        at_least(str(awaited), f"{new_rows} AND arrived_ns > {since_ns:d}"),
        at_least(earlier, f"FROM span_rows WHERE {arrived(since_ns)} AND {folded}"),
    ]
    return Scratch.of(connection, " AND ".join(conditions), fresh=f"NOT ({folded})")
