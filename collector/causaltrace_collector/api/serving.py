"""Runs the app on its sockets until the process is told to stop."""

import asyncio
import asyncio.sslproto
import contextlib
import errno
import gc
import os
import signal
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread
import uvicorn
from starlette.middleware.gzip import GZipMiddleware

from causaltrace_collector.api import connections
from causaltrace_collector.api.access import Access, Right, is_loopback
from causaltrace_collector.api.app import create_app
from causaltrace_collector.api.connections import Listener
from causaltrace_collector.api.state import Collector

# Queries share the cores and the memory with ingest, so only a few run at a time.
_QUERIES_AT_ONCE = 8
# Longer than the pauses of exporters, probes and load balancers, so that we never close as they
# begin to send.
_KEEP_ALIVE_S = 300
_GRACE_S = 10
# Each connection with TLS holds a buffer, which by default is four times as large.
_TLS_BUFFER_BYTES = 2**16


class CannotListen(Exception):
    """The message says which address or certificate is at fault."""


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path

    def check(self) -> None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, "")
        except OSError as error:
            raise CannotListen(
                f"{self.certificate} and {self.key} must be a PEM certificate and its unencrypted "
                f"key: {error.strerror}"
            ) from error


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bind(host: str, port: int) -> Listener:
    """Claim the port, before anything slow is done. It accepts nothing until it is served."""
    listener = Listener(socket.AF_INET6 if ":" in host else socket.AF_INET)
    # Elsewhere this allows a quick restart; on Windows it would allow two owners.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name != "nt")
    with _claiming(listener, host, port):
        listener.bind((host, port))
    return listener


@contextlib.contextmanager
def _claiming(listener: socket.socket, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        listener.close()
        remedy = " Stop what uses it, or choose another with --port."
        raise CannotListen(
            f"cannot listen on {authority(host, port)}: {error.strerror}."
            + (remedy if error.errno == errno.EADDRINUSE else "")
        ) from error


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._ready = ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ready()


def serve(
    collector: Collector,
    access: Access,
    listener: Listener,
    ready: Callable[[], None],
    tls: Tls | None = None,
    grpc_port: int | None = None,
) -> None:
    """Return after SIGINT or SIGTERM, once the requests under way are answered."""
    host, port = listener.getsockname()[:2]
    app = create_app(collector, access)
    ports = 2 if grpc_port else 1
    each = connections.MAX_TLS_CONNECTIONS if tls else connections.MAX_CONNECTIONS
    listener.most, listener.plain = connections.make_room(ports * each) // ports, not tls
    asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES
    config = uvicorn.Config(
        app if is_loopback(host) else GZipMiddleware(app, minimum_size=16_384, compresslevel=1),
        http=connections.protocol_for(listener),
        # uvloop would accept connections without asking the listener.
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=_GRACE_S,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    server = _Server(config, ready)
    # Uvicorn raises the signal again when it is done, which must not cut our own clean-up short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)

    async def run() -> None:
        anyio.to_thread.current_default_thread_limiter().total_tokens = _QUERIES_AT_ONCE
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(collector.intake.close)
            if grpc_port:
                await _serve_grpc(
                    stack, collector, access, authority(host, grpc_port), tls, listener.most
                )
            # Two processes that start together can both bind; only one can listen.
            with _claiming(listener, host, port):
                listener.listen()
            await server.serve([listener])

    # With hundreds of requests in flight, the default collections cost a third of their CPU.
    gc.freeze()
    gc.set_threshold(10_000)
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(run())


async def _serve_grpc(
    stack: contextlib.AsyncExitStack,
    collector: Collector,
    access: Access,
    address: str,
    tls: Tls | None,
    most_connections: int,
) -> None:
    from causaltrace_collector.ingest import grpc

    def may_write(authorization: str) -> bool:
        return Right.WRITE in access.of_authorization(authorization)

    pair = (tls.key.read_bytes(), tls.certificate.read_bytes()) if tls else None
    try:
        server = await grpc.start(collector.intake, may_write, address, pair, most_connections)
    except RuntimeError as error:
        raise CannotListen(
            f"cannot listen for gRPC on {address}. Stop what uses it, or change --grpc-port."
        ) from error
    stack.push_async_callback(server.stop, _GRACE_S)
