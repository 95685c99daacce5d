"""Spans taken per CPU-second, beside Jaeger with its memory store; and disk and memory.

Each row starts a real `causaltrace collector` on an empty folder, warms it, and then sends the
shop's traffic as fast as it is taken. The CPU time is the whole process's, from the first request
until it has counted every span in its report, written its last segment and exited. It thus covers
decoding, syncing, deduplication, the analysis, alert evaluation and compression.

Jaeger gets the same spans as Thrift over HTTP, with a queue long enough to drop none. Its CPU time
runs until its own metrics say that it has saved them, and only saved spans count.

With `--victoria-traces PROGRAM`, other rows are run instead: senders that each wait for their
answer, and a fleet's small requests. VictoriaTraces gets the same requests, and does not sync
before it answers. Its CPU time runs until it has stored every span and exited. Spans a second are
timed from the first request to the last answer.
"""

import argparse
import asyncio
import contextlib
import gzip
import http.client
import resource
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import psutil

from benchmarks import jaeger, victoria, workload
from benchmarks.senders import Senders
from tests.collector.served import PROTOBUF, collector
from tests.programs import eventually, free_port

WARM_SPANS = 5_000
Send = Callable[[bytes], None]


def http_sender(url: str, headers: dict[str, str]) -> Send:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=120)

    def send(body: bytes) -> None:
        for _ in range(30):
            try:
                connection.request("POST", parts.path, body, headers)
                response = connection.getresponse()
                answer = response.read()
            except ConnectionError:
                connection.close()  # it had been idle for too long
                continue
            if response.status not in (429, 503):
                assert response.status < 300, answer
                return
            time.sleep(float(response.headers["retry-after"]))
        raise RuntimeError(f"{url} keeps refusing")

    return send


def grpc_sender(port: int) -> Send:
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    return channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")


def send_all(bodies: Iterable[bytes], connect: Callable[[], Send], senders: int) -> None:
    local = threading.local()

    def send(body: bytes) -> None:
        if not hasattr(local, "send"):
            local.send = connect()
        local.send(body)

    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(send, bodies))


