"""OTLP/gRPC."""

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, NoReturn

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc import code_pb2
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from causaltrace_collector.budget import Budget
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.ingest.delivery import (
    MAX_BODY_BYTES,
    Busy,
    Delivery,
    Format,
    Outcome,
    partial_success,
)
from causaltrace_collector.ingest.intake import Intake, retry_after_s

Context = grpc.aio.ServicerContext[bytes, bytes]

_SERVICE = "opentelemetry.proto.collector.{}.v1.{}Service"
_FEWEST_READS, _MOST_READS = 2, 16
_LOOK_AGAIN_S = 0.02
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    # Otherwise a second collector would share the port in silence.
    ("grpc.so_reuseport", 0),
    # Otherwise flow control opens wide, and calls that wait their turn are buffered whole.
    ("grpc.http2.bdp_probe", 0),
    # Connections are limited, and a sender opens a new one by itself when it needs it.
    ("grpc.max_connection_idle_ms", 300_000),
)


class Reads:
    """Limits how many messages are read at a time.

    A message's size is unknown until gRPC holds it whole, in three copies. So beyond the first few,
    a read begins only if the memory budget could spare that much for each, were they the largest.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._turns = asyncio.Semaphore(_MOST_READS)
        self._open = 0
        self._ended = asyncio.Event()
        self._spare, self._looked_at = 0.0, float("-inf")

    def _may_begin(self) -> bool:
        if self._open < _FEWEST_READS:
            return True
        if (now := time.monotonic()) - self._looked_at > _LOOK_AGAIN_S:
            self._spare, self._looked_at = self._budget.spare(), now
        return (self._open + 1) * 3 * MAX_BODY_BYTES <= self._spare

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turns:
            while not self._may_begin():
                self._ended.clear()
                await self._ended.wait()
            self._open += 1
            try:
                yield
            finally:
                self._open -= 1
                self._ended.set()


class _Services:
    def __init__(self, intake: Intake, may_write: Callable[[str], bool]) -> None:
        self._intake = intake
        self._may_write = may_write
        self._reads = Reads(intake.budget)

    async def traces(self, messages: AsyncIterator[bytes], context: Context) -> bytes:
        await self._authorize(context)
        outcome = await self._take(messages)
        if isinstance(outcome, Busy):
            await _throttle(context, str(outcome))
        if isinstance(outcome, Exception):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(outcome))
        return partial_success(outcome).SerializeToString() if outcome else b""

    async def _take(self, messages: AsyncIterator[bytes]) -> Outcome:
        """gRPC keeps an abort's traceback in a cycle, so none of its frames may hold the body."""
        try:
            async with self._reads.turn():
                self._intake.admit()
                body = await self._intake.read(messages)
            return await self._intake.submit(Delivery(body, Format.OTLP_PROTOBUF))
        except (Busy, BadInput) as refusal:
            self._intake.count(refusal)
            return copy.copy(refusal)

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
