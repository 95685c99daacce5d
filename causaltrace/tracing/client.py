"""The client's half of an HTTP hop: request sent, response received."""

import functools
from collections.abc import Callable
from typing import Any

from opentelemetry import context
from opentelemetry.trace import Span, SpanKind, TraceFlags

from causaltrace.clocks.process import Event
from causaltrace.headers import stamps
from causaltrace.headers.fields import STAMP_NAMES, Fields, by_name, signed, take
from causaltrace.headers.stamps import Header
from causaltrace.tracing import conventions, events, propagation
from causaltrace.tracing.light_span import SPAN_KEY, LightSpan
from causaltrace.tracing.tracer import Tracer
from causaltrace.tracing.traits import Description, Traits

Call = tuple[bytes, bytes, bytes, int | None, bytes]  # method, scheme, host, port, target

_CLIENT, _SAMPLED = SpanKind.CLIENT, TraceFlags.SAMPLED
_METHOD_KEYS = frozenset({"http.method", "http.request.method"})
_CONTEXT_NAMES = STAMP_NAMES | {b"traceparent", b"tracestate"}


def _url(call: Call, kept_query_keys: frozenset[str] | None = None) -> str:
    """Never with credentials; with the query redacted if `kept_query_keys` is given."""
    _, scheme, host, port, target = call
    host = b"[%b]" % host if b":" in host else host
    authority = host if port is None else b"%b:%d" % (host, port)
    url, mark, query = (b"%b://%b%b" % (scheme, authority, target)).decode("latin-1").partition("?")
    if query and kept_query_keys is not None:
        query = conventions.redacted(query, kept_query_keys)
    return url[: conventions.MAX_TEXT] + mark + query


@functools.lru_cache(maxsize=conventions.KEPT_TRAITS)
def _traits(
    method: bytes,
    scheme: bytes,
    host: bytes,
    port: int | None,
    status: int,
    error_type: str | None,
    cancelled: bool,
) -> Traits:
    name, attributes = conventions.of_method(method.decode("latin-1"))
    attributes["server.address"] = host.decode("latin-1")
    attributes["server.port"] = port or conventions.DEFAULT_PORTS.get(scheme.decode(), 0)
    if error_type:
        attributes["error.type"] = error_type
        # Cancellation is the caller's choice, and by the conventions not a failure.
        return Traits(name, attributes, not cancelled)
    if status:
        attributes["http.response.status_code"] = int(status)
    if status >= 400:
        attributes["error.type"] = str(int(status))
    return Traits(name, attributes, status >= 400)


def _is_span_of_this_call(span: Any) -> bool:
    if getattr(span, "kind", None) is not _CLIENT or not span.is_recording():
        return False
    # A retry beneath the app's instrumentation finds that span claimed by the first attempt.
    if hasattr(span, "_causaltrace_claimed"):
        return False
    attributes = getattr(span, "attributes", ())
    return not _METHOD_KEYS.isdisjoint(attributes)


class ClientHop(LightSpan):
    """One attempt: `begin`, then `send`, then `answered` or `unanswered`."""

    def begin(self, tracer: Tracer, call: Call, headers: list[Header]) -> list[Header] | None:
        """The headers to send, all but those of `send`. None if the call is not to be traced."""
        settings, parent = tracer.settings, context.get_current()
        if settings.disabled or propagation.suppressed(parent):
            return None
        if settings.excluded_calls and settings.excluded_calls.search(_url(call)):
            return None
        self.tracer = tracer
        self.call = call
        self._adopted: Span | None = None
        self._send: Event | None = None
        self._receive: events.Receive | None = None
        self._status = 0
        self._error_type: str | None = None
        self._cancelled = False
        listed = settings.propagate_to
        self._stamps = listed is None or listed.match(call[2].decode()) is not None
        span: Any = parent.get(SPAN_KEY)
        ids = getattr(span, "light_ids", None)
        if ids is None and _is_span_of_this_call(span):
            span._causaltrace_claimed = self.recording = True
            self._adopted, added, replaced = span, [], STAMP_NAMES
        else:
            if ids and not ids[2] & _SAMPLED:  # its child would be unsampled too, so it stands in
                self.recording = False
            else:
                self._recorder = recorder = tracer.recorder()
                span = recorder.start(self, _CLIENT, tracer.wall_ns(), parent, ids)
                self.recording = self.begun is not None
            added = propagation.inject(span, parent)
            replaced = _CONTEXT_NAMES
            if len(added) != 1 or added[0][0] != b"traceparent":
                replaced = (_CONTEXT_NAMES if added else STAMP_NAMES).union(dict(added))
        # An app that passes its own request's headers on also passes on that request's context.
        stale, kept = take(headers, replaced)
        if stale and (fixed := signed(by_name(headers), call[4], stale)):
            if fixed & STAMP_NAMES:
                fixed, self._stamps = fixed | STAMP_NAMES, False
            kept, added = take(headers, replaced - fixed)[1], take(added, fixed)[1]
        return kept + added

    def send(self) -> list[Header]:
        """The stamp's headers. Call this just before the request's first byte leaves."""
        self._send = send = self.tracer.clock.tick()
        return stamps.write(send[0], send[3], self.tracer.settings.keys) if self._stamps else []

    def answered(
        self,
        status: int,
        headers: list[Header],
        is_inside: Callable[[Any, Fields], bool],
        peer: Any,
    ) -> list[Header]:
        """The response's headers, less the stamp that we asked for."""
        self._status = status
        stamp, headers = take(headers, STAMP_NAMES) if self._stamps else ({}, headers)
        self._receive = receive = self.tracer.receive(stamp, is_inside, peer)
        if self.recording:
            self._finish(receive[0][1])
        return headers

    def unanswered(self, error: BaseException) -> None:
        self._error_type = type(error).__qualname__
        self._cancelled = not isinstance(error, Exception)
        if self.recording:
            self._finish(self.tracer.wall_ns())

    def _finish(self, end_ns: int) -> None:
        if self._adopted is None:
            self._recorder.end(self, end_ns)
        else:
            texts = events.texts(self._send, self._receive)
            if self._send:  # always, or one that the `causal` propagator put here would remain
                texts[events.SEND_VECTOR] = self._send[3]
            self.tracer.annotate(self._adopted, texts, self._error_type)

    def describe(self) -> Description:
        method, scheme, host, port, _ = call = self.call
        texts = events.texts(self._send, self._receive)
        texts["url.full"] = _url(call, self.tracer.settings.kept_query_keys).encode()
        status, error_type, cancelled = self._status, self._error_type, self._cancelled
        return _traits(method, scheme, host, port, status, error_type, cancelled), texts
