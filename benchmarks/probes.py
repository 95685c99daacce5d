"""What probes cost the collector: its share of a core, idle and with fleets of several sizes.

Each process here holds one connection, reports each round trip with the next, and pauses as long
as it is told. The figures cover the whole collector, with its store and its analysis.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time

import psutil

from causaltrace_collector.api.connections import make_room
from tests.collector.served import collector

HEAD = b"POST /v1/probes HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
# Processes, hosts, and the seconds for which they settle and are then measured.
FLEETS = ((0, 0, 30), (10, 10, 30), (10_000, 10_000, 210))


async def process(port, number, host, starts_within_s, log):
    resource = {"service.name": "shop", "host.name": host, "causal.clock": f"{number:012x};1;;"}
    await asyncio.sleep(random.uniform(0, starts_within_s))
    trips, reader = [], None
    while True:
        if reader is None or reader.at_eof():
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
        body = json.dumps({"resource": resource, "trips": trips}).encode()
        sent_ns = time.time_ns()
        writer.write(HEAD % len(body) + body)
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            received_ns = time.time_ns()
            assert head.startswith(b"HTTP/1.1 200"), head
            answer = json.loads(await reader.readuntil(b"}"))
        except (asyncio.IncompleteReadError, ConnectionError):
            reader = None  # it was closed for being idle just then
            continue
        pause_s = answer.pop("next_s")
        log.append((pause_s, received_ns - sent_ns))
        trips = [answer | {"sent_ns": sent_ns, "received_ns": received_ns}]
        await asyncio.sleep(pause_s)
        if reader.at_eof():
            writer.close()


async def measure(served, processes, hosts, seconds):
    log, server = [], psutil.Process(served.process.pid)
    fleet = [
        asyncio.create_task(process(served.port, n, f"web-{n % hosts}", seconds / 4, log))
        for n in range(processes)
    ]
    await asyncio.sleep(seconds)
    log.clear()
    before_s = sum(server.cpu_times()[:2])
    await asyncio.sleep(seconds)
    share = (sum(server.cpu_times()[:2]) - before_s) / seconds
    for failed in filter(asyncio.Task.done, fleet):
        failed.result()
    pause_s, trip_ns = map(statistics.median, zip(*log or [(0, 0)], strict=True))
    print(
        f"| {processes:,} | {hosts:,} | {len(log) / seconds:.0f} | {pause_s:.0f} s "
        f"| {trip_ns / 1e6:.2f} ms | {server.num_fds():,} "
        f"| {server.memory_info().rss / 1e6:.0f} MB | {share:.3f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="shorter runs")
    scale = 0.25 if parser.parse_args().quick else 1
    make_room(10_000)
    columns = ["Processes", "Hosts", "Probes a second", "Pause", "Round trip", "Open files"]
    print(f"| {' | '.join(columns)} | Memory | Cores |\n{'| --- ' * 8}|")
    for processes, hosts, seconds in FLEETS:
        with tempfile.TemporaryDirectory() as data, collector(data) as served:
            asyncio.run(measure(served, processes, hosts, seconds * scale))


if __name__ == "__main__":
    main()
