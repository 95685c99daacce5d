"""The client side, for httpx and httpx2, sync and async.

We wrap the connection pool beneath a transport. There every redirect and retry is a call of its
own, the headers are a copy of the app's, and any OpenTelemetry span for the call has already
begun, whoever was set up first. The stamp is added lower still, when a connection takes the
request. A transport with no pool, such as a mock, is wrapped itself.
"""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from causaltrace.adapters.exchanges import HANDLED, Exchange, PoolExchange, TransportExchange
from causaltrace.tracing import internals, log, patches, tracer

Client = TypeVar("Client")
Handler = Callable[[Any, Any], Any]

_PART = "calls through httpx"
_CORES = "httpcore", "httpcore2"
_SYNC, _ASYNC = "handle_request", "handle_async_request"


def instrument_all() -> None:
    """Trace every client that is built on httpcore or httpcore2."""
    for core in _CORES:
        patches.when_imported(core, _instrument_pools)


def _instrument_pools(core: Any) -> None:
    _instrument_connections(core)
    for pool, method in ((core.ConnectionPool, _SYNC), (core.AsyncConnectionPool, _ASYNC)):
        patches.replace(pool, method, functools.partial(_traced, method, PoolExchange))


def _instrument_connections(core: Any) -> None:
    for name in ("HTTP11Connection", "HTTP2Connection"):
        for prefix, method in (("", _SYNC), ("Async", _ASYNC)):
            if hasattr(connection := getattr(core, prefix + name), method):  # HTTP/2 needs h2
                patches.replace(connection, method, _stamping)


def _stamping(handle: Handler) -> Handler:
    def stamped(connection: Any, request: Any) -> Any:
        try:
            if (exchange := request.extensions.get(HANDLED)) is not None:
                exchange.stamp(request)
        except Exception as error:
            log.fault(error, _PART)
        return handle(connection, request)  # an async caller awaits this

    return stamped


def instrument_client(client: Client) -> Client:
    """Trace and stamp the requests of one httpx or httpx2 client, sync or async."""
    if not hasattr(client, "build_request"):
        raise TypeError(f"expected an httpx or httpx2 client, not {type(client).__name__}")
    tracer.set_up()
    for core in _CORES:
        patches.when_imported(core, _instrument_connections)
    method = _ASYNC if hasattr(client, "aclose") else _SYNC
    with log.guard():
        for transport in internals.transports_of(client):
            for sender in _innermost(transport, method, set()):
                _wrap_instance(sender, method)
    return client


def _innermost(transport: Any, method: str, seen: set[int]) -> Iterator[Any]:
    """What does the sending, beneath transports that retry, cache or trace."""
    seen.add(id(transport))
    inner = [
        value
        for value in getattr(transport, "__dict__", {}).values()
        if hasattr(type(value), method) and id(value) not in seen
    ]
    if not inner:
        yield transport
    for value in inner:
        yield from _innermost(value, method, seen)


def _wrap_instance(sender: Any, method: str) -> None:
    holder, name = sender, method
    if internals.is_wrapt_wrapper(wrapper := vars(sender).get(method)):
        holder, name = wrapper, "__wrapped__"  # beneath OpenTelemetry's wrapper, made with wrapt
    if not patches.is_ours(handle := getattr(holder, name)):
        exchange_type = PoolExchange if hasattr(sender, "connections") else TransportExchange
        traced = _traced(method, exchange_type, lambda _, request: handle(request))
        setattr(holder, name, types.MethodType(patches.as_ours(traced), sender))


def _traced(method: str, exchange_type: type[Exchange], handle: Handler) -> Handler:
    def begin(exchange: Exchange, sender: Any, request: Any) -> Any:
        try:
            if HANDLED not in request.extensions and log.is_on(_PART):
                return exchange.prepare(sender, request)
        except Exception as error:
            log.fault(error, _PART)
        return None

    def traced(sender: Any, request: Any) -> Any:
        if (outgoing := begin(exchange := exchange_type(), sender, request)) is None:
            return handle(sender, request)
        try:
            return _end(exchange, handle(sender, outgoing), None)
        except BaseException as error:
            _end(exchange, None, error)
            raise

    async def traced_async(sender: Any, request: Any) -> Any:
        if (outgoing := begin(exchange := exchange_type(), sender, request)) is None:
            return await handle(sender, request)
        try:
            return _end(exchange, await handle(sender, outgoing), None)
        except BaseException as error:
            _end(exchange, None, error)
            raise

    return traced_async if method is _ASYNC else traced


def _end(exchange: Exchange, response: Any, error: BaseException | None) -> Any:
    try:
        if error is None:
            exchange.read(response)
        else:
            exchange.unanswered(error)
    except Exception as fault:
        log.fault(fault, _PART)
    return response
