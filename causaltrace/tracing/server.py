"""The server's half of an HTTP hop: request received, response sent."""

import contextvars
import functools
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind

from causaltrace.clocks.process import Event
from causaltrace.headers import stamps
from causaltrace.headers.fields import Fields
from causaltrace.headers.stamps import Header
from causaltrace.tracing import conventions, events, log, propagation
from causaltrace.tracing.light_span import SPAN_KEY, LightSpan
from causaltrace.tracing.recorder import Recorder
from causaltrace.tracing.tracer import Tracer
from causaltrace.tracing.traits import Description, Traits

# Method, scheme, authority, path, query, HTTP version.
Request = tuple[str, str, bytes, str, bytes, str]

_SERVER = SpanKind.SERVER

# The request that is being served. Frameworks' hooks tell it what only they know.
serving: "contextvars.ContextVar[ServerHop | None]" = contextvars.ContextVar("hop", default=None)


def span_of_this_request() -> Span | None:
    """The server span that the app's instrumentation has begun, sampled or not.

    One that we have claimed is another request's: the caller's, if it is in this process, or the
    last one's, if the server lets a context leak along a connection.
    """
    span: Any = context.get_current().get(SPAN_KEY)
    if span is None or hasattr(span, "_causaltrace_claimed"):
        return None
    if isinstance(span, LightSpan) or span.is_recording():
        return span if getattr(span, "kind", None) is _SERVER else None
    ids = span.get_span_context()
    return span if ids.is_valid and not ids.is_remote and not ids.trace_flags.sampled else None


def wanted(tracer: Tracer, request: Request, fields: Fields) -> bool:
    """False for an excluded URL, and for a request that has passed an outer app of ours."""
    if tracer.settings.disabled:
        return False
    if (outer := serving.get()) is not None and outer.is_serving(request, fields):
        return False
    if (excluded := tracer.settings.excluded_requests) is None:
        return True
    _, scheme, host, path, _, _ = request
    return not excluded.search(f"{scheme}://{host.decode('latin-1')}{path}")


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
    """One request, from its making until `finish`. It is the one being served until `leave`.

    It stamps `adopted`, or else is recorded as a span of its own. With `adopts_later`, the app's
    instrumentation is yet to begin the span, which is then adopted as soon as it is seen.
    """

    _raised: int | None = None  # the id of the exception that has been recorded

    def __init__(
        self,
        tracer: Tracer,
        recorder: Recorder,
        request: Request,
        fields: Fields,
        peer: str | None,
        adopted: Span | None,
        adopts_later: bool = False,
    ) -> None:
        self._tracer = tracer
        self._request = request
        self._send: Event | None = None
        self._status = 0
        self._error_type: str | None = None
        self._route: str | None = None
        self.traceparent = fields.get(b"traceparent")
        self._receive = receive = tracer.receive(fields, tracer.trust.request, peer)
        self._adopted = adopted
        self.wants_route = self._is_own = adopted is None and not adopts_later
        span: Any = adopted
        if self._is_own:
            self._recorder = recorder
            above, parent = propagation.read(fields)
            span = recorder.start(self, _SERVER, receive[0][1], parent, above)
            self._context_token: Any = context.attach(Context({**parent, SPAN_KEY: span}))
        else:
            self.begun = self._context_token = None
        if span is not None:
            span._causaltrace_claimed = True
        self.wants_finish = not self._is_own or self.begun is not None
        self._serving_token: Any = serving.set(self)

    def is_serving(self, request: Request, fields: Fields) -> bool:
        """Whether this is that request, rather than the one that makes it within the process."""
        return (
            self._send is None
            and (request[0], request[3]) == (self._request[0], self._request[3])
            and fields.get(b"traceparent") == self.traceparent
        )

    def routed(self, route: str | None) -> None:
        self._route, self.wants_route = route, self._is_own and route is None
        if not self._is_own:
            self._adopt()

    def raised(self, error: BaseException) -> None:
        """Note an exception that the app did not handle, unless the response was over by then."""
        if not self.wants_finish:
            return
        self._error_type = type(error).__qualname__
        if self._is_own and self._raised != id(error):
            self._raised = id(error)
            self._tracer.record_error(self._recorder, self, error)

    def answer(self, status: int) -> Event:
        """The send of the response. An adopted span gets it now, before its owner ends it."""
        self._status = status
        if status < 500:
            self._error_type = None
        elif self._error_type is None:
            self._error_type = str(int(status))
        if self._send is None:
            self._send = self._tracer.clock.tick()
            if not self._is_own:
                self._annotate()
        return self._send

    def stamp(self, status: int) -> list[Header]:
        """The headers for the response. Only a sender whose stamp was accepted gets one back."""
        name, _, _, vector = self.answer(status)
        return stamps.write(name, vector, self._tracer.settings.keys) if self._receive[1] else []

    def finish(self, route: str | None, error_type: str | None = None) -> None:
        self.wants_finish = False
        self._route = self._route or route
        self._error_type = error_type or self._error_type
        if self._is_own:
            self._recorder.end(self, self._tracer.wall_ns())
        elif error_type:
            self._annotate()

    def enter(self, inside: Context) -> None:
        """Be the request that is being served again, as for the next part of a WSGI body."""
        self._context_token = context.attach(inside)
        self._serving_token = serving.set(self)

    def leave(self) -> None:
        # The tokens hold contexts, which the wait for export must not keep.
        try:
            if self._context_token is not None:
                context.detach(self._context_token)
            serving.reset(self._serving_token)
        except ValueError:  # a coroutine that is collected is closed in another context
            pass
        except Exception as error:
            log.fault(error)
        self._context_token = self._serving_token = None

    def _adopt(self) -> None:
        if self._adopted is None and (span := span_of_this_request()) is not None:
            self._adopted = span
            span._causaltrace_claimed = True  # type: ignore[attr-defined]

    def _annotate(self) -> None:
        self._adopt()
        if self._adopted is not None:
            texts = events.texts(self._send, self._receive)
            self._tracer.annotate(self._adopted, texts, self._error_type)

    def describe(self) -> Description:
        method, scheme, authority, path, query, version = self._request
        texts = events.texts(self._send, self._receive)
        texts["url.path"] = conventions.without_parameters(path).encode("utf-8", "replace")
        if query:
            kept_keys = self._tracer.settings.kept_query_keys
            redacted = conventions.redacted(query.decode("latin-1"), kept_keys, with_keys=True)
            texts["url.query"] = redacted.encode()
        method, authority = method[: conventions.MAX_METHOD], authority[:300]
        route, status, error_type = self._route, self._status, self._error_type
        return _traits(method, scheme, version, authority, route, status, error_type), texts
