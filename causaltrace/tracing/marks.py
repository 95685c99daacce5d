"""An app's own events."""

import datetime
import os
import time
from typing import Any

from opentelemetry import context
from opentelemetry.trace import SpanKind

from causaltrace.clocks.encoding import HLC_DIGITS, PROCESS_BYTES
from causaltrace.clocks.process import stamp_of
from causaltrace.clocks.stamp import Stamp
from causaltrace.headers import stamps
from causaltrace.tracing import events, log, tracer
from causaltrace.tracing.light_span import PlainSpan
from causaltrace.tracing.times import nanoseconds
from causaltrace.tracing.traits import Traits

_PART = "the spans of marks"
_KNOWS_NOTHING = "." + "_" * HLC_DIGITS  # a vector whose horizon hides every event


def now() -> Stamp:
    """A stamp for this moment, after everything that this process has done or heard of."""
    return _mark(None, {})


def observe(stamp: Stamp | str | None) -> Stamp:
    """Take in a stamp that was stored, and return a later one to store in its place.

    The current trace stays as it is. `None` stands for a row that has no stamp yet.
    """
    return _mark("observe", {}, None if stamp is None else Stamp.parse(str(stamp)))


def mark(name: str) -> Stamp:
    """Put an event called `name` on the graph, under the current span."""
    return _mark(str(name), {})


def mark_write(key: str, at: int | float | datetime.datetime | None = None) -> Stamp:
    """Say that this process writes `key` now, so that the collector can find lost writes.

    `at` is the time that the store will compare, if that is not this host's clock now: an int of
    nanoseconds, a float of seconds or a datetime.
    """
    attributes: dict[str, Any] = {"causal.write.key": str(key)}
    if at is not None:
        attributes["causal.write.at"] = nanoseconds(at)
    return _mark("write", attributes)


def _mark(name: str | None, attributes: dict[str, Any], stored: Stamp | None = None) -> Stamp:
    """An event, which is recorded if it has a name."""
    try:
        process, receive = tracer.current(), None
        if stored is not None:
            name_sent, vector = str(stored).encode().split(b";")
            fields = dict(stamps.write(name_sent, vector, process.settings.keys))
            receive = process.receive(fields, lambda *_: True, None)  # the app's store is inside
        stamp = stamp_of(event := process.clock.tick())
    except Exception as error:
        log.fault(error)
        return _apart_from_the_clock(stored)
    if name is not None and not process.settings.disabled and log.is_on(_PART):
        try:
            span = PlainSpan(Traits(name, attributes), events.texts(event, receive, events.MARK))
            start_ns = min(receive[0][1], event[1]) if receive else event[1]
            recorder = process.recorder()
            recorder.start(span, SpanKind.INTERNAL, start_ns, context.get_current())
            recorder.end(span, event[1])
        except Exception as error:
            log.fault(error, _PART)
    # The clock does not follow a stamp that is too far ahead, but the row must still be updated.
    return _apart_from_the_clock(stored) if stored and stamp.hlc <= stored.hlc else stamp


def _apart_from_the_clock(stored: Stamp | None) -> Stamp:
    """A stamp that sorts after `stored`, and claims no place in happens-before."""
    wall_ns = max(time.time_ns(), stored.hlc.wall + 1 if stored else 0)
    return Stamp.from_parts(int.from_bytes(os.urandom(PROCESS_BYTES)), wall_ns, 0, _KNOWS_NOTHING)
