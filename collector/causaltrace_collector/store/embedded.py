"""The embedded store: a folder of Parquet files, queried by DuckDB.

`append` syncs spans to a log and leaves them waiting in memory. They are folded in batches, and
when enough have gathered they become a segment and their log is deleted.
"""

import contextlib
import errno
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import duckdb
import pyarrow as pa

from causaltrace_collector.analysis.evidence import Evidence, Probe
from causaltrace_collector.sparse import PACKED, joined, unpacked
from causaltrace_collector.store.archive import Archive
from causaltrace_collector.store.arrival import DOUBT_NS, ArrivalClock, arrived_in
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.limits import Limits
from causaltrace_collector.store.log import Log, Record
from causaltrace_collector.store.memo import Memo
from causaltrace_collector.store.protocol import (
    BATCH_ROWS,
    DEFAULT_MAX_BYTES,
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
from causaltrace_collector.store.receipts import Receipts
from causaltrace_collector.store.segments import READ_ERRORS
from causaltrace_collector.store.snapshot import Snapshot
from causaltrace_collector.store.tally import Grouping
from causaltrace_collector.table import SCHEMA

# A segment is written when the spans in memory take this much, or after this long.
SEGMENT_BYTES = 32 * 2**20
_FLUSH_EVERY_NS = 600 * 10**9
_FOLD_WITHIN_NS = 5 * 10**9
_CHECKED_PER_TICK = 4

T = TypeVar("T")
logger = logging.getLogger(__name__)


class EmbeddedStore:
    def __init__(
        self,
        folder: Path,
        retention_ns: int = DEFAULT_RETENTION_NS,
        max_bytes: int = DEFAULT_MAX_BYTES,
        clock: ArrivalClock | None = None,
    ) -> None:
        self._retention_ns, self._max_bytes = retention_ns, max_bytes
        # Spans expire a segment at a time, so a segment must be a small part of either limit.
        self._segment_bytes = min(SEGMENT_BYTES, max_bytes // 4)
        self._segment_ns = retention_ns // 16
        self._clock = clock or ArrivalClock(doubt_ns=DOUBT_NS)
        self._limits, self._memo = Limits(), Memo()
        # In the order in which they are taken: for the archive, for the log, for the two fields.
        self._working, self._writing = threading.RLock(), threading.Lock()
        self._lock = threading.Lock()
        self._waiting: tuple[Record, ...] = ()
        self._waiting_bytes = 0
        self._trouble: str | None = None
        self._closed = False
        self._folder = Folder(Path(folder))
        try:
            self._receipts = Receipts(self._folder)
            self._log = Log(self._folder, self._receipts)
            self._archive = Archive(self._folder, self._receipts.expired_ns)
            self._recover()
        except OSError as error:
            self._folder.release()
            raise CannotOpen(f"cannot read the store in {folder}: {error}") from error
        self._unchecked = [segment.path for segment in self._archive.history.segments]

    def _recover(self) -> None:
        learnt = self._archive.learnt
        self._clock.resume(learnt.through_ns, learnt.uptime_ns)
        self._flushed_at = self._clock.uptime_ns
        for record in self._log.recover(learnt.through_ns):
            self._clock.resume(record.arrived_ns)
            self._wait(self._archive.unsaved(record))
        segments = self._archive.history.segments
        self._note_expiry(segments[0].first_ns - 1 if segments else learnt.through_ns)

    def _note_expiry(self, through_ns: int) -> None:
        with self._writing:
            self._receipts.expired_ns = through_ns
            self._receipts.write(sync=True)

    def append(self, spans: pa.Table, exports: Sequence[Probe] = ()) -> Refused:
        spans, refused = self._limits.admit(spans, self.now_ns(), self.traces)
        if not len(spans) and not exports:
            return refused
        if self._held_bytes() > self._segment_bytes * 5 // 4:
            with self._working:
                if self._held_bytes() > self._segment_bytes:
                    self._guarded(self._flush)
        with self._writing, self._disk():
            if self._closed:
                raise Unavailable("the store is closed")
            self._wait(self._log.write(self.now_ns(), spans, exports))
        self._trouble = None
        return refused

    def _wait(self, record: Record) -> None:
        with self._lock:
            self._waiting += (record,)
            self._waiting_bytes += record.size

    def _held_bytes(self) -> int:
        return self._waiting_bytes + self._archive.history.recent_bytes

    def _fold(self) -> None:
        with self._working:
            if records := self._waiting:
                self._limits.close_traces(self._archive.fold(records))
                with self._lock:
                    self._waiting = self._waiting[len(records) :]
                    self._waiting_bytes -= sum(record.size for record in records)

    def _flush(self) -> None:
        with self._working:
            with self._writing:
                self._log.seal()
                spent = self._log.files()
            self._fold()
            self._archive.flush(self._clock.uptime_ns)
            self._flushed_at = self._clock.uptime_ns
            with self._writing:
                self._log.delete(spent)

    def maintain(self) -> None:
        with self._working, contextlib.suppress(Unavailable):
            if not self._closed:
                self._guarded(self._maintain)

    def _maintain(self) -> None:
        archive, now_ns = self._archive, self.now_ns()
        # First, since it frees room for the rest.
        room = self._max_bytes - self._segment_bytes
        expired = archive.expire(
            self._clock.uptime_ns - self._retention_ns, room, self._note_expiry
        )
        due = self._clock.uptime_ns - self._flushed_at >= min(_FLUSH_EVERY_NS, self._segment_ns)
        if expired or due or self._held_bytes() >= self._segment_bytes:
            self._flush()
            archive.merge(self._segment_bytes, self._segment_ns)
            archive.expire_evidence(self._clock.uptime_ns, self._retention_ns)
        elif (waiting := self._waiting) and now_ns - waiting[0].arrived_ns >= _FOLD_WITHIN_NS:
            self._fold()
        if not self._unchecked:
            self._unchecked = self._missing()
        batch, self._unchecked = (
            self._unchecked[:_CHECKED_PER_TICK],
            self._unchecked[_CHECKED_PER_TICK:],
        )
        if batch:
            archive.set_aside_damaged(s for s in archive.history.segments if s.path in batch)

    def _missing(self) -> list[Path]:
        present = set(os.listdir(self._folder.spans))
        return [s.path for s in self._archive.history.segments if s.path.name not in present]

    @contextlib.contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            trouble = f"The store cannot use {self._folder.path}: {error.strerror or error}."
            if trouble != self._trouble:
                logger.error("%s", trouble)
            self._trouble = trouble
            raise Unavailable(trouble) from error

    def _guarded(self, work: Callable[[], T]) -> T:
        """If the work fails because a file is damaged, set the file aside and work without it."""
        with self._disk():
            try:
                return work()
            except (duckdb.BinderException, duckdb.ParserException, duckdb.CatalogException):
                raise
            except READ_ERRORS as error:
                if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
                    raise
                with self._working:
                    self._archive.set_aside_damaged(self._archive.history.segments)
                    self._archive.mend_index()
            return work()

    def _snapshot(self) -> Snapshot:
        # In this order, a span that is being folded is seen twice rather than not at all.
        waiting = [record.spans for record in self._waiting]
        return Snapshot(
            self._folder,
            waiting,
            self._archive.history,
            self._archive.learnt.operations,
            self._memo,
        )

    def evidence(self) -> Evidence:
        if self._waiting:
            self._guarded(self._fold)
        return self._archive.learnt.evidence

    def trace(self, trace_id: int) -> pa.Table:
        return self.traces([trace_id])

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema = SCHEMA) -> pa.Table:
        return self._guarded(lambda: self._snapshot().traces(trace_ids, schema))

    def search(self, query: Query) -> Page:
        if query.violations:
            self._guarded(self._fold)
        return self._guarded(lambda: self._snapshot().search(query))

    def extent(self, query: Query) -> tuple[int, int] | None:
        return self._guarded(lambda: self._snapshot().extent(query))

    def plot(self, query: Query, extent: tuple[int, int]) -> pa.Table:
        return self._guarded(lambda: self._snapshot().plot(query, extent))

    def tally(self, query: Query, grouping: Grouping) -> pa.Table:
        self._guarded(self._fold)
        return self._guarded(lambda: self._snapshot().tally(query, grouping))

    def facets(self) -> Facets:
        return self._snapshot().facets()

    def select(
        self, sql: str, parameters: Parameters | None = None, after_ns: int | None = None
    ) -> pa.Table:
        return self._guarded(lambda: self._snapshot().select(sql, parameters, after_ns))

    def arrived_between(self, after_ns: int, until_ns: int) -> Iterator[pa.Table]:
        if (waiting := self._waiting) and waiting[0].arrived_ns <= until_ns:
            self._guarded(self._fold)
        while after_ns < until_ns:
            spans, after_ns = self._guarded(partial(self._arrived_next, after_ns, until_ns))
            for start in range(0, len(spans), BATCH_ROWS):
                yield unpacked(spans[start : start + BATCH_ROWS])

    def _arrived_next(self, after_ns: int, until_ns: int) -> tuple[pa.Table, int]:
        """The next segment's share of those arrivals, and the time up to which that reaches."""
        history = self._archive.history
        for segment in history.segments:
            if segment.last_ns > after_ns and segment.first_ns <= until_ns:
                return arrived_in(segment.read(PACKED), after_ns, until_ns), segment.last_ns
        parts = [arrived_in(spans, after_ns, until_ns) for spans in history.recent]
        return joined(parts, PACKED), until_ns

    def now_ns(self) -> int:
        with self._lock:
            return self._clock.now_ns()

    def settled_ns(self) -> int:
        with self._writing:
            return self.now_ns()

    def load(self, name: str) -> bytes | None:
        with self._disk():
            return self._folder.read_checked(self._folder.state_file(name))

    def save(self, name: str, data: bytes) -> None:
        with self._disk():
            self._folder.write_checked(self._folder.state_file(name), data)

    def saved_names(self) -> list[str]:
        return self._folder.state_names()

    def lead(self) -> bool:
        return True

    def health(self) -> Health:
        return {
            "kind": "embedded",
            "disk_bytes": self._archive.size + self._held_bytes(),
            "unfolded_spans": sum(len(record.spans) for record in self._waiting),
            "problems": [*filter(None, [self._trouble]), *self._folder.problems()],
        }

    def close(self) -> None:
        with self._working:
            with self._writing:
                if self._closed:
                    return
                self._closed = True
            try:
                # If this fails, the log still has everything.
                with contextlib.suppress(Unavailable):
                    self._guarded(self._flush)
            finally:
                self._folder.release()
