"""Keeps the number of connections below what the process can hold.

At the limit, the connection that has been idle longest is closed to make room. Its sender opens
another when it next has something to send, so any number of senders can take turns. Only when every
connection is busy is a new one turned away.
"""

import asyncio
import contextlib
import logging
import socket
import sys
import time
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

log = logging.getLogger(__name__)

# Two for each of 10,000 processes, which export on one and probe on the other.
MAX_CONNECTIONS = 20_000
# A connection with TLS takes several times the memory.
MAX_TLS_CONNECTIONS = 2_000
# Left for the store, queries and receivers of alerts.
_OTHER_FILES = 256
# A new connection has this long to make its request before it counts as idle.
_FIRST_REQUEST_S = 1.0
_MAX_HEADER_BYTES = 2**16
_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n"
    b"content-length: 0\r\n\r\n"
)


def make_room(wanted: int) -> int:
    """Raise the limit on open files as far as is allowed, and return how many connections fit."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _OTHER_FILES
    if soft != resource.RLIM_INFINITY and soft < needed:
        raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
        return max(soft - _OTHER_FILES, soft // 2)
    return wanted


class Listener(socket.socket):
    """The event loop accepts connections in bursts, so the limit must be kept right here."""

    def __init__(self, family: int) -> None:
        super().__init__(family, proto=socket.IPPROTO_TCP)
        self.most, self.plain = MAX_CONNECTIONS, True
        self.open = 0
        # Those with no request under way, the earliest first, and from when each may be closed.
        self.idle: OrderedDict[asyncio.Transport, float] = OrderedDict()

    def accept(self) -> tuple[socket.socket, Any]:
        if self.open > self.most:
            # The one that made room for the last is closed in the loop's next turn.
            raise BlockingIOError
        connection, address = super().accept()
        if self.open < self.most or self._close_an_idle_one():
            return _Counted(connection, self), address
        log.warning("All %d connections are busy, so a new one was turned away", self.most)
        with connection, contextlib.suppress(OSError):
            connection.setblocking(False)
            if self.plain:
                connection.send(_BUSY)
                # Closing with a request unread would reset the connection before the answer.
                connection.recv(_MAX_HEADER_BYTES)
        raise ConnectionAbortedError

    def _close_an_idle_one(self) -> bool:
        now = time.monotonic()
        for transport, closable_at in self.idle.items():
            if closable_at <= now and not transport.get_write_buffer_size():
                del self.idle[transport]
                transport.abort()
                return True
        return False


class _Counted(socket.socket):
    def __init__(self, connection: socket.socket, listener: Listener) -> None:
        super().__init__(connection.family, connection.type, connection.proto, connection.detach())
        self._listener = listener
        listener.open += 1

    def close(self) -> None:
        self._listener.open -= self.fileno() != -1
        super().close()


def protocol_for(listener: Listener) -> type[asyncio.Protocol]:
    class Protocol(HttpToolsProtocol):
        """Tells the listener when it is idle, and cuts off endless headers.

        The parser would hold those in memory, before any token is checked.
        """

        _header_bytes = 0

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            listener.idle[transport] = time.monotonic() + _FIRST_REQUEST_S

        def connection_lost(self, exc: Exception | None) -> None:
            listener.idle.pop(self.transport, None)
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._header_bytes += len(data)
            super().data_received(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.transport.close()

        def on_headers_complete(self) -> None:
            listener.idle.pop(self.transport, None)
            super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            self._header_bytes = 0
            super().on_body(body)

        def on_message_complete(self) -> None:
            self._header_bytes = 0
            super().on_message_complete()

        def on_response_complete(self) -> None:
            if not self.pipeline and self in self.connections:
                listener.idle[self.transport] = time.monotonic()
            super().on_response_complete()

    return Protocol
