"""The JSON of Jaeger's query API and of its UI's downloads, and its spans in Elasticsearch."""

import contextlib
import re
from collections import defaultdict
from typing import Any

import msgspec

from causaltrace_collector.formats import go_durations, mapping, model, times, typed_json
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.formats.model import Attribute, Record, Value
from causaltrace_collector.table import Kind

_ADJUSTED_BY = re.compile(rf".*{times.JAEGER_ADJUSTED} by (\S+)")
_SPAN_KEY = re.compile(rb'"spanID".{0,200}"operationName"', re.DOTALL)
_KINDS = {kind.name.lower(): int(kind) for kind in Kind}
_FIELDS = {
    "int64": "intValue",
    "float64": "doubleValue",
    "binary": "bytesValue",
    "bool": "boolValue",
}
# Written by the collectors of Jaeger 1.x.
_FIRST_VERSION_TAG = "internal.span.format"


class _Tag(Record):
    key: str = ""
    type: str = ""
    value: Any = None


class _Log(Record):
    timestamp: int = 0
    fields: list[_Tag] | None = None


class _Reference(Record, rename={"ref_type": "refType", "trace": "traceID", "span": "spanID"}):
    ref_type: str = "CHILD_OF"
    trace: str = ""
    span: str = ""


class _Process(Record):
    service_name: str | None = None
    tags: list[_Tag] | None = None
    tag: dict[str, Any] | None = None


class _Span(Record):
    trace_id: str = msgspec.field(default="", name="traceID")
    span_id: str = msgspec.field(default="", name="spanID")
    parent_id: str | None = msgspec.field(default=None, name="parentSpanID")
    process_id: str | None = msgspec.field(default=None, name="processID")
    process: _Process | None = None
    flags: model.UInt32 | None = None
    operation_name: str | None = None
    references: list[_Reference] | None = None
    start_time: int = 0
    duration: int = 0
    tags: list[_Tag] | None = None
    tag: dict[str, Any] | None = None
    logs: list[_Log] | None = None
    warnings: list[str] | None = None


class Trace(Record):
    spans: list[msgspec.Raw] | None = None
    processes: dict[str, _Process] | None = None


class _Error(Record):
    msg: str = ""


class _Answer(Record):
    data: list[Trace] | None = None
    errors: list[_Error] | None = None


def answered(text: typed_json.Text) -> list[Trace] | None:
    """The traces under `data`, or None if this is some other API's answer."""
    try:
        answer = typed_json.decode(text, _Answer)
    except typed_json.WrongShape:
        if _SPAN_KEY.search(memoryview(text)):
            raise
        return None
    if answer.errors and answer.errors[0].msg and not answer.data:
        raise BadInput(f"Jaeger answered with an error: {answer.errors[0].msg[:200]!r}")
    if answer.data and all(trace.spans is None for trace in answer.data):
        return None
    return answer.data or []


def _tags(holder: _Span | _Process) -> list[_Tag]:
    """Elasticsearch may hold tags as the fields of `tag`, with an @ for each dot in their keys."""
    fields = [_Tag(key.replace("@", "."), value=value) for key, value in (holder.tag or {}).items()]
    return (holder.tags or []) + fields


def _attribute(tag: _Tag) -> Attribute:
    value = model.value_of(tag.value)
    # Integers too large for JavaScript come as strings, and whole floats as integers.
    # Elasticsearch holds every value as a string.
    field = _FIELDS.get(tag.type)
    if field and not (tag.type == "int64" and value.int_value is not None):
        with contextlib.suppress(msgspec.ValidationError):
            value = msgspec.convert({field: tag.value}, Value, strict=False)
    return Attribute(tag.key, value)


def _adjustment_ns(warning: str) -> int | None:
    """By how much the warning says that Jaeger moved the span, in Go's notation."""
    match = _ADJUSTED_BY.fullmatch(warning)
    return go_durations.nanoseconds(match[1]) if match else None


def _undo(span: _Span, kind: int, tags: dict[str, Any]) -> tuple[int, list[str]]:
    """What to add to the span's times to get back those recorded, and the warnings that remain.

    Jaeger 1.x moves a whole span, but some of 2.x only its start. Moving such a span back puts its
    end too early, which matters if that end is evidence. It then keeps the warning, and its flaw.
    """
    shift_ns, warnings = 0, []
    end_in_doubt = kind in (Kind.CLIENT, Kind.CONSUMER) and _FIRST_VERSION_TAG not in tags
    for warning in span.warnings or ():
        moved_ns = _adjustment_ns(warning)
        if moved_ns is None or (moved_ns > 0 and end_in_doubt):
            warnings.append(warning)
        else:
            # Jaeger halves microseconds, and its JSON then drops the half.
            shift_ns -= moved_ns // 1000 * 1000
            warnings.append(f"causaltrace undid Jaeger's shift of {moved_ns} ns")
    return shift_ns, warnings


def _event(log: _Log, shift_ns: int) -> model.Event:
    fields = log.fields or []
    title = next((f for f in fields if f.key == "event" and isinstance(f.value, str)), None)
    return model.Event(
        log.timestamp * 1000 + shift_ns,
        title.value if title else "log",
        [_attribute(field) for field in fields if field is not title],
    )


def _parent_and_links(span: _Span, kind: int) -> tuple[str | None, list[model.Link]]:
    """The parent is in the same trace: the first CHILD_OF, else the first FOLLOWS_FROM.

    A server that only follows from a span did not answer it, so that stays a link.
    """
    references, trace = span.references or [], mapping.id_bytes(span.trace_id, 16)
    inside = [each for each in references if mapping.id_bytes(each.trace, 16) == trace]
    follows = inside[0] if inside and kind != Kind.SERVER else None
    parent = next((each for each in inside if each.ref_type == "CHILD_OF"), follows)
    links = [model.Link(each.trace, each.span) for each in references if each is not parent]
    return parent.span if parent else span.parent_id, links


def _span(span: _Span) -> model.Span:
    listed = _tags(span)
    tags = {tag.key: tag.value for tag in listed}
    kind = _KINDS.get(str(tags.get("span.kind")).lower(), 0)
    attributes = [_attribute(t) for t in listed if not (kind and t.key == "span.kind")]
    shift_ns, warnings = _undo(span, kind, tags)
    if warnings:
        attributes.append(Attribute(times.JAEGER_WARNINGS, model.value_of(warnings)))
    parent, links = _parent_and_links(span, kind)
    start_ns = span.start_time * 1000 + shift_ns
    return model.Span(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_span_id=parent,
        name=span.operation_name,
        kind=kind,
        start_time_unix_nano=start_ns,
        end_time_unix_nano=start_ns + span.duration * 1000,
        attributes=attributes,
        status=model.status_of(tags, str(tags.get("error")).lower() == "true"),
        flags=span.flags,
        events=[_event(log, shift_ns) for log in span.logs or ()],
        links=links,
    )


def groups(trace: Trace, unusable: typed_json.Unusable) -> list[model.Group]:
    processes: dict[int, _Process] = {}
    spans = defaultdict(list)
    unnamed = _Process()
    for span in typed_json.each(trace.spans or (), _Span, unusable):
        process = (trace.processes or {}).get(span.process_id or "") or span.process or unnamed
        processes[id(process)] = process
        spans[id(process)].append(_span(span))
    return [
        model.group(
            model.attributes_of({"service.name": process.service_name or ""})
            + [_attribute(tag) for tag in _tags(process)],
            spans[key],
        )
        for key, process in processes.items()
    ]
