"""The embedded store's slow side: it folds spans, writes them to segments, merges and expires.

Every step leaves a folder that opens. Segments are written before the checkpoint that counts
them, and a merged segment before its parts are deleted; whatever a checkpoint does not cover is
folded again on opening.
"""

import bisect
import contextlib
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.sparse import joined, tidied
from causaltrace_collector.store import local
from causaltrace_collector.store.arrival import arrived_in
from causaltrace_collector.store.checkpoint import Checkpoint
from causaltrace_collector.store.facets import LATEST_OPERATIONS, OPERATIONS
from causaltrace_collector.store.fold import Fold
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import TraceIds
from causaltrace_collector.store.index import Index
from causaltrace_collector.store.log import Record
from causaltrace_collector.store.segments import (
    READ_ERRORS,
    STORED,
    Segment,
    set_aside_unsound,
    terms_path,
)
from causaltrace_collector.store.writing import write_segment
from causaltrace_collector.table import CORE

_MERGE_AT_LEAST = 8
# Evidence expires in about this many steps over the retention.
_MARKS = 16
# Appends smaller than this cost more as separate tables than it does to copy them into one.
_FEW_BYTES = 2**18


class Archive:
    """One thread at a time may change it. Others may read `history` and `learnt` meanwhile."""

    def __init__(self, folder: Folder, expired_ns: int | None) -> None:
        """`expired_ns` is the arrival time up to which segments have expired, if that is known."""
        self._folder, self._expired_ns = folder, expired_ns
        self._checkpoint = folder.path / "checkpoint"
        try:
            self._open()
        except READ_ERRORS:
            set_aside_unsound(folder)
            self._open()

    def _open(self) -> None:
        saved = self._folder.read_checked(self._checkpoint)
        self.history = History.open(self._folder)
        self.learnt = Checkpoint.from_bytes(saved) if saved else Checkpoint()
        # Exports in the log are new unless the saved checkpoint counted them.
        self._exports_through_ns = self.learnt.through_ns
        if saved:
            self._name_missing_segments()
        elif self._expired_ns is not None and self.history.segments:
            self._folder.note_loss(
                self._checkpoint.name,
                "The checkpoint is lost, and with it all that probes had shown. "
                "The evidence of the spans is rebuilt.",
            )
        self._catch_up()
        self._checkpoint_bytes = len(saved or b"")
        if not saved:
            with contextlib.suppress(OSError):
                self._save()

    def _name_missing_segments(self) -> None:
        segments = self.history.segments
        firsts = [segment.first_ns for segment in segments]
        expired_ns = min(firsts, default=math.inf) if self._expired_ns is None else self._expired_ns

        def is_missing(last_ns: int) -> bool:
            # It may have been merged into a longer one since.
            place = bisect.bisect_right(firsts, last_ns)
            return last_ns > expired_ns and not (place and last_ns <= segments[place - 1].last_ns)

        for last_ns in filter(is_missing, self.learnt.written_at):
            self._note_lost(last_ns, self.learnt.span_counts.get(last_ns))

    def _note_lost(self, last_ns: int, spans: int | None) -> None:
        until = datetime.fromtimestamp(last_ns / 1e9, UTC)
        self._folder.note_loss(
            f"{last_ns:020}",
            f"{'Some' if spans is None else f'{spans:,}'} acknowledged spans are lost, because the "
            f"segment that ended at {until:%Y-%m-%d %H:%M:%S} UTC was damaged or deleted.",
        )

    def _catch_up(self) -> None:
        # These had expired, but were still being read when the collector died.
        first_known_ns = min(self.learnt.written_at, default=self.learnt.through_ns + 1)
        segments = self.history.segments
        expired = [segment for segment in segments if segment.last_ns < first_known_ns]
        segments = segments[len(expired) :]
        self.history = replace(self.history, segments=segments)
        self._delete_once_unread(expired)
        for segment in segments:
            if segment.last_ns > (folded_ns := self.learnt.through_ns):
                spans = arrived_in(segment.read(CORE), folded_ns)
                fold = Fold(self.history, [self.learnt.evidence], folded_ns)
                fold.take(spans)
                self._learn(fold.evidence, segment.last_ns)
                self._note_operations(spans)
        known = self.learnt.written_at
        written_at = {s.last_ns: known.get(s.last_ns, self.learnt.uptime_ns) for s in segments}
        self.learnt = replace(self.learnt, written_at=written_at)
        # A crash came between deleting segments and saving the checkpoint.
        first_kept_ns = segments[0].first_ns if segments else self.learnt.through_ns + 1
        if gone := [last_ns for last_ns in known if last_ns < first_kept_ns]:
            self._forget(max(gone))

    def unsaved(self, record: Record) -> Record:
        """The part of a logged record that was not found here on opening."""
        segments = self.history.segments
        stored_ns = max(self._exports_through_ns, segments[-1].last_ns if segments else 0)
        exports = record.exports if record.arrived_ns > self._exports_through_ns else ()
        return Record(record.arrived_ns, arrived_in(record.spans, stored_ns), exports)

    def fold(self, records: Sequence[Record]) -> TraceIds:
        """Returns the traces that are now full."""
        fold = Fold(self.history, [self.learnt.evidence])
        if spans := [record.spans for record in records if len(record.spans)]:
            batch = pa.concat_tables(spans)
            small = batch.get_total_buffer_size() < _FEW_BYTES * len(spans)
            fold.take(tidied(batch) if small else batch)
        if exports := [export for record in records for export in record.exports]:
            fold.evidence.append(Evidence.of_probes(exports))
        self._learn(fold.evidence, max(records[-1].arrived_ns, self.learnt.through_ns))
        self.history = fold.history
        return fold.full_traces

    def _learn(self, parts: list[Evidence], through_ns: int) -> None:
        evidence = Evidence.merge(parts).thinned(through_ns) if len(parts) > 1 else parts[0]
        self.learnt = replace(self.learnt, evidence=evidence, through_ns=through_ns)

    def _note_operations(self, spans: pa.Table) -> None:
        both = joined([self.learnt.operations, spans], OPERATIONS)
        operations = local.select(LATEST_OPERATIONS, both).cast(OPERATIONS)
        self.learnt = replace(self.learnt, operations=operations)

    def flush(self, uptime_ns: int) -> None:
        """Afterwards, nothing that has been folded needs the log."""
        if self.history.recent:
            spans = pa.concat_tables(self.history.recent)
            self._note_operations(spans)
            arrivals = pc.min_max(spans["arrived_ns"]).as_py()
            segment = write_segment(self._folder, spans, arrivals["min"], arrivals["max"])
            written_at = self.learnt.written_at | {segment.last_ns: uptime_ns}
            self.learnt = replace(self.learnt, written_at=written_at)
            history = self.history.flushed(segment)
            self.history = replace(history, index=history.index.spilled(self._folder))
        self.learnt = replace(self.learnt, uptime_ns=uptime_ns)
        self._save()

    def _save(self) -> None:
        counts = {segment.last_ns: segment.spans for segment in self.history.segments}
        data = replace(self.learnt, span_counts=counts).to_bytes()
        self._folder.write_checked(self._checkpoint, data)
        self._checkpoint_bytes = len(data)

    def merge(self, most_bytes: int, most_ns: int) -> None:
        """Merge one run of small segments, of so many bytes in memory and so long a stretch."""
        segments, written_at = self.history.segments, self.learnt.written_at
        for start, first in enumerate(segments):
            end, size = start, 0
            while end < len(segments):
                size += segments[end].note.memory_bytes
                stretch_ns = written_at[segments[end].last_ns] - written_at[first.last_ns]
                if size > most_bytes or stretch_ns > most_ns:
                    break
                end += 1
            if end - start >= _MERGE_AT_LEAST:
                parts = segments[start:end]
                spans = pa.concat_tables([part.read(STORED) for part in parts])
                whole = write_segment(self._folder, spans, first.first_ns, parts[-1].last_ns)
                self._keep((*segments[:start], whole, *segments[end:]))
                self._delete_once_unread(parts)
                return

    def expire(
        self, written_before_ns: int, most_bytes: int, announce: Callable[[int], None]
    ) -> bool:
        """Delete the oldest segments, by uptime and to fit a size. Returns whether any went.

        `announce` is first told the arrival time up to which they go.
        """
        segments, size, count = self.history.segments, self.size, 0
        # The checkpoint can outgrow a tiny limit by itself, and must not push every span out.
        most_bytes = max(most_bytes, self._checkpoint_bytes + most_bytes // 2)
        for segment in segments:
            if size <= most_bytes and self.learnt.written_at[segment.last_ns] >= written_before_ns:
                break
            size -= segment.size
            count += 1
        if not count:
            return False
        last_ns, old_index = segments[count - 1].last_ns, self.history.index
        announce(last_ns)
        self._keep(segments[count:], old_index.since(last_ns + 1))
        self._forget(last_ns)
        self._delete_once_unread(segments[:count])
        for run in set(old_index.files) - set(self.history.index.files):
            weakref.finalize(run, _delete, run.path)
        return True

    def expire_evidence(self, uptime_ns: int, retention_ns: int) -> None:
        """Forget evidence that is past the retention, and older than every segment."""
        marks = self.learnt.learnt_at
        if not marks or uptime_ns - max(marks.values()) >= retention_ns // _MARKS:
            marks = {self.learnt.through_ns: uptime_ns} | marks
        first_ns = min((segment.first_ns for segment in self.history.segments), default=math.inf)
        old = [ns for ns, at in marks.items() if at < uptime_ns - retention_ns and ns < first_ns]
        if old:
            self._forget(max(old))
        self.learnt = replace(self.learnt, learnt_at={ns: marks[ns] for ns in marks.keys() - old})

    def _forget(self, through_ns: int) -> None:
        self.learnt = replace(
            self.learnt,
            evidence=self.learnt.evidence.since(through_ns + 1),
            operations=arrived_in(self.learnt.operations, through_ns),
        )

    def _keep(self, segments: Sequence[Segment], index: Index | None = None) -> None:
        self.history = History(tuple(segments), index or self.history.index, self.history.recent)
        written_at = {one.last_ns: self.learnt.written_at[one.last_ns] for one in segments}
        self.learnt = replace(self.learnt, written_at=written_at)

    def set_aside_damaged(self, suspects: Iterable[Segment]) -> bool:
        """Returns whether any of them was damaged."""
        damaged = [one for one in suspects if one in self.history.segments and not one.sound()]
        for segment in damaged:
            self._keep([one for one in self.history.segments if one is not segment])
            self._folder.set_aside(segment.path)
            self._note_lost(segment.last_ns, segment.spans)
        return bool(damaged)

    def mend_index(self) -> bool:
        """Returns whether it had to be rebuilt."""
        if all(self._folder.read_checked(file.path) for file in self.history.index.files):
            return False
        for file in self.history.index.files:
            file.path.unlink(missing_ok=True)
        self.history = replace(self.history, index=Index()).indexed(self._folder)
        return True

    @property
    def size(self) -> int:
        segments, runs = self.history.segments, self.history.index.files
        return self._checkpoint_bytes + sum(s.size for s in segments) + sum(r.size for r in runs)

    def _delete_once_unread(self, segments: Sequence[Segment]) -> None:
        """A query may still be reading them, through an earlier `History`.

        Each keeps the next alive, so they go oldest first and a crash leaves no gap.
        """
        for segment, following in itertools.zip_longest(segments, segments[1:]):
            _delete(terms_path(self._folder, segment.path))
            weakref.finalize(segment, _delete, segment.path, following)


def _delete(path: Path, _kept_alive: object = None) -> None:
    # On Windows a user's own tool may hold it open. The next start will try again.
    with contextlib.suppress(OSError):
        path.unlink()
