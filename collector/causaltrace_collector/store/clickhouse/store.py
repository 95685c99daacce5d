"""The ClickHouse store. A collector keeps nothing of its own that it could not do without."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

import msgspec
import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.evidence import Evidence, Probe
from causaltrace_collector.sparse import unpacked
from causaltrace_collector.store.arrival import ArrivalClock, arrived_at
from causaltrace_collector.store.clickhouse.connection import Connection, is_large
from causaltrace_collector.store.clickhouse.creation import create
from causaltrace_collector.store.clickhouse.folding import Checkpoint, fold, next_appends
from causaltrace_collector.store.clickhouse.indexes import Indexes
from causaltrace_collector.store.clickhouse.ledger import Append
from causaltrace_collector.store.clickhouse.losses import Losses
from causaltrace_collector.store.clickhouse.peers import Peers
from causaltrace_collector.store.clickhouse.reading import Reader
from causaltrace_collector.store.clickhouse.replicas import LONGEST_LAG_NS, Times
from causaltrace_collector.store.clickhouse.schema import SECOND
from causaltrace_collector.store.identity import TraceIds
from causaltrace_collector.store.limits import Limits
from causaltrace_collector.store.protocol import (
    DEFAULT_RETENTION_NS,
    CannotOpen,
    Facets,
    Health,
    Page,
    Parameters,
    Query,
    Refused,
    Unavailable,
)
from causaltrace_collector.store.tally import Grouping
from causaltrace_collector.table import SCHEMA

CHECKPOINT = "store.checkpoint"
_BEAT_EVERY_S = 1.0
_TEND_EVERY_NS = 3 * SECOND
_COUNT_EVERY_NS = 30 * SECOND
# Heartbeats name the last append of so many of a collector's writers.
_WRITERS_TOLD = 8

logger = logging.getLogger(__name__)


class ClickHouseStore:
    def __init__(self, url: str, retention_ns: int = DEFAULT_RETENTION_NS) -> None:
        self._retention_ns = retention_ns
        try:
            self.connection = Connection(url)
            replicated = create(self.connection, retention_ns)
            self._peers = Peers(self.connection, lag_ns=LONGEST_LAG_NS if replicated else 0)
            self._clock = ArrivalClock(wall=self._peers.server_ns)
            self._peers.beat(self._clock.now_ns())
        except Unavailable as error:
            raise CannotOpen(str(error)) from error
        self._limits = Limits()
        self._folding, self._writing, self._lock = (threading.Lock() for _ in range(3))
        self._previous = _new_writer()
        # The last append of each of this collector's writers, and all that are not folded yet.
        self._written: list[Append] = []
        self._unfolded: list[Append] = []
        self._writing_ns: int | None = None  # the arrival time of the append under way
        self._folded = self._saved = Checkpoint()
        # What this collector saved last, with its version. A replica may not have it yet.
        self._own_state: dict[str, tuple[int, bytes | None]] = {}
        self.indexes = Indexes(self.connection, replicated)
        self._losses = Losses(self.connection)
        self._tended_ns = self._counted_ns = self._settled_ns = 0
        self._health: Health = {
            "kind": "clickhouse",
            "disk_bytes": 0,
            "unfolded_spans": 0,
            "problems": [],
        }
        # On a thread of its own, so that a long fold does not look like a death.
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="clickhouse-heartbeat", daemon=True)
        self._heart.start()

    def _beat(self) -> None:
        while not self._closed.wait(_BEAT_EVERY_S):
            with self._lock:
                settled_ns = (self._writing_ns or self._clock.now_ns()) - 1
            with contextlib.suppress(Unavailable):
                self._peers.beat(settled_ns, self._written)

    def append(self, spans: pa.Table, exports: Sequence[Probe] = ()) -> Refused:
        spans, refused = self._limits.admit(spans, self.now_ns(), self.traces)
        if not len(spans) and not exports:
            return refused
        with self._writing:
            with self._lock:
                arrived_ns = self._writing_ns = self._clock.now_ns()
            previous = self._previous
            earlier = previous.earlier_spans + previous.span_count
            append = Append(previous.writer, arrived_ns, len(spans), previous.arrived_ns, earlier)
            commit = asdict(append) | {"exports": msgspec.json.encode(list(exports))}
            try:
                large = self.insert_spans(arrived_at(spans, arrived_ns), append.writer)
                self.connection.insert("appends", pa.Table.from_pylist([commit]), large)
                self._note_written(append)
            except BaseException:
                # Some of the spans may be there, or yet come. No later commit may cover them.
                self._previous = _new_writer()
                raise
            finally:
                self._writing_ns = None
        return refused

    def _note_written(self, append: Append) -> None:
        others = [last for last in self._written if last.writer != append.writer]
        self._previous, self._written = append, [*others, append][-_WRITERS_TOLD:]
        ledger, first = self._folded.ledger, self._times().first_awaited
        self._unfolded = [
            one for one in (*self._unfolded, append) if one.slot >= first and not ledger.covers(one)
        ]

    def insert_spans(self, spans: pa.Table, writer: int) -> bool:
        """Returns whether that was a large insert."""
        rows = unpacked(spans).append_column("writer", pa.repeat(writer, len(spans)))
        if len(rows):
            self.connection.insert("span_rows", rows)
        return is_large(rows)

    def _catch_up(self) -> Checkpoint:
        with self._folding:
            self._adopt()
            more = True
            while more:
                written, times = self._peers.settled.written, self._times()
                appends, more = next_appends(self.connection, self._folded, written, times)
                if appends:
                    budget.in_parts("fold", appends, partial(self._fold, times))
            self._folded = self._folded.aged(times)
            return self._folded

    def _fold(self, times: Times, appends: Sequence[Append]) -> None:
        self._folded = fold(self.connection, self.indexes, self._folded, appends, times)

    def _adopt(self) -> None:
        """Take over the saved checkpoint, if that is further on."""
        if data := self._load(CHECKPOINT, newer_than=self._folded.appends):
            self._folded = self._saved = Checkpoint.from_bytes(data)

    def evidence(self) -> Evidence:
        return self._catch_up().evidence

    def maintain(self) -> None:
        if self.now_ns() - self._tended_ns < _TEND_EVERY_NS:
            return
        self._tended_ns = self.now_ns()
        try:
            self._tend()
        except Unavailable as error:
            problems = [str(error)]
        else:
            problems = []
        problems += self._losses.problems(self._folded.ledger)
        if len(problems) > len(self._health["problems"]):
            logger.error("%s", " ".join(problems))
        self._health["problems"] = problems

    def _tend(self) -> None:
        self.indexes.mend(self._times(), self.lead())
        if not self.lead():
            with self._folding:
                self._adopt()
        elif (folded := self._catch_up()) is not self._saved:
            self.save_checkpoint(folded)
        full = (hi << 64 | lo for hi, lo in self._folded.full_traces)
        self._limits.close_traces(TraceIds.from_ints(full))
        unfolded = self._folded.unfolded(self._times())
        spans = self.connection.query(f"SELECT sum(span_count) {unfolded}")
        size = self.connection.query(
            "SELECT sum(ifNull(total_bytes, 0)) FROM system.tables WHERE database = $database",
            {"database": self.connection.database},
        )
        self._health["unfolded_spans"] = spans[0][0].as_py()
        self._health["disk_bytes"] = size[0][0].as_py()
        if self.now_ns() - self._counted_ns >= _COUNT_EVERY_NS:
            self._counted_ns = self.now_ns()
            self._losses.count_some(self._folded.ledger, self._times())

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._save(CHECKPOINT, checkpoint.appends, checkpoint.to_bytes())
        self._saved = checkpoint

    def _times(self) -> Times:
        now_ns = self.now_ns()
        return Times(now_ns, now_ns - self._retention_ns)

    def _reader(self) -> Reader:
        ledger, times = self._folded.ledger, self._times()
        own = (append for append in self._unfolded if not ledger.covers(append))
        return Reader(self.connection, *times, ledger.adding(own, times))

    def trace(self, trace_id: int) -> pa.Table:
        return self.traces([trace_id])

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema = SCHEMA) -> pa.Table:
        return self._reader().traces(trace_ids, schema)

    def search(self, query: Query) -> Page:
        if query.violations:
            self._catch_up()
        return self._reader().search(query)

    def extent(self, query: Query) -> tuple[int, int] | None:
        return self._reader().extent(query)

    def plot(self, query: Query, extent: tuple[int, int]) -> pa.Table:
        return self._reader().plot(query, extent)

    def tally(self, query: Query, grouping: Grouping) -> pa.Table:
        return self._reader().tally(query, grouping)

    def facets(self) -> Facets:
        return self._reader().facets()

    def select(
        self, sql: str, parameters: Parameters | None = None, after_ns: int | None = None
    ) -> pa.Table:
        return self._reader().select(sql, parameters, after_ns)

    def arrived_between(self, after_ns: int, until_ns: int) -> Iterator[pa.Table]:
        self._catch_up()
        return self._reader().first_arrivals(after_ns, until_ns)

    def now_ns(self) -> int:
        with self._lock:
            return self._clock.now_ns()

    def settled_ns(self) -> int:
        """It moves on only once the ledger has every append up to it, so that reads await them."""
        until_ns, written = self._peers.settled
        kept = [append for append in written if append.slot >= self._times().first_kept]

        def all_in(folded: Checkpoint) -> bool:
            return all(map(folded.ledger.covers, kept))

        if until_ns > self._settled_ns and (all_in(self._folded) or all_in(self._catch_up())):
            self._settled_ns = until_ns
        return self._settled_ns

    def load(self, name: str) -> bytes | None:
        version, data = self._own_state.get(name, (-1, None))
        newer = self._load(name, newer_than=version)
        return data if newer is None else newer

    def _load(self, name: str, newer_than: int) -> bytes | None:
        rows = self.connection.query(
            """SELECT data FROM state WHERE name = $name AND version > $version
            ORDER BY version DESC LIMIT 1""",
            {"name": name, "version": newer_than},
        )
        return rows["data"].cast(pa.binary())[0].as_py() if len(rows) else None

    def save(self, name: str, data: bytes) -> None:
        self._save(name, version := self.now_ns(), data)
        self._own_state[name] = version, data

    def _save(self, name: str, version: int, data: bytes) -> None:
        row = {"name": name, "version": version, "data": data}
        self.connection.insert("state", pa.Table.from_pylist([row]))

    def lead(self) -> bool:
        return self._peers.leading()

    def health(self) -> Health:
        return self._health.copy()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._heart.join()
            with contextlib.suppress(Unavailable):
                self._peers.leave(self._written)
            self.connection.close()


def _new_writer() -> Append:
    """What a writer's first append follows."""
    return Append(secrets.randbits(63), 0, 0, 0, 0)
