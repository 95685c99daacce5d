"""How long a live collector takes to evaluate 1,000 hosts: solving the evidence and the report.

The evidence is that of the simulator's fleet (about 2,000 links, mostly two-way), thinned as a
store thins it. There is no peer: no other tool gives hosts' offsets.
"""

import argparse
import random
import time

from benchmarks.simulator import EPOCH, SECOND, Faults, Simulation, random_clocks, random_links
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.store.local import distinct, evidence_of

SECONDS = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    sizes = [(10, 2_000), (100, 5_000)] + [(1_000, 60_000)] * (not parser.parse_args().quick)
    for hosts, traces in sizes:
        rng = random.Random(hosts)
        clocks = random_clocks(rng, hosts, SECONDS)
        simulation = Simulation(rng, clocks, random_links(rng, hosts), Faults())
        spans = distinct(simulation.run(traces, SECONDS))
        arrived = [EPOCH + round(simulation.truth[s][1]) for s in spans["span_id"].to_pylist()]
        spans = spans.set_column(
            spans.schema.get_field_index("arrived_ns"), "arrived_ns", [arrived]
        )
        evidence = evidence_of(spans).thinned(EPOCH + SECONDS * SECOND)
        began = time.process_time()
        report(solve(evidence, Policy()))
        took = time.process_time() - began
        size = f"{hosts:,} hosts ({len(evidence.witnesses):,} witnesses)"
        print(f"| Evaluating {size} | {took:.2f} s of CPU |")


if __name__ == "__main__":
    main()
