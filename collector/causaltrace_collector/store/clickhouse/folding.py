"""Folding inside ClickHouse, which any collector may do at any time.

Each writer numbers its appends by arrival time and commits them one after another, so a
`Position`, the last arrival taken from each writer, names an exact set of appends. A checkpoint
is evidence with the position that it covers. Whoever saved it, it is right, and folding the
appends beyond it counts every span once.

A fold must see all that it marks as folded, even on a replica that lags. So each append names the
one before it and its number of spans, and a fold goes only as far as it finds both. What is still
missing when it is no longer awaited is counted, and passed over.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain

import msgspec

from causaltrace_collector.analysis.evidence import Evidence, Probe, gather
from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.edges import notable
from causaltrace_collector.store.clickhouse.indexes import Indexes
from causaltrace_collector.store.clickhouse.ledger import Append, Ledger, Position, within
from causaltrace_collector.store.clickhouse.replicas import Times, at_least
from causaltrace_collector.store.clickhouse.schema import SECOND, SLOT_NS, arrived, of_traces
from causaltrace_collector.store.clickhouse.scratch import EACH_LINK, Scratch
from causaltrace_collector.store.late_twins import corrected
from causaltrace_collector.store.limits import MAX_TRACE_SPANS

FOLD_SPANS = 2_000_000
_FOLD_APPENDS = 10_000
# A commit that takes longer than this was given up, and so never acknowledged.
_SLOWEST_COMMIT_NS = 3600 * SECOND
# The exports of a stand-in for missing appends.
_UNKNOWN = ""


class _Saved(msgspec.Struct, array_like=True):
    position: Position
    evidence: bytes
    full_traces: frozenset[tuple[int, int]]
    appends: int
    # The first release kept only the position.
    ledger: Ledger = Ledger()


@dataclass(frozen=True)
class Checkpoint:
    ledger: Ledger = field(default_factory=Ledger)
    evidence: Evidence = field(default_factory=Evidence.empty)
    full_traces: frozenset[tuple[int, int]] = frozenset()
    # How many it has covered. Of two checkpoints, the one with more is further on.
    appends: int = 0

    def to_bytes(self) -> bytes:
        position, rest = self.ledger.position, replace(self.ledger, position={})
        saved = _Saved(position, self.evidence.to_bytes(), self.full_traces, self.appends, rest)
        return msgspec.msgpack.encode(saved)

    @classmethod
    def from_bytes(cls, data: bytes) -> Checkpoint:
        saved = msgspec.msgpack.decode(data, type=_Saved)
        ledger = replace(saved.ledger, position=saved.position)
        return cls(ledger, Evidence.from_bytes(saved.evidence), saved.full_traces, saved.appends)

    def aged(self, times: Times) -> Checkpoint:
        evidence, ledger = self.evidence.since(times.horizon_ns), self.ledger.aged(times)
        if evidence is self.evidence and ledger == self.ledger:
            return self
        return replace(self, evidence=evidence, ledger=ledger)

    def unfolded(self, times: Times) -> str:
        """The FROM and WHERE of the appends that this does not cover."""
        position = self.ledger.position
        latest_ns = min(max(position.values(), default=0), times.now_ns)
        after_ns = max(times.horizon_ns, latest_ns - _SLOWEST_COMMIT_NS)
        return f"FROM appends WHERE arrived_ns > {after_ns:d} AND NOT ({within(position)})"


def next_appends(
    connection: Connection, before: Checkpoint, written: Sequence[Append], times: Times
) -> tuple[list[Append], bool]:
    """Those that follow on from the position, and whether there may be more.

    Appends that are missing, and no longer awaited, are stood in for by one with all their spans.
    They are known of through the one after them, or else through what is said to be `written`.
    """
    rows = connection.query(
        f"""SELECT {", ".join(column.name for column in fields(Append))} {before.unfolded(times)}
        ORDER BY arrived_ns LIMIT {_FOLD_APPENDS}"""
    )
    position, totals = dict(before.ledger.position), dict(before.ledger.totals)
    taken: list[Append] = []

    def take(append: Append) -> None:
        taken.append(append)
        position[append.writer] = append.arrived_ns
        totals[append.writer] = append.earlier_spans + append.span_count

    def reach(writer: int, until_ns: int, total: int) -> bool:
        last_ns, earlier = position.get(writer, 0), totals.get(writer, 0)
        if until_ns <= last_ns or until_ns // SLOT_NS < times.first_kept:
            return True
        if overdue := until_ns // SLOT_NS < times.first_awaited:
            take(Append(writer, until_ns, total - earlier, last_ns, earlier, _UNKNOWN))
        return overdue

    spans = 0
    for append in msgspec.convert(rows.to_pylist(), list[Append]):
        # The client may have sent a commit twice.
        is_new = append.arrived_ns > position.get(append.writer, 0)
        if is_new and reach(append.writer, append.previous_ns, append.earlier_spans):
            take(append)
            if (spans := spans + append.span_count) >= FOLD_SPANS:
                return taken, True
    if len(rows) == _FOLD_APPENDS:
        return taken, bool(taken)
    for append in written:
        reach(append.writer, append.arrived_ns, append.earlier_spans + append.span_count)
    return taken, False


def fold(
    connection: Connection,
    indexes: Indexes,
    before: Checkpoint,
    appends: Sequence[Append],
    times: Times,
) -> Checkpoint:
    batch = _Batch(connection, before.ledger, appends, times)
    ledger, full_traces = batch.ledger, before.full_traces
    last_ns = max(append.arrived_ns for append in appends)
    probes = (msgspec.json.decode(one.exports or "[]", type=list[Probe]) for one in appends)
    parts = [before.evidence, Evidence.of_probes(list(chain.from_iterable(probes)))]
    if scratch := batch.related_spans():
        evidence, violated = gather(scratch.run, notable(scratch.run))
        parts = [*(corrected(parts, *scratch.twins) if scratch.twins else parts), evidence]
        full = scratch.run(
            f"""SELECT trace_hi, trace_lo FROM spans GROUP BY trace_hi, trace_lo
            HAVING count(*) >= {MAX_TRACE_SPANS}"""
        )
        full_traces = full_traces.union(zip(*full.to_pydict().values(), strict=True))
        if len(violated):
            indexes.note_violated(violated, last_ns)
            ledger = replace(ledger, violated=ledger.violated | {last_ns: len(violated)})
    evidence = Evidence.merge(parts).thinned(last_ns)
    return Checkpoint(ledger, evidence, full_traces, before.appends + len(appends))


class _Batch:
    """The rows of the appends that one fold takes."""

    def __init__(
        self, connection: Connection, before: Ledger, appends: Sequence[Append], times: Times
    ) -> None:
        self._connection, self._times = connection, times
        self.ledger = before.adding(appends, times)
        self._folded = within(before.position)
        after_ns = min(
            a.previous_ns if a.exports == _UNKNOWN else a.arrived_ns - 1 for a in appends
        )
        stretch = arrived(max(after_ns, times.horizon_ns), max(a.arrived_ns for a in appends))
        self._new = f"{stretch} AND {within(self.ledger.position)} AND NOT ({self._folded})"
        self._shown = self.ledger.spans_shown(times)
        self._has_rows = any(a.span_count for a in appends if a.slot >= times.first_awaited)
        if overdue := [a for a in appends if a.span_count and a.slot < times.first_awaited]:
            self._count(overdue)

    def _count(self, overdue: list[Append]) -> None:
        """Take what there is of appends that are no longer awaited, and note what is missing."""
        times = self._times
        rows = f"FROM span_rows WHERE {self._new} AND slot < {times.first_awaited}"
        counted = self._connection.query(f"SELECT slot, count(*) AS spans {rows} GROUP BY slot")
        self._has_rows |= bool(len(counted))
        found = {
            r["slot"]: r["spans"] for r in counted.to_pylist() if r["slot"] >= times.first_kept
        }
        kept = [append for append in overdue if append.slot >= times.first_kept]
        missing = sum(append.span_count for append in kept) - sum(found.values())
        skipped = Counter(self.ledger.skipped)
        if missing > 0:
            skipped[min(append.slot for append in kept)] += missing
        counts = Counter(self.ledger.rows) + Counter(found)
        self.ledger = replace(self.ledger, rows=dict(counts), skipped=dict(skipped))
        # Another replica may answer the next statement.
        still = at_least(sum(found.values()), f"{rows} AND slot >= {times.first_kept}")
        self._shown += f" AND {still}"

    def related_spans(self) -> Scratch | None:
        """The new spans, and the earlier ones of the same and linked traces. None if no spans."""
        if not self._has_rows:
            return None
        new, recent = self._new, self._times.first_recent
        own = f"SELECT trace_hi, trace_lo FROM span_rows WHERE {new}"
        earlier = f"{arrived(self._times.horizon_ns, max(self.ledger.position.values()))}"
        earlier += f" AND {self._folded}"

        def rows(trace_ids: str) -> str:
            return f"(({new}) OR ({earlier} AND {of_traces(trace_ids, recent)})) AND {self._shown}"

        # A replica may get a span before its rows in `links`, so the recent ones come from itself.
        linking = f"(link_hi, link_lo) IN ({own})"
        related = f"""{own}
            UNION ALL SELECT link_hi, link_lo FROM span_rows {EACH_LINK} WHERE {new}
            UNION ALL SELECT trace_hi, trace_lo FROM links WHERE {linking}
            UNION ALL SELECT trace_hi, trace_lo FROM span_rows {EACH_LINK}
                WHERE slot >= {recent} AND notEmpty(link_trace_lo) AND {linking}"""
        return Scratch.of(self._connection, rows, related, fresh=f"NOT ({self._folded})")
