"""The span table in less room: empty columns cost nothing, and shared values are held once."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.table import SCHEMA, WRITE

_TEXT = pa.dictionary(pa.int32(), pa.string())
# Long values that many spans share.
_SHARED = {
    "attributes": pa.list_(_TEXT),
    "resource": _TEXT,
    "scope": pa.dictionary(pa.int32(), pa.binary()),
}
_NEVER_DROPPED = {"trace_hi", "trace_lo", *_SHARED}
_NULL_WHEN_ABSENT = {field.name for field in WRITE}

# The span table as it is held in memory.
PACKED = pa.schema(field.with_type(_SHARED.get(field.name, field.type)) for field in SCHEMA)


def packed(spans: pa.Table) -> pa.Table:
    """Narrowed and in one piece, with each shared value held once. It may be packed already."""
    for name, kind in _SHARED.items():
        if (column := spans[name]).type == kind:
            continue
        if pa.types.is_list(kind):
            items = pc.list_flatten(column).dictionary_encode().combine_chunks()
            column = with_items(column, items)
        else:
            column = column.dictionary_encode()
        spans = spans.set_column(spans.schema.get_field_index(name), name, column)
    return narrowed(spans).combine_chunks()


def with_items(lists: pa.ChunkedArray, items: pa.Array) -> pa.Array:
    """Lists of the same lengths, made of other items."""
    ends = np.cumsum(pc.list_value_length(lists).to_numpy(), dtype=np.int32)
    return pa.ListArray.from_arrays(np.insert(ends, 0, 0), items)


def unpacked(spans: pa.Table) -> pa.Table:
    for name in _SHARED.keys() & set(spans.column_names):
        place = spans.schema.get_field_index(name)
        spans = spans.set_column(place, name, spans[name].cast(SCHEMA.field(name).type))
    return spans


def unpacked_bytes(spans: pa.Table) -> int:
    """What `unpacked` would add, since it repeats each shared value for every span that has it."""
    size = 0
    for name in _SHARED.keys() & set(spans.column_names):
        for chunk in spans[name].chunks:
            coded = chunk.flatten() if pa.types.is_list(chunk.type) else chunk
            size += int(
                pc.binary_length(coded.dictionary).to_numpy()[coded.indices.to_numpy()].sum()
            )
    return size


def narrowed(spans: pa.Table) -> pa.Table:
    """Without the columns in which every value is absent."""
    zeros = bytes(16 * len(spans) + 64)

    def absent(name: str, column: pa.ChunkedArray) -> bool:
        if name in _NULL_WHEN_ABSENT:
            return bool(column.null_count == len(column))
        # The second buffer holds a number's values, or a text's or a list's offsets.
        return name not in _NEVER_DROPPED and all(
            zeros.startswith(chunk.buffers()[1]) for chunk in column.chunks if len(chunk)
        )

    columns = zip(spans.column_names, spans.columns, strict=True)
    return spans.select([name for name, column in columns if not absent(name, column)])


def assembled(columns: Mapping[str, pa.Array], schema: pa.Schema, rows: int) -> pa.Table:
    """A table with the schema's columns. Those that are not given are absent throughout."""
    # All-zero bytes are a valid column of any of these types, so absent columns share one buffer.
    zeros = pa.py_buffer(np.zeros(rows + 1, np.int64))
    blanks: dict[tuple[int, bool], pa.Array] = {}

    def absent(name: str) -> pa.Array:
        kind, null = schema.field(name).type, name in _NULL_WHEN_ABSENT
        if (kind.id, null) not in blanks:
            buffers = [zeros if null else None] + [zeros] * (kind.num_buffers - 1)
            children = [pa.array([], kind.value_type)] if kind.num_fields else None
            blanks[kind.id, null] = pa.Array.from_buffers(kind, rows, buffers, children=children)
        return blanks[kind.id, null]

    filled = [columns[name] if name in columns else absent(name) for name in schema.names]
    return pa.Table.from_arrays(filled, schema=schema)


def widened(spans: pa.Table, schema: pa.Schema) -> pa.Table:
    return assembled(dict(zip(spans.column_names, spans.columns, strict=True)), schema, len(spans))


def joined(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    """The schema's columns of all the tables, with no copy."""
    if not tables:
        return pa.Table.from_batches([], schema)
    return pa.concat_tables([table.select(schema.names) for table in tables])


def tidied(spans: pa.Table) -> pa.Table:
    """In one piece, holding on to no memory but its own."""
    return widened(narrowed(spans).combine_chunks(), spans.schema)
