"""CPU that tracing adds to a request with one server span and one client span, export included.

Each set-up runs in a process of its own and is called as an ASGI app, with no server. They take
turns, 32 requests at a time, so that a busy machine slows them alike. A figure is the CPU time of
all threads up to a last flush, less that of the untraced app. Every request and every upstream
answer brings our set-ups a new stamp. Stock is the leanest there is: FastAPI's own tracing without
operation spans, the httpx instrumentation, and batch export as OTLP protobuf.
"""

import argparse
import asyncio
import gc
import os
import time
from typing import Any

from opentelemetry import trace

from benchmarks import traced_app

TURN = 32
WARM_UP = 512

# The set-up, and how many other processes its stamps come from.
SETUPS = {
    "bare": 0,
    "headers": 10,
    "stock": 0,
    "stock unsampled": 0,
    "ours": 10,
    "ours full": 40,
    "ours unsampled": 10,
    "stock and ours": 10,
}


async def _requests(app: Any, stamps: list[Any]) -> None:
    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        assert message.get("status", 200) == 200

    for number, stamp in enumerate(stamps):
        headers = [
            (b"host", b"orders:8000"),
            (b"accept", b"*/*"),
            (b"user-agent", b"python-httpx"),
            (b"traceparent", b"00-%032x-%016x-01" % (number + 1, number + 1)),
        ]
        scope = {
            "type": "http",
            "http_version": "1.1",
            "method": "GET",
            "scheme": "http",
            "path": f"/orders/{number}",
            "query_string": b"",
            "headers": headers + stamp,
            "client": ("10.0.0.7", 50000),
            "server": ("10.0.0.8", 8000),
        }
        await app(scope, receive, send)


def _work(setup: str, stamps: list[Any], pipe: Any) -> None:
    import causaltrace

    os.environ["OTEL_BSP_SCHEDULE_DELAY"] = "600000"  # waiting for a turn must not shrink batches
    upstream = traced_app.Upstream()
    upstream.answer_with(stamps[1::2])
    app, stamps = traced_app.build(setup, upstream), stamps[::2]

    def flushed_cpu_ns() -> int:
        if "stock" in setup:
            assert trace.get_tracer_provider().force_flush()
        elif "ours" in setup:
            assert causaltrace.flush(30)
        return time.process_time_ns()

    with asyncio.Runner() as runner:
        runner.run(_requests(app, stamps[:WARM_UP]))
        gc.freeze()  # the prepared stamps are not the app's to pay for
        start_ns = flushed_cpu_ns()
        for first in range(WARM_UP, len(stamps), TURN):
            pipe.send(None)
            pipe.recv()
            runner.run(_requests(app, stamps[first : first + TURN]))
    pipe.send((flushed_cpu_ns() - start_ns) / (len(stamps) - WARM_UP) / 1000)


def measure(requests: int) -> dict[str, float]:
    """Microseconds a request for each set-up."""
    fleets = {size: traced_app.gossip(size, 2 * (WARM_UP + requests)) for size in (10, 40)}
    fleets[0] = [[]] * len(fleets[10])
    with traced_app.sink() as received:
        pipes = {name: traced_app.start(_work, name, fleets[size]) for name, size in SETUPS.items()}
        cost = traced_app.take_turns(pipes, requests // TURN)
        assert received.value > 4 * 2 * 200 * requests, "the spans were not exported"
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    cost = measure(2048 if parser.parse_args().quick else 16384)
    added = {setup: each - cost["bare"] for setup, each in cost.items()}
    for what, ours, stock in [
        ("CPU added per request, 10 processes in the vector", added["ours"], added["stock"]),
        ("Of that, httpcore and h11 carrying the stamp headers", added["headers"], added["stock"]),
        ("CPU added per request, full vector", added["ours full"], added["stock"]),
        ("CPU added per unsampled request", added["ours unsampled"], added["stock unsampled"]),
        (
            "CPU added on top of stock tracing",
            added["stock and ours"] - added["stock"],
            added["stock"],
        ),
    ]:
        print(
            f"| {what} | {ours:.0f} µs | stock OpenTelemetry {stock:.0f} µs | {ours / stock:.2f} |"
        )


if __name__ == "__main__":
    main()
