"""Trace context and baggage over raw headers, by whichever propagators the app has configured.

The usual case, trace context alone under the default propagators, bypasses them for speed.
"""

from collections.abc import Callable
from typing import Any

from opentelemetry import baggage, propagate
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.propagators.textmap import (
    Getter,
    Setter,
    TextMapPropagator,
    default_getter,
    default_setter,
)
from opentelemetry.trace import Span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from causaltrace.headers import trace_context
from causaltrace.headers.baggage import fitted, written
from causaltrace.headers.fields import Fields
from causaltrace.headers.stamps import Header
from causaltrace.tracing import internals
from causaltrace.tracing.light_span import SPAN_KEY, under
from causaltrace.tracing.otlp import Ids

(_BAGGAGE_KEY,) = baggage.set_baggage("any", "thing", Context())
_EMPTY = Context()

_SUPPRESSING_ALL = frozenset({internals.SUPPRESS_ALL, "suppress_instrumentation"})
_SUPPRESSING = _SUPPRESSING_ALL | {internals.SUPPRESS_HTTP}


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


class _FittingBaggage(W3CBaggagePropagator):
    def inject(
        self, carrier: Any, context: Context | None = None, setter: Setter[Any] = default_setter
    ) -> None:
        if header := written(baggage.get_all(context)):
            setter.set(carrier, "baggage", header.decode())


def _remote_parent(header: bytes, state: bytes | None) -> Ids | None:
    if (ids := trace_context.parent(header)) is None:
        return None
    members = trace_context.state(state) if state else None
    return ids[0], ids[1], ids[2], internals.trace_state(members) if members else None, True


_REPLACEMENTS: dict[type, Callable[[], TextMapPropagator]] = {
    TraceContextTextMapPropagator: ConformingTraceContext,
    W3CBaggagePropagator: _FittingBaggage,
}
# The global propagator when we last looked, and what `_conforming` gives for it.
_known: tuple[object, tuple[TextMapPropagator, bool]] = None, (ConformingTraceContext(), True)


def _conforming() -> tuple[TextMapPropagator, bool]:
    """The global propagator with ours for its stock parts, and whether it is the default."""
    global _known
    propagator, (seen, found) = propagate.get_global_textmap(), _known
    if propagator is seen:  # by identity, since not every propagator can be hashed
        return found
    given = internals.parts_of(propagator)
    parts = [_REPLACEMENTS[type(part)]() if type(part) in _REPLACEMENTS else part for part in given]
    names = {type(part).__name__ for part in parts} - {_FittingBaggage.__name__, "CausalPropagator"}
    ours = propagator if parts == given else CompositePropagator(parts)
    _known = propagator, (found := (ours, names == {ConformingTraceContext.__name__}))
    return found


def make_global_conform() -> None:
    """For the spans that the app's own instrumentation makes."""
    propagate.set_global_textmap(_conforming()[0])


def read(fields: Fields) -> tuple[Ids | None, Context]:
    """The sender's span, unless it is in the context; and the context."""
    propagator, is_default = _conforming()
    if not is_default or b"baggage" in fields:
        return None, propagator.extract(fields, _EMPTY, GETTER)
    return _remote_parent(fields.get(b"traceparent", b""), fields.get(b"tracestate")), _EMPTY


def extract(fields: Fields) -> Context:
    return under(*read(fields))


def inject(span: Span, parent: Context) -> list[Header]:
    """The headers that make `span` the parent of whatever their receiver does."""
    propagator, is_default = _conforming()
    ids: Ids | None = getattr(span, "light_ids", None)
    if is_default and ids and not (ids[3] or _BAGGAGE_KEY in parent):
        return [(b"traceparent", b"00-%b-%b-0%d" % ids[:3])]  # our flags are at most 3
    fields: Any = {}
    propagator.inject(fields, Context({**parent, SPAN_KEY: span}), SETTER)
    if b"baggage" in fields and not is_default:  # then the stock propagator may have written it
        fields[b"baggage"] = fitted(fields[b"baggage"])
    return [header for header in fields.items() if header[1]]


def suppressed(source: Context, http: bool = True) -> bool:
    """Whether calls in this context are to be left alone: all of them, or else those over HTTP."""
    keys = _SUPPRESSING if http else _SUPPRESSING_ALL
    return not keys.isdisjoint(source) and any(map(source.get, keys))
