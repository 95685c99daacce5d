"""Stamps on messages that are not HTTP requests of ours: queues, topics, other libraries' calls."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanKind

from causaltrace.headers import stamps
from causaltrace.headers.fields import Fields, by_name
from causaltrace.headers.stamps import Header
from causaltrace.tracing import events, log, propagation, tracer
from causaltrace.tracing.light_span import PlainSpan
from causaltrace.tracing.recorder import Recorder
from causaltrace.tracing.tracer import Tracer
from causaltrace.tracing.traits import Traits

MessageHeaders = Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None

_PART = "messages"


def fields_of(headers: MessageHeaders) -> Fields:
    """Brokers' clients give headers as a mapping or as pairs, of text or of bytes."""
    pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
    return by_name(
        [
            (_as_bytes(name), _as_bytes(value))
            for name, value in pairs
            if isinstance(name, str | bytes) and isinstance(value, str | bytes)
        ]
    )


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode(errors="replace") if isinstance(text, str) else text


def _traits(operation: str, destination: str | None) -> Traits:
    attributes = {"messaging.operation.name": operation, "messaging.operation.type": operation}
    if destination is None:
        return Traits(operation, attributes)
    attributes["messaging.destination.name"] = destination
    return Traits(f"{operation} {destination}", attributes)


def record_send(
    process: Tracer, destination: str | None, parent: Context
) -> tuple[trace.Span, list[Header]]:
    """A send event, on a span of its own."""
    event = process.clock.tick()
    span = PlainSpan(_traits("send", destination), events.texts(event, None))
    made = process.record_moment(span, SpanKind.PRODUCER, event[1], parent)
    return made, stamps.write(event[0], event[3], process.settings.keys)


def record_receive(
    process: Tracer, destination: str | None, receive: events.Receive, sender: Context
) -> None:
    """A receive event, on a span of its own in the sender's trace."""
    span = PlainSpan(_traits("receive", destination), events.texts(None, receive))
    process.record_moment(span, SpanKind.CONSUMER, receive[0][1], sender)


def send_message(destination: str) -> dict[str, str]:
    """The headers for a message that is about to be sent to the queue or topic `destination`."""
    try:
        if not log.is_on(_PART) or (process := tracer.current()).settings.disabled:
            return {}
        parent = context.get_current()
        span, stamp = record_send(process, destination, parent)
        headers = propagation.inject(span, parent) + stamp
        return {name.decode(): value.decode("latin-1") for name, value in headers}
    except Exception as error:
        log.fault(error, _PART)
        return {}


@contextlib.contextmanager
def receive_messages(destination: str, *headers: MessageHeaders) -> Iterator[None]:
    """Handle the messages that came from `destination` with these headers, one set each.

    One message continues its sender's trace. A batch gets a span that links to every sender.
    """
    begun = None
    try:
        if headers and log.is_on(_PART) and not (process := tracer.current()).settings.disabled:
            begun = _begin_processing(process, destination, [fields_of(h) for h in headers])
    except Exception as error:
        log.fault(error, _PART)
    if begun is None:
        yield
        return
    recorder, span, inside = begun
    token = context.attach(inside)
    try:
        yield
    except BaseException as error:
        span.traits.attributes["error.type"] = type(error).__qualname__
        span.traits.failed = True
        with log.guard():
            process.record_error(recorder, span, error)
        raise
    finally:
        context.detach(token)
        try:
            recorder.end(span, process.wall_ns())
        except Exception as error:
            log.fault(error, _PART)


def _begin_processing(
    process: Tracer, destination: str, messages: Sequence[Fields]
) -> tuple[Recorder, PlainSpan, Context]:
    span = PlainSpan(_traits("process", destination), {})
    # Whoever can write to the app's broker is inside.
    receives = [process.receive(fields, lambda *_: True, None) for fields in messages]
    senders = [propagation.extract(fields) for fields in messages]
    sent_by = [trace.get_current_span(sender).get_span_context() for sender in senders]
    parent, links = context.get_current(), []
    if len(messages) == 1:
        span.texts = events.texts(None, receives[0])
        if sent_by[0].is_valid:
            parent = senders[0]
    else:
        for receive, sender in zip(receives, senders, strict=True):
            if receive[1] or receive[2]:
                record_receive(process, destination, receive, sender)
        span.traits.attributes["messaging.batch.message_count"] = len(messages)
        links = [Link(ids) for ids in sent_by if ids.is_valid]
    recorder, start_ns = process.recorder(), receives[-1][0][1]
    made = recorder.start(span, SpanKind.CONSUMER, start_ns, parent, links=links)
    return recorder, span, trace.set_span_in_context(made, parent)
