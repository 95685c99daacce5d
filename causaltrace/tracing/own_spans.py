"""Recording for an app that has no OpenTelemetry provider: light spans, exported by us."""

from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, TraceFlags

from causaltrace.tracing import otlp, sampling
from causaltrace.tracing.light_span import SPAN_KEY, Additions, LightSpan, ids_of
from causaltrace.tracing.otlp import Ids
from causaltrace.tracing.outbox import Outbox
from causaltrace.tracing.resource import OwnResource
from causaltrace.tracing.run import Run
from causaltrace.tracing.traits import Traits, decoded

_SAMPLED, _RANDOM = TraceFlags.SAMPLED, 0x02  # older releases have no name for the second
_KEPT_SCOPES = 256
_KNOWN_FLAGS = _SAMPLED | _RANDOM


def _encode_with(additions: Additions, traits: Traits, texts: otlp.Texts) -> bytes:
    """What an app said of a span overrides what we would."""
    attributes = traits.attributes | decoded(texts) | additions.attributes
    both = Traits(additions.name or traits.name, attributes, traits.failed and not additions.status)
    return b"".join([both.encoded, additions.status, *additions.events_and_links])


class OwnRecorder:
    def __init__(self, run: Run, outboxes: Sequence[Outbox]) -> None:
        self._run = run
        self._outboxes = outboxes
        self._follows_parent, self._bound = sampling.from_environment()
        self._resource = OwnResource(run)
        self._described: dict[str, str] | None = None
        self._origins: dict[otlp.Scope, otlp.Origin] = {}

    def start(
        self,
        span: LightSpan,
        kind: SpanKind,
        start_ns: int,
        parent: Context,
        above: Ids | None = None,
        links: Sequence[Link] = (),
    ) -> Span:
        run = self._run
        current: Any = parent.get(SPAN_KEY)
        if above is None and current is not None:
            above = getattr(current, "light_ids", None) or ids_of(current.get_span_context())
        if above is None:
            trace_id, flags, state = run.new_id(start_ns) + run.new_id(start_ns), _RANDOM, None
        else:
            trace_id, flags, state = above[0], above[2] & _KNOWN_FLAGS, above[3]
        if above is None or not self._follows_parent:
            flags = flags & _RANDOM | (trace_id[16:] < self._bound)
        span.light_ids = trace_id, run.new_id(start_ns), flags, state, False
        if flags & _SAMPLED:
            span.begun = above, kind, start_ns
            if links:
                span.additions = Additions(events_and_links=[otlp.links(links)])
        else:
            span.begun = None
            if not run.partly_sampled:
                run.left_unsampled()
        return span

    def made_for(self, span: LightSpan) -> Span:
        return span

    def end(self, span: LightSpan, end_ns: int) -> None:
        begun, span.begun = span.begun, None
        if begun is not None:
            for outbox in self._outboxes:
                outbox.put(self._encode, span, begun, end_ns)

    def resource(self) -> dict[str, Any]:
        return self._resource.attributes()

    def missing_from(self, span: Span) -> dict[str, str]:
        return {} if isinstance(span, LightSpan) else self._run.attributes

    def _encode(
        self, span: LightSpan, begun: tuple[Ids | None, SpanKind, int], end_ns: int
    ) -> tuple[otlp.Origin, bytes]:
        above, kind, start_ns = begun
        traits, texts = span.describe()
        if span.additions is None:
            rest = traits.encoded
        else:
            rest, texts = _encode_with(span.additions, traits, texts), {}
        if self._described is not self._run.attributes or len(self._origins) > _KEPT_SCOPES:
            self._described, self._origins = self._run.attributes, {}
        if (origin := self._origins.get(span.scope)) is None:
            origin = self._origins[span.scope] = otlp.origin(self.resource(), span.scope)
        return origin, otlp.span(span.light_ids, above, kind, start_ns, end_ns, rest, texts)
