"""A segment is one Parquet file: the spans that first arrived in a stretch of time.

Its name is `<first arrival>-<last arrival>-<CRC-32>.parquet`, so the folder alone says what is
stored. Segments never change, and no span is in two of them.
"""

from __future__ import annotations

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

from causaltrace_collector.sparse import PACKED, narrowed, widened, with_items
from causaltrace_collector.store import terms
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.identity import Mask, TraceIds, kept
from causaltrace_collector.store.protocol import Query

# `violated` marks a trace's spans from the arrival that revealed a violation in it.
STORED = PACKED.append(pa.field("violated", pa.bool_()))
# How reading a damaged segment fails.
READ_ERRORS = (OSError, ValueError, pa.ArrowException, duckdb.Error)

_NAME = re.compile(r"(\d{20})-(\d{20})-([0-9a-f]{8})\.parquet")
_GROUP_ROWS = 8_192
_PACKED_COLUMNS = ["attributes.list.element", "resource", "scope"]
_TIMES = ["start_ns", "end_ns", "send_wall_ns", "recv_wall_ns", "send_hlc", "recv_hlc", "cause_hlc"]
# Values that seldom repeat, for which a dictionary would only cost time.
_ENCODINGS = dict.fromkeys(_TIMES, "BYTE_STREAM_SPLIT") | dict.fromkeys(
    ["trace_hi", "trace_lo", "span_id", "parent_id", "send_vector", "recv_vector", "extra"], "PLAIN"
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
            note = msgspec.json.decode(footer.metadata[b"causaltrace"], type=_Note)
        except Exception:
            if not _sound(path):
                raise Damaged from None
            raise
        return cls(path, int(name[1]), int(name[2]), path.stat().st_size + note.terms_bytes, note)

    def sound(self) -> bool:
        return _sound(self.path)

    def read(self, schema: pa.Schema, groups: Mask | None = None) -> pa.Table:
        """The schema's columns, from the marked row groups or from all."""
        with self._opened() as file:
            return widened(self._read(file, schema.names, groups), schema)

    def read_traces(self, schema: pa.Schema, traces: TraceIds) -> pa.Table:
        with self._opened() as file:
            wanted = TraceIds.of(self._read(file, ["trace_hi", "trace_lo"], None)).among(traces)
            groups = np.logical_or.reduceat(wanted, range(0, len(wanted), self.note.group_rows))
            spans = self._read(file, schema.names, groups)
        was_read = groups.repeat(self.note.group_rows)[: len(wanted)]
        return widened(kept(spans, wanted[was_read]), schema)

    def _opened(self) -> pq.ParquetFile:
        return pq.ParquetFile(
            self.path,
            read_dictionary=_PACKED_COLUMNS,
            page_checksum_verification=True,
            pre_buffer=False,
        )

    def _read(self, file: pq.ParquetFile, names: list[str], groups: Mask | None) -> pa.Table:
        numbers = range(self.note.groups) if groups is None else np.flatnonzero(groups)
        columns = [name for name in names if name in self.note.columns]
        return file.read_row_groups(numbers, columns, use_threads=False)


def _order(spans: pa.Table) -> pa.Array:
    """Each trace together, so that it is read from one row group, and the traces by their start,
    since neighbours in time compress well.
    """
    trace = pa.array(TraceIds.of(spans).keys)
    by_start = np.argsort(spans["start_ns"].to_numpy())
    # Codes are given in order of first appearance.
    codes = trace.take(by_start).dictionary_encode().indices.to_numpy()
    places = np.sort(codes.astype(np.int64) << 32 | np.arange(len(spans)))
    return pa.array(by_start[places & 0xFFFFFFFF])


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
    groups, codes = zip(*_row_groups(whole), strict=True)
    bloom = terms.filter_of(whole, codes)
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
        writer.add_key_value_metadata({"causaltrace": msgspec.json.encode(note, order="sorted")})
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


def groups_to_search(folder: Folder, segment: Segment, query: Query) -> Mask:
    """For each row group, False only if no span in it meets the query's conditions on a span."""
    note = segment.note
    ranges = [
        (note.starts_ns, query.since_ns, query.until_ns),
        (note.durations_ns, query.min_duration_ns, query.max_duration_ns),
    ]
    possible = ("error" in note.columns or not query.error) and all(
        (low is None or low <= most) and (high is None or least <= high)
        for (least, most), low, high in ranges
    )
    if possible and (bloom := folder.read_checked(terms_path(folder, segment.path))):
        return terms.groups_to_search(bloom, note.groups, query)
    return np.full(note.groups, possible)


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
