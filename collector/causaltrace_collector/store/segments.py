"""A segment is one Parquet file: the spans that first arrived in a stretch of time.

Its name is `<first arrival>-<last arrival>-<CRC-32>.parquet`, so the folder alone says what is
stored. Segments never change, and no span is in two of them.
"""

from __future__ import annotations

import base64
import contextlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from causaltrace_collector.sparse import PACKED, widened
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.identity import Mask, TraceIds, among, kept, of_traces

# `violated` marks a trace's spans from the arrival that revealed a violation in it.
STORED = PACKED.append(pa.field("violated", pa.bool_()))
IDS = pa.schema([STORED.field("trace_hi"), STORED.field("trace_lo")])
# In the footer.
NOTE_KEY, CLASSES_KEY = b"causaltrace", b"causaltrace.classes"
# How reading a damaged segment fails.
READ_ERRORS = (OSError, ValueError, pa.ArrowException, duckdb.Error)

_NAME = re.compile(r"(\d{20})-(\d{20})-([0-9a-f]{8})\.parquet")
_PACKED_COLUMNS = ["attributes.list.element", "resource", "scope"]


class Damaged(Exception):
    pass


class Note(msgspec.Struct):
    memory_bytes: int
    terms_bytes: int
    groups: int
    group_rows: int
    starts_ns: tuple[int, int]
    durations_ns: tuple[int, int]
    # Those that are not absent throughout.
    columns: frozenset[str]


@dataclass(frozen=True, eq=False)
class Segment:
    path: Path
    first_ns: int
    last_ns: int
    size: int
    spans: int
    note: Note

    @classmethod
    def open(cls, path: Path) -> Segment:
        name = _NAME.fullmatch(path.name)
        if not name:
            raise Damaged
        try:
            footer = pq.read_metadata(path)
            note = msgspec.json.decode(footer.metadata[NOTE_KEY], type=Note)
        except Exception:
            if not _sound(path):
                raise Damaged from None
            raise
        size = path.stat().st_size + note.terms_bytes
        return cls(path, int(name[1]), int(name[2]), size, footer.num_rows, note)

    def sound(self) -> bool:
        return _sound(self.path)

    @contextlib.contextmanager
    def opened(self, groups: Mask | None = None, wanted: pa.Schema = IDS) -> Iterator[Reading]:
        """The marked row groups, or all. Texts that are dictionaries in `wanted` are read so."""
        coded = [field.name for field in wanted if pa.types.is_dictionary(field.type)]
        with pq.ParquetFile(
            self.path,
            read_dictionary=[*_PACKED_COLUMNS, *coded],
            page_checksum_verification=True,
            pre_buffer=False,
        ) as file:
            yield Reading(file, self.note, groups)

    def read(self, schema: pa.Schema) -> pa.Table:
        with self.opened() as reading:
            return reading.rows(schema)

    def read_traces(self, schema: pa.Schema, traces: TraceIds) -> pa.Table:
        with self.opened() as reading:
            reading.keep(among(reading.column("trace_lo").to_numpy(), traces.distinct_lo))
            return of_traces(reading.rows(schema), traces)


class Reading:
    """Narrows a segment down a column at a time, and reads only row groups that have rows left."""

    def __init__(self, file: pq.ParquetFile, note: Note, groups: Mask | None) -> None:
        self._file, self._note = file, note
        self._groups = np.arange(note.groups) if groups is None else np.flatnonzero(groups)
        self._kept: Mask | None = None
        self._columns: dict[str, pa.ChunkedArray] = {}

    @property
    def classes(self) -> bytes:
        """The table of `terms.summarise`, if the segment has one."""
        return base64.b64decode(self._file.metadata.metadata.get(CLASSES_KEY, b""))

    def _read(self, schema: pa.Schema) -> pa.Table:
        names = [name for name in schema.names if name in self._note.columns]
        return self._file.read_row_groups(self._groups.tolist(), names, use_threads=False)

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self._columns:
            schema = pa.schema([STORED.field(name)])
            read = self._read(schema)
            self._columns[name] = (read if read.num_columns else widened(read, schema))[name]
        return self._columns[name]

    def keep(self, mask: Mask) -> bool:
        """Leave out the rows of `column` that are not marked. Returns whether any are left."""
        mask = mask if self._kept is None else mask & self._kept
        live = np.logical_or.reduceat(mask, range(0, len(mask), self._note.group_rows))
        if not live.all():
            self._groups, self._columns = self._groups[live], {}
        self._kept = mask[live.repeat(self._note.group_rows)[: len(mask)]]
        return bool(len(self._groups))

    def rows(self, schema: pa.Schema) -> pa.Table:
        spans = self._read(schema)
        spans = spans if self._kept is None else kept(spans, self._kept)
        # A text that is absent throughout is empty, and has no dictionary.
        absent = (STORED.field(name) for name in schema.names if name not in spans.column_names)
        return widened(spans, pa.schema([*spans.schema, *absent])).select(schema.names)


def terms_path(folder: Folder, segment: Path) -> Path:
    return folder.index / f"{segment.stem}.terms"


def open_segments(folder: Folder) -> list[Segment]:
    """Oldest first. Clears away what a crash during a merge left behind."""
    found = []
    for path in folder.spans.glob("*.parquet"):
        try:
            found.append(Segment.open(path))
        except Damaged:
            folder.set_aside(path)
    segments: list[Segment] = []
    for segment in sorted(found, key=lambda segment: (segment.first_ns, -segment.last_ns)):
        if segments and segment.last_ns <= segments[-1].last_ns:
            segment.path.unlink()
        else:
            segments.append(segment)
    in_use = {terms_path(folder, segment.path) for segment in segments}
    for path in set(folder.index.glob("*.terms")) - in_use:
        path.unlink()
    return segments


def set_aside_unsound(folder: Folder) -> None:
    for path in list(folder.spans.glob("*.parquet")):
        if not _sound(path):
            folder.set_aside(path)


def _sound(path: Path) -> bool:
    try:
        return path.stem.endswith(f"{zlib.crc32(path.read_bytes()):08x}")
    except FileNotFoundError:
        return False
