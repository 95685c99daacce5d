"""What ClickHouse should hold, so that a replica which lacks some of it is noticed.

The ledger is saved with the checkpoint. It does not come from the replica that it checks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from causaltrace_collector.store.clickhouse.replicas import Times, at_least
from causaltrace_collector.store.clickhouse.schema import SLOT_NS

# Slots that are no longer awaited are counted together, in periods of this many.
PERIOD_SLOTS = 60
# They are first left apart for so many more, since collectors disagree a little about the time.
_SPARED_SLOTS = 30

# The arrival time of the last append that is covered, by writer.
Position = dict[int, int]


def within(position: Position) -> str:
    """A condition on `span_rows` or `appends`."""
    if not position:
        return "false"
    writers, times = list(position), list(position.values())
    return f"""arrived_ns <= transform(writer, CAST({writers} AS Array(UInt64)),
        CAST({times} AS Array(Int64)), toInt64(0))"""


@dataclass(frozen=True)
class Append:
    writer: int
    arrived_ns: int
    span_count: int
    # The arrival time of the same writer's append before it, or 0; and the spans of all before it.
    previous_ns: int
    earlier_spans: int
    exports: str = "[]"

    @property
    def slot(self) -> int:
        return self.arrived_ns // SLOT_NS


@dataclass(frozen=True)
class Ledger:
    position: Position = field(default_factory=dict)
    # How many spans each writer had sent by that position.
    totals: dict[int, int] = field(default_factory=dict)
    # How many rows of `span_rows` the position covers, by slot.
    rows: dict[int, int] = field(default_factory=dict)
    # How many traces each recent fold wrote to `violated`, by the arrival time that it gave them.
    violated: dict[int, int] = field(default_factory=dict)
    # How many acknowledged spans the folds have gone on without, by slot.
    skipped: dict[int, int] = field(default_factory=dict)

    def covers(self, append: Append) -> bool:
        return append.arrived_ns <= self.position.get(append.writer, 0)

    def adding(self, appends: Iterable[Append], times: Times) -> Ledger:
        """The rows of an append that is no longer awaited are left for the caller to count."""
        position, totals, rows = dict(self.position), dict(self.totals), Counter(self.rows)
        for append in appends:
            position[append.writer] = append.arrived_ns
            totals[append.writer] = append.earlier_spans + append.span_count
            if append.slot >= times.first_awaited:
                rows[append.slot] += append.span_count
        return replace(self, position=position, totals=totals, rows=dict(rows))

    def aged(self, times: Times) -> Ledger:
        """Without what has expired, and with the older counts by period."""

        def coarse(counts: dict[int, int]) -> dict[int, int]:
            merged: Counter[int] = Counter()
            for slot, count in counts.items():
                old = slot < times.first_awaited - _SPARED_SLOTS
                if count and slot + PERIOD_SLOTS > times.horizon_ns // SLOT_NS:
                    merged[slot - slot % PERIOD_SLOTS if old else slot] += count
            return dict(merged)

        position = {writer: ns for writer, ns in self.position.items() if ns > times.horizon_ns}
        return Ledger(
            position,
            {writer: total for writer, total in self.totals.items() if writer in position},
            coarse(self.rows),
            self._awaited_violated(times),
            coarse(self.skipped),
        )

    def _awaited_violated(self, times: Times) -> dict[int, int]:
        return {ns: n for ns, n in self.violated.items() if ns // SLOT_NS >= times.first_awaited}

    def spans_shown(self, times: Times, after_ns: int = 0) -> str:
        """A condition that fails on a replica which lacks awaited spans from that time on."""
        first = max(times.first_awaited, after_ns // SLOT_NS)
        count = sum(count for slot, count in self.rows.items() if slot >= first)
        return at_least(count, f"FROM span_rows WHERE slot >= {first} AND {within(self.position)}")

    def violated_shown(self, times: Times) -> str:
        """The same for the traces with violations. Two collectors may have made the same fold."""
        folds = self._awaited_violated(times)
        rows = f"FROM (SELECT DISTINCT * FROM violated WHERE arrived_ns IN {list(folds)})"
        return at_least(sum(folds.values()), rows)
