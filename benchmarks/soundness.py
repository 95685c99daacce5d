"""Do the intervals hold? Solves seeded random fleets and compares each host with the truth.

The truth is the host's offset from the median clock of its group, at the time of the evidence: at
some moment between the first and the last witness that its interval rests on. A host is healthy
if that offset is within the threshold throughout.

    python -m benchmarks.soundness [--quick] [--fleets N] [--first SEED]
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks.simulator import Simulation, random_fleet, true_offsets
from causaltrace_collector.analysis.offsets import Fleet, Policy, solve
from causaltrace_collector.analysis.report.verdicts import bounds_of, status_of
from causaltrace_collector.store.local import distinct, evidence_of


def _truths(simulation: Simulation, fleet: Fleet, host: int) -> np.ndarray:
    snapshot, w = fleet.final[host], fleet.screened.witnesses
    own = (snapshot.cause == host) | (snapshot.effect == host)
    closing = np.flatnonzero(w.at == snapshot.at)
    rows = np.concatenate([snapshot.selection.best[own], snapshot.selection.latest[own], closing])
    witnesses = fleet.evidence.witnesses.take(w.row[rows])
    ids = witnesses["span_id"].to_pylist() + witnesses["cause_span_id"].to_pylist()
    times = [at for span_id in ids for at in simulation.truth[span_id]]
    numbers = np.array([int(name[5:]) for name in fleet.roster.names[:-1]])
    members = numbers[snapshot.group[:-1] == snapshot.group[host]]
    offsets = [true_offsets(simulation, at) for at in np.linspace(min(times), max(times), 9)]
    return np.array([offset[numbers[host]] - np.median(offset[members]) for offset in offsets])


def judge(seed: int, most_hosts: int = 1_000) -> tuple[Counter[str], list[str]]:
    """Counts for one fleet, and a line for each host that it gets wrong."""
    simulation, spans = random_fleet(seed, most_hosts)
    fleet = solve(evidence_of(distinct(spans)), Policy())
    counts, wrong = Counter[str](), []
    for host, name in enumerate(fleet.roster.names[:-1]):
        (low, high), status = bounds_of(fleet, host), status_of(fleet, host)
        counts["hosts"] += 1
        counts[status] += 1
        if low is None and high is None:
            continue
        truths = _truths(simulation, fleet, host)
        inside = (truths >= (-np.inf if low is None else low - 1)) & (
            truths <= (np.inf if high is None else high + 1)
        )
        healthy = np.abs(truths).max() <= fleet.policy.threshold_ns
        counts["intervals"] += 1
        counts["missed"] += not inside.any()
        counts["accused"] += healthy and status == "skewed"
        counts["truly skewed"] += np.abs(truths).min() > fleet.policy.threshold_ns
        if not inside.any() or (healthy and status == "skewed"):
            wrong.append(f"seed {seed}, {name}: {status} [{low}, {high}], truth {truths[-1]:.0f}")
    return counts, wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--fleets", type=int, default=1_000)
    parser.add_argument("--first", type=int, default=0)
    args = parser.parse_args()
    fleets, total = 30 if args.quick else args.fleets, Counter[str]()
    for seed in range(args.first, args.first + fleets):
        counts, wrong = judge(seed)
        total.update(counts)
        for line in wrong:
            print(line, flush=True)
    print("| Fleets |", " | ".join(total), "|")
    print(f"| {fleets:,} |", " | ".join(f"{count:,}" for count in total.values()), "|")


if __name__ == "__main__":
    main()
