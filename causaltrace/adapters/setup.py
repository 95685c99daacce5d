"""Instrumenting an app, or a whole process, in one call."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

from opentelemetry.trace import TracerProvider

from causaltrace.adapters import aiohttp, frameworks, httpx, placement, requests, wsgi
from causaltrace.adapters.asgi import CausalMiddleware
from causaltrace.tracing import app_spans, internals, log, patches, tracer

App = TypeVar("App")

_KEPT_APPS = 32  # of each framework; any more have their middleware made again


def instrument(app: App, *, tracer_provider: TracerProvider | None = None) -> App:
    """Trace the ASGI or WSGI app `app`, and this process's httpx, requests and aiohttp clients.

    A FastAPI, Starlette or Flask app is changed in place; any other is wrapped, so serve what is
    returned. Pass `tracer_provider` only if the app has one that is not the global one.
    """
    if not callable(app):
        raise TypeError(f"expected an ASGI or WSGI app, not {type(app).__name__}")
    caller = sys._getframe(1).f_globals.get("__name__", "__main__")
    try:
        process = tracer.current()
        if process.settings.disabled:
            return app
        process.run.app_module = caller
        tracer.set_up(tracer_provider)
        _instrument_clients()
        frameworks.serve_http()
        return cast(App, _traced(app))
    except log.BadSetting:
        raise
    except Exception as error:
        log.fault(error)
        return app


def instrument_process() -> None:
    """Trace the apps of every framework that we know, and every client, made or to come.

    Settings are read on first use, since a server may yet load them from a file.
    """
    with log.guard():
        tracer.probe_until_first_use()
    with log.guard():
        app_spans.record(tracer.current)
    _instrument_clients()
    for module, patch in _APP_CLASSES.items():
        patches.when_imported(module, patch)


def _instrument_clients() -> None:
    httpx.instrument_all()
    patches.when_imported("requests", requests.instrument_adapters)
    patches.when_imported("aiohttp", aiohttp.instrument_sessions)


def _traced(app: Any) -> Any:
    if isinstance(app, CausalMiddleware | _WsgiMiddleware):
        return app
    if placement.is_starlette(app):
        placement.in_place(app, CausalMiddleware)
        return app
    if (interface := placement.interface(app)) == "asgi":
        return _asgi_middleware(app, app)
    if hasattr(app, "wsgi_app"):  # as in Flask, whose routes may be yet to come
        if not isinstance(app.wsgi_app, _WsgiMiddleware):
            app.wsgi_app = _WsgiMiddleware(app.wsgi_app, app)
        return app
    as_wsgi = _WsgiMiddleware(app, app)
    if interface == "wsgi":
        return as_wsgi
    as_asgi = CausalMiddleware(app)
    return lambda *arguments: (as_wsgi if len(arguments) == 2 else as_asgi)(*arguments)


def _has_instrumentation(app: Any) -> bool:
    """Whether stock instrumentation begins a server span deep within this framework's app."""
    if frameworks.is_django(app):
        return frameworks.django_has_instrumentation()
    inner = getattr(app, "wsgi_app", None) or getattr(app, "asgi_app", None)
    return internals.is_stock_instrumented(app) or placement.has_instrumentation(inner)


def _asgi_middleware(call: Any, app: Any) -> CausalMiddleware:
    middleware = CausalMiddleware(call)
    middleware.outside_instrumentation = _has_instrumentation(app)
    return middleware


class _WsgiMiddleware:
    def __init__(self, call: wsgi.App, app: Any) -> None:
        self.app = call
        self._has_instrumentation = functools.cache(
            lambda: _has_instrumentation(app) or placement.has_instrumentation(call)
        )

    def __call__(self, environ: wsgi.Environ, start_response: Any) -> Any:
        return wsgi.serve(self.app, self._has_instrumentation, environ, start_response)


def _wsgi_middleware(call: Any, app: Any) -> _WsgiMiddleware:
    frameworks.serve_http()
    return _WsgiMiddleware(call, app)


def _every_app(class_name: str, wrap: Callable[[Any, Any], Any]) -> Callable[[Any], None]:
    """A patch that serves each app of a module's class through the middleware that `wrap` gives."""
    part = f"the requests of {class_name}"

    def make(call: patches.Function) -> patches.Function:
        wrapped = functools.lru_cache(_KEPT_APPS)(
            lambda app: wrap(types.MethodType(call, app), app)
        )

        def middleware_of(app: Any) -> Any:
            try:
                if log.is_on(part):
                    return wrapped(app)
            except Exception as error:
                log.fault(error, part)
            return types.MethodType(call, app)

        def call_wsgi(self: Any, environ: Any, start_response: Any) -> Any:
            return middleware_of(self)(environ, start_response)

        async def call_asgi(self: Any, scope: Any, receive: Any, send: Any) -> None:
            await middleware_of(self)(scope, receive, send)

        return call_wsgi if wrap is _wsgi_middleware else call_asgi

    return lambda module: patches.replace(getattr(module, class_name), "__call__", make)


_APP_CLASSES: dict[str, Callable[[Any], None]] = {
    "starlette.applications": lambda module: placement.in_place(module.Starlette, CausalMiddleware),
    "litestar.app": _every_app("Litestar", _asgi_middleware),
    "quart.app": _every_app("Quart", _asgi_middleware),
    "django.core.handlers.asgi": _every_app("ASGIHandler", _asgi_middleware),
    "django.core.handlers.wsgi": _every_app("WSGIHandler", _wsgi_middleware),
    "flask.app": _every_app("Flask", _wsgi_middleware),
}
