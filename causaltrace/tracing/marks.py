"""An app's own events."""

import datetime
from typing import Any

from opentelemetry import context
from opentelemetry.trace import SpanKind

from causaltrace.clocks.process import stamp_of
from causaltrace.clocks.stamp import Stamp
from causaltrace.tracing import events, log, tracer
from causaltrace.tracing.light_span import PlainSpan
from causaltrace.tracing.times import nanoseconds
from causaltrace.tracing.traits import Traits


def now() -> Stamp:
    """A stamp for this moment, after everything that this process has done or heard of."""
    return stamp_of(tracer.current().clock.tick())


def mark(name: str) -> Stamp:
    """Put an event called `name` on the graph, under the current span."""
    return _mark(name, {})


def mark_write(key: str, at: int | float | datetime.datetime | None = None) -> Stamp:
    """Say that this process writes `key` now, so that the collector can find lost writes.

    `at` is the time that the store will compare, if that is not this host's clock now: an int of
    nanoseconds, a float of seconds or a datetime.
    """
    attributes: dict[str, Any] = {"causal.write.key": str(key)}
    if at is not None:
        attributes["causal.write.at"] = nanoseconds(at)
    return _mark("write", attributes)


def _mark(name: str, attributes: dict[str, Any]) -> Stamp:
    process = tracer.current()
    event = process.clock.tick()
    if not process.settings.disabled:
        try:
            span = PlainSpan(Traits(str(name), attributes), events.texts(event, None, events.MARK))
            process.record_moment(span, SpanKind.INTERNAL, event[1], context.get_current())
        except Exception as error:
            log.fault(error)
    return stamp_of(event)
