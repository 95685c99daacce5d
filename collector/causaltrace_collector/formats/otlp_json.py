"""OTLP JSON to the records of `model`, in the envelopes that tools put around it."""

import re
from typing import Any, Generic

import msgspec

from causaltrace_collector.formats import model, passed_over, typed_json
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.formats.model import Record, ResourceSpans, SpanT


class _Traces(Record, Generic[SpanT]):
    resource_spans: list[ResourceSpans[SpanT]] | None = None


class _Document(Record, Generic[SpanT]):
    resource_spans: list[ResourceSpans[SpanT]] | None = None
    batches: list[ResourceSpans[SpanT]] | None = None  # Tempo
    trace: _Traces[SpanT] | None = None  # Tempo's API v2
    result: _Traces[SpanT] | None = None  # Jaeger's API v3

    def groups(self) -> list[ResourceSpans[SpanT]] | None:
        if inner := self.trace or self.result:
            return inner.resource_spans
        return self.batches if self.resource_spans is None else self.resource_spans


OWN_KEYS = {"resourceSpans", "resource_spans"}
_WHOLE, _BUT_SPANS = _Document[model.Span], _Document[msgspec.Raw]
# Protobuf's own JSON writers can keep the fields' original names, and its parsers take both.
_CAMEL_CASE = {
    field.name.encode(): field.encode_name.encode()
    for record in vars(model).values()
    if isinstance(record, type) and issubclass(record, Record)
    for field in msgspec.structs.fields(record)
} | {b"resource_spans": b"resourceSpans"}
# Within a string a quote is escaped, so these match only keys. The first is the quicker to seek.
_ENDS_IN_SNAKE_CASE = re.compile(rb'_[a-z]++"\s*+:')
_SNAKE_CASE = re.compile(rb'"([a-z]++_[a-z_]++)"(?=\s*+:)')
_SPAN_ID_KEY = re.compile(rb'"span_?id"\s*+:', re.IGNORECASE)


def _in_camel_case(text: typed_json.Text) -> typed_json.Text:
    if not _ENDS_IN_SNAKE_CASE.search(view := memoryview(text)):
        return text
    return _SNAKE_CASE.sub(lambda key: b'"%b"' % _CAMEL_CASE.get(key[1], key[1]), view)


def groups(text: typed_json.Text, unusable: typed_json.Unusable) -> list[model.Group] | None:
    """None if this object has none of OTLP's keys."""
    text = _in_camel_case(text)
    try:
        return typed_json.decode(text, _WHOLE).groups()
    except typed_json.WrongShape:
        found: list[ResourceSpans[Any]] | None = typed_json.decode(text, _BUT_SPANS).groups()
    for group in found or ():
        for part in group.scopes():
            part.spans = typed_json.each(part.spans or (), model.Span, unusable)
    return found


def request_groups(body: bytes, unusable: typed_json.Unusable) -> list[model.Group]:
    """Unknown keys are ignored, as OTLP asks, unless that would leave nothing of what was sent."""
    if (found := groups(body, unusable)) is None:
        if keys := typed_json.decode(body, dict[str, msgspec.Raw]).keys() - OWN_KEYS:
            signal = passed_over.other_signal(keys)
            raise BadInput(
                f"the body has no resourceSpans, and seems to be {signal or 'other JSON'}"
            )
        return []
    has_spans = unusable.reasons or any(part.spans for group in found for part in group.scopes())
    if not has_spans and _SPAN_ID_KEY.search(body):
        raise BadInput("the body's spans are not where OTLP has them, in scopeSpans and spans")
    return found
