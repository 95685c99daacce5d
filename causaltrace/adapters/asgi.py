"""The server side, for any ASGI app."""

import functools
import sys
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from causaltrace.adapters import frameworks, placement, routes
from causaltrace.headers.fields import STAMP_NAMES, by_name, take
from causaltrace.tracing import log, server, tracer
from causaltrace.tracing.internals import FASTAPI_TELEMETRY
from causaltrace.tracing.server import ServerHop, span_of_this_request

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_PART, _ROUTES = "ASGI requests", "the routes of ASGI requests"
_HANDLED = "causaltrace"  # in the scope while a middleware of ours has the request
_LIFESPAN_ENDS = ("lifespan.shutdown.complete", "lifespan.shutdown.failed")


class CausalMiddleware:
    """Traces and stamps the HTTP requests of `app`. Everything else passes through."""

    def __init__(self, app: App) -> None:
        if placement.interface(app) == "wsgi":
            raise TypeError("CausalMiddleware takes an ASGI app; use causaltrace.instrument(app)")
        self.app = app
        self.inside_instrumentation = False
        self.outside_instrumentation = False  # which it cannot get inside of
        frameworks.serve_http()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hop = None
        if scope["type"] == "lifespan":
            send = functools.partial(_send_lifespan, send)
        elif scope["type"] == "http" and _HANDLED not in scope and log.is_on(_PART):
            try:
                hop = self._begin(scope)
            except Exception as error:
                log.fault(error, _PART)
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
            with log.guard(_PART):
                hop.raised(error)
            raise
        finally:
            if hop.wants_finish:
                _finish(hop, scope, root_path, error_type)
            hop.leave()
            if scope.pop(_HANDLED, False):
                scope.pop(FASTAPI_TELEMETRY, None)

    def _begin(self, scope: Scope) -> ServerHop | None:
        process = tracer.current()
        adopted, recorder = span_of_this_request(), process.recorder()
        has_provider = process.provided is not None
        if adopted is None and self._leaves_it_to_the_app(scope, has_provider):
            return None
        if type(headers := scope["headers"]) is not list:
            headers = scope["headers"] = list(headers)  # it may be an iterator
        fields = by_name(headers)
        scheme, host, path = scope.get("scheme", "http"), fields.get(b"host", b""), scope["path"]
        query, version = scope.get("query_string", b""), scope.get("http_version", "1.1")
        request, client = (scope["method"], scheme, host, path, query, version), scope.get("client")
        if not server.wanted(process, request, fields):
            return None
        peer, later = client[0] if client else None, self.outside_instrumentation
        hop = ServerHop(process, recorder, request, fields, peer, adopted, later)
        silence_fastapi = has_provider and adopted is None and FASTAPI_TELEMETRY not in scope
        scope[_HANDLED] = silence_fastapi
        if silence_fastapi:  # or one that is mounted inside would add a second server span
            scope[FASTAPI_TELEMETRY] = None
        return hop

    def _leaves_it_to_the_app(self, scope: Scope, has_provider: bool) -> bool:
        """Whether the app's instrumentation has excluded the request, or is still to come."""
        if scope.get(FASTAPI_TELEMETRY, True) is None:
            return True
        if has_provider:
            return self.inside_instrumentation or self._has_moved_inside
        return self._is_around_instrumentation and self._has_moved_inside

    @functools.cached_property
    def _is_around_instrumentation(self) -> bool:
        return placement.has_instrumentation(self.app)

    @functools.cached_property
    def _has_moved_inside(self) -> bool:
        return placement.beneath(self.app, CausalMiddleware)


async def _send_lifespan(send: Send, message: Message) -> None:
    # A server that was told to stop may leave by that signal, without running atexit.
    if message["type"] in _LIFESPAN_ENDS:
        with log.guard():
            tracer.current().leave()
    await send(message)


def _stamped(hop: ServerHop, start: Message) -> Message:
    headers = list(start.get("headers") or ())
    try:
        # Frameworks send the 500 for an unhandled exception while they are handling it.
        error = sys.exception() if start["status"] == 500 else None
        if error and not hasattr(error, "status_code"):
            hop.raised(error)
        headers = take(headers, STAMP_NAMES)[1] + hop.stamp(start["status"])
    except Exception as fault:
        log.fault(fault, _PART)
    return {**start, "headers": headers}


def _finish(hop: ServerHop, scope: Scope, root_path: str, error_type: str | None) -> None:
    route = None
    try:
        if hop.wants_route and log.is_on(_ROUTES):
            route = routes.template(scope, root_path)
    except Exception as error:
        log.fault(error, _ROUTES)
    try:
        hop.finish(route, error_type)
    except Exception as error:
        log.fault(error, _PART)
