"""Every private name of another package that the library uses.

Any release may rename one. So nothing here fails at import, and a name that is gone costs only what
its comment says: either the function falls back, or it raises into a caller that guards the app.
"""

import sys
from collections.abc import Iterator
from typing import Any

from opentelemetry import context, trace
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import TraceState

# OpenTelemetry

# An exporter sets the first in its context to keep its calls from being traced, and an HTTP
# client's instrumentor the second, beneath its own span. Without them such calls get spans.
SUPPRESS_ALL = getattr(context, "_SUPPRESS_INSTRUMENTATION_KEY", "suppress_instrumentation")
SUPPRESS_HTTP = getattr(context, "_SUPPRESS_HTTP_INSTRUMENTATION_KEY", "suppress_http")


def has_provider() -> bool:
    """Whether the app has set a tracer provider. The public way searches the environment."""
    try:
        return trace._TRACER_PROVIDER is not None
    except AttributeError:
        return type(trace.get_tracer_provider()) is not trace.ProxyTracerProvider


def scope_of(proxy: trace.ProxyTracer) -> tuple[str, str | None, str | None]:
    """The name, version and schema URL that a tracer was asked for with, or else none."""
    return (
        getattr(proxy, "_instrumenting_module_name", ""),
        getattr(proxy, "_instrumenting_library_version", None),
        getattr(proxy, "_schema_url", None),
    )


def parts_of(propagator: Any) -> list[Any]:
    """The propagators within one. A composite that we cannot open is used as it is."""
    if type(propagator) is CompositePropagator:
        return list(getattr(propagator, "_propagators", [propagator]))
    return [propagator]


def trace_state(members: dict[str, str]) -> TraceState:
    """The constructor knows only the keys of level 1, and would drop the others."""
    state = TraceState()
    state._dict = members
    return state if len(state) == len(members) else TraceState(list(members.items()))


def add_to_resource(provider: Any, attributes: dict[str, str]) -> Resource | None:
    """The SDK does this itself after a fork. Without it, each span must carry the attributes."""
    if not hasattr(provider, "_update_resource"):
        return None
    provider._update_resource(Resource(attributes))
    resource: Resource = provider.resource
    return resource


def is_stock_instrumented(app: object) -> bool:
    """Whether OpenTelemetry's instrumentor has a Flask or FastAPI app. Or else spans double."""
    return getattr(app, "_is_instrumented_by_opentelemetry", False) is True


def has_query_span(execution: object) -> bool:
    """Whether the instrumentor has a span for SQLAlchemy's execution. Or else spans double."""
    return getattr(execution, "_otel_span", None) is not None


# Logfire


def scrubbed(provider: Any, span: Any) -> Any:
    """The span as its provider would export it. If that fails the span is dropped, not leaked."""
    if not type(provider).__module__.startswith("logfire."):
        return span
    processors = sys.modules["logfire._internal.exporters.processor_wrapper"]
    return processors.scrub_span(span, provider.config.scrubber)


# FastAPI, in the ASGI scope

FASTAPI_TELEMETRY = "fastapi.telemetry"  # None makes FastAPI leave a request alone


def included_route(scope: Any) -> Any:
    """Only this has the prefixes of `include_router`."""
    return scope.get("fastapi", {}).get("effective_route_context")


# httpx, httpcore, wrapt and aiohttp


def transports_of(client: Any) -> Iterator[Any]:
    """Raises AttributeError, and then `instrument_client` does nothing."""
    return filter(None, [client._transport, *client._mounts.values()])


def uses_proxy(pool: Any) -> bool:
    """A pool that we cannot read is taken to use one, which trusts less."""
    is_plain = type(pool).__name__.endswith("ConnectionPool")
    return not is_plain or getattr(pool, "_proxy", True) is not None


def is_wrapt_wrapper(function: object) -> bool:
    return hasattr(function, "_self_wrapper")


def set_headers(response: Any, headers: Any, raw: tuple[tuple[bytes, bytes], ...]) -> None:
    """Of an aiohttp response. Without this the app sees the stamp's headers."""
    response._headers, response._raw_headers = headers, raw
    for name in ("headers", "raw_headers"):
        getattr(response, "_cache", {}).pop(name, None)
