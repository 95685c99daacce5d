"""The attributes of spans' events and links, for a search to look at."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.formats import arrays, wire
from causaltrace_collector.formats.arrays import Mask, Vector
from causaltrace_collector.formats.attributes import Pairs

# An event's name counts as an attribute with this key, as in Jaeger.
NAME_KEY = "event"


def may_have(extra: pa.Array, key: str) -> Mask:
    """For each element of the `extra` column. This is far cheaper than parsing it."""
    found = arrays.lengths(extra) > 0
    if key != NAME_KEY and found.any():
        found[found] = arrays.mask(pc.match_substring(extra.filter(found), key))
    return found


def values(extra: pa.Array, key: str) -> tuple[Vector, pa.Array]:
    """Every value that the key has in the `extra` column, as text, and the row of each."""
    rows = np.flatnonzero(may_have(extra, key))
    owners, texts = [rows[:0]], [pa.array([], pa.string())]
    spans = wire.parse("Span", arrays.take(extra, rows))[0] if len(rows) else None
    for field, message in (("events", "Span.Event"), ("links", "Span.Link")):
        if spans is None or not len(messages := spans[field].flatten()):
            continue
        parts, theirs = wire.parse(message, messages)[0], rows.repeat(arrays.lengths(spans[field]))
        if field == "events" and key == NAME_KEY:
            owners.append(theirs)
            texts.append(arrays.text(parts["name"]))
        if len(items := parts["attributes"].flatten()):
            if pa.types.is_struct(items.type):
                items = wire.serialize("KeyValue", pa.RecordBatch.from_struct_array(items))
            pairs = Pairs.from_wire(items)
            wanted = arrays.mask(pc.equal(pairs.keys, key))
            owners.append(theirs.repeat(arrays.lengths(parts["attributes"]))[wanted])
            texts.append(pairs.texts.filter(wanted))
    return np.concatenate(owners), pa.concat_arrays(texts)
