"""Recording for an app that has an OpenTelemetry provider: its spans, and its exporter."""

import functools
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from causaltrace.tracing import internals, log, otlp
from causaltrace.tracing.light_span import SCOPE, LightSpan, ids_of, under
from causaltrace.tracing.otlp import Ids
from causaltrace.tracing.outbox import Outbox
from causaltrace.tracing.run import Run
from causaltrace.tracing.traits import decoded


class ProviderRecorder:
    def __init__(self, provider: TracerProvider, run: Run, added: Outbox | None) -> None:
        self._provider: Any = provider
        self._run = run
        self._tracer = provider.get_tracer(SCOPE[0], schema_url=SCOPE[2])
        self._describe_resource()
        if added and hasattr(provider, "add_span_processor"):
            provider.add_span_processor(_Copier(added, provider, run))
        elif added:
            log.warn("CAUSALTRACE_ENDPOINT is unused: the app's provider takes no span processor")

    def start(
        self,
        span: LightSpan,
        kind: SpanKind,
        start_ns: int,
        parent: Context,
        above: Ids | None = None,
        links: Sequence[Link] = (),
    ) -> Span:
        traits, texts = span.describe()
        name, attributes = traits.name, traits.attributes | decoded(texts)
        parent = under(above, parent)
        made = self._tracer.start_span(name, parent, kind, attributes, links, start_ns)
        span.begun = (made, name, attributes) if made.is_recording() else None
        if span.begun is None:
            self._run.left_unsampled()
        elif clock := self.missing_from(made):
            made.set_attributes(clock)
        return made

    def made_for(self, span: LightSpan) -> Span:
        made: Span = span.begun[0]
        return made

    def end(self, span: LightSpan, end_ns: int) -> None:
        if span.begun is None:
            return
        (made, name, given), span.begun = span.begun, None
        if made.is_recording():
            traits, texts = span.describe()
            # Only what is new, since the app may have changed the rest, to hide it, say.
            attributes = traits.attributes | decoded(texts)
            made.set_attributes({key: attributes[key] for key in attributes if key not in given})
            if traits.name != name and hasattr(made, "name"):
                made.update_name(made.name + traits.name.removeprefix(name))
            if traits.failed:
                made.set_status(StatusCode.ERROR)
        made.end(end_ns)

    def resource(self) -> dict[str, Any]:
        theirs = getattr(self._provider, "resource", Resource.get_empty())
        return {**theirs.attributes, **self._run.attributes}

    def missing_from(self, span: Span) -> dict[str, str]:
        if self._described is not self._run.attributes:
            self._describe_resource()
        return {} if getattr(span, "resource", self) is self._resource else self._described

    def _describe_resource(self) -> None:
        """On the resource the clock costs nothing per span, and covers the app's own spans too."""
        self._described = self._run.attributes
        self._resource = internals.add_to_resource(self._provider, self._described)


class _Copier(SpanProcessor):
    """Copies every sampled span to `CAUSALTRACE_ENDPOINT`."""

    def __init__(self, outbox: Outbox, provider: TracerProvider, run: Run) -> None:
        self._outbox = outbox
        self._provider = provider
        self._run = run
        self._described = run.attributes
        self._resource = Resource.get_empty()
        self._origin_of = functools.lru_cache(maxsize=256)(self._origin)

    def on_end(self, span: ReadableSpan) -> None:
        if span.context and span.context.trace_flags.sampled:
            try:
                self._outbox.put(self._encode, span)
            except Exception as error:
                log.fault(error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._outbox.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        self._outbox.leave()

    def _encode(self, span: ReadableSpan) -> tuple[otlp.Origin, bytes]:
        span = internals.scrubbed(self._provider, span)
        # Hashing a resource is slow.
        if span.resource is not self._resource or self._described is not self._run.attributes:
            self._resource, self._described = span.resource, self._run.attributes
            self._origin_of.cache_clear()
        ids = ids_of(span.context)
        assert ids is not None
        rest = [
            otlp.name(span.name),
            otlp.more(span.attributes),
            *(otlp.event(event.name, event.timestamp, event.attributes) for event in span.events),
            otlp.links(span.links),
            otlp.status(span.status),
        ]
        return self._origin_of(span.instrumentation_scope), otlp.span(
            ids,
            ids_of(span.parent),
            span.kind,
            span.start_time or 0,
            span.end_time or 0,
            b"".join(rest),
            {},
        )

    def _origin(self, scope: InstrumentationScope | None) -> otlp.Origin:
        scope = scope or InstrumentationScope("")
        resource = {**self._resource.attributes, **self._described}
        return otlp.origin(resource, (scope.name, scope.version, scope.schema_url))
