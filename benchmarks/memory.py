"""Give a collector the heaviest work that its limits allow, and print its peak memory.

Each case has a collector of its own. Fails if any peak is above `--max-memory`. Linux only.
"""

import argparse
import itertools
import json
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import workload
from benchmarks.senders import endless
from causaltrace_collector.cli.options import size
from tests.collector.served import CLIENT, PROTOBUF, SERVER, Span, collector, protobuf

MIB = 2**20


def memory_mb(served, field="VmHWM"):
    """The peak by default, as Linux keeps it."""
    status = Path(f"/proc/{served.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


def together(count, ask):
    """Ask so many times at once, each until it is not told to retry. Counts the statuses."""

    def patiently(number):
        while (response := ask(number)).status_code == 503:
            time.sleep(0.5)
        return response.status_code

    with ThreadPoolExecutor(count) as pool:
        return Counter(pool.map(patiently, range(count)))


def post(served, body):
    return together(1, lambda _: served.http.post("/v1/traces", content=body, headers=PROTOBUF))


def send_trace(served, spans, trace=7):
    """One trace of calls between two hosts."""
    now_ns = time.time_ns() - 10**9 | 1
    for first in range(1, spans + 1, 10_000):
        batch = [
            Span("web-1", now_ns + 10 * n, now_ns + 10 * n + 8, trace, n, int(n > 1), CLIENT)
            if n % 2
            else Span("db-1", now_ns + 10 * n - 8, now_ns + 10 * n - 6, trace, n, n - 1, SERVER)
            for n in range(first, min(first + 10_000, spans + 1))
        ]
        post(served, protobuf(batch))
    return f"/api/traces/{trace:x}"


def bodies(mebibytes):
    """Requests of so many MiB of the shop's spans, each of new traces."""
    small = endless(list(workload.requests(20_000, 512)))
    while True:
        body = bytearray()
        while len(body) < (mebibytes - 0.5) * MIB:
            body += next(small)
        yield bytes(body)


def readers(served, spans=198_000, count=3, path=""):
    trace = send_trace(served, spans)
    return together(count, lambda _: served.http.get(trace + path))


def drops(served, mebibytes=30):
    body = next(bodies(mebibytes))
    return together(6, lambda _: served.http.post("/api/files", content=body))


def posts(served, mebibytes=60):
    each = list(itertools.islice(bodies(mebibytes), 6))
    return together(6, lambda n: served.http.post("/v1/traces", content=each[n], headers=PROTOBUF))


def zipkin(served):
    fields = {"timestamp": time.time_ns() // 1000, "duration": 5, "tags": {"a": "b", "c": "d"}}
    spans = [{"traceId": f"{n:032x}", "id": f"{n:016x}", **fields} for n in range(1, 400_001)]
    body = json.dumps(spans).encode()
    return together(2, lambda _: served.http.post("/api/v2/spans", content=body))


def services(served):
    now_ns, statuses = time.time_ns(), Counter()
    for first in range(0, 100_000, 5_000):
        spans = [Span("a", now_ns, now_ns, service=f"s{n}") for n in range(first, first + 5_000)]
        statuses += post(served, protobuf(spans))
    return statuses


def everything(served):
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(case, served) for case in (readers, drops, posts)]
    return sum((job.result() for job in jobs), Counter())


CASES = {
    "Three readers of a 198,000-span trace": readers,
    "Three downloads of it": partial(readers, path="/otlp?corrected=true"),
    "Six 30 MiB files dropped": drops,
    "Six 60 MiB requests": posts,
    "Two Zipkin requests of 400,000 spans": zipkin,
    "100,000 service names": services,
    "Readers, files and requests at once": everything,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-memory", type=size, default="2GB")
    parser.add_argument("--quick", action="store_true", help="only the last case")
    args, peaks = parser.parse_args(), []
    flags = ("--max-memory", f"{args.max_memory}B")
    print("| Work | Answers | Peak | Afterwards |\n| --- | --- | --- | --- |")
    for name, case in [*CASES.items()][-1 if args.quick else 0 :]:
        with tempfile.TemporaryDirectory() as data, collector(data, *flags) as served:
            statuses = case(served)
            for path in ("/api/report", "/api/facets", "/api/search", "/metrics"):
                served.http.get(path).raise_for_status()
            time.sleep(5)
            peaks.append(memory_mb(served))
            sizes = f"{peaks[-1]:,.0f} MB | {memory_mb(served, 'VmRSS'):,.0f} MB"
            print(f"| {name} | {dict(statuses)} | {sizes} |", flush=True)
    return max(peaks) * 1e6 > args.max_memory


if __name__ == "__main__":
    sys.exit(main())
