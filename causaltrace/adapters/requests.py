"""The client side, for requests.

We wrap the transport adapter, where each redirect is a call of its own and any other tracer has
already written its headers. The stamp is added beneath it, in urllib3, once there is a connection.
"""

import contextvars
import sys
from typing import Any
from urllib.parse import urlsplit

from causaltrace.adapters import patches
from causaltrace.adapters.text_exchange import TextExchange
from causaltrace.tracing import log


class _Exchange(TextExchange):
    def copy_for(self, request: Any) -> Any:
        """What to send in place of `request`, or None if that is not to be traced."""
        url = urlsplit(request.url)
        host, target = url.hostname or "", f"{url.path}?{url.query}" if url.query else url.path
        call = request.method.encode(), url.scheme.encode(), host.encode(), url.port
        if (headers := self.prepare((*call, target.encode()), request.headers.items())) is None:
            return None
        copy = object.__new__(type(request))
        copy.__dict__ = {**request.__dict__, "headers": type(request.headers)(headers)}
        return copy


_sending: contextvars.ContextVar[_Exchange | None] = contextvars.ContextVar("call", default=None)


def instrument_adapters(requests: Any) -> None:
    patches.replace(sys.modules["urllib3.connection"].HTTPConnection, "endheaders", _stamping)
    patches.replace(requests.adapters.HTTPAdapter, "send", _tracing)


def _tracing(send: patches.Function) -> patches.Function:
    def traced(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        try:
            outgoing = (exchange := _Exchange()).copy_for(request)
        except Exception as error:
            outgoing = None
            log.fault(error)
        if outgoing is None:
            return send(self, request, *arguments, **options)
        token = _sending.set(exchange)
        try:
            response = send(self, outgoing, *arguments, **options)
        except BaseException as error:
            exchange.failed(error)
            if getattr(error, "request", None) is outgoing:
                vars(error)["request"] = request
            raise
        finally:
            _sending.reset(token)
        try:
            response.request = request
            for name in exchange.read(response.status_code, response.headers):
                del response.headers[name]
                getattr(response.raw, "headers", {}).pop(name, None)
        except Exception as error:
            log.fault(error)
        return response

    return traced


def _stamping(endheaders: patches.Function) -> patches.Function:
    def stamp_and_end(self: Any, *arguments: Any, **options: Any) -> Any:
        if (exchange := _sending.get()) is not None:
            if getattr(self, "sock", True) is None:
                self.connect()  # as the next step would, so that connecting comes before the stamp
            try:
                for name, value in exchange.stamp(_server_address(self)):
                    self.putheader(name, value)
            except Exception as error:
                log.fault(error)
        return endheaders(self, *arguments, **options)

    return stamp_and_end


def _server_address(connection: Any) -> object:
    try:
        return None if getattr(connection, "proxy", None) else connection.sock.getpeername()
    except (OSError, AttributeError):  # it has hung up, or is not a plain socket
        return None
