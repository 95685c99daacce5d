"""Every route and command on a usual input and on ten times as much, to find what grows too fast.

Three shapes: a shop's traffic; one wide trace of 10,000 and 100,000 spans; one chain of calls 500
and 5,000 deep. One host is 100 ms behind in each. Each figure is the CPU time of one first call:
the collector's for a route, the whole process's for a command. The peer is the smaller input, so a
ratio much above 10 is a fault.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import psutil
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks import workload
from tests.collector.served import (
    CLIENT,
    MS,
    PROTOBUF,
    SERVER,
    Span,
    call,
    collector,
    command,
    protobuf,
)


def tree(spans, fan_out):
    """One trace of calls, each made by the server span of an earlier one."""
    start_ns = time.time_ns() | 1
    servers, made = [Span("host-0", start_ns, start_ns + 10**10, trace=1, kind=SERVER)], []
    for number in range(spans // 2):
        parent, host = servers[number // fan_out], f"host-{number % 7}"
        true_ns = [
            t + 100 * MS * (parent.host == "host-3") for t in (parent.start_ns, parent.end_ns)
        ]
        begin_ns, end_ns = (t - 100 * MS * (host == "host-3") for t in true_ns)
        inset_ns = 100_000 + 2 * (number % fan_out)
        times = parent.start_ns + inset_ns, parent.end_ns - inset_ns
        made.append(Span(parent.host, *times, 1, parent=parent.id, kind=CLIENT))
        times = begin_ns + 2 * inset_ns, end_ns - 2 * inset_ns
        servers.append(Span(host, *times, 1, parent=made[-1].id, kind=SERVER))
    ordered = servers + made
    return [protobuf(ordered[at : at + 2000]) for at in range(0, len(ordered), 2000)]


SHAPES = {
    "shop": (20_000, lambda spans: list(workload.requests(spans))),
    "stamped shop": (20_000, lambda spans: list(workload.requests(spans, stamped=True))),
    "wide trace": (10_000, lambda spans: tree(spans, fan_out=200)),
    "deep trace": (500, lambda depth: tree(depth, fan_out=1)),
}


def steps(served, bodies, file):
    """Does one thing after another, and yields the name of each."""
    for body in bodies:
        served.http.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()
    yield "receive"
    first = TracesData.FromString(bodies[0]).resource_spans[0].scope_spans[0].spans[0]
    trace_id = first.trace_id.hex()
    served.get("/api/report")
    yield "GET /api/report"
    trace = served.get(f"/api/traces/{trace_id}")
    yield "GET /api/traces/{id}"
    a, b = trace["events"][0]["id"], trace["events"][-1]["id"]
    for path in (
        "/api/hosts/host-3",
        "/api/search",
        "/api/search?violations=true",
        "/api/search?attribute=url.scheme=http&host=host-3",
        "/api/search?sort=duration",
        "/api/search/plot",
        "/api/services?split=service.version",
        "/api/services/calls",
        "/jaeger/api/traces/{id}",
        "/api/traces/{id}/find?word=http",
        "/api/facets",
        "/api/traces/{id}/cone?event={a}",
        "/api/traces/{id}/order?a={a}&b={b}",
        "/api/traces/{id}/spans/{span}",
        "/api/traces/{id}/otlp?corrected=true",
        "/api/order?a={id}/{a}&b={id}/{b}",
        "/api/alerts",
        "/metrics",
    ):
        served.http.get(path.format(id=trace_id, a=a, b=b, span=a[:16])).raise_for_status()
        yield f"GET {path}"
    served.http.post("/api/files", content=file.read_bytes()).raise_for_status()
    yield "POST /api/files"
    for words in (
        "analyze {file}",
        "analyze {file} --json",
        "analyze {file} --corrected {file}.out",
        "check {file}",
        "hosts --url {url}",
        "order {id}/{a} {id}/{b} --url {url}",
    ):
        values = {"file": file, "url": served.url, "id": trace_id, "a": a, "b": b}
        result = command(*(word.format(**values) for word in words.split()))
        assert result.returncode in (0, 1), result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        yield words


def measure(bodies):
    with tempfile.TemporaryDirectory() as folder, collector(Path(folder, "data")) as served:
        (file := Path(folder, "spans.pb")).write_bytes(b"".join(bodies))
        served.send(warm := call("warm-1", "warm-2"))
        for path in ("/api/report", f"/api/traces/{warm[0].trace_id}"):
            served.get(path)
        process = psutil.Process(served.process.pid)

        def cpu_s():
            return sum(process.cpu_times()[:2]) + sum(os.times()[2:4])

        seconds, before = {}, cpu_s()
        for name in steps(served, bodies, file):
            now = cpu_s()
            seconds[name], before = now - before, now
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--shape", choices=SHAPES, action="append")
    args = parser.parse_args()
    print("| Input | What | Usual | Tenfold | Ratio |\n| --- | --- | --- | --- | --- |")
    for shape in args.shape or SHAPES:
        size, make = SHAPES[shape]
        size //= 5 if args.quick else 1
        usual, tenfold = measure(make(size)), measure(make(10 * size))
        for name, seconds in usual.items():
            # The system counts CPU time in hundredths of a second.
            ratio = max(tenfold[name], 0.01) / max(seconds, 0.01)
            cells = f"{seconds * 1000:,.0f} ms | {tenfold[name] * 1000:,.0f} ms | {ratio:.1f}"
            print(f"| {shape} of {size:,} | `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
