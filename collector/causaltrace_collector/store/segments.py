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
import pyarrow.compute as pc
import pyarrow.parquet as pq

from causaltrace_collector.analysis.arrays import codes, column
from causaltrace_collector.sparse import PACKED, narrowed, widened, with_items
from causaltrace_collector.store import terms
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.identity import Mask, TraceIds, among, kept, of_traces

# `violated` marks a trace's spans from the arrival that revealed a violation in it.
STORED = PACKED.append(pa.field("violated", pa.bool_()))
IDS = pa.schema([STORED.field("trace_hi"), STORED.field("trace_lo")])
# How reading a damaged segment fails.
READ_ERRORS = (OSError, ValueError, pa.ArrowException, duckdb.Error)

_NAME = re.compile(r"(\d{20})-(\d{20})-([0-9a-f]{8})\.parquet")
_GROUP_ROWS = 8_192
_NOTE, _CLASSES = b"causaltrace", b"causaltrace.classes"
_PACKED_COLUMNS = ["attributes.list.element", "resource", "scope"]
_TIMES = ["start_ns", "end_ns", "send_wall_ns", "recv_wall_ns", "send_hlc", "recv_hlc", "cause_hlc"]
# Values that seldom repeat, for which a dictionary would only cost time.
_ENCODINGS = dict.fromkeys(_TIMES, "BYTE_STREAM_SPLIT") | dict.fromkeys(
    ["span_id", "parent_id", "send_vector", "recv_vector", "extra"], "PLAIN"
)
# The rest take Arrow's default, 1. Vectors repeat each other's entries, which takes more to find.
_LEVELS = dict.fromkeys(["send_vector", "recv_vector"], 5)
_DICTIONARIES = [
    f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
    for field in STORED
    if field.name not in _ENCODINGS
]


class Damaged(Exception):
    pass


class _Note(msgspec.Struct):
    """Kept in the footer."""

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
    note: _Note

    @classmethod
    def open(cls, path: Path) -> Segment:
        name = _NAME.fullmatch(path.name)
        if not name:
            raise Damaged
        try:
            footer = pq.read_metadata(path)
            note = msgspec.json.decode(footer.metadata[_NOTE], type=_Note)
        except Exception:
            if not _sound(path):
                raise Damaged from None
            raise
        return cls(path, int(name[1]), int(name[2]), path.stat().st_size + note.terms_bytes, note)

    def sound(self) -> bool:
        return _sound(self.path)

    @contextlib.contextmanager
    def opened(self, groups: Mask | None = None) -> Iterator[Reading]:
        """The marked row groups, or all."""
        with pq.ParquetFile(
            self.path,
            read_dictionary=_PACKED_COLUMNS,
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

    def __init__(self, file: pq.ParquetFile, note: _Note, groups: Mask | None) -> None:
        self._file, self._note = file, note
        self._groups = np.arange(note.groups) if groups is None else np.flatnonzero(groups)
        self._kept: Mask | None = None
        self._columns: dict[str, pa.ChunkedArray] = {}

    @property
    def classes(self) -> bytes:
        """The table of `terms.summarise`, if the segment has one."""
        return base64.b64decode(self._file.metadata.metadata.get(_CLASSES, b""))

    def _read(self, schema: pa.Schema) -> pa.Table:
        names = [name for name in schema.names if name in self._note.columns]
        return self._file.read_row_groups(self._groups.tolist(), names, use_threads=False)

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self._columns:
            schema = pa.schema([STORED.field(name)])
            self._columns[name] = widened(self._read(schema), schema)[name]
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
        return widened(spans if self._kept is None else kept(spans, self._kept), schema)


def _order(spans: pa.Table) -> pa.Array:
    """Traces fill the row groups by their start, so that each is read from one or two.

    Within a group, each process's spans lie in the order of its receives: neighbours then have
    nearly the same vector, and compress well.
    """
    by_start = np.argsort(column(spans, "start_ns"))
    places = np.sort(codes(TraceIds.of(spans).keys[by_start]) << 32 | np.arange(len(spans)))
    by_trace = by_start[places & 0xFFFFFFFF]
    keys = [column(spans, name)[by_trace] for name in ("recv_hlc", "instance")]
    groups = (slice(start, start + _GROUP_ROWS) for start in range(0, len(spans), _GROUP_ROWS))
    within = [by_trace[group][np.lexsort([key[group] for key in keys])] for group in groups]
    return pa.array(np.concatenate(within))


def _row_groups(spans: pa.Table) -> Iterator[tuple[pa.Table, pa.Array]]:
    """Each with a dictionary of only its own attributes, and their codes in the whole's.

    Parquet would otherwise repeat the whole dictionary in every row group.
    """
    place = STORED.get_field_index("attributes")
    for start in range(0, len(spans), _GROUP_ROWS):
        group = spans[start : start + _GROUP_ROWS]
        items = pc.list_flatten(group["attributes"]).combine_chunks()
        used = items.indices.dictionary_encode()
        own = pa.DictionaryArray.from_arrays(used.indices, items.dictionary.take(used.dictionary))
        lists = with_items(group["attributes"], own)
        yield group.set_column(place, "attributes", lists), used.dictionary


def write_segment(folder: Folder, spans: pa.Table, first_ns: int, last_ns: int) -> Segment:
    spans = narrowed(spans).take(_order(spans))
    whole = widened(spans, STORED)
    starts, ends = whole["start_ns"].to_numpy(), whole["end_ns"].to_numpy()
    groups, used = zip(*_row_groups(whole), strict=True)
    bloom, classes = terms.summarise(whole, used)
    note = _Note(
        memory_bytes=spans.get_total_buffer_size(),
        terms_bytes=len(bloom),
        groups=len(groups),
        group_rows=_GROUP_ROWS,
        starts_ns=(int(starts.min()), int(starts.max())),
        durations_ns=(int((ends - starts).min()), int((ends - starts).max())),
        columns=frozenset(spans.column_names),
    )
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        STORED,
        write_batch_size=_GROUP_ROWS,
        compression="zstd",
        compression_level=_LEVELS,
        use_dictionary=_DICTIONARIES,
        column_encoding=_ENCODINGS,
        write_statistics=[*_TIMES, "arrived_ns", "write_key", "error", "violated"],
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        for group in groups:
            writer.write_table(group)
        noted = msgspec.json.encode(note, order="sorted")
        writer.add_key_value_metadata({_NOTE: noted, _CLASSES: base64.b64encode(classes)})
    data = memoryview(sink.getvalue())
    path = folder.spans / f"{first_ns:020}-{last_ns:020}-{zlib.crc32(data):08x}.parquet"
    try:
        folder.write_checked(terms_path(folder, path), bloom)
        folder.write(path, data)
        return Segment.open(path)
    except OSError:
        for written in (path, terms_path(folder, path)):
            written.unlink(missing_ok=True)
        raise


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
