"""How long queries take with ten million spans stored, while more keep coming.

The store is filled directly with rounds of the shop's traffic, each under new trace ids and a
second later. A real collector then opens it and is sent 30,000 spans a second. Queries go over
HTTP, one at a time; the table has each kind's median and 95th percentile. Traces are drawn from
the whole store. "Once" searches for a value that one span in the oldest round has.

Services and the sorted searches cover the whole store. The collector remembers what it made of each
segment, so the table also has each kind's first time. The CPU is the whole collector's during a
query, with ingest, and says what a query would take on a machine that is less busy.
"""

import argparse
import asyncio
import random
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from benchmarks import workload
from benchmarks.ingest import peak_memory
from benchmarks.senders import Senders, endless
from causaltrace_collector.store.embedded import EmbeddedStore
from tests.collector.formats.decoding import decode_all
from tests.collector.served import collector

ROUND_SPANS = 100_000
SPANS_PER_SECOND = 30_000
ONCE = "order.id=A-1"
SEARCHES = {
    "no conditions": {},
    "service and operation": {"service": "payments", "operation": "GET /payments/{item}"},
    "errors": {"error": True},
    "has violations": {"violations": True},
    "an attribute of 1 span in 80,000": {"attribute": "url.path=/payments/4242"},
    "an attribute that occurs once": {"attribute": ONCE},
    "a duration that none has": {"min_span_duration_ns": 10**12},
    "common conditions that never meet": {
        "service": "cart",
        "attribute": "url.template=/cart/{item}",
    },
    "a service and a duration that never meet": {
        "service": "search",
        "min_span_duration_ns": 5 * 10**6,
    },
    "two attributes of one operation that never meet": {
        "attribute": ["url.template=/cart/{item}", "server.address=catalog"]
    },
}
# These read every span.
WHOLE = {
    "Services": ("services", {}),
    "Services: one, split by version": (
        "services",
        {"service": "cart", "split": "service.version"},
    ),
    "Slowest first": ("search", {"sort": "duration"}),
    "Slowest first, of one operation": (
        "search",
        {"sort": "span_duration"} | SEARCHES["service and operation"],
    ),
    "The plot of all traces": ("search/plot", {}),
    "The calls between services": ("services/calls", {}),
}


def _with(spans: pa.Table, **columns) -> pa.Table:
    for name, values in columns.items():
        column = pa.array(values, spans.schema.field(name).type)
        spans = spans.set_column(spans.schema.get_field_index(name), name, column)
    return spans


def fill(data: Path, rounds: int) -> list[str]:
    """Returns some of the trace ids."""
    bodies = list(workload.requests(ROUND_SPANS, at_once=100))
    spans, trace_ids = decode_all(bodies).combine_chunks(), []
    hi, lo, start, end = (
        spans[name].to_numpy() for name in ("trace_hi", "trace_lo", "start_ns", "end_ns")
    )
    with closing(EmbeddedStore(data)) as store:
        store.append(_with(spans[:1], trace_hi=[1], attributes=[[ONCE]], attribute_types=["s"]))
        for number in range(rounds):
            ids = lo + np.uint64(number + 1)
            shift_ns = (number - rounds) * 10**9
            moved = _with(spans, trace_lo=ids, start_ns=start + shift_ns, end_ns=end + shift_ns)
            for first in range(0, len(moved), 5_000):
                store.append(moved[first : first + 5_000])
            trace_ids += [f"{hi[n]:016x}{ids[n]:016x}" for n in random.sample(range(len(hi)), 20)]
    return trace_ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    rounds, repeats = (10, 5) if quick else (100, 10)
    bodies = list(workload.requests(ROUND_SPANS, seed=1, at_once=100))
    with tempfile.TemporaryDirectory() as data:
        trace_ids = fill(Path(data), rounds)
        with collector(data, stdout=subprocess.DEVNULL) as served:
            served.get("/api/report")
            queries = {
                "A trace": (25, lambda: served.get(f"/api/traces/{random.choice(trace_ids)}")),
                "The hosts page": (100, lambda: served.get("/api/report")),
            } | {
                f"Search: {name}": (300, lambda given=given: served.get("/api/search", **given))
                for name, given in SEARCHES.items()
            }
            queries |= {
                name: (1000, partial(served.get, f"/api/{path}", **given))
                for name, (path, given) in WHOLE.items()
            }
            process = psutil.Process(served.process.pid)
            senders, done = Senders(served.port), threading.Event()
            load = takewhile(lambda _: not done.is_set(), endless(bodies))
            sending = senders.at_rate(load, SPANS_PER_SECOND / 512)
            thread = threading.Thread(target=asyncio.run, args=[sending])
            thread.start()
            began = time.monotonic()
            times_ms: dict[str, list[float]] = {name: [] for name in queries}
            cpu_ms: dict[str, list[float]] = {name: [] for name in queries}
            try:
                time.sleep(5)
                for _ in range(repeats):
                    for name, (_, ask) in queries.items():
                        asked, used_s = time.perf_counter(), sum(process.cpu_times()[:2])
                        ask()
                        times_ms[name].append((time.perf_counter() - asked) * 1000)
                        cpu_ms[name].append((sum(process.cpu_times()[:2]) - used_s) * 1000)
                        time.sleep(0.05)
            finally:
                done.set()
                thread.join()
            rate = senders.statuses[200] * 512 / (time.monotonic() - began)
            memory = peak_memory(served.process.pid)
    columns = "Median | 95th percentile | First | CPU, median | CPU, first | Target"
    print(f"| {rounds * ROUND_SPANS:,} spans stored | {columns} |")
    print("| --- " * 7 + "|")
    for name, times in times_ms.items():
        walls = statistics.median(times), np.percentile(times, 95), times[0]
        figures = *walls, statistics.median(cpu_ms[name]), cpu_ms[name][0], queries[name][0]
        print(f"| {name} | {' | '.join(f'{ms:,.0f} ms' for ms in figures)} |")
    print(f"| Spans taken meanwhile | {rate:,.0f} a second | | | | | |")
    print(f"| Peak memory | {memory / 1e6:,.0f} MB | | | | | 500 MB |")


if __name__ == "__main__":
    main()
