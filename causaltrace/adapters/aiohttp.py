"""The client side, for aiohttp.

Each attempt, whether a redirect or a retry, gets a connection, sends its request and reads the head
of a response. We wrap those three steps, and hand the exchange from one to the next.
"""

from typing import Any

from causaltrace.adapters.text_exchange import TextExchange
from causaltrace.headers.fields import STAMP_NAMES, take
from causaltrace.tracing import internals, log, patches

_PART = "calls through aiohttp"
_EXCHANGE = "_causaltrace_exchange"  # on a request, and then on its response


def instrument_sessions(aiohttp: Any) -> None:
    # The last step first, so that no exchange is begun that nothing would end.
    patches.replace(aiohttp.ClientResponse, "start", _reading)
    patches.replace(aiohttp.ClientRequest, "send", _sending)
    patches.replace(aiohttp.BaseConnector, "connect", _connecting)


def _connecting(connect: patches.Function) -> patches.Function:
    async def traced(self: Any, req: Any, *arguments: Any, **options: Any) -> Any:
        if not log.is_on(_PART):
            return await connect(self, req, *arguments, **options)
        exchange, stale = TextExchange(), None
        try:
            url = req.url
            call = req.method.encode(), url.scheme.encode(), url.raw_host.encode()
            target = url.explicit_port, url.raw_path_qs.encode()
            if (stale := exchange.prepare((*call, *target), req.headers)) is not None:
                vars(req)[_EXCHANGE] = exchange, stale
        except Exception as error:
            log.fault(error, _PART)
        try:
            return await connect(self, req, *arguments, **options)
        except BaseException as error:
            if stale is not None:
                exchange.failed(error, _PART)
            raise

    return traced


def _sending(send: patches.Function) -> patches.Function:
    async def stamped(self: Any, conn: Any, *arguments: Any, **options: Any) -> Any:
        exchange, stale = getattr(self, "__dict__", {}).pop(_EXCHANGE, (None, None))
        if exchange is None:
            return await send(self, conn, *arguments, **options)
        given = self.headers
        try:
            is_direct = conn.transport is not None and not self.proxy
            address = conn.transport.get_extra_info("peername") if is_direct else None
            headers = given.copy()
            for name in stale:
                headers.popall(name, None)
            for name, value in exchange.stamp(address):
                headers.add(name.decode(), value.decode("utf-8", "surrogatepass"))
            self.headers = headers
        except Exception as error:
            log.fault(error, _PART)
        try:
            response = await send(self, conn, *arguments, **options)
        except BaseException as error:
            exchange.failed(error, _PART)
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
            exchange.failed(error, _PART)
            raise
        try:
            raw = self.raw_headers
            stamp, others = take(raw, STAMP_NAMES) if exchange.is_stamped else ({}, raw)
            exchange.read(self.status, stamp)
            if stamp:
                headers = self.headers.copy()
                for name in stamp:
                    del headers[name.decode()]
                internals.set_headers(self, type(self.headers)(headers), tuple(others))
        except Exception as error:
            log.fault(error, _PART)
        return started

    return traced
