"""A span that costs little to make. To the OpenTelemetry API it is a span like any other."""

import abc
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from causaltrace.tracing import exceptions, log, otlp
from causaltrace.tracing.otlp import Ids
from causaltrace.tracing.traits import Description, Traits

# Under this key a context holds its span. Lookups are the larger part of a context's cost.
(SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())

SCOPE: otlp.Scope = "causaltrace", None, "https://opentelemetry.io/schemas/1.44.0"

_UNCHANGING = (str, int, float, bytes)
_MAX_ITEMS = 128  # of attributes, and of events and links together, that an app may add


def ids_of(ids: SpanContext | None) -> Ids | None:
    if ids is None or not ids.is_valid:
        return None
    trace_id, span_id = b"%032x" % ids.trace_id, b"%016x" % ids.span_id
    return trace_id, span_id, ids.trace_flags, ids.trace_state or None, ids.is_remote


def _span_context(ids: Ids) -> SpanContext:
    trace_id, span_id, flags, state, remote = ids
    return SpanContext(int(trace_id, 16), int(span_id, 16), remote, TraceFlags(flags), state)


def under(above: Ids | None, parent: Context) -> Context:
    """`parent`, with `above` as its span if there is one."""
    if above is None:
        return parent
    return Context({**parent, SPAN_KEY: trace.NonRecordingSpan(_span_context(above))})


def _copied(value: object) -> object:
    with log.guard():
        if isinstance(value, list | tuple):
            return tuple(value)
        return dict(value) if isinstance(value, Mapping) else str(value)
    return None


@dataclass
class Additions:
    """What an app adds to one of our spans."""

    name: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    status: bytes = b""
    events_and_links: list[bytes] = field(default_factory=list)


class LightSpan(trace.Span):
    """A span of ours. A recorder either gives it ids, or makes a provider's span in its image."""

    light_ids: Ids
    begun: Any  # the recorder's while it records, and otherwise None
    additions: Additions | None = None
    kind: SpanKind | None = None  # told only by a span that stands in for one of the SDK's
    scope: otlp.Scope = SCOPE

    @abc.abstractmethod
    def describe(self) -> Description:
        """What is known so far. A recorder may ask late, or never."""

    def get_span_context(self) -> SpanContext:
        return _span_context(self.light_ids)

    def is_recording(self) -> bool:
        return self.begun is not None

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def set_attribute(self, key: str, value: Any) -> None:
        known = self._additions().attributes
        if value is not None and (len(known) < _MAX_ITEMS or key in known):
            # It is encoded later, by when the app may have changed a list.
            known[key] = value if isinstance(value, _UNCHANGING) else _copied(value)

    def update_name(self, name: str) -> None:
        self._additions().name = name

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        with log.guard():
            self._additions().status = otlp.status(
                status if isinstance(status, Status) else Status(status, description)
            )

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        with log.guard():
            self._add(otlp.event(name, max(timestamp or time.time_ns(), 0), attributes))

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        with log.guard():
            self._add(otlp.links([Link(context, attributes)]))

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        if self.begun is not None:
            with log.guard():
                described = exceptions.described(exception, with_message=True)
                self.add_event("exception", described | dict(attributes or {}), timestamp)

    def end(self, end_time: int | None = None) -> None:
        """Only the recorder that began this span ends it."""

    def _add(self, encoded: bytes) -> None:
        if len(known := self._additions().events_and_links) < _MAX_ITEMS:
            known.append(encoded)

    def _additions(self) -> Additions:
        """Where to put what an app adds, which is discarded unless this span is recording."""
        if self.begun is None:
            return Additions()
        if self.additions is None:
            self.additions = Additions()
        return self.additions


class PlainSpan(LightSpan):
    """A span that is described as it is made."""

    def __init__(self, traits: Traits, texts: otlp.Texts) -> None:
        self.traits = traits
        self.texts = texts

    def describe(self) -> Description:
        return self.traits, self.texts
