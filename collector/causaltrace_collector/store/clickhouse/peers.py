"""How the collectors that share a database know of each other, and choose one to lead.

Each writes a heartbeat, timed by ClickHouse's clock. The leader is the one that has been beating
without a gap for longest. It stops leading well before the others would count it as gone.
"""

import itertools
import secrets
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import pyarrow as pa

from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.ledger import Append
from causaltrace_collector.store.clickhouse.replicas import LONGEST_LAG_NS
from causaltrace_collector.store.clickhouse.schema import SECOND

GONE_AFTER_NS = 15 * SECOND
_LEAD_FOR_NS = 10 * SECOND
# A newcomer's first beat must land within this time, and it waits as long before it may lead.
# By then it sees everyone who came before it.
_JOIN_NS = 2 * SECOND
# Each collector reads ClickHouse's clock over the network.
_CLOCK_ERROR_NS = SECOND


class Settled(NamedTuple):
    # Every collector has finished all its appends up to this time.
    until_ns: int
    # The last append of each writer, which may not show on every replica yet.
    written: Sequence[Append]


class Peers:
    """One thread at a time may beat."""

    def __init__(
        self,
        connection: Connection,
        monotonic: Callable[[], int] = time.monotonic_ns,
        lag_ns: int = 0,
    ) -> None:
        """A collector that seems silent for `lag_ns` may be writing to another replica."""
        self._connection, self._monotonic, self._lag_ns = connection, monotonic, lag_ns
        self._id = secrets.randbits(63)
        self._since_ns: int | None = None
        self._beat_at = 0
        self._first = False
        self._offset_ns = connection.now_ns() - monotonic()
        self.settled = Settled(0, ())

    def server_ns(self) -> int:
        return self._monotonic() + self._offset_ns

    def present(self) -> bool:
        """Whether the others are sure to know of this collector."""
        return self._since_ns is not None and self._monotonic() - self._beat_at < _LEAD_FOR_NS

    def leading(self) -> bool:
        return self._first and self.present()

    def beat(self, settled_ns: int, written: Sequence[Append] = ()) -> None:
        """`settled_ns` is the time up to which this collector has finished its appends."""
        started = self._monotonic()
        now_ns = self._connection.now_ns()
        self._offset_ns = now_ns - self._monotonic()
        joining = not self.present()
        since_ns = now_ns if joining or self._since_ns is None else self._since_ns
        self._write(now_ns, since_ns, Settled(settled_ns, written), gone=False)
        in_time = self._monotonic() - started < _JOIN_NS if joining else self.present()
        if joining or not in_time:
            self._first = False
        self._since_ns, self._beat_at = since_ns if in_time else None, started
        rows = self._connection.query(
            "SELECT * FROM collectors FINAL ORDER BY since_ns, id"
        ).to_pylist()

        def heard_within(silence_ns: int, name: str) -> list[int]:
            return [
                r[name] for r in rows if not r["gone"] and r["arrived_ns"] > now_ns - silence_ns
            ]

        first = heard_within(GONE_AFTER_NS, "id")[:1] == [self._id]
        self._first = first and now_ns - since_ns >= _JOIN_NS
        settled_ns = min(heard_within(GONE_AFTER_NS + self._lag_ns, "settled_ns"), default=0)
        each = (msgspec.json.decode(row["written"] or "[]", type=list[Append]) for row in rows)
        # An earlier beat may have been answered by a replica that knew more.
        known = [one for one in self.settled.written if one.arrived_ns > now_ns - LONGEST_LAG_NS]
        told = sorted(itertools.chain(known, *each), key=lambda append: append.arrived_ns)
        self.settled = Settled(
            max(self.settled.until_ns, settled_ns - _CLOCK_ERROR_NS),
            [*{append.writer: append for append in told}.values()],
        )

    def leave(self, written: Sequence[Append]) -> None:
        self._since_ns = None
        self._write(self._connection.now_ns(), 0, Settled(0, written), gone=True)

    def _write(self, now_ns: int, since_ns: int, own: Settled, gone: bool) -> None:
        row = {"id": self._id, "arrived_ns": now_ns, "since_ns": since_ns, "gone": gone}
        told = {"settled_ns": own.until_ns, "written": msgspec.json.encode(own.written)}
        self._connection.insert("collectors", pa.Table.from_pylist([row | told]))
