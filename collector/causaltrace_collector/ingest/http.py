"""OTLP/HTTP, Zipkin's endpoint and probes, in plain ASGI, to spare them the framework's cost."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from causaltrace_collector.formats.errors import BadInput, TooLarge
from causaltrace_collector.ingest.delivery import (
    CODECS,
    MAX_BODY_BYTES,
    Busy,
    Delivery,
    Format,
    partial_success,
    too_large,
)
from causaltrace_collector.ingest.intake import LONGEST_READ_S, Intake, retry_after_s
from causaltrace_collector.ingest.probes import exports, round_trips

TRACES, ZIPKIN, PROBES = "/v1/traces", "/api/v2/spans", "/v1/probes"
_OTHER_SIGNALS = {"/v1/metrics", "/v1/logs"}
_PATHS = {TRACES, ZIPKIN, PROBES, *_OTHER_SIGNALS}

Headers = dict[bytes, bytes]
_PROTOBUF, _JSON = b"application/x-protobuf", b"application/json"
_FORMATS = {
    (TRACES, _PROTOBUF): Format.OTLP_PROTOBUF,
    (TRACES, _JSON): Format.OTLP_JSON,
    (ZIPKIN, _JSON): Format.ZIPKIN,
    # Zipkin takes a body with no type for JSON, and some reporters rely on it.
    (ZIPKIN, b""): Format.ZIPKIN,
}
_RPC_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    405: code_pb2.UNIMPLEMENTED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


class Reply:
    """Answers in the request's own encoding, as OTLP requires."""

    def __init__(self, headers: Headers, send: Send) -> None:
        self.request_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        self._type = _PROTOBUF if self.request_type == _PROTOBUF else _JSON
        self._send = send

    async def accept(
        self, status: int = 200, unusable: Counter[str] | None = None, *headers: tuple[bytes, bytes]
    ) -> None:
        await self.answer(
            status, self._encoded(partial_success(unusable) if unusable else None), headers
        )

    async def refuse(self, status: int, cause: str, *headers: tuple[bytes, bytes]) -> None:
        code = _RPC_CODES.get(status, code_pb2.INVALID_ARGUMENT)
        await self.answer(status, self._encoded(Status(code=code, message=cause)), headers)

    async def answer(
        self, status: int, body: bytes, extra: Sequence[tuple[bytes, bytes]] = ()
    ) -> None:
        headers = [(b"content-type", self._type), (b"content-length", b"%d" % len(body)), *extra]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def _encoded(self, message: Message | None) -> bytes:
        if self._type == _PROTOBUF:
            return message.SerializeToString() if message else b""
        return json_format.MessageToJson(message, indent=None).encode() if message else b"{}"


def is_export(scope: Scope) -> bool:
    # Exporters post to the root when their endpoint setting lacks its path.
    return scope["path"] in _PATHS or (scope["path"], scope["method"]) == ("/", "POST")


async def receive_export(
    intake: Intake, scope: Scope, headers: Headers, receive: Receive, reply: Reply
) -> None:
    path = scope["path"]
    encoding = headers.get(b"content-encoding", b"").decode("latin-1").strip().lower()
    if scope["method"] != "POST":
        await reply.refuse(405, "send exports with POST", (b"allow", b"POST"))
    elif path == PROBES:
        with contextlib.suppress(ClientDisconnect):
            await _probe(intake, receive, reply)
    elif path in _OTHER_SIGNALS:
        intake.tally.refused("other_signal")
        await _discard(receive)
        await reply.accept()
    elif mistake := _mistake(path, reply.request_type, encoding):
        intake.tally.refused("bad_input", mistake)
        await _discard(receive)
        await reply.refuse(415 if path in _PATHS else 404, mistake)
    else:
        format = _FORMATS[path, reply.request_type]
        with contextlib.suppress(ClientDisconnect):
            await _take(intake, format, CODECS[encoding], headers, receive, reply)


def _mistake(path: str, media_type: bytes, encoding: str) -> str | None:
    if path not in _PATHS:
        return f"the exporter's endpoint must end in {TRACES}"
    if (path, media_type) not in _FORMATS:
        types = (known.decode() for at, known in _FORMATS if known and at == path)
        return f"Content-Type must be {' or '.join(types)}"
    return None if encoding in CODECS else "Content-Encoding must be gzip, deflate or zstd"


async def _take(
    intake: Intake,
    format: Format,
    codec: str | None,
    headers: Headers,
    receive: Receive,
    reply: Reply,
) -> None:
    steady = intake.probing.steady
    arrived_ns = steady.now_ns()
    export = headers.get(b"causal-export", b"").decode("latin-1")
    unusable = None
    try:
        if body := await _read(intake, headers, receive):
            unusable = await intake.submit(Delivery(body, format, codec, export, arrived_ns))
    except (Busy, BadInput) as refusal:
        await _turn_away(intake, refusal, reply)
    else:
        timing = [(b"causal-answered", b"%d" % exports.answered_ns(steady))] if export else []
        await reply.accept(202 if format is Format.ZIPKIN else 200, unusable, *timing)


async def _probe(intake: Intake, receive: Receive, reply: Reply) -> None:
    """A probe never waits behind spans, since waiting would widen its round trip."""
    arrived_ns = intake.probing.steady.now_ns()
    try:
        body = await intake.read(_chunks(receive), round_trips.MAX_BODY_BYTES)
        answer = intake.probing.round_trips.answer(body, arrived_ns)
    except (Busy, BadInput) as refusal:
        await _turn_away(intake, refusal, reply)
    else:
        await reply.answer(200, answer)


async def _turn_away(intake: Intake, refusal: Busy | BadInput, reply: Reply) -> None:
    intake.count(refusal)
    if isinstance(refusal, Busy):
        await reply.refuse(503, str(refusal), (b"retry-after", b"%d" % retry_after_s()))
    else:
        await reply.refuse(413 if isinstance(refusal, TooLarge) else 400, str(refusal))


async def _read(intake: Intake, headers: Headers, receive: Receive) -> bytes:
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        raise too_large()
    try:
        intake.admit()
    except Busy:
        await _discard(receive)
        raise
    return await intake.read(_chunks(receive))


async def _chunks(receive: Receive) -> AsyncIterator[bytes]:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


async def _discard(receive: Receive) -> None:
    """A sender that is cut off while still writing sees a reset instead of our answer."""
    with contextlib.suppress(ClientDisconnect, TimeoutError):
        async with asyncio.timeout(LONGEST_READ_S):
            async for _ in _chunks(receive):
                pass
