"""Putting back the index entries that a replica never got.

Each table is copied on its own, so a replica that fails may have passed on a span but not its
entries. For recent spans, readers do without those or wait for them. This fills them in by the time
that ends.
"""

from collections import deque
from itertools import takewhile

import pyarrow as pa

from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.replicas import Times
from causaltrace_collector.store.clickhouse.schema import SLOT_NS, TABLES

# A slot is done this many before it stops being recent. A new leader goes back as far again.
_AHEAD_SLOTS = 6


class Indexes:
    def __init__(self, connection: Connection, replicated: bool) -> None:
        self._connection, self._replicated = connection, replicated
        self._done_slot = 0
        # What this collector has lately written to `violated`, which no view can make again.
        self._violated: deque[tuple[int, pa.Table]] = deque()

    def note_violated(self, traces: pa.Table, arrived_ns: int) -> None:
        if len(traces):
            self._insert_violated(traces, arrived_ns)
            if self._replicated:
                self._violated.append((arrived_ns, traces))

    def _insert_violated(self, traces: pa.Table, arrived_ns: int) -> None:
        times = pa.repeat(arrived_ns, len(traces))
        self._connection.insert("violated", traces.append_column("arrived_ns", times))

    def mend(self, times: Times, leading: bool) -> None:
        """Call every few seconds."""
        due_slot = times.first_recent + _AHEAD_SLOTS
        self._mend_violated(due_slot)
        slot = max(self._done_slot + 1, times.first_recent - _AHEAD_SLOTS)
        if self._replicated and leading and slot <= due_slot:
            self._mend_views(slot)
            self._done_slot = slot

    def _mend_violated(self, due_slot: int) -> None:
        due = list(takewhile(lambda noted: noted[0] // SLOT_NS <= due_slot, [*self._violated]))
        if not due:
            return
        counted = self._connection.query(
            f"""SELECT arrived_ns, uniqExact(trace_hi, trace_lo) AS traces FROM violated
            WHERE arrived_ns IN {[ns for ns, _ in due]} GROUP BY arrived_ns"""
        )
        found = {row["arrived_ns"]: row["traces"] for row in counted.to_pylist()}
        for arrived_ns, traces in due:
            if found.get(arrived_ns, 0) < len(traces):
                # A replicated table would drop the very same rows as a repeat.
                self._insert_violated(pa.concat_tables([traces, traces[:1]]), arrived_ns)
            self._violated.popleft()

    def _mend_views(self, slot: int) -> None:
        for table in TABLES:
            if table.view:
                entries = table.view.format(spans=f"(SELECT * FROM span_rows WHERE slot = {slot})")
                key, first = table.entry_key or table.order, table.order.split(",")[0]
                self._connection.command(
                    f"""INSERT INTO {table.name} SELECT * FROM ({entries}) WHERE ({key}) NOT IN (
                        SELECT {key} FROM {table.name}
                        WHERE {first} IN (SELECT {first} FROM ({entries})))
                    SETTINGS parallel_distributed_insert_select = 0, insert_deduplicate = 0"""
                )
