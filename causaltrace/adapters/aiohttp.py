"""The client side, for aiohttp.

Each attempt, whether a redirect or a retry, gets a connection, sends its request and reads the head
of a response. We wrap those three steps, and hand the exchange from one to the next.
"""

from typing import Any

from causaltrace.adapters import patches
from causaltrace.adapters.text_exchange import TextExchange
from causaltrace.tracing import internals, log

_EXCHANGE = "_causaltrace_exchange"  # on a request, and then on its response


def instrument_sessions(aiohttp: Any) -> None:
    # The last step first, so that no exchange is begun that nothing would end.
    patches.replace(aiohttp.ClientResponse, "start", _reading)
    patches.replace(aiohttp.ClientRequest, "send", _sending)
    patches.replace(aiohttp.BaseConnector, "connect", _connecting)


def _connecting(connect: patches.Function) -> patches.Function:
    async def traced(self: Any, req: Any, *arguments: Any, **options: Any) -> Any:
        exchange, headers = TextExchange(), None
        try:
            url = req.url
            call = req.method.encode(), url.scheme.encode(), url.raw_host.encode()
            target = url.explicit_port, url.raw_path_qs.encode()
            if (headers := exchange.prepare((*call, *target), req.headers.items())) is not None:
                vars(req)[_EXCHANGE] = exchange, headers
        except Exception as error:
            log.fault(error)
        try:
            return await connect(self, req, *arguments, **options)
        except BaseException as error:
            if headers is not None:
                exchange.failed(error)
            raise

    return traced


def _sending(send: patches.Function) -> patches.Function:
    async def stamped(self: Any, conn: Any, *arguments: Any, **options: Any) -> Any:
        exchange, headers = getattr(self, "__dict__", {}).pop(_EXCHANGE, (None, None))
        if exchange is None:
            return await send(self, conn, *arguments, **options)
        given = self.headers
        try:
            is_direct = conn.transport is not None and not self.proxy
            address = conn.transport.get_extra_info("peername") if is_direct else None
            self.headers = type(given)(headers + exchange.stamp(address))
        except Exception as error:
            log.fault(error)
        try:
            response = await send(self, conn, *arguments, **options)
        except BaseException as error:
            exchange.failed(error)
            raise
        finally:
            self.headers = given  # a middleware may send this request again
        getattr(response, "__dict__", {})[_EXCHANGE] = exchange
        return response

    return stamped


def _reading(start: patches.Function) -> patches.Function:
    async def traced(self: Any, *arguments: Any, **options: Any) -> Any:
        if (exchange := getattr(self, "__dict__", {}).pop(_EXCHANGE, None)) is None:
            return await start(self, *arguments, **options)
        try:
            started = await start(self, *arguments, **options)
        except BaseException as error:
            exchange.failed(error)
            raise
        try:
            if ours := exchange.read(self.status, self.headers):
                _take_off(self, ours)
        except Exception as error:
            log.fault(error)
        return started

    return traced


def _take_off(response: Any, names: list[str]) -> None:
    headers = response.headers.copy()
    for name in names:
        del headers[name]
    raw = tuple(pair for pair in response.raw_headers if pair[0].decode("latin-1") in headers)
    internals.set_headers(response, type(response.headers)(headers), raw)
