"""OTLP JSON as typed records. Every other JSON format is translated into these.

Protobuf's JSON allows null for any field, and Go writes it for an empty list.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Generic, TypeVar

import msgspec

from causaltrace_collector.formats import limits
from causaltrace_collector.table import Kind

INT64_RANGE = range(-(2**63), 2**63)
Int64 = Annotated[int, msgspec.Meta(ge=INT64_RANGE[0], le=INT64_RANGE[-1])]
UInt32 = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
SpanT = TypeVar("SpanT")

STATUS_OK, STATUS_ERROR = 1, 2


def _spellings(prefix: str, words: Iterable[str]) -> dict[object, int]:
    """OTLP asks for numbers, but Tempo and protobuf's own JSON writers give names."""
    return {
        spelling: code
        for code, word in enumerate(words)
        for spelling in (code, str(code), word, prefix + word)
    }


KINDS = _spellings("SPAN_KIND_", [kind.name for kind in Kind])
STATUS_CODES = _spellings("STATUS_CODE_", ["UNSET", "OK", "ERROR"])


class Record(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Value(Record):
    string_value: str | None = None
    int_value: Int64 | None = None
    bool_value: bool | None = None
    double_value: float | None = None
    bytes_value: bytes | None = None
    array_value: "Values | None" = None
    kvlist_value: "Attributes | None" = None


class Attribute(Record):
    key: str = ""
    value: Value | None = None


class Values(Record):
    values: list[Value] | None = None


class Attributes(Record):
    values: list[Attribute] | None = None


class Event(Record):
    time_unix_nano: int | None = None
    name: str | None = None
    attributes: list[Attribute] | None = None
    dropped_attributes_count: UInt32 | None = None


class Link(Record):
    trace_id: str | None = None
    span_id: str | None = None
    trace_state: str | None = None
    attributes: list[Attribute] | None = None
    dropped_attributes_count: UInt32 | None = None
    flags: UInt32 | None = None


class Status(Record):
    code: int | str | None = None
    message: str | None = None


class Span(Record):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    attributes: list[Attribute] | None = None
    status: Status | None = None
    flags: UInt32 | None = None
    trace_state: str | None = None
    events: list[Event] | None = None
    links: list[Link] | None = None
    dropped_attributes_count: UInt32 | None = None
    dropped_events_count: UInt32 | None = None
    dropped_links_count: UInt32 | None = None


class Scope(Record):
    name: str | None = None
    version: str | None = None
    attributes: list[Attribute] | None = None
    dropped_attributes_count: UInt32 | None = None


class EntityRef(Record):
    schema_url: str | None = None
    type: str | None = None
    id_keys: list[str] | None = None
    description_keys: list[str] | None = None


class Resource(Record):
    attributes: list[Attribute] | None = None
    dropped_attributes_count: UInt32 | None = None
    entity_refs: list[EntityRef] | None = None


class ScopeSpans(Record, Generic[SpanT]):
    scope: Scope | None = None
    spans: list[SpanT] | None = None
    schema_url: str | None = None
    instrumentation_library: Scope | None = None  # `scope`, before OTLP 0.15


class ResourceSpans(Record, Generic[SpanT]):
    resource: Resource | None = None
    scope_spans: list[ScopeSpans[SpanT]] | None = None
    schema_url: str | None = None
    instrumentation_library_spans: list[ScopeSpans[SpanT]] | None = None  # likewise

    def scopes(self) -> list[ScopeSpans[SpanT]]:
        return self.scope_spans or self.instrumentation_library_spans or []


Group = ResourceSpans[Span]


def group(resource: list[Attribute], spans: list[Span]) -> Group:
    return ResourceSpans(Resource(resource), [ScopeSpans(spans=spans)])


def value_of(plain: object, nesting: int = 0) -> Value:
    """The OTLP form of a plain JSON value. One too deep is cut where it will still be refused."""
    match plain:
        case str():
            return Value(string_value=plain)
        case bool():
            return Value(bool_value=plain)
        case int():
            return Value(int_value=plain) if plain in INT64_RANGE else Value(str(plain))
        case float():
            return Value(double_value=plain)
        case list() if nesting <= limits.VALUE_NESTING:
            return Value(array_value=Values([value_of(item, nesting + 1) for item in plain]))
        case dict() if nesting <= limits.VALUE_NESTING:
            return Value(kvlist_value=Attributes(attributes_of(plain, nesting + 1)))
    return Value()


def attributes_of(plain: Mapping[str, object] | None, nesting: int = 0) -> list[Attribute]:
    return [Attribute(key, value_of(value, nesting)) for key, value in (plain or {}).items()]


def status_of(tags: Mapping[str, object], failed: bool) -> Status | None:
    """From the tags in which Jaeger and Zipkin keep it."""
    word, message = tags.get("otel.status_code"), tags.get("otel.status_description")
    if failed or word == "ERROR":
        return Status(STATUS_ERROR, message if isinstance(message, str) else None)
    return Status(STATUS_OK) if word == "OK" else None
