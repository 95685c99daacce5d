"""Recording for an app that has no OpenTelemetry provider: light spans, exported by us."""

import socket
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.trace import Link, Span, SpanKind, TraceFlags

from causaltrace.tracing import otlp, sampling, service
from causaltrace.tracing.light_span import SPAN_KEY, Additions, LightSpan
from causaltrace.tracing.outbox import Outbox
from causaltrace.tracing.recorder import SCHEMA_URL, SCOPE, Describe, Traits, decoded
from causaltrace.tracing.run import Run

_SAMPLED, _RANDOM = TraceFlags.SAMPLED, TraceFlags.RANDOM_TRACE_ID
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
        # Detection starts threads, which Python forbids by the time of the last flush.
        self._detected = Resource.create().attributes
        self._given = OTELResourceDetector().detect().attributes
        self._described: dict[str, str] | None = None
        self._origin: otlp.Origin = (b"", b"")

    def start(
        self,
        kind: SpanKind,
        parent: Context,
        start_ns: int,
        describe: Describe,
        links: Sequence[Link] = (),
    ) -> Span:
        random_bits = self._run.random.getrandbits
        above: Any = parent.get(SPAN_KEY)
        if above is not None and type(above) is not LightSpan:
            above = LightSpan.of(above)
        if above is None:
            trace_id, flags, state = b"%032x" % (random_bits(128) or 1), _RANDOM, None
        else:
            trace_id, flags, state = above.trace_id, above.flags & _KNOWN_FLAGS, above.trace_state
        if above is None or not self._follows_parent:
            flags = flags & _RANDOM | (trace_id[16:] < self._bound)
        span = LightSpan(trace_id, b"%016x" % (random_bits(64) or 1), flags, state, False)
        if flags & _SAMPLED:
            span.begun = above, kind, start_ns, describe
            if links:
                span.additions = Additions(events_and_links=[otlp.links(links)])
        elif not self._run.partly_sampled:
            self._run.left_unsampled()
        return span

    def end(self, span: LightSpan, end_ns: int) -> None:
        # Its hop refers back to the span, and a cycle is freed late.
        begun, span.begun = span.begun, None
        if begun is not None:
            for outbox in self._outboxes:
                outbox.put(self._encode, span, begun, end_ns)

    def missing_from(self, span: Span) -> dict[str, str]:
        return self._run.attributes

    def _encode(
        self, span: LightSpan, begun: tuple[LightSpan | None, SpanKind, int, Describe], end_ns: int
    ) -> tuple[otlp.Origin, bytes]:
        above, kind, start_ns, describe = begun
        traits, texts = describe()
        if span.additions is None:
            rest = traits.encoded
        else:
            rest, texts = _encode_with(span.additions, traits, texts), {}
        if self._described is not (described := self._run.attributes):
            self._origin = otlp.origin(self._resource() | described, SCOPE, None, SCHEMA_URL)
            self._described = described
        return self._origin, otlp.span(
            span.trace_id,
            span.span_id,
            span.trace_state,
            span.flags,
            b"" if above is None else above.span_id,
            above is not None and above.remote,
            kind,
            start_ns,
            end_ns,
            rest,
            texts,
        )

    def _resource(self) -> dict[str, Any]:
        # Each forked worker is an instance of its own, unless the environment says otherwise.
        instance = {"service.instance.id": self._run.instance_id}
        attributes = {
            "host.name": socket.gethostname(),
            **self._detected,
            **instance,
            **self._given,
        }
        if str(attributes["service.name"]).startswith("unknown_service"):
            attributes["service.name"] = service.guess_name(self._run.app_module)
        return attributes
