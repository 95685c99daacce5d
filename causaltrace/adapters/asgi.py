"""The server side, for any ASGI app."""

import functools
import sys
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from causaltrace.adapters import placement, routes
from causaltrace.headers.fields import by_name
from causaltrace.tracing import log, tracer
from causaltrace.tracing.server import ServerHop, span_of_this_request

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_HANDLED = "causaltrace"  # in the scope while a middleware of ours has the request
_FASTAPI_TELEMETRY = "fastapi.telemetry"  # in the scope; None makes FastAPI leave a request alone
_LIFESPAN_ENDS = ("lifespan.shutdown.complete", "lifespan.shutdown.failed")


class CausalMiddleware:
    """Traces and stamps the HTTP requests of `app`. Everything else passes through."""

    def __init__(self, app: App) -> None:
        self.app = app
        self._tracer = tracer.current()
        self._tracer.serves_http = True
        self._tracer.recorder()  # which starts the probes
        self.inside_instrumentation = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hop = None
        if scope["type"] == "lifespan":
            send = functools.partial(_send_lifespan, send)
        elif scope["type"] == "http" and _HANDLED not in scope:
            try:
                hop = self._begin(scope)
            except Exception as error:
                log.fault(error)
        if hop is None:
            return await self.app(scope, receive, send)
        root_path = scope.get("root_path", "")
        trailers = False

        async def stamped_send(message: Message) -> None:
            nonlocal trailers
            kind = message["type"]
            if kind == "http.response.start":
                trailers = message.get("trailers", False)
                await send(_stamped(hop, message))
                return
            await send(message)
            # The span ends with the response, before any background task.
            if hop.wants_finish and (
                (kind == "http.response.body" and not (trailers or message.get("more_body")))
                or (kind == "http.response.trailers" and not message.get("more_trailers"))
                or kind == "http.response.pathsend"
            ):
                _finish(hop, scope, root_path, None)

        error_type = "incomplete_response"
        try:
            await self.app(scope, receive, stamped_send)
        except BaseException as error:
            error_type = type(error).__qualname__
            raise
        finally:
            if hop.wants_finish:
                _finish(hop, scope, root_path, error_type)
            hop.leave()
            if scope.pop(_HANDLED, False):
                scope.pop(_FASTAPI_TELEMETRY, None)

    def _begin(self, scope: Scope) -> ServerHop | None:
        process = self._tracer
        if process.settings.disabled or scope.get(_FASTAPI_TELEMETRY, True) is None:
            return None
        adopted, recorder = span_of_this_request(), process.recorder()
        beside_provider = process.provided is not None and adopted is None
        if beside_provider and (self.inside_instrumentation or self._has_moved_inside):
            return None  # the app's instrumentation excluded the request, or is still to come
        if type(headers := scope["headers"]) is not list:
            headers = scope["headers"] = list(headers)  # it may be an iterator
        fields = by_name(headers)
        scheme, host, path = scope.get("scheme", "http"), fields.get(b"host", b""), scope["path"]
        excluded = process.settings.excluded_requests
        if excluded and excluded.search(f"{scheme}://{host.decode('latin-1')}{path}"):
            return None
        query, version = scope.get("query_string", b""), scope.get("http_version", "1.1")
        request, client = (scope["method"], scheme, host, path, query, version), scope.get("client")
        hop = ServerHop(process, recorder, request, fields, client[0] if client else None, adopted)
        scope[_HANDLED] = silence_fastapi = beside_provider and _FASTAPI_TELEMETRY not in scope
        if silence_fastapi:  # or one that is mounted inside would add a second server span
            scope[_FASTAPI_TELEMETRY] = None
        return hop

    @functools.cached_property
    def _has_moved_inside(self) -> bool:
        return placement.beneath(self.app, CausalMiddleware)


async def _send_lifespan(send: Send, message: Message) -> None:
    # A server that was told to stop may leave by that signal, without running atexit.
    if message["type"] in _LIFESPAN_ENDS:
        tracer.current().leave()
    await send(message)


def _stamped(hop: ServerHop, start: Message) -> Message:
    headers = list(start.get("headers") or ())
    try:
        error = None
        # Frameworks send the 500 for an unhandled exception while they are handling it.
        if start["status"] == 500 and not hasattr(sys.exception(), "status_code"):
            error = sys.exception()
        headers = hop.respond(start["status"], headers, error)
    except Exception as fault:
        log.fault(fault)
    return {**start, "headers": headers}


def _finish(hop: ServerHop, scope: Scope, root_path: str, error_type: str | None) -> None:
    try:
        hop.finish(routes.template(scope, root_path) if hop.wants_route else None, error_type)
    except Exception as error:
        log.fault(error)