def cpu_s(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def _children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peak_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@dataclass
class Shape:
    name: str
    share: float = 1  # of the run's spans
    per_request: int = 512
    senders: int = 8
    stamped: bool = False
    # Requests in the shop at a time: 100 make spans about as fast as the collector takes them.
    at_once: int = 100
    headers: dict[str, str] = field(default_factory=lambda: PROTOBUF)
    grpc: bool = False
    prompt_characters: int = 0

    def bodies(self, spans: int, seed: int) -> list[bytes]:
        json = "json" in self.headers["content-type"]
        write = workload.json_requests if json else workload.requests
        # Later seeds come later, as real traffic would.
        start_ns = workload.START_NS + seed * 60 * 10**9
        bodies = write(spans, self.per_request, self.stamped, seed, start_ns, self.at_once)
        if self.prompt_characters:
            return [workload.with_prompt(body, self.prompt_characters) for body in bodies]
        if "content-encoding" in self.headers:
            return [gzip.compress(body, 6) for body in bodies]
        return list(bodies)


SHAPES = [
    Shape("stock"),
    Shape("stamped", stamped=True),
    Shape("backlog of a slow shop", 0.5, at_once=1),
    Shape("stamped backlog", 0.5, stamped=True, at_once=1),
    Shape("gzip", 0.5, headers=PROTOBUF | {"content-encoding": "gzip"}),
    Shape("JSON", 0.25, headers={"content-type": "application/json"}),
    Shape("gRPC", 0.5, grpc=True),
    Shape("large attributes, 10 kB a span", 0.05, prompt_characters=10_000),
    Shape("one span a request, 500 senders", 0.03, per_request=1, senders=500),
    Shape("the same by gRPC", 0.02, per_request=1, senders=500, grpc=True),
]


@dataclass
class Result:
    rate: float
    memory: int
    disk_per_span: float = 0


def ours(shape: Shape, warm: Sequence[bytes], bodies: Sequence[bytes], counts: tuple[int, int]):
    port = free_port()
    flags = ["--grpc-port", port] if shape.grpc else []
    with tempfile.TemporaryDirectory() as data:
        with collector(data, *flags, stdout=subprocess.DEVNULL) as served:

            def connect() -> Send:
                if shape.grpc:
                    return grpc_sender(port)
                return http_sender(f"{served.url}/v1/traces", shape.headers)

            def deliver(requests: Sequence[bytes], total: int) -> None:
                send_all(requests, connect, shape.senders)
                eventually(lambda: served.get("/api/report", limit=1)["spans"] == total, 120)

            deliver(warm, counts[0])
            before_s = cpu_s(served.process.pid) + _children_cpu_s()
            deliver(bodies, sum(counts))
            memory = peak_memory(served.process.pid)
        used_s = _children_cpu_s() - before_s
        return Result(counts[1] / used_s, memory, folder_bytes(Path(data)) / sum(counts))


def jaegers(shape: Shape, warm: Sequence[bytes], bodies: Sequence[bytes], counts: tuple[int, int]):
    warm, bodies = ([jaeger.thrift(body) for body in some] for some in (warm, bodies))
    with jaeger.jaeger(f"--collector.queue-size={sum(counts)}") as peer:

        def deliver(requests: Sequence[bytes], total: int) -> int:
            url = f"{peer.collector_url}/api/traces"
            send_all(requests, lambda: http_sender(url, jaeger.HEADERS), shape.senders)
            saved, dropped = "spans_saved_by_svc_total", "spans_dropped_total"
            eventually(lambda: peer.count(saved) + peer.count(dropped) >= total, 120)
            return peer.count(saved)

        saved_before = deliver(warm, counts[0])
        before_s = cpu_s(peer.process.pid)
        saved = deliver(bodies, sum(counts)) - saved_before
        return Result(saved / (cpu_s(peer.process.pid) - before_s), peak_memory(peer.process.pid))


WAITING_SENDERS = (1, 2, 4, 16, 64)
FLEET_SENDERS, FLEET_SPANS_PER_REQUEST = 2_000, 5


@dataclass
class Run:
    per_s: float
    per_cpu_s: float
    p99_s: float


@contextlib.contextmanager
def _our_store():
    """Like `victoria.serving`."""
    with (
        tempfile.TemporaryDirectory() as data,
        collector(data, stdout=subprocess.DEVNULL) as served,
    ):
        yield served.process, served.port, "/v1/traces", lambda: served.get("/api/report")["spans"]


def timed(serving, traffic, load: Callable[[Senders, Iterator[bytes]], Coroutine]) -> Run:
    warm, bodies, counts = traffic
    with serving() as (process, port, path, stored):
        asyncio.run(Senders(port, path=path).in_turn(iter(warm), 1))
        eventually(lambda: stored() == counts[0], 120)
        before_s, began = cpu_s(process.pid) + _children_cpu_s(), time.monotonic()
        asyncio.run(load(senders := Senders(port, path=path), iter(bodies)))
        took_s = time.monotonic() - began
        if set(senders.statuses) != {200}:
            raise SystemExit(
                f"Not every request was taken: {dict(senders.statuses)}. Is a core free?"
            )
        eventually(lambda: stored() == sum(counts), 120)
    used_s, p99_s = _children_cpu_s() - before_s, statistics.quantiles(senders.waits_s, n=100)[-1]
    return Run(counts[1] / took_s, counts[1] / used_s, p99_s)


def beside_victoria(program: Path, spans: int) -> None:
    def both(traffic, load) -> tuple[Run, Run]:
        theirs = partial(victoria.serving, program)
        return timed(_our_store, traffic, load), timed(theirs, traffic, load)

    def traffic(shape: Shape, counts: tuple[int, int]):
        return shape.bodies(counts[0], seed=0), shape.bodies(counts[1], seed=1), counts

    def cell(own: float, peer: float) -> str:
        return f"{own:,.0f} and {peer:,.0f}: {own / peer:.2f}×"

    print("| causaltrace and VictoriaTraces | Spans a second | Spans per CPU-second |")
    print("| --- | --- | --- |")
    stock = traffic(SHAPES[0], (WARM_SPANS, spans))
    for count in WAITING_SENDERS:
        own, peer = both(stock, partial(Senders.in_turn, senders=count))
        cells = cell(own.per_s, peer.per_s), cell(own.per_cpu_s, peer.per_cpu_s)
        print(f"| {count} waiting | {' | '.join(cells)} |", flush=True)
    fleet = Shape("fleet", per_request=FLEET_SPANS_PER_REQUEST, stamped=True)
    at_rate = partial(Senders.at_rate, per_second=FLEET_SENDERS)
    own, peer = both(traffic(fleet, (100, spans // 4)), at_rate)
    print(
        f"| {FLEET_SENDERS:,} requests a second of {FLEET_SPANS_PER_REQUEST} stamped spans "
        f"| p99 answer {own.p99_s * 1e3:.0f} and {peer.p99_s * 1e3:.0f} ms "
        f"| {cell(own.per_cpu_s, peer.per_cpu_s)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("shapes", nargs="*", help="the first words of the rows to run")
    parser.add_argument(
        "--victoria-traces", type=Path, metavar="PROGRAM", help="compare with this, not with Jaeger"
    )
    args = parser.parse_args()
    if args.victoria_traces:
        beside_victoria(args.victoria_traces, 100_000 if args.quick else 464_000)
        return
    print("| What | causaltrace | Compared with | Ratio |\n| --- | --- | --- | --- |")
    stock = None
    for shape in SHAPES:
        if args.shapes and shape.name != "stock" and not shape.name.startswith(tuple(args.shapes)):
            continue
        spans = int((200_000 if args.quick else 1_500_000) * shape.share)
        counts = min(WARM_SPANS, spans // 10), spans
        traffic = shape.bodies(counts[0], seed=0), shape.bodies(counts[1], seed=1), counts
        result = ours(shape, *traffic)
        stock = stock or result
        if result is stock or shape.prompt_characters or shape.per_request == 1:
            peer, name = jaegers(shape, *traffic), "Jaeger"
        else:
            peer, name = stock, "our stock rate"
        print(
            f"| Spans per CPU-second, {shape.name} ({spans:,}) | {result.rate:,.0f} "
            f"| {peer.rate:,.0f} ({name}) | {result.rate / peer.rate:.2f}× |"
        )
        if shape.name.startswith(("stock", "stamped", "large")):
            print(f"| Disk a span, {shape.name} | {result.disk_per_span:.1f} B | | |")
            beside = f"{peer.memory / 1e6:,.0f} MB (Jaeger) | {result.memory / peer.memory:.2f}×"
            beside = beside if name == "Jaeger" else "|"
            print(f"| Peak memory, {shape.name} | {result.memory / 1e6:,.0f} MB | {beside} |")


if __name__ == "__main__":
    main()
