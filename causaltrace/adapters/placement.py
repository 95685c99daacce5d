"""Where our middleware goes in an app's stack: just inside whatever makes its server spans."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from causaltrace.tracing import internals, log, patches


def _layers(app: object) -> Iterator[Any]:
    """A middleware and those beneath it, as far as they keep the next in `.app` or `.wsgi`."""
    seen = set()
    while app is not None and id(app) not in seen:
        seen.add(id(app))
        yield app
        app = getattr(app, "app", None) or getattr(app, "wsgi", None)


def interface(app: Any) -> str | None:
    """Whether `app` speaks "asgi" or "wsgi". None if it would take the arguments of either."""
    if inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(type(app).__call__):
        return "asgi"
    fitting = []
    for name, count in (("wsgi", 2), ("asgi", 3)):
        with contextlib.suppress(TypeError, ValueError):
            inspect.signature(app).bind(*[None] * count)
            fitting.append(name)
    return fitting[0] if len(fitting) == 1 else None


def has_instrumentation(app: object) -> bool:
    """Whether stock instrumentation within `app` makes server spans, even with no provider."""
    return any(_is_stock(layer) or internals.is_stock_instrumented(layer) for layer in _layers(app))


def _is_stock(layer: object) -> bool:
    # Starlette and the contrib packages each have a class of this name.
    return any(base.__name__ == "OpenTelemetryMiddleware" for base in type(layer).__mro__)


def is_starlette(app: object) -> bool:
    module = sys.modules.get("starlette.applications")
    return module is not None and isinstance(app, module.Starlette)


def beneath(app: object, middleware: type[Any]) -> bool:
    """If `app` may make server spans, put `middleware` where it can see them."""
    placed = _inside_instrumentation(app, middleware)
    for layer in filter(is_starlette, _layers(app)):
        in_place(layer, middleware)
        placed = True
    return placed


def _inside_instrumentation(stack: object, middleware: type[Any]) -> bool:
    for layer in filter(_is_stock, _layers(stack)):
        if not isinstance(layer.app, middleware):
            layer.app = middleware(layer.app)
        layer.app.inside_instrumentation = True
        return True
    return False


def in_place(app: Any, middleware: type[Any]) -> None:
    """Give `middleware` to a Starlette or FastAPI app, or to every app of such a class.

    It goes in when the app is called, into the stack as that has then been built. Earlier, it
    could end up outside instrumentation that is added later, or make that give up.
    """
    app._causaltrace_wanted = True
    starlette = sys.modules["starlette.applications"].Starlette
    patches.replace(starlette, "__call__", functools.partial(_placing, middleware))


def _placing(middleware: type[Any], call: patches.Function) -> patches.Function:
    async def call_traced(self: Any, scope: Any, receive: Any, send: Any) -> None:
        if getattr(self, "_causaltrace_wanted", False):
            stack = self.middleware_stack or self.build_middleware_stack()
            if stack is not getattr(self, "_causaltrace_stack", None):
                with log.guard():
                    if not _inside_instrumentation(stack, middleware):
                        stack = middleware(stack)
                self.middleware_stack = self._causaltrace_stack = stack
        await call(self, scope, receive, send)

    return call_traced
