"""Instrumenting an app, or a whole process, in one call."""

import contextlib
import importlib
import importlib.util
import sys
from typing import TypeVar, cast

from opentelemetry.trace import TracerProvider

from causaltrace.adapters import httpx, placement
from causaltrace.adapters.asgi import CausalMiddleware
from causaltrace.tracing import tracer

App = TypeVar("App")


def instrument(app: App, *, tracer_provider: TracerProvider | None = None) -> App:
    """Trace the ASGI app `app`, and every httpx or httpx2 client in this process.

    A FastAPI or Starlette app is changed in place; any other is wrapped, so use what is returned.
    Pass `tracer_provider` only if the app has one that is not the global one.
    """
    if not callable(app):
        raise TypeError(f"expected an ASGI app, not {type(app).__name__}")
    process = tracer.current()
    if process.settings.disabled:
        return app
    if tracer_provider is not None:
        process.use_provider(tracer_provider)
    process.serves_http = True
    process.run.app_module = sys._getframe(1).f_globals.get("__name__", "__main__")
    process.recorder()  # takes up a provider that is already set, and starts the probes
    httpx.instrument_every_client()
    if placement.is_starlette(app):
        placement.in_place(app, CausalMiddleware)
        return app
    return cast(App, app if isinstance(app, CausalMiddleware) else CausalMiddleware(app))


def instrument_process() -> None:
    """Trace every FastAPI and Starlette app and every httpx or httpx2 client, made or to come.

    Settings are read on first use, since a server may yet load them from a file.
    """
    with contextlib.suppress(ValueError):  # a bad setting is reported on first use
        tracer.probe_until_first_use()
    httpx.instrument_every_client()
    if importlib.util.find_spec("starlette"):
        starlette = importlib.import_module("starlette.applications").Starlette
        placement.in_place(starlette, CausalMiddleware)
