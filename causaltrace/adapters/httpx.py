"""The client side, for httpx and httpx2, sync and async.

We wrap the connection pool beneath a transport. There every redirect and retry is a call of its
own, the headers are a copy of the app's, and any OpenTelemetry span for the call has already
begun, whoever was set up first. A transport with no pool, such as a mock, is wrapped itself.
"""

import functools
import importlib
import importlib.util
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from causaltrace.adapters.exchanges import HANDLED, Exchange, PoolExchange, TransportExchange
from causaltrace.tracing import log, tracer

Client = TypeVar("Client")
Handler = Callable[[Any, Any], Any]

_SYNC, _ASYNC = "handle_request", "handle_async_request"


def instrument_every_client() -> None:
    for name in ("httpcore", "httpcore2"):
        if importlib.util.find_spec(name):
            core = importlib.import_module(name)
            for pool, method in ((core.ConnectionPool, _SYNC), (core.AsyncConnectionPool, _ASYNC)):
                if not hasattr(handle := getattr(pool, method), "_causaltrace"):
                    traced = _traced(handle, method, PoolExchange)
                    setattr(pool, method, functools.wraps(handle)(traced))


def instrument_client(client: Client) -> Client:
    """Trace and stamp the requests of one httpx or httpx2 client, sync or async."""
    if not hasattr(client, "_transport") or not hasattr(client, "_mounts"):
        raise TypeError(f"expected an httpx or httpx2 client, not {type(client).__name__}")
    tracer.current()  # a bad setting is refused now, not in a request
    method = _ASYNC if hasattr(client, "aclose") else _SYNC
    for transport in filter(None, [client._transport, *client._mounts.values()]):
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
    if hasattr(wrapper := vars(sender).get(method), "_self_wrapper"):
        holder, name = wrapper, "__wrapped__"  # beneath OpenTelemetry's wrapper, made with wrapt
    if not hasattr(handle := getattr(holder, name), "_causaltrace"):
        exchange_type = PoolExchange if hasattr(sender, "connections") else TransportExchange
        traced = _traced(lambda _, request: handle(request), method, exchange_type)
        setattr(holder, name, types.MethodType(traced, sender))


def _traced(handle: Handler, method: str, exchange_type: type[Exchange]) -> Handler:
    is_async = method is _ASYNC

    def begin(exchange: Exchange, sender: Any, request: Any) -> Any:
        try:
            if HANDLED not in request.extensions:
                return exchange.prepare(sender, request, is_async)
        except Exception as error:
            log.fault(error)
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

    wrapper: Handler = traced_async if is_async else traced
    vars(wrapper)["_causaltrace"] = True
    return wrapper


def _end(exchange: Exchange, response: Any, error: BaseException | None) -> Any:
    try:
        if error is None:
            exchange.read(response)
        else:
            exchange.unanswered(error)
    except Exception as fault:
        log.fault(fault)
    return response
