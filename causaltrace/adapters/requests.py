"""The client side, for requests.

We wrap the transport adapter, where each redirect is a call of its own and any other tracer has
already written its headers. Ours are added beneath it, in urllib3, once there is a connection.
"""

import contextvars
import functools
import re
import sys
from typing import Any
from urllib.parse import urlsplit

from causaltrace.adapters import patches
from causaltrace.adapters.text_exchange import STAMP_NAMES, TextExchange
from causaltrace.tracing import log

_URL = re.compile(r"([^/]*/?/?[^/?#]*)([^#]*)")  # the origin, and the path with the query


@functools.lru_cache(maxsize=256)
def _origin(text: str) -> tuple[bytes, bytes, int | None]:
    url = urlsplit(text)
    return url.scheme.encode(), (url.hostname or "").encode(), url.port


def _outgoing(exchange: TextExchange, request: Any) -> Any:
    """What to send, or None if `request` is not to be traced. The app's object is never changed."""
    origin, target = _URL.match(request.url).groups()  # type: ignore[union-attr]
    call = request.method.encode(), *_origin(origin), target.encode()
    if not (stale := exchange.prepare(call, request.headers)):
        return None if stale is None else request
    request = request.copy()
    for name in stale:
        del request.headers[name]
    return request


_sending: contextvars.ContextVar[TextExchange | None] = contextvars.ContextVar("call", default=None)


def instrument_adapters(requests: Any) -> None:
    patches.replace(sys.modules["urllib3.connection"].HTTPConnection, "endheaders", _stamping)
    patches.replace(requests.adapters.HTTPAdapter, "send", _tracing)


def _tracing(send: patches.Function) -> patches.Function:
    def traced(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        try:
            outgoing = _outgoing(exchange := TextExchange(), request)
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
            if exchange.read(response.status_code, response.headers):
                for name in STAMP_NAMES:
                    response.headers.pop(name, None)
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
