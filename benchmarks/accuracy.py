"""How well corrected times match the truth, beside real Jaeger's clock-skew adjuster.

Both get the same simulated stock spans: for each scenario, fleets of 5 to 20 hosts with at least
one wrong clock, and 1,000 traces in a minute. Jaeger's maximum adjustment is raised to a day, and
each host has the `ip` tag that it goes by. A hop's error is its corrected child start minus parent
start, less the true value. Hops that touch a lying span are left out, since neither can mend them.
"""

import argparse
import itertools
import random

import httpx
import numpy as np
import pyarrow as pa

from benchmarks.jaeger import HEADERS, Jaeger, jaeger, thrift
from benchmarks.simulator import MS, Faults, Simulation, random_clocks, random_links
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.store.local import distinct, evidence_of
from tests.collector.served import Span, protobuf
from tests.programs import eventually

SECONDS = 60
# Whether clocks drift, whether they step, and how often a span lies.
SCENARIOS = {
    "Steady clocks": (False, False, 0),
    "Drift to 200 ppm": (True, False, 0),
    "Drift and steps": (True, True, 0),
    "Drift, steps and lying spans": (True, True, 0.0005),
}


def _fleet(seed: str, drift: bool, steps: bool, lying: float) -> tuple[Simulation, pa.Table]:
    rng = random.Random(seed)
    hosts = rng.randint(5, 20)
    while True:
        clocks = random_clocks(rng, hosts, SECONDS, drift=drift, steps=steps)
        if any(clock.steps if steps else abs(clock.offset_ns) > 3 * MS for clock in clocks):
            break
    simulation = Simulation(rng, clocks, random_links(rng, hosts), Faults(lying=lying))
    return simulation, distinct(simulation.run(1_000, SECONDS))


def _ours(spans: pa.Table) -> dict[int, int]:
    shift = shifts(spans, edges_of(spans), solve(evidence_of(spans), Policy()))
    starts = (spans["start_ns"].to_numpy() + shift).tolist()
    return dict(zip(spans["span_id"].to_pylist(), starts, strict=True))


def _jaegers(peer: Jaeger, rows: list[dict]) -> dict[int, int]:
    saved = peer.count("spans_saved_by_svc_total")
    with httpx.Client(trust_env=False, timeout=60) as http:
        by_host = itertools.groupby(sorted(rows, key=lambda r: r["host"]), lambda r: r["host"])
        for number, (host, own) in enumerate(by_host):
            spans = [
                Span(
                    *(host, row["start_ns"], row["end_ns"]),
                    *(row["trace_lo"], row["span_id"], row["parent_id"], row["kind"]),
                    resource={"ip": f"192.0.2.{number + 1}"},
                )
                for row in own
            ]
            body = thrift(protobuf(spans))
            url = f"{peer.collector_url}/api/traces"
            http.post(url, content=body, headers=HEADERS).raise_for_status()
        eventually(lambda: peer.count("spans_saved_by_svc_total") >= saved + len(rows))
        ids, starts = sorted({f"{row['trace_lo']:x}" for row in rows}), {}
        for first in range(0, len(ids), 100):
            query = {"traceID": ids[first : first + 100]}
            for trace in http.get(f"{peer.query_url}/api/traces", params=query).json()["data"]:
                starts |= {int(s["spanID"], 16): s["startTime"] * 1_000 for s in trace["spans"]}
    return starts


def _errors(simulation: Simulation, rows: list[dict], starts: dict[int, int]) -> np.ndarray:
    hosts = {row["span_id"]: row["host"] for row in rows if row["span_id"] not in simulation.lying}
    hops = [
        (parent, child)
        for parent, child in ((row["parent_id"], row["span_id"]) for row in rows)
        if parent in hosts and child in hosts and hosts[parent] != hosts[child]
    ]
    truth = simulation.truth
    return np.abs([starts[c] - starts[p] - (truth[c][0] - truth[p][0]) for p, c in hops]) / MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    fleets = 4 if parser.parse_args().quick else 25
    print("| Scenario | Uncorrected | Jaeger | causaltrace | Ratio | Median fleet | Worst fleet |")
    flags = "--query.max-clock-skew-adjustment=24h", "--collector.queue-size=100000"
    with jaeger(*flags) as peer:
        for name, scenario in SCENARIOS.items():
            means = []
            for number in range(fleets):
                simulation, spans = _fleet(f"{name} {number}", *scenario)
                rows = spans.to_pylist()
                recorded = {row["span_id"]: row["start_ns"] for row in rows}
                views = recorded, _jaegers(peer, rows), _ours(spans)
                means.append([_errors(simulation, rows, starts).mean() for starts in views])
            raw, theirs, ours = np.mean(means, axis=0)
            ratios = [fleet[1] / fleet[2] for fleet in means]
            print(
                f"| {name} | {raw:,.0f} ms | {theirs:,.0f} ms | {ours:,.2f} ms | "
                f"1/{theirs / ours:,.0f} | 1/{np.median(ratios):,.0f} | 1/{min(ratios):,.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
