"""OTLP/gRPC."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, NoReturn

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc import code_pb2
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.ingest.delivery import (
    MAX_BODY_BYTES,
    Busy,
    Delivery,
    Format,
    partial_success,
)
from causaltrace_collector.ingest.intake import Intake, retry_after_s

Context = grpc.aio.ServicerContext[bytes, bytes]

_SERVICE = "opentelemetry.proto.collector.{}.v1.{}Service"
# A message's size is unknown until it is read, so only a few are read at a time.
_READS_AT_ONCE = 16
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    # Otherwise a second collector would share the port in silence.
    ("grpc.so_reuseport", 0),
    # Otherwise flow control opens wide, and calls that wait their turn are buffered whole.
    ("grpc.http2.bdp_probe", 0),
    # Connections are limited, and a sender opens a new one by itself when it needs it.
    ("grpc.max_connection_idle_ms", 300_000),
)


class _Services:
    def __init__(self, intake: Intake, may_write: Callable[[str], bool]) -> None:
        self._intake = intake
        self._may_write = may_write
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)

    async def traces(self, messages: AsyncIterator[bytes], context: Context) -> bytes:
        await self._authorize(context)
        try:
            async with self._reading:
                self._intake.admit()
                body = await self._intake.read(messages)
            unusable = await self._intake.submit(Delivery(body, Format.OTLP_PROTOBUF))
        except Busy as refusal:
            self._intake.count(refusal)
            await _throttle(context, str(refusal))
        except BadInput as refusal:
            self._intake.count(refusal)
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))
        return partial_success(unusable).SerializeToString() if unusable else b""

    async def other_signal(self, _: AsyncIterator[bytes], context: Context) -> bytes:
        await self._authorize(context)
        self._intake.tally.refused("other_signal")
        return b""

    async def _authorize(self, context: Context) -> None:
        metadata: Any = context.invocation_metadata()
        if not self._may_write(dict(metadata).get("authorization", "")):
            self._intake.tally.refused("unauthorized")
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                "send a token that may write, as `authorization: Bearer <token>`",
            )


async def _throttle(context: Context, cause: str) -> NoReturn:
    delay = RetryInfo(retry_delay=Duration(seconds=retry_after_s()))
    status = Status(code=code_pb2.UNAVAILABLE, message=cause)
    status.details.add().Pack(delay)
    # The first is the standard place for the delay. Python's exporter looks only in the second.
    metadata = (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", delay.SerializeToString()),
    )
    await context.abort(grpc.StatusCode.UNAVAILABLE, cause, metadata)


async def start(
    intake: Intake,
    may_write: Callable[[str], bool],
    address: str,
    tls: tuple[bytes, bytes] | None,
    most_connections: int,
) -> grpc.aio.Server:
    """Serve at `address`, or raise RuntimeError. `tls` is a private key and a certificate chain."""
    services = _Services(intake, may_write)
    exports = {
        "trace": services.traces,
        "metrics": services.other_signal,
        "logs": services.other_signal,
    }
    # On the wire a unary call is a stream of one message. Taking it as a stream lets us check
    # the token and the backlog before the message is in memory.
    handlers = [
        grpc.method_handlers_generic_handler(
            _SERVICE.format(signal, signal.title()),
            {"Export": grpc.stream_unary_rpc_method_handler(export)},
        )
        for signal, export in exports.items()
    ]
    limit = ("grpc.max_allowed_incoming_connections", most_connections)
    server = grpc.aio.server(handlers=handlers, options=(*_OPTIONS, limit))
    if tls:
        server.add_secure_port(address, grpc.ssl_server_credentials([tls]))
    else:
        server.add_insecure_port(address)
    await server.start()
    return server
