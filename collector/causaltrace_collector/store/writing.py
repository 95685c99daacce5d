"""Writing a segment."""

import base64
import zlib

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from causaltrace_collector.analysis.arrays import codes, column
from causaltrace_collector.sparse import narrowed, widened, with_items
from causaltrace_collector.store import terms
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.identity import TraceIds
from causaltrace_collector.store.segments import (
    CLASSES_KEY,
    NOTE_KEY,
    STORED,
    Note,
    Segment,
    terms_path,
)

# A row group is the least that can be read, and the writer holds several copies of one.
_GROUP_ROWS, _GROUP_BYTES = 8_192, 10 * 2**20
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


def _order(spans: pa.Table, group_rows: int) -> pa.Array:
    """Traces fill the row groups by their start, so that each is read from one or two.

    Within a group, each process's spans lie in the order of its receives: neighbours then have
    nearly the same vector, and compress well.
    """
    by_start = np.argsort(column(spans, "start_ns"))
    places = np.sort(codes(TraceIds.of(spans).keys[by_start]) << 32 | np.arange(len(spans)))
    groups = np.split(by_start[places & 0xFFFFFFFF], range(group_rows, len(spans), group_rows))
    keys = [column(spans, name) for name in ("recv_hlc", "instance")]
    within = [rows[np.lexsort([key[rows] for key in keys])] for rows in groups]
    return pa.array(np.concatenate(within))


def _row_group(spans: pa.Table) -> tuple[pa.Table, pa.Array]:
    """With a dictionary of only its own attributes, and their codes in the segment's.

    Parquet would otherwise repeat the whole dictionary in every row group.
    """
    items = pc.list_flatten(spans["attributes"]).combine_chunks()
    used = items.indices.dictionary_encode()
    own = pa.DictionaryArray.from_arrays(used.indices, items.dictionary.take(used.dictionary))
    place = STORED.get_field_index("attributes")
    lists = with_items(spans["attributes"], own)
    return spans.set_column(place, "attributes", lists), used.dictionary


def _encoded(spans: pa.Table) -> tuple[memoryview, bytes]:
    """The Parquet file, and its Bloom filter."""
    fitting = len(spans) * _GROUP_BYTES // spans.get_total_buffer_size()
    group_rows = min(max(fitting, 1), _GROUP_ROWS)
    spans = narrowed(spans).take(_order(spans, group_rows))
    whole, by_group, sink = widened(spans, STORED), [], pa.BufferOutputStream()
    starts, ends = column(whole, "start_ns"), column(whole, "end_ns")
    with pq.ParquetWriter(
        sink,
        STORED,
        write_batch_size=group_rows,
        compression="zstd",
        compression_level=_LEVELS,
        use_dictionary=_DICTIONARIES,
        column_encoding=_ENCODINGS,
        write_statistics=[*_TIMES, "arrived_ns", "write_key", "error", "violated"],
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        for start in range(0, len(spans), group_rows):
            group, used = _row_group(whole[start : start + group_rows])
            writer.write_table(group)
            by_group.append(used)
        bloom, classes = terms.summarise(whole, by_group)
        note = Note(
            memory_bytes=spans.get_total_buffer_size(),
            terms_bytes=len(bloom),
            groups=len(by_group),
            group_rows=group_rows,
            starts_ns=(int(starts.min()), int(starts.max())),
            durations_ns=(int((ends - starts).min()), int((ends - starts).max())),
            columns=frozenset(spans.column_names),
        )
        noted = msgspec.json.encode(note, order="sorted")
        writer.add_key_value_metadata({NOTE_KEY: noted, CLASSES_KEY: base64.b64encode(classes)})
    return memoryview(sink.getvalue()), bloom


def write_segment(folder: Folder, spans: pa.Table, first_ns: int, last_ns: int) -> Segment:
    data, bloom = _encoded(spans)
    path = folder.spans / f"{first_ns:020}-{last_ns:020}-{zlib.crc32(data):08x}.parquet"
    try:
        folder.write_checked(terms_path(folder, path), bloom)
        folder.write(path, data)
        return Segment.open(path)
    except OSError:
        for written in (path, terms_path(folder, path)):
            written.unlink(missing_ok=True)
        raise
