"""The server's half of an HTTP hop: request received, response sent."""

import functools
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanKind

from causaltrace.clocks.process import Event
from causaltrace.headers import stamps
from causaltrace.headers.fields import STAMP_NAMES, Fields, take
from causaltrace.headers.stamps import Header
from causaltrace.tracing import conventions, events, propagation
from causaltrace.tracing.light_span import SPAN_KEY, LightSpan
from causaltrace.tracing.recorder import Recorder
from causaltrace.tracing.tracer import Tracer
from causaltrace.tracing.traits import Description, Traits

# Method, scheme, authority, path, query, HTTP version.
Request = tuple[str, str, bytes, str, bytes, str]

_SERVER = SpanKind.SERVER


def span_of_this_request() -> Span | None:
    """The server span that the app's instrumentation has begun, sampled or not.

    One that we have claimed is another request's: the caller's, if it is in this process, or the
    last one's, if the server lets a context leak along a connection.
    """
    span: Any = context.get_current().get(SPAN_KEY)
    if span is None or hasattr(span, "_causaltrace_claimed"):
        return None
    if type(span) is NonRecordingSpan:
        ids = span.get_span_context()
        return span if ids.is_valid and not ids.is_remote and not ids.trace_flags.sampled else None
    return span if getattr(span, "kind", None) is _SERVER and span.is_recording() else None


def _of_authority(scheme: str, authority: bytes) -> dict[str, Any]:
    try:
        parts = urlsplit("//" + authority.decode("latin-1"))
        port = parts.port or conventions.DEFAULT_PORTS.get(scheme, 0)
    except ValueError:
        return {}
    return {"server.address": parts.hostname, "server.port": port} if parts.hostname else {}


@functools.lru_cache(maxsize=conventions.KEPT_TRAITS)
def _traits(
    method: str,
    scheme: str,
    version: str,
    authority: bytes,
    route: str | None,
    status: int,
    error_type: str | None,
) -> Traits:
    name, attributes = conventions.of_method(method)
    attributes |= {"url.scheme": scheme, "network.protocol.version": version}
    attributes |= _of_authority(scheme, authority)
    outcome = {
        "http.route": route,
        "http.response.status_code": int(status),
        "error.type": error_type,
    }
    attributes |= {key: value for key, value in outcome.items() if value}
    return Traits(f"{name} {route}" if route else name, attributes, error_type is not None)


class ServerHop(LightSpan):
    """Stamps `adopted`, or else is recorded as a span, which is current until `leave`."""

    def __init__(
        self,
        tracer: Tracer,
        recorder: Recorder,
        request: Request,
        fields: Fields,
        peer: str | None,
        adopted: Span | None,
    ) -> None:
        self._tracer = tracer
        self._token: Any = None
        self._send: Event | None = None
        self._status = 0
        self._error_type: str | None = None
        self._route: str | None = None
        self._receive = receive = tracer.receive(fields, tracer.trust.request, peer)
        self._adopted = adopted
        span: Any = adopted
        if span is None:
            self._request = request
            self._recorder = recorder
            above, parent = propagation.read(fields)
            span = recorder.start(self, _SERVER, receive[0][1], parent, above)
            self._token = context.attach(Context({**parent, SPAN_KEY: span}))
        span._causaltrace_claimed = True
        self.wants_route = adopted is None
        self.wants_finish = adopted is not None or self.begun is not None

    def respond(
        self, status: int, headers: Iterable[Header], error: BaseException | None
    ) -> list[Header]:
        """The response's headers. Only a sender whose stamp was accepted gets one back."""
        tracer = self._tracer
        _, headers = take(headers, STAMP_NAMES)
        self._status = status
        if status >= 500:
            self._error_type = type(error).__qualname__ if error else str(int(status))
        self._send = send = tracer.clock.tick()
        if self._receive[1]:
            headers += stamps.write(send[0], send[3], tracer.settings.keys)
        if self._adopted is not None:  # now, since its owner ends it with the response's last part
            self._annotate(self._adopted)
        return headers

    def finish(self, route: str | None, error_type: str | None = None) -> None:
        self.wants_finish = False
        self._route = route
        self._error_type = error_type or self._error_type
        if self._adopted is None:
            self._recorder.end(self, self._tracer.wall_ns())
        elif error_type:
            self._annotate(self._adopted)

    def leave(self) -> None:
        if self._token is not None:
            context.detach(self._token)
            self._token = None  # it holds a context, which the wait for export must not keep

    def _annotate(self, span: Span) -> None:
        self._tracer.annotate(span, events.texts(self._send, self._receive), self._error_type)

    def describe(self) -> Description:
        method, scheme, authority, path, query, version = self._request
        texts = events.texts(self._send, self._receive)
        texts["url.path"] = path[: conventions.MAX_TEXT].encode("utf-8", "replace")
        if query:
            kept_keys = self._tracer.settings.kept_query_keys
            texts["url.query"] = conventions.redacted(query.decode("latin-1"), kept_keys).encode()
        method, authority = method[: conventions.MAX_METHOD], authority[:300]
        route, status, error_type = self._route, self._status, self._error_type
        return _traits(method, scheme, version, authority, route, status, error_type), texts
