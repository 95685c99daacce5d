"""Measure a collector's capacity, then send it three times that, and see what gives.

Fails unless every refusal is a 503 with a Retry-After, every query is answered, memory stays under
the cap, and the store holds exactly the spans that were acknowledged.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks import workload
from benchmarks.senders import Senders, endless, lasting
from tests.collector.served import call, collector
from tests.programs import eventually

PER_REQUEST = 512
MEMORY_CAP_MB = 500


def full_requests():
    """Each of the shop's 16 processes ends with one smaller request; those are left out."""
    return list(workload.requests(60_000, PER_REQUEST))[:-16]


def watch(served, trace_id, stopping):
    process = psutil.Process(served.process.pid)
    peak_mb, waits = 0, {"report": [], "search": [], f"traces/{trace_id}": []}
    while not stopping.is_set():
        for path, times in waits.items():
            began = time.monotonic()
            served.get(f"/api/{path}")
            times.append(time.monotonic() - began)
            peak_mb = max(peak_mb, process.memory_info().rss / 1e6)
            stopping.wait(0.3)
    return peak_mb, waits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    bodies, known = endless(full_requests()), call("web-1", "db-1")
    with tempfile.TemporaryDirectory() as data, collector(data) as served:
        served.send(known)
        calm, began = Senders(served.port), time.monotonic()
        asyncio.run(calm.in_turn(lasting(seconds / 4, bodies), senders=16))
        capacity = calm.statuses[200] / (time.monotonic() - began)

        flood, stopping = Senders(served.port), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(watch, served, known[0].trace_id, stopping)
            try:
                asyncio.run(flood.at_rate(lasting(seconds, bodies), 3 * capacity))
            finally:
                stopping.set()
        peak_mb, waits = watching.result()
        acknowledged = (calm.statuses[200] + flood.statuses[200]) * PER_REQUEST + len(known)
        eventually(lambda: served.get("/api/report")["spans"] >= acknowledged, 60)
        stored = served.get("/api/report")["spans"]

    print(f"capacity      {capacity * PER_REQUEST:,.0f} spans/s")
    print(f"offered       {flood.statuses.total() * PER_REQUEST / seconds:,.0f} spans/s")
    print(f"accepted      {flood.statuses[200] * PER_REQUEST / seconds:,.0f} spans/s")
    print(f"answers       {dict(flood.statuses)}, Retry-After {sorted(flood.retry_after)}")
    print(f"slowest       {max(flood.waits_s):.1f} s")
    print(f"peak memory   {peak_mb:.0f} MB")
    print(f"stored        {stored:,} of {acknowledged:,} acknowledged")
    for path, times in waits.items():
        median_ms, worst_ms = statistics.median(times) * 1000, max(times) * 1000
        print(f"{path.split('/')[0]:<14}median {median_ms:.0f} ms, worst {worst_ms:.0f} ms")
    bent = set(flood.statuses) == {200, 503} and flood.retry_after
    return not (bent and peak_mb < MEMORY_CAP_MB and stored == acknowledged)


if __name__ == "__main__":
    sys.exit(main())
