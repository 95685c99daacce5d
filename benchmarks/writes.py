"""What the findings cost: a hot key at two sizes, and a pass that has nothing to find.

The hot key is written 1,000 times a second by 200 processes on 50 hosts, one of which is 2 s
ahead. Before each write its process gets a message from another, so that most pairs of writes are
beyond their stamps and need the stored graph. The time is the CPU time of `find`, with offsets
solved from the same spans. The peer compares every pair of stamps, on fewer writes, and decides
less.

The idle pass is one `Finder.find` on an embedded store of stamped traffic with no writes and no
unanswered calls, after one more export has arrived. Its peer is the first pass, which scans.

    python -m benchmarks.writes [--quick]
"""

import argparse
import itertools
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import workload
from causaltrace.clocks.process import stamp_of
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.findings.report import MAX_WINDOW_NS, Finder, find
from causaltrace_collector.store.embedded import EmbeddedStore
from tests.collector.findings.histories import MS, SECOND, History, stored
from tests.collector.formats.decoding import decode_protobuf

PROCESSES, HOSTS = 200, 50
PAIRWISE_WRITES = 2_000


def hot_key(writes):
    chance = random.Random(0)
    offsets = {f"host-{n}": 0 if n else 2 * SECOND for n in range(HOSTS)}
    history = History(offsets, truth=False)
    processes = [history.start(f"host-{n % HOSTS}") for n in range(PROCESSES)]
    for _ in range(writes):
        sender, writer = chance.sample(processes, 2)
        history.tell(sender, writer, MS)
        history.write(writer, "hot")
    return history


def cpu_seconds(work):
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def judged(writes):
    store = stored(hot_key(writes).rows())
    fleet = solve(store.evidence(), Policy())
    return cpu_seconds(lambda: find(store, fleet))


def pairwise(writes):
    stamps = [stamp_of(write.raw) for write in hot_key(writes).writes()]
    return cpu_seconds(lambda: {a.compare(b) for a, b in itertools.combinations(stamps, 2)})[0]


def idle_pass(spans):
    with tempfile.TemporaryDirectory() as folder, closing(EmbeddedStore(Path(folder))) as store:
        bodies = workload.requests(spans, per_request=2_000, stamped=True)
        last = next(bodies)
        for body in bodies:
            store.append(decode_protobuf(body).spans)
            store.maintain()
        fleet, finder = solve(store.evidence(), Policy()), Finder(store, MAX_WINDOW_NS)
        first, _ = cpu_seconds(lambda: finder.find(fleet))
        store.append(decode_protobuf(last).spans)
        return cpu_seconds(lambda: finder.find(fleet))[0], first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    scale = 10 if parser.parse_args().quick else 1
    peer_us = pairwise(PAIRWISE_WRITES) / PAIRWISE_WRITES * 1e6
    for writes in (10_000 // scale, 100_000 // scale):
        seconds, found = judged(writes)
        ours_us = seconds / writes * 1e6
        print(
            f"| A hot key, {writes:,} writes ({found['write_counts']['lost']:,} lost, "
            f"{found['writes_undecided']:,} undecided) | {seconds:.1f} s, {ours_us:.0f} µs a write "
            f"| every pair of {PAIRWISE_WRITES:,} stamps: {peer_us:.0f} µs a write "
            f"| {ours_us / peer_us:.2f} |",
            flush=True,
        )
    spans = 1_000_000 // scale
    idle, first = idle_pass(spans)
    print(
        f"| Findings with nothing to find, {spans:,} spans stored | {idle * 1e3:.0f} ms a pass "
        f"| the first pass: {first * 1e3:.0f} ms | {idle / first:.2f} |"
    )


if __name__ == "__main__":
    main()
