"""A span that costs little to make. To the OpenTelemetry API it is a span like any other."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags, TraceState

from causaltrace.tracing import otlp

# Under this key a context holds its span. Lookups are the larger part of a context's cost.
(SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())

_MAX_ITEMS = 128  # of attributes, and of events and links together, that an app may add


@dataclass
class Additions:
    """What an app adds to one of our spans."""

    name: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    status: bytes = b""
    events_and_links: list[bytes] = field(default_factory=list)


class LightSpan(trace.Span):
    """Ids are lower-case hex, as in `traceparent`."""

    def __init__(
        self,
        trace_id: bytes,
        span_id: bytes,
        flags: int,
        trace_state: TraceState | None,
        remote: bool,
    ) -> None:
        self.trace_id = trace_id
        self.span_id = span_id
        self.flags = flags
        self.trace_state = trace_state
        self.remote = remote
        self.begun: Any = None  # the recorder's, while it records
        self.additions: Additions | None = None

    @classmethod
    def of(cls, span: trace.Span) -> "LightSpan | None":
        """The ids of any span, if it has any."""
        ids = span.get_span_context()
        if not ids.is_valid:
            return None
        trace_id, span_id = b"%032x" % ids.trace_id, b"%016x" % ids.span_id
        return cls(trace_id, span_id, ids.trace_flags, ids.trace_state or None, ids.is_remote)

    def get_span_context(self) -> SpanContext:
        trace_id, span_id = int(self.trace_id, 16), int(self.span_id, 16)
        return SpanContext(trace_id, span_id, self.remote, TraceFlags(self.flags), self.trace_state)

    def is_recording(self) -> bool:
        return self.begun is not None

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def set_attribute(self, key: str, value: Any) -> None:
        known = self._additions().attributes
        if len(known) < _MAX_ITEMS or key in known:
            known[key] = value

    def update_name(self, name: str) -> None:
        self._additions().name = name

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        self._additions().status = otlp.status(
            status if isinstance(status, Status) else Status(status, description)
        )

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        self._add(otlp.event(name, max(timestamp or time.time_ns(), 0), attributes))

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        self._add(otlp.links([Link(context, attributes)]))

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        described = {"exception.type": type(exception).__qualname__}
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
