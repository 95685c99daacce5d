"""Sends and receives on the carriers that other instrumentation hands to a propagator."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import Getter, Setter
from opentelemetry.trace import SpanKind

from causaltrace.headers import stamps
from causaltrace.headers.fields import STAMP_NAMES, Fields
from causaltrace.headers.trust import FORWARDING_HEADERS
from causaltrace.tracing import events, messages, propagation, tracer

_TRACE_CONTEXT = propagation.ConformingTraceContext()


def send(carrier: Any, setter: Setter[Any], context: Context) -> None:
    process = tracer.current()
    if setter is propagation.SETTER or process.settings.disabled:
        return
    span = trace.get_current_span(context)
    sending = getattr(span, "kind", None) in (SpanKind.CLIENT, SpanKind.PRODUCER)
    attributes = getattr(span, "attributes", {}) if sending and span.is_recording() else None
    if (listed := process.settings.propagate_to) is not None:
        url = attributes and (attributes.get("url.full") or attributes.get("http.url"))
        # An unsampled HTTP call does not say where it goes, so it may not be stamped.
        is_http = url or (isinstance(carrier, Mapping) and "user-agent" in carrier)
        if is_http and not listed.match(urlsplit(url or "").hostname or "?"):
            return
    if attributes is None or events.SEND in attributes:
        _, stamp = messages.record_send(process, None, context)
    else:
        event = process.clock.tick()
        process.annotate(span, events.texts(event, None))
        stamp = stamps.write(event[0], event[3], process.settings.keys)
    for name, value in stamp:
        setter.set(carrier, name.decode(), value.decode())


def receive(carrier: Any, getter: Getter[Any]) -> None:
    process = tracer.current()
    if getter is propagation.GETTER or process.settings.disabled:
        return
    fields = _read(carrier, getter, STAMP_NAMES)
    is_http = bool(fields and getter.get(carrier, "host"))
    if not fields or (is_http and process.serves_http):  # then our middleware receives it
        return
    fields |= _read(carrier, getter, FORWARDING_HEADERS)
    peer = _peer(carrier) if is_http else ""
    is_inside = (lambda *_: False) if peer is None else process.trust.request
    sender = _TRACE_CONTEXT.extract(carrier, None, getter)
    messages.record_receive(process, None, process.receive(fields, is_inside, peer), sender)


def _read(carrier: Any, getter: Getter[Any], names: frozenset[bytes]) -> Fields:
    return messages.fields_of(
        (name, value) for name in names for value in getter.get(carrier, name.decode()) or ()
    )


def _peer(carrier: Any) -> str | None:
    """The client's address in a WSGI environ or an ASGI scope; other carriers do not tell."""
    if isinstance(carrier, dict):
        if "wsgi.version" in carrier:
            return str(carrier.get("REMOTE_ADDR", ""))
        if "asgi" in carrier:
            return str((carrier.get("client") or [""])[0])
    return None
