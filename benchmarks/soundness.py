"""Is anyone accused wrongly? Reports on seeded random fleets, compared with their true clocks.

The judge reads only the report. Alerts look every second, so each fleet is judged three times: just
after one of its clocks moves, at a random moment, and at the end. Odd seeds are judged as a
collector sees them, with exports up to five seconds late and evidence thinned; even seeds as files.

A host's truth is its offset from the median clock of its group, and each claim is checked at the
moment that it names. A host is "wrong" if its truth is beyond the threshold at the end. It has
two-way traffic if it made or answered calls in at least two traces since it became so, in a fleet
of more than two hosts. It is "faulty" if it was given an offset, a step or a slew; the other wrong
clocks have only drifted, to at most 60 ms.

    python -m benchmarks.soundness [--quick] [--fleets N] [--first SEED] [--jobs N]
"""

import argparse
import multiprocessing
import random
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from benchmarks.simulator import EPOCH, MS, SECOND, Clock, Simulation, host_name, random_fleet
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.store.local import distinct, evidence_of

THRESHOLD_NS = Policy().threshold_ns
# Each is a fault of the report, and is listed as well as counted.
MISDATED = "moving clocks called wrong at a moment when they were right"
FAULTS = (
    *("accused", "accused in history", "false steps", "false splits", "misses not traced"),
    MISDATED,
)
# Right clocks differ by less, so the truth itself is no sharper.
MISSED = "missed by over 1 ms"


class Truth:
    """The true offsets of a report's hosts from the medians of their groups, or the reference."""

    def __init__(self, simulation: Simulation, hosts: list[dict]) -> None:
        self.clocks = {host["host"]: simulation.clocks[int(host["host"][5:])] for host in hosts}
        self._steady, self._moving = defaultdict(list), defaultdict(list)
        for host in hosts:
            clock = self.clocks[host["host"]]
            if clock.steps or clock.slews:
                self._moving[host["group"]].append(clock)
            else:
                self._steady[host["group"]].append((clock.offset_ns, clock.ppm * 1e-6))
        self._lines = {group: np.array(lines).T for group, lines in self._steady.items()}

    def standard(self, host: dict, at: float) -> float:
        if reference := self.clocks.get(host["standard"]):
            return reference.offset(at)
        group = host["group"]
        offsets, rates = self._lines.get(group, np.zeros((2, 0)))
        moving = [clock.offset(at) for clock in self._moving[group]]
        return float(np.median(np.append(offsets + rates * at, moving)))

    def at(self, host: dict, at: float) -> float:
        return self.clocks[host["host"]].offset(at) - self.standard(host, at)

    def around(self, host: dict, claim: dict, moment: str) -> tuple[float, float]:
        """The least and the most at a moment of fleet time.

        A moment is a reading less the offset, so it is known only as well as the interval is
        narrow, and to the length of one request.
        """
        at = int(moment) - EPOCH
        at -= self.standard(host, at - self.standard(host, at))
        bounded = None not in (claim["low_ns"], claim["high_ns"])
        doubt = 100 * MS + (claim["high_ns"] - claim["low_ns"] if bounded else 0)
        offsets = [self.at(host, at + d) for d in (-doubt, 0, doubt)]
        return float(min(offsets)), float(max(offsets))


def _proven_ns(claim: dict) -> int:
    return max(claim["low_ns"] or 0, -(claim["high_ns"] or 0))


def _faulty(clock: Clock) -> bool:
    return bool(clock.steps or clock.slews or abs(clock.offset_ns) > 2 * MS)


def _faults(truth: Truth, host: dict) -> list[str]:
    found, clock = [], truth.clocks[host["host"]]
    if host["as_of_ns"] and host["group"] is not None:
        least, most = truth.around(host, host, host["as_of_ns"])
        low = -np.inf if host["low_ns"] is None else host["low_ns"]
        high = np.inf if host["high_ns"] is None else host["high_ns"]
        found += [MISSED] * (max(low - most, least - high) > MS)
        # A clock that was wrong at other times is no healthy host, but the claim is still false.
        moved = sum(abs(move[-1]) for move in clock.steps + clock.slews) > THRESHOLD_NS
        if host["status"] == "skewed" and max(most, -least) <= THRESHOLD_NS:
            found.append(MISDATED if moved else "accused")
        if (worst := host["worst"]) and _proven_ns(worst) > THRESHOLD_NS:
            least, most = truth.around(host, worst, worst["at_ns"])
            if max(most, -least) <= THRESHOLD_NS:
                found.append(MISDATED if moved else "accused in history")
    found += ["accused"] * host["disagreeing"]
    for step in host["steps"]:
        # Thin traffic cannot tell a step from a quick slew, and the report then says so.
        if not (clock.steps or (clock.slews and not step.get("sudden", True))):
            wrong = clock.slews or abs(clock.offset_ns) > THRESHOLD_NS
            found.append("false steps on wrong clocks" if wrong else "false steps")
    return found


