"""The app that the middleware benchmarks measure: each request makes one httpx call.

The call runs through all of httpx, httpcore and h11, and is answered from memory, so that no other
server's time is counted. Spans are exported over loopback to a process that discards them.
"""

import contextlib
import importlib.util
import itertools
import multiprocessing
import os
import random
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpcore
import httpx
from fastapi import FastAPI

from causaltrace.clocks.process import ProcessClock
from causaltrace.headers import stamps

SPAWN = multiprocessing.get_context("spawn")


def gossip(processes: int, count: int) -> list[list[stamps.Header]]:
    """The stamp headers of `count` successive sends in a fleet whose processes all talk."""
    clocks = [ProcessClock() for _ in range(processes)]
    rng, headers = random.Random(0), []
    for _ in range(count + 20 * processes):
        sender, receiver = rng.sample(clocks, 2)
        name, _, _, vector = sender.tick()
        receiver.receive(name, vector)
        headers.append((name, vector))
    return [stamps.write(name, vector, ()) for name, vector in headers[-count:]]


class Upstream(httpcore.AsyncNetworkBackend, httpcore.AsyncNetworkStream):
    def __init__(self) -> None:
        self.answer_with([[]])

    def answer_with(self, headers: list[list[stamps.Header]]) -> None:
        heads = [b"".join(b"%b: %b\r\n" % header for header in each) for each in headers]
        self._answers = itertools.cycle(
            [b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n%b\r\nok" % head for head in heads]
        )

    async def connect_tcp(self, *_: Any, **__: Any) -> httpcore.AsyncNetworkStream:
        return self

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return next(self._answers)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        pass

    async def aclose(self) -> None:
        pass

    def get_extra_info(self, info: str) -> Any:
        return ("127.0.0.1", 80) if info == "server_addr" else None


def build(setup: str, upstream: Upstream) -> FastAPI:
    """`setup` holds the words `stock`, `ours`, `unsampled` or `headers`, or none of them."""
    if importlib.util.find_spec("sniffio") is None:
        sys.modules["sniffio"] = None  # or httpcore searches the disk for it in every call: noise
    if "unsampled" in setup:
        os.environ["OTEL_TRACES_SAMPLER"] = "always_off"
    app = FastAPI(telemetry={"operation_spans": False})
    transport = httpx.AsyncHTTPTransport(verify=False)
    transport._pool = httpcore.AsyncConnectionPool(network_backend=upstream, max_connections=None)
    client = httpx.AsyncClient(transport=transport)

    @app.get("/orders/{order}")
    async def order(order: int) -> str:
        return (await client.get(f"http://stock:8000/items/{order}")).text

    if "headers" in setup:  # what carrying a stamp costs httpcore and h11, with no tracing
        handle, stamp = transport._pool.handle_async_request, gossip(10, 1)[0]

        async def with_stamp(request: httpcore.Request) -> httpcore.Response:
            request.headers += stamp
            response = await handle(request)
            del response.headers[-len(stamp) :]  # as we do, before httpx sees them
            return response

        transport._pool.handle_async_request = with_stamp
    if "stock" in setup:
        from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

        stock_provider()
        HTTPXClientInstrumentor().instrument()
    if "ours" in setup:
        import causaltrace

        causaltrace.instrument(app)
    return app


def stock_provider() -> Any:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider


def start(work: Any, *arguments: Any) -> Any:
    """Run `work(*arguments, pipe)` in a process of its own, and give the pipe's other end."""
    os.environ["PYTHONHASHSEED"] = "0"  # or processes differ by more than what is measured
    ours, theirs = SPAWN.Pipe()
    SPAWN.Process(target=work, args=(*arguments, theirs), daemon=True).start()
    theirs.close()
    return ours


def take_turns(pipes: dict[str, Any], turns: int) -> dict[str, float]:
    """Let each process work in turn, and give what each says after its last."""
    said = {name: pipe.recv() for name, pipe in pipes.items()}
    rng = random.Random(0)
    for _ in range(turns):
        # In a fixed order each would always find the caches as the same other had left them.
        for name, pipe in rng.sample(list(pipes.items()), len(pipes)):
            pipe.send(None)
            said[name] = pipe.recv()
    return said


class _Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    received: Any

    def do_POST(self) -> None:
        size = len(self.rfile.read(int(self.headers["content-length"])))
        with self.received.get_lock():
            self.received.value += size
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def _serve_sink(pipe: Any, received: Any) -> None:
    _Discard.received = received
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Discard)
    pipe.send(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def sink() -> Iterator[Any]:
    """Points child processes' exporters at a sink. Gives the count of bytes that it has got."""
    ours, theirs = SPAWN.Pipe()
    received = SPAWN.Value("q", 0)
    process = SPAWN.Process(target=_serve_sink, args=(theirs, received), daemon=True)
    process.start()
    before = dict(os.environ)
    for name in before:
        if name.startswith(("OTEL_", "CAUSALTRACE_")):
            del os.environ[name]
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{ours.recv()}"
    os.environ["NO_PROXY"] = "127.0.0.1"
    try:
        yield received
    finally:
        process.kill()
        os.environ.clear()
        os.environ.update(before)
