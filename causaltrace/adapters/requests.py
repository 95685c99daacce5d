"""The client side, for requests.

We wrap the transport adapter, where each redirect is a call of its own and any other tracer has
already written its headers. Ours are added beneath it, in urllib3, once there is a connection, and
the answer's stamp is taken off as http.client reads it.
"""

import contextvars
import functools
import re
import sys
from typing import Any
from urllib.parse import urlsplit

from causaltrace.adapters.text_exchange import TextExchange
from causaltrace.headers.fields import STAMP_NAMES, Fields
from causaltrace.tracing import log, patches

_PART = "calls through requests"
_URL = re.compile(r"([^/]*/?/?[^/?#]*)([^#]*)")  # the origin, and the path with the query


class _Exchange(TextExchange):
    stamp_of_answer: Fields | None = None


class _Head:
    """A response's file while its head is read. It keeps the stamp's lines back, which spares
    http.client, urllib3 and requests each parsing or copying them."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.stamp: Fields = {}

    def readline(self, limit: int = -1) -> bytes:
        while True:
            line: bytes = self.file.readline(limit)
            if line[:7].lower() != b"causal-":
                return line
            name, _, value = line.partition(b":")
            if (name := name.lower()) not in STAMP_NAMES:
                return line
            # A repeat spoils the stamp, and counts towards the reader's limit on headers.
            if name in self.stamp:
                self.stamp[name] = b","
                return line
            self.stamp[name] = value.strip()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)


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


_sending: contextvars.ContextVar[_Exchange | None] = contextvars.ContextVar("call", default=None)


def instrument_adapters(requests: Any) -> None:
    patches.replace(sys.modules["http.client"].HTTPResponse, "begin", _taking_stamp)
    patches.replace(sys.modules["urllib3.connection"].HTTPConnection, "endheaders", _stamping)
    patches.replace(requests.adapters.HTTPAdapter, "send", _tracing)


def _tracing(send: patches.Function) -> patches.Function:
    def traced(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        exchange = _Exchange()
        try:
            outgoing = _outgoing(exchange, request) if log.is_on(_PART) else None
        except Exception as error:
            outgoing = None
            log.fault(error, _PART)
        if outgoing is None:
            return send(self, request, *arguments, **options)
        token = _sending.set(exchange)
        try:
            response = send(self, outgoing, *arguments, **options)
        except BaseException as error:
            exchange.failed(error, _PART)
            if getattr(error, "request", None) is outgoing:
                vars(error)["request"] = request
            raise
        finally:
            _sending.reset(token)
        try:
            response.request = request
            exchange.read(response.status_code, exchange.stamp_of_answer or {})
        except Exception as error:
            log.fault(error, _PART)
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
                log.fault(error, _PART)
        return endheaders(self, *arguments, **options)

    return stamp_and_end


def _taking_stamp(begin: patches.Function) -> patches.Function:
    def begin_and_take(self: Any) -> Any:
        exchange, file = _sending.get(), getattr(self, "fp", None)
        if exchange is None or file is None or not exchange.is_stamped:
            return begin(self)
        self.fp = head = _Head(file)
        exchange.stamp_of_answer = head.stamp
        try:
            return begin(self)
        finally:
            if self.fp is head:  # or it has been closed
                self.fp = file

    return begin_and_take


def _server_address(connection: Any) -> object:
    try:
        socket, address = getattr(connection, "_causaltrace_peer", (None, None))
        if socket is not connection.sock:
            address = None if getattr(connection, "proxy", None) else connection.sock.getpeername()
            connection._causaltrace_peer = connection.sock, address
    except (OSError, AttributeError):  # it has hung up, or is not a plain socket
        return None
    return address
