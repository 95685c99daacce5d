"""Naming the acknowledged spans that ClickHouse does not have, once they are no longer awaited."""

from collections import Counter
from datetime import UTC, datetime

from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.ledger import PERIOD_SLOTS, Ledger, within
from causaltrace_collector.store.clickhouse.replicas import Times
from causaltrace_collector.store.clickhouse.schema import SECOND, SLOT_NS

_COUNTED_AT_ONCE = 20_000_000


class Losses:
    """Counts the stored spans against the ledger, a stretch at a time, round and round."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Both are by the first slot of a period.
        self._missing: dict[int, int] = {}
        self._next = 0

    def count_some(self, ledger: Ledger, times: Times) -> None:
        expected: Counter[int] = Counter()
        for slot, count in ledger.rows.items():
            if slot < times.first_awaited:
                expected[slot - slot % PERIOD_SLOTS] += count
        periods = sorted(period for period in expected if period >= times.first_kept)
        missing = {period: self._missing[period] for period in self._missing.keys() & periods}
        due, spans = [], 0
        for period in [period for period in periods if period >= self._next] or periods:
            due.append(period)
            if (spans := spans + expected[period]) >= _COUNTED_AT_ONCE:
                break
        if due:
            end = min(due[-1] + PERIOD_SLOTS, times.first_awaited)
            counted = self._connection.query(
                f"""SELECT slot - slot % {PERIOD_SLOTS} AS period, count(*) AS spans FROM span_rows
                WHERE slot >= {due[0]} AND slot < {end} AND {within(ledger.position)}
                GROUP BY period"""
            )
            found = {row["period"]: row["spans"] for row in counted.to_pylist()}
            missing |= {period: expected[period] - found.get(period, 0) for period in due}
            self._next = due[-1] + 1
        self._missing = {period: count for period, count in missing.items() if count > 0}

    def problems(self, ledger: Ledger) -> list[str]:
        texts = {
            "were still missing from ClickHouse after five minutes. The analysis, the findings and "
            "forwarding have gone on without them": ledger.skipped,
            "were in ClickHouse once, and are missing from it now": self._missing,
        }
        return [
            f"{sum(counts.values()):,} acknowledged spans, from about {_time(min(counts))} UTC on, "
            f"{text}."
            for text, counts in texts.items()
            if counts
        ]


def _time(slot: int) -> str:
    return f"{datetime.fromtimestamp(slot * SLOT_NS // SECOND, UTC):%Y-%m-%d %H:%M}"