def _wrong_clocks(simulation: Simulation, truth: Truth, hosts: list[dict], end: float) -> Counter:
    counts, calls = Counter(), defaultdict(dict)
    for at, trace, *ends in simulation.calls:
        for number in ends:
            calls[number][trace] = at
    for host in hosts:
        counts["hosts"] += 1
        counts[host["status"]] += 1
        clock = truth.clocks[host["host"]]
        if abs(clock.offset(end)) > THRESHOLD_NS and abs(truth.at(host, end)) > THRESHOLD_NS:
            last = sorted(calls[int(host["host"][5:])].values())[-2:]
            two_way = len(last) == 2 and all(abs(truth.at(host, t)) > THRESHOLD_NS for t in last)
            two_way &= len(hosts) > 2
            far = abs(truth.at(host, end)) > 2 * THRESHOLD_NS
            kinds = {
                "wrong": True,
                "wrong, with two-way traffic": two_way,
                "faulty, with two-way traffic": two_way and _faulty(clock),
                "wrong by twice the threshold, with two-way traffic": two_way and far,
            }
            for kind in filter(kinds.get, kinds):
                counts.update([kind, f"{kind}: {host['status']}"])
    return counts


def reports(seed: int, simulation: Simulation, spans: pa.Table, reference: str | None = None):
    """Each cut-off in true time, with the report on the spans exported by then."""
    rng = random.Random(seed)
    ends = np.array([simulation.truth[span][1] for span in spans["span_id"].to_pylist()])
    delays = {host: rng.choice((1, 5)) * SECOND for host in sorted(set(spans["host"].to_pylist()))}
    period = np.array([delays[host] for host in spans["host"].to_pylist()])
    arrived = (np.ceil(ends / period) * period if seed % 2 else ends).astype(np.int64)
    if seed % 2:
        at = spans.schema.get_field_index("arrived_ns")
        spans = spans.set_column(at, "arrived_ns", [EPOCH + arrived])
    moves = [move[0] for clock in simulation.clocks for move in clock.steps + clock.slews]
    soon = rng.choice(moves) + rng.uniform(0, 0.1) * ends.max() if moves else ends.max() / 10
    for cut in (soon, rng.uniform(0, ends.max()), arrived.max()):
        evidence = evidence_of(spans.filter(arrived <= cut))
        evidence = evidence.thinned(EPOCH + round(cut)) if seed % 2 else evidence
        yield min(cut, ends.max()), report(solve(evidence, Policy(reference=reference)))


def _judged(
    seed: int, simulation: Simulation, spans: pa.Table, reference: str | None = None
) -> tuple[Counter[str], list[str]]:
    counts, lines = Counter[str](), []
    for cut, found in reports(seed, simulation, distinct(spans), reference):
        truth, hosts = Truth(simulation, found["hosts"]), found["hosts"]
        faults = [(fault, host["text"]) for host in hosts for fault in _faults(truth, host)]
        for split in found["splits"]:
            clocks = [truth.clocks[name] for name in split["ahead"] + split["behind"]]
            offsets = [[clock.offset(at) for clock in clocks] for at in np.linspace(0, cut, 50)]
            still = not any(clock.steps or clock.slews for clock in clocks)
            if still and np.ptp(offsets, axis=1).max() <= THRESHOLD_NS:
                faults.append(("false splits", split["text"]))
        counts.update(fault for fault, _ in faults)
        counts["intervals"] += sum(host["as_of_ns"] is not None for host in hosts)
        where = f"seed {seed} at {cut / SECOND:.1f} s"
        lines += [f"{where}, {fault}: {text}" for fault, text in faults if fault in FAULTS]
    counts.update(_wrong_clocks(simulation, truth, hosts, cut))
    return counts, lines


def judge(seed: int, most_hosts: int = 1_000) -> tuple[Counter[str], list[str]]:
    """Counts for one fleet, and a line for each fault.

    A fleet with an interval that misses is run again with the model's assumptions made true: first
    without the spans that lie or that a relay answered, then with clocks that only drift too, and
    last against a reference, so that it does not matter who abstains from the median.
    """
    counts, lines = _judged(seed, *random_fleet(seed, most_hosts))
    missed = counts[MISSED]
    for cause, still, reference in (
        ("false edges", False, None),
        ("unseen moves", True, None),
        ("abstention", True, host_name(0)),
    ):
        if missed:
            simulation, spans = random_fleet(seed, most_hosts, still=still)
            false = np.array([*simulation.lying, *simulation.relayed], np.uint64)
            spans = spans.filter(~np.isin(spans["span_id"], false))
            left = min(_judged(seed, simulation, spans, reference)[0][MISSED], missed)
            counts[f"misses from {cause}"], missed = missed - left, left
    counts["misses not traced"] = missed
    return counts, lines + [f"seed {seed}, misses not traced: {missed}"] * bool(missed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--fleets", type=int, default=3_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    fleets, total = 30 if args.quick else args.fleets, Counter(dict.fromkeys(FAULTS, 0))
    with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        for counts, lines in pool.imap(judge, range(args.first, args.first + fleets)):
            total.update(counts)
            for line in lines:
                print(line, flush=True)
    for name, count in [("fleets", fleets), *sorted(total.items())]:
        print(f"| {name} | {count:,} |")


if __name__ == "__main__":
    main()
