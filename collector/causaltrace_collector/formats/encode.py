"""The span table back to OTLP, whole, and with corrected times if shifts are given.

`shift_ns` has an element for each row. It is added to every wall-clock reading of the span, and
recorded on it. A span whose shift is zero is written exactly as it was read.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.formats import arrays, mapping, resources, values, whole, wire
from causaltrace_collector.formats.arrays import Vector

_SPANS_IN_A_LINE = 1024
# Every line that we write begins so. The tab means nothing to a parser, and tells our files from
# recordings, which must never be replaced.
LINE_START = b'{"resourceSpans":\t['


def _json_spans(part: whole.Whole) -> list[dict[str, Any]]:
    items, which = arrays.distinct(part.attributes)
    written = [msgspec.json.encode(values.attribute_json(item[0], item[1:])) for item in items]
    each = arrays.lists(part.counts, arrays.take(pa.array(written, pa.binary()), which))
    columns = {
        "traceId": arrays.hexadecimal(part.ids("trace_hi", "trace_lo")),
        "spanId": arrays.hexadecimal(part.ids("span_id")),
        "parentSpanId": arrays.hexadecimal(part.ids("parent_id")),
        "name": part.rows["name"],
        "kind": part.rows["kind"],
        "startTimeUnixNano": pa.array(part.start_ns).cast(pa.string()),
        "endTimeUnixNano": pa.array(part.end_ns).cast(pa.string()),
        "attributes": pc.binary_join(each, b","),
        "flags": part.rows["flags"],
    }
    rows = zip(*(column.to_pylist() for column in columns.values()), strict=True)
    spans = [dict(zip(columns, row, strict=True)) for row in rows]
    codes = part.rows["status_code"].to_pylist()
    for span, code, extra in zip(spans, codes, part.extra.to_pylist(), strict=True):
        span["attributes"] = msgspec.Raw(b"[%b]" % span["attributes"])
        if span["parentSpanId"] == "0" * 16:
            del span["parentSpanId"]
        if extra:
            span |= mapping.to_json(wire.message("Span").FromString(extra))
        if code:
            span["status"] = span.get("status", {}) | {"code": code}
    return spans


def _json_resources(spans: pa.Table, shift_ns: Vector | None) -> Iterator[bytes]:
    for part in whole.parts(spans, shift_ns):
        written = _json_spans(part)
        for start, stop in part.runs(_SPANS_IN_A_LINE):
            scope = wire.message("ScopeSpans").FromString(part.rows["scope"][start].as_py())
            scope_spans = mapping.to_json(scope) | {"spans": written[start:stop]}
            resource = resources.to_json(part.rows["resource"][start].as_py())
            yield msgspec.json.encode(resource | {"scopeSpans": [scope_spans]})


def to_json_lines(spans: pa.Table, shift_ns: Vector | None = None) -> Iterator[bytes]:
    """Each line ends with its line break."""
    return (b"%b%b]}\n" % (LINE_START, each) for each in _json_resources(spans, shift_ns))


def to_json(spans: pa.Table, shift_ns: Vector | None = None) -> bytes:
    return b'{"resourceSpans":[%b]}' % b",".join(_json_resources(spans, shift_ns))


def _protobuf_attributes(items: pa.Array) -> pa.Array:
    """KeyValue messages. Strings and integers, which are nearly all, are written as columns."""
    halves = pc.split_pattern(items, "=", max_splits=1).flatten()
    heads, which = arrays.distinct(halves[::2])
    letters = np.array([ord(head[0]) for head in heads], np.uint8)[which]
    keys = pa.array([values.key_of(head[1:]).encode() for head in heads], pa.binary())
    texts, absent = halves[1::2], pa.scalar(None, pa.string())
    is_string, is_int = letters == ord(values.STRING), letters == ord(values.INT)
    kinds = {
        "string_value": pc.if_else(is_string, texts, absent).cast(pa.binary()),
        "int_value": pc.if_else(is_int, texts, absent).cast(pa.int64()),
    }
    value = pa.StructArray.from_arrays(list(kinds.values()), list(kinds))
    messages = wire.serialize("KeyValue", {"key": arrays.take(keys, which), "value": value})
    rare = pa.array(~(is_string | is_int))
    others = [
        mapping.fill(wire.message("KeyValue")(), values.attribute_json(item[0], item[1:]))
        for item in items.filter(rare).to_pylist()
    ]
    written = pa.array([other.SerializeToString() for other in others], pa.binary())
    return pc.replace_with_mask(messages, rare, written)


def _protobuf_spans(part: whole.Whole) -> pa.Array:
    items = part.attributes.dictionary_encode()
    attributes = _protobuf_attributes(items.dictionary).take(items.indices)
    children = np.flatnonzero(part.rows["parent_id"].to_numpy())
    parents = arrays.fixed(part.ids("parent_id")[children])
    # A field that comes twice should be merged, but not every parser does that.
    extra = wire.parse("Span", part.extra)[0]
    message = pc.struct_field(extra["status"], "message")
    status = [message, part.rows["status_code"].cast(pa.int32())]
    columns = dict(zip(extra.schema.names, extra.columns, strict=True)) | {
        "trace_id": arrays.fixed(part.ids("trace_hi", "trace_lo")),
        "span_id": arrays.fixed(part.ids("span_id")),
        "parent_span_id": arrays.spread(parents, children, len(part.rows)),
        "name": part.rows["name"].cast(pa.binary()),
        "kind": part.rows["kind"].cast(pa.int32()),
        "start_time_unix_nano": pa.array(part.start_ns),
        "end_time_unix_nano": pa.array(part.end_ns),
        "attributes": arrays.lists(part.counts, attributes),
        "flags": part.rows["flags"],
        "status": pa.StructArray.from_arrays(status, ["message", "code"]),
    }
    return wire.serialize("Span", columns)


def to_protobuf(spans: pa.Table, shift_ns: Vector | None = None) -> bytes:
    request = wire.message("TracesData", shallow=True)()
    for part in whole.parts(spans, shift_ns):
        written = _protobuf_spans(part).to_pylist()
        for start, stop in part.runs(len(written)):
            resource = request.resource_spans.add()
            resource.MergeFromString(resources.to_protobuf(part.rows["resource"][start].as_py()))
            scope = resource.scope_spans.add(spans=written[start:stop])
            scope.MergeFromString(part.rows["scope"][start].as_py())
    return bytes(request.SerializeToString())
