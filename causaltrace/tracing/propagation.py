"""Trace context and baggage over raw headers, by whichever propagators the app has configured.

The usual case, trace context alone under the default propagators, bypasses them for speed.
"""

import functools
from typing import Any

from opentelemetry import baggage, context, propagate
from opentelemetry.context import Context
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.propagators.textmap import Getter, Setter, TextMapPropagator, default_getter
from opentelemetry.trace import Span, TraceState
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from causaltrace.headers import trace_context
from causaltrace.headers.fields import Fields
from causaltrace.headers.stamps import Header
from causaltrace.tracing.light_span import SPAN_KEY, under
from causaltrace.tracing.otlp import Ids

(_BAGGAGE_KEY,) = baggage.set_baggage("any", "thing", Context())
_EMPTY = Context()

# An exporter, say, sets one of these to keep its own HTTP calls from being traced.
_SUPPRESSING_KEYS = frozenset(
    {
        context._SUPPRESS_INSTRUMENTATION_KEY,
        context._SUPPRESS_HTTP_INSTRUMENTATION_KEY,
        "suppress_instrumentation",
    }
)


class _FieldsGetter(Getter[Fields]):
    def get(self, carrier: Fields, key: str) -> list[str] | None:
        value = carrier.get(key.lower().encode())
        return None if value is None else [value.decode("latin-1")]

    def keys(self, carrier: Fields) -> list[str]:
        return [name.decode("latin-1") for name in carrier]


class _FieldsSetter(Setter[Fields]):
    def set(self, carrier: Fields, key: str, value: str) -> None:
        carrier[key.lower().encode()] = value.encode("latin-1")


# The `causal` propagator stands aside for these two: their users stamp for themselves.
GETTER = _FieldsGetter()
SETTER = _FieldsSetter()


class ConformingTraceContext(TraceContextTextMapPropagator):
    """The stock propagator continues a repeated `traceparent`, and loses valid `tracestate`s."""

    def extract(
        self, carrier: Any, context: Context | None = None, getter: Getter[Any] = default_getter
    ) -> Context:
        header = ",".join(getter.get(carrier, "traceparent") or ()).encode("utf-8", "replace")
        state = ",".join(getter.get(carrier, "tracestate") or ()).encode("utf-8", "replace")
        return under(_remote_parent(header, state), _EMPTY if context is None else context)


def _remote_parent(header: bytes, state: bytes | None) -> Ids | None:
    if (ids := trace_context.parent(header)) is None:
        return None
    trace_state = None
    if state and (members := trace_context.state(state)):
        trace_state = TraceState()
        trace_state._dict = members  # its constructor knows only level 1's keys
    return ids[0], ids[1], ids[2], trace_state, True


@functools.lru_cache(maxsize=1)
def _conforming(propagator: TextMapPropagator) -> tuple[TextMapPropagator, bool]:
    """The propagator with ours for its stock trace context, and whether it is the default."""
    parts = propagator._propagators if type(propagator) is CompositePropagator else [propagator]
    if any(type(part) is TraceContextTextMapPropagator for part in parts):
        parts = [
            ConformingTraceContext() if type(part) is TraceContextTextMapPropagator else part
            for part in parts
        ]
        propagator = CompositePropagator(parts)
    names = {type(part).__name__ for part in parts} - {"W3CBaggagePropagator", "CausalPropagator"}
    return propagator, names == {ConformingTraceContext.__name__}


def make_global_conform() -> None:
    """For the server spans that the app's own instrumentation makes."""
    propagate.set_global_textmap(_conforming(propagate.get_global_textmap())[0])


def read(fields: Fields) -> tuple[Ids | None, Context]:
    """The sender's span, unless it is in the context; and the context."""
    propagator, is_default = _conforming(propagate.get_global_textmap())
    if not is_default or b"baggage" in fields:
        return None, propagator.extract(fields, _EMPTY, GETTER)
    return _remote_parent(fields.get(b"traceparent", b""), fields.get(b"tracestate")), _EMPTY


def extract(fields: Fields) -> Context:
    return under(*read(fields))


def inject(span: Span, parent: Context) -> list[Header]:
    """The headers that make `span` the parent of whatever their receiver does."""
    propagator, is_default = _conforming(propagate.get_global_textmap())
    ids: Ids | None = getattr(span, "light_ids", None)
    if is_default and ids and not (ids[3] or _BAGGAGE_KEY in parent):
        return [(b"traceparent", b"00-%b-%b-0%d" % ids[:3])]  # our flags are at most 3
    fields: Any = {}
    propagator.inject(fields, Context({**parent, SPAN_KEY: span}), SETTER)
    return list(fields.items())


def suppressed(source: Context) -> bool:
    return not _SUPPRESSING_KEYS.isdisjoint(source) and any(map(source.get, _SUPPRESSING_KEYS))
