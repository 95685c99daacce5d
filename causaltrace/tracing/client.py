"""The client's half of an HTTP hop: request sent, response received."""

import functools
import os
from collections.abc import Callable
from typing import Any

from opentelemetry import context
from opentelemetry.trace import Span, SpanKind, TraceFlags

from causaltrace.clocks.process import Event
from causaltrace.headers import stamps, trace_context
from causaltrace.headers.baggage import fitted
from causaltrace.headers.fields import STAMP_NAMES, Fields, by_name, signed, take
from causaltrace.headers.stamps import Header
from causaltrace.tracing import conventions, events, propagation, server
from causaltrace.tracing.light_span import SPAN_KEY, LightSpan
from causaltrace.tracing.settings import Settings
from causaltrace.tracing.tracer import Tracer
from causaltrace.tracing.traits import Description, Traits

Call = tuple[bytes, bytes, bytes, int | None, bytes]  # method, scheme, host, port, target

_CLIENT, _SAMPLED = SpanKind.CLIENT, TraceFlags.SAMPLED
# It never leaves the process, so no guess at a path can be checked against its digest.
_DIGEST_KEY = os.urandom(16)
_METHOD_KEYS = frozenset({"http.method", "http.request.method"})
_CONTEXT_NAMES = STAMP_NAMES | {b"traceparent", b"tracestate"}


@functools.lru_cache(maxsize=conventions.KEPT_TRAITS)
def _origin(scheme: bytes, host: bytes, port: int | None) -> bytes:
    host = b"[%b]" % host if b":" in host else host
    authority = host if port is None else b"%b:%d" % (host, port)
    return (b"%b://%b" % (scheme, authority)).decode("latin-1").encode()


def _recorded_url(call: Call, settings: Settings) -> bytes:
    """A path can be a secret, as a webhook's is, and nothing tells which ones are."""
    _, scheme, host, port, target = call
    path, mark, query = target.partition(b"?")
    if settings.kept_path_hosts and settings.kept_path_hosts.match(host.decode()):
        path = conventions.without_parameters(path.decode("latin-1")).encode()
    elif path != b"/":
        # The digest lets the collector tell a retry from a call to another path.
        path = b"/REDACTED-%08x" % (hash(_DIGEST_KEY + path) & 0xFFFFFFFF)
    if query:
        text = query.decode("latin-1")
        query = conventions.redacted(text, settings.kept_query_keys, with_keys=False).encode()
    return _origin(scheme, host, port) + path + mark + query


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


def _is_of_an_http_call(span: Any) -> bool:
    attributes = getattr(span, "attributes", ())
    return bool(span.is_recording()) and not _METHOD_KEYS.isdisjoint(attributes)


def _is_anothers(traceparent: bytes, span: Any) -> bool:
    """Whether another tracer wrote this header. Otherwise the app passed on the one that it got,
    or had OpenTelemetry write one for the current span."""
    if (request := server.serving.get()) and request.traceparent == traceparent:
        return False
    if (named := trace_context.parent(traceparent)) is None:
        return False
    return span is None or named[1] != b"%016x" % span.get_span_context().span_id


def _beside(
    present: Fields, added: list[Header], span: Any
) -> tuple[frozenset[bytes], list[Header]]:
    """Which of the `present` headers stay, and what is then left to add."""
    fixed = frozenset[bytes]()
    if b"traceparent" in present and _is_anothers(present[b"traceparent"], span):
        fixed = _CONTEXT_NAMES - STAMP_NAMES
    if b"baggage" in present:
        existing = present[b"baggage"]
        added = [(n, fitted(value, existing) if n == b"baggage" else value) for n, value in added]
    return fixed, added


class ClientHop(LightSpan):
    """One attempt: `begin`, then `send`, then `answered` or `unanswered`."""

    _adopted: Span | None = None
    _send: Event | None = None
    _receive: events.Receive | None = None
    _status = 0
    _error_type: str | None = None
    _cancelled = False

    def begin(self, tracer: Tracer, call: Call, headers: list[Header]) -> list[Header] | None:
        """The headers to send, all but those of `send`. None if the call is not to be traced."""
        settings, parent = tracer.settings, context.get_current()
        current: Any = parent.get(SPAN_KEY)
        span = current
        is_beneath = getattr(span, "kind", None) is _CLIENT and _is_of_an_http_call(span)
        # The instrumentor of `requests` suppresses HTTP beneath its own span.
        if settings.disabled or propagation.suppressed(parent, not is_beneath):
            return None
        excluded = settings.excluded_calls
        if excluded and excluded.search((_origin(*call[1:4]) + call[4]).decode("latin-1")):
            return None
        self.tracer = tracer
        self.call = call
        listed = settings.propagate_to
        self.is_stamped = listed is None or listed.match(call[2].decode()) is not None
        # A retry or redirect finds the instrumentation's span claimed by the first attempt.
        if is_beneath and not hasattr(span, "_causaltrace_claimed"):
            span._causaltrace_claimed = self.recording = True
            self._adopted, added, replaced = span, [], STAMP_NAMES
        else:
            ids = getattr(span, "light_ids", None)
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
        if replaced.isdisjoint(map(bytes.lower, dict(headers))):
            return headers + added
        present = take(headers, replaced)[0]
        fixed, added = _beside(present, added, current)
        fixed |= signed(by_name(headers), call[4], present)
        if fixed & STAMP_NAMES:
            fixed, self.is_stamped = fixed | STAMP_NAMES, False
        return take(headers, replaced - fixed)[1] + take(added, fixed)[1]

    def send(self) -> list[Header]:
        """The stamp's headers. Call this just before the request's first byte leaves."""
        self._send = send = self.tracer.clock.tick()
        return stamps.write(send[0], send[3], self.tracer.settings.keys) if self.is_stamped else []

    def answered(
        self, status: int, stamp: Fields, is_inside: Callable[[Any, Fields], bool], peer: Any
    ) -> None:
        self._status = status
        self._receive = receive = self.tracer.receive(stamp, is_inside, peer)
        if self.recording:
            self._finish(receive[0][1])

    def host_is_inside(self) -> bool:
        """For when we cannot see who answered, as through a proxy: judge by the URL."""
        host = self.call[2]
        if (inside := self.tracer.trust.address(host.decode())) is not None:
            return inside
        # With a list of destinations, only a listed one was sent a stamp to answer.
        return b"." not in host or self.tracer.settings.propagate_to is not None

    def address_is_inside(self, address: object, _: object = None) -> bool:
        """`address` is the other end's, as a socket gives it, or None if that is not the server."""
        if address is None:
            return self.host_is_inside()
        if isinstance(address, tuple):
            return bool(self.tracer.trust.address(address[0]))
        return True  # a socket file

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
        texts["url.full"] = _recorded_url(call, self.tracer.settings)
        status, error_type, cancelled = self._status, self._error_type, self._cancelled
        return _traits(method, scheme, host, port, status, error_type, cancelled), texts
