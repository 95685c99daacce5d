"""Spans taken per CPU-second, beside Jaeger with its memory store; and disk and memory.

Each row starts a real `causaltrace collector` on an empty folder, warms it, and then sends the
shop's traffic as fast as it is taken. The CPU time is the whole process's, from the first request
until it has counted every span in its report, written its last segment and exited. It thus covers
decoding, syncing, deduplication, the analysis, alert evaluation and compression.

Jaeger gets the same spans as Thrift over HTTP, with a queue long enough to drop none. Its CPU time
runs until its own metrics say that it has saved them, and only saved spans count.
"""

import argparse
import gzip
import http.client
import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import psutil

from benchmarks import jaeger, workload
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("shapes", nargs="*", help="the first words of the rows to run")
    args = parser.parse_args()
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
