"""How long a live collector takes to solve its evidence and write the report.

The traced fleets are the simulator's (about two links a host, mostly two-way). In the probed fleet
one host in fifty is wrong, round trips take 0.2 to 20 ms, and each host is probed every 200 s,
which is the pace that a collector sets for so many. Evidence is thinned as a store thins it. There
is no peer: no other tool gives hosts' offsets.
"""

import argparse
import random
import time
import tracemalloc
from collections import Counter

from benchmarks.simulator import (
    EPOCH,
    MS,
    SECOND,
    Clock,
    Faults,
    Simulation,
    host_name,
    random_clocks,
    random_links,
)
from causaltrace_collector.analysis.evidence import Evidence, Probe, ProbeKind
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.store.local import distinct, evidence_of
from causaltrace_collector.table import HostSource

SECONDS = 60


def traced(hosts: int, traces: int) -> Evidence:
    rng = random.Random(hosts)
    clocks = random_clocks(rng, hosts, SECONDS)
    simulation = Simulation(rng, clocks, random_links(rng, hosts), Faults())
    spans = distinct(simulation.run(traces, SECONDS))
    arrived = [EPOCH + round(simulation.truth[s][1]) for s in spans["span_id"].to_pylist()]
    spans = spans.set_column(spans.schema.get_field_index("arrived_ns"), "arrived_ns", [arrived])
    return evidence_of(spans).thinned(EPOCH + SECONDS * SECOND)


def probed(hosts: int, seconds: int = 1_000, every_s: int = 200) -> tuple[list[Clock], Evidence]:
    rng, clocks, probes = random.Random(hosts), [], []
    for number in range(hosts):
        clock = Clock(rng.gauss(0, MS), ppm=rng.uniform(-2, 2))
        if rng.random() < 0.02:
            size = rng.choice((-1, 1)) * 10 ** rng.uniform(8, 11)
            clock.steps.append((rng.uniform(-1, 0.7) * seconds * SECOND, size))
        clocks.append(clock)
        name, delay = host_name(number), 10 ** rng.uniform(5, 7)
        for at in range(rng.randrange(every_s * SECOND), seconds * SECOND, every_s * SECOND):
            there, back = (delay + rng.expovariate(1 / (0.3 * MS)) for _ in range(2))
            arrived_ns = EPOCH + round(at + there)
            readings = clock.read(at), arrived_ns, arrived_ns, clock.read(at + there + back)
            who = "collector", arrived_ns, name, HostSource.HOST_NAME, "app"
            probes.append(Probe(name, 1, *readings, ProbeKind.ROUND_TRIP, *who))
    return clocks, Evidence.of_probes(probes).thinned(EPOCH + seconds * SECOND)


def _timed(name: str, evidence: Evidence) -> dict:
    took = []
    for _ in range(3):
        began = time.process_time()
        found = report(solve(evidence, Policy()))
        took.append(time.process_time() - began)
    tracemalloc.start()
    report(solve(evidence, Policy()))
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    size = f"{name} ({len(evidence.witnesses):,} witnesses)"
    print(f"| Evaluating {size} | {sorted(took)[1]:.2f} s of CPU | {peak_mb:.0f} MB |")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    for hosts, traces in [(10, 2_000), (100, 5_000)] + [(1_000, 60_000)] * (not quick):
        _timed(f"{hosts:,} hosts", traced(hosts, traces))
    clocks, evidence = probed(500 if quick else 10_000)
    found = _timed(f"{len(clocks):,} probed hosts", evidence)
    outcomes = Counter(
        ("wrong" if clocks[int(host["host"][5:])].steps else "right", host["status"])
        for host in found["hosts"]
    )
    for (truth, status), count in sorted(outcomes.items()):
        print(f"| Probed, {truth} and {status} | {count:,} |")


if __name__ == "__main__":
    main()
