"""Spans as OTLP protobuf.

Building generated message objects costs more than all the rest of tracing a request, so the wire
format is written directly. Field numbers are those of opentelemetry/proto/trace/v1/trace.proto.
"""

import functools
import itertools
import operator
import struct
from binascii import a2b_hex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opentelemetry.trace import Link, SpanKind, Status, StatusCode, TraceState

Attributes = Mapping[str, Any]
Texts = dict[str, bytes]  # string attributes, in UTF-8
# Trace id and span id in lower-case hex, as in `traceparent`; flags; trace state; whether remote.
Ids = tuple[bytes, bytes, int, TraceState | None, bool]
Scope = tuple[str, str | None, str | None]  # name, version and schema URL
Origin = tuple[bytes, bytes]  # the encoded resource and scope that a span belongs to

_UINT64 = (1 << 64) - 1
_SPAN_ATTRIBUTES = 9
_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200
_pack_times = struct.Struct("<BQBQ").pack


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@functools.lru_cache(maxsize=4096)
def _head(field: int, length: int) -> bytes:
    return _varint(field << 3 | 2) + _varint(length)


def _nested(field: int, data: bytes) -> bytes:
    return _head(field, len(data)) + data


def _text(field: int, text: str | None) -> bytes:
    return _nested(field, text.encode(errors="replace")) if text else b""


def _any_value(value: object) -> bytes:
    match value:
        case None:
            return b""
        case bool():
            return b"\x10" + _varint(value)
        case int() if -(1 << 63) <= value < 1 << 63:
            return b"\x18" + _varint(value & _UINT64)
        case float():
            return struct.pack("<Bd", 0x21, value)
        case bytes():
            return _nested(7, value)
        case Mapping():
            return _nested(6, attributes(1, value))
        case list() | tuple():
            return _nested(5, b"".join(_nested(1, _any_value(item)) for item in value))
    return _nested(1, str(value).encode(errors="replace"))


def _attribute(field: int, key: str, value: object) -> bytes:
    return _nested(field, _text(1, str(key)) + _nested(2, _any_value(value)))


_integer_attribute = functools.lru_cache(maxsize=1024)(_attribute)


@functools.lru_cache(maxsize=4096)
def _before_string(field: int, key: str, length: int) -> bytes:
    """All of a string attribute but the string, which comes last."""
    whole = _attribute(field, key, " " * length)
    return whole[: len(whole) - length]


def attributes(field: int, values: Attributes | None) -> bytes:
    if not values:
        return b""
    parts = []
    for key, value in values.items():
        if type(value) is str:
            data = value.encode("utf-8", "replace")
            parts.append(_before_string(field, key, len(data)))
            parts.append(data)
        elif type(value) is int:
            parts.append(_integer_attribute(field, key, value))
        else:
            parts.append(_attribute(field, key, value))
    return b"".join(parts)


def _flags(trace_flags: int, remote: bool) -> int:
    return trace_flags | _HAS_IS_REMOTE | (_IS_REMOTE if remote else 0)


@functools.lru_cache(maxsize=256)
def _kind_and_flags(kind: int, trace_flags: int, remote: bool) -> bytes:
    # The API numbers the kinds from 0, and OTLP from 1.
    return struct.pack("<BB2sI", 0x30, kind + 1, b"\x85\x01", _flags(trace_flags, remote))


def span(
    ids: Ids,
    parent: Ids | None,
    kind: SpanKind,
    start_ns: int,
    end_ns: int,
    rest: bytes,
    texts: Texts,
) -> bytes:
    """A Span message. `rest` is any run of `name`, `more`, `event`, `links` and `status`."""
    trace_id, span_id, trace_flags, state, _ = ids
    parent_field, remote = (b"2208" + parent[1], parent[4]) if parent else (b"", False)
    parts = [
        a2b_hex(b"0a10%b1208%b%b" % (trace_id, span_id, parent_field)),
        _kind_and_flags(kind._value_, trace_flags, remote),
        _pack_times(0x39, start_ns, 0x41, end_ns),
        rest,
    ]
    if state:
        parts.append(_text(3, state.to_header()))
    for key, text in texts.items():
        parts += _before_string(_SPAN_ATTRIBUTES, key, len(text)), text
    return b"".join(parts)


def name(text: str) -> bytes:
    return _text(5, text)


def more(values: Attributes | None) -> bytes:
    return attributes(_SPAN_ATTRIBUTES, values)


def event(name: str, at_ns: int, values: Attributes | None) -> bytes:
    return _nested(11, struct.pack("<BQ", 0x09, at_ns) + _text(2, name) + attributes(3, values))


def links(linked: Iterable[Link]) -> bytes:
    parts = []
    for link in linked:
        to = link.context
        ids = _nested(1, to.trace_id.to_bytes(16)) + _nested(2, to.span_id.to_bytes(8))
        ids += _text(3, to.trace_state.to_header())
        link_flags = struct.pack("<BI", 0x35, _flags(to.trace_flags, to.is_remote))
        parts.append(_nested(13, ids + attributes(4, link.attributes) + link_flags))
    return b"".join(parts)


def status(value: Status) -> bytes:
    if value.status_code is StatusCode.UNSET:
        return b""
    return _nested(15, _text(2, value.description) + b"\x18" + _varint(value.status_code.value))


def origin(resource: Attributes, scope: Scope) -> Origin:
    name, version, schema_url = scope
    return (
        _nested(1, attributes(1, resource)),
        _nested(1, _text(1, name) + _text(2, version)) + _text(3, schema_url),
    )


def request(spans: Sequence[tuple[Origin, bytes]]) -> bytes:
    """An ExportTraceServiceRequest."""
    by_origin = operator.itemgetter(0)
    parts: list[bytes] = []
    for (resource, scope), group in itertools.groupby(sorted(spans, key=by_origin), by_origin):
        # Lengths are added up, so that the spans are copied only once.
        inner = [scope]
        for _, encoded in group:
            inner += _head(2, len(encoded)), encoded
        length = sum(map(len, inner))
        before = resource + _head(2, length)
        parts += _head(1, len(before) + length), before, *inner
    return b"".join(parts)
