"""The two ways to record spans have this in common."""

from collections.abc import Sequence
from typing import Any, Protocol

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind

from causaltrace.tracing.light_span import LightSpan
from causaltrace.tracing.otlp import Ids


class Recorder(Protocol):
    def resource(self) -> dict[str, Any]:
        """The attributes that name this process and its host on its spans."""

    def start(
        self,
        span: LightSpan,
        kind: SpanKind,
        start_ns: int,
        parent: Context,
        above: Ids | None = None,
        links: Sequence[Link] = (),
    ) -> Span:
        """Set `span.begun`, and give the span that the app is to see.

        `above` is the parent span, if `parent` does not hold it.
        """

    def made_for(self, span: LightSpan) -> Span:
        """What `start` gave for a span that is still recording."""

    def end(self, span: LightSpan, end_ns: int) -> None: ...

    def missing_from(self, span: Span) -> dict[str, str]:
        """What a span of the app's must say of this run, if its resource does not."""
