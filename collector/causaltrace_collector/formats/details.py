"""What a span holds beyond its place in the trace, for the viewer."""

from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import TypedDict

from causaltrace_collector.formats import arrays, mapping, resources, values, whole, wire

ValueType = Literal["string", "int", "bool", "double", "bytes", "array", "map", "empty"]
_TYPES: dict[str, ValueType] = {
    "stringValue": "string",
    "intValue": "int",
    "boolValue": "bool",
    "doubleValue": "double",
    "bytesValue": "bytes",
    "arrayValue": "array",
    "kvlistValue": "map",
}

# In the `resource` column, the JSON that is ours and not the tracer's.
_AROUND_TERMS = r'^\{"attributes":|\],"types":".*$'


class Attribute(TypedDict):
    key: str
    # Always text, since 64-bit integers do not fit JavaScript's numbers. Arrays and maps are JSON.
    value: str
    type: ValueType


class SpanEvent(TypedDict):
    name: str
    # After the span's start, which is the same in recorded and corrected time.
    offset_ns: int | None
    attributes: list[Attribute]


class SpanLink(TypedDict):
    trace_id: str
    span_id: str
    attributes: list[Attribute]


class Scope(TypedDict):
    name: str
    version: str
    attributes: list[Attribute]


class SpanDetails(TypedDict):
    span_id: str
    attributes: list[Attribute]
    resource: list[Attribute]
    scope: Scope
    events: list[SpanEvent]
    links: list[SpanLink]
    status_message: str
    trace_state: str
    # Attributes, events and links that the tracer left out.
    dropped: int


def plain(value: dict[str, Any]) -> object:
    """An AnyValue's OTLP JSON, as ordinary JSON."""
    match value:
        case {"arrayValue": array}:
            return [plain(item) for item in array.get("values", [])]
        case {"kvlistValue": pairs}:
            return {p.get("key", ""): plain(p.get("value", {})) for p in pairs.get("values", [])}
        case {"intValue": digits}:
            return int(digits)
    return next(iter(value.values()), None)


def _attributes(pairs: list[dict[str, Any]]) -> list[Attribute]:
    shown = []
    for pair in pairs:
        value = pair.get("value", {})
        kind = _TYPES.get(next(iter(value), ""), "empty")
        held = "" if kind == "empty" else plain(value)
        text = held if isinstance(held, str) else msgspec.json.encode(held).decode()
        shown.append(Attribute(key=pair.get("key", ""), value=text, type=kind))
    return shown


def _event(event: dict[str, Any], start_ns: int) -> SpanEvent:
    time_ns = int(event.get("timeUnixNano", 0))
    return SpanEvent(
        name=event.get("name", ""),
        offset_ns=time_ns - start_ns if time_ns and start_ns else None,
        attributes=_attributes(event.get("attributes", [])),
    )


def _link(link: dict[str, Any]) -> SpanLink:
    return SpanLink(
        trace_id=link.get("traceId", ""),
        span_id=link.get("spanId", ""),
        attributes=_attributes(link.get("attributes", [])),
    )


def _details(row: dict[str, Any], items: list[str]) -> SpanDetails:
    extra = mapping.to_json(wire.message("Span").FromString(row["extra"]))
    scope = mapping.to_json(wire.message("ScopeSpans").FromString(row["scope"]).scope)
    return SpanDetails(
        span_id=f"{row['span_id']:016x}",
        attributes=_attributes([values.attribute_json(item[0], item[1:]) for item in items]),
        resource=_attributes(resources.to_json(row["resource"])["resource"]["attributes"]),
        scope=Scope(
            name=scope.get("name", ""),
            version=scope.get("version", ""),
            attributes=_attributes(scope.get("attributes", [])),
        ),
        events=[_event(event, row["start_ns"]) for event in extra.get("events", [])],
        links=[_link(link) for link in extra.get("links", [])],
        status_message=extra.get("status", {}).get("message", ""),
        trace_state=extra.get("traceState", ""),
        dropped=sum(count for name, count in extra.items() if name.startswith("dropped")),
    )


def containing(spans: pa.Table, word: str) -> arrays.Mask:
    """Which spans have the word in their attributes, events or status message, in any case."""

    def holding(texts: pa.Array) -> arrays.Mask:
        return arrays.mask(pc.match_substring(texts, word, ignore_case=True))

    lists = spans["attributes"].combine_chunks()
    found = holding(arrays.text(spans["extra"].combine_chunks()))
    coded = spans["resource"].combine_chunks().dictionary_encode()
    terms = pc.replace_substring_regex(coded.dictionary, _AROUND_TERMS, "")
    found = np.asarray(found | holding(terms)[coded.indices.to_numpy()])
    found[arrays.owners(arrays.lengths(lists))[holding(lists.flatten())]] = True
    return found


def details(spans: pa.Table) -> list[SpanDetails]:
    """One for each row, in order."""
    if not len(spans):
        return []
    part = whole.restore(whole.as_rows(spans), np.zeros(len(spans), np.int64))
    rows = part.rows.select(["span_id", "start_ns", "resource", "scope", "extra"]).to_pylist()
    return list(map(_details, rows, arrays.lists(part.counts, part.attributes).to_pylist()))
