import random

import numpy as np
import pytest

from benchmarks.simulator import Clock, Faults, Simulation, random_clocks, random_links
from causaltrace_collector.analysis.causality.edges import bounds, edges_of, rows_of
from causaltrace_collector.analysis.causality.rules import EdgeKind
from causaltrace_collector.formats.files import read
from causaltrace_collector.store.local import distinct
from tests.collector.analysis.solved import SECOND, T0, Solved, star, traffic
from tests.collector.served import CLIENT, MS, Span
from tests.programs import sample


def simulated(seed, clocks=None, **faults):
    rng = random.Random(seed)
    hosts = len(clocks) if clocks else rng.randint(2, 12)
    clocks = clocks or random_clocks(rng, hosts, 30)
    simulation = Simulation(rng, clocks, random_links(rng, hosts), Faults(**faults))
    return simulation, Solved(distinct(simulation.run(600, 30)))


def remaining(solved):
    """The cross-host edges that are violations in corrected time."""
    edges, shift = edges_of(solved.spans), solved.shifts()
    cause, effect = rows_of(edges, solved.spans)
    crossing = (edges["kind"].to_numpy() != EdgeKind.LOCAL) & solved.fleet.believed(edges)
    return edges.filter(crossing & (bounds(edges) + shift[effect] - shift[cause] < 0))


@pytest.mark.parametrize("seed", range(15))
def test_only_the_edges_of_lying_spans_remain_violations(seed):
    simulation, solved = simulated(seed, lying=0.002)
    for edge in remaining(solved).to_pylist():
        assert {edge["span_id"], edge["cause_span_id"]} & simulation.lying


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_fleet_does_not_move_by_one_nanosecond(seed):
    _, solved = simulated(
        seed, [Clock(resolution_ns=(1, MS)[n % 2]) for n in range(8)], lying=0.002
    )
    assert not solved.shifts().any()


def test_only_the_wrong_host_moves_and_by_its_offset():
    solved = Solved(traffic(star("a", "b", "c"), {"b": -100 * MS}))
    wrong, shift = np.array(solved.spans["host"]) == "b", solved.shifts()
    assert not shift[~wrong].any()
    assert shift[wrong] == pytest.approx(100 * MS, abs=0.05 * MS)


@pytest.mark.parametrize("by_ns", [300 * MS, -300 * MS, -5 * SECOND])
def test_each_span_is_corrected_for_its_own_side_of_a_step(by_ns):
    solved = Solved(traffic(star("a", "b", "c"), {"b": lambda s: by_ns * (s > 10)}, 20, 100))
    shift = solved.shifts()[np.array(solved.spans["host"]) == "b"]
    assert shift == pytest.approx([0] * 100 + [-by_ns] * 100, abs=0.3 * MS)


def test_two_hosts_without_a_majority_meet_halfway():
    solved = Solved(traffic([("a", "b")], {"b": SECOND}))
    assert len(remaining(solved)) == 0
    assert np.abs(solved.shifts()) == pytest.approx(SECOND / 2, abs=MS)


def test_a_span_stays_inside_the_parent_that_held_it_when_that_parent_is_moved():
    # `front` is proven 3 ms ahead of most. `side` shares its clock, but only loose bounds say so.
    spans = traffic([("front", "a"), ("a", "b"), ("a", "c")], {"front": 3 * MS}, 1)
    parent = Span("front", T0 + SECOND, T0 + SECOND + 9 * MS, kind=CLIENT)
    child = Span(
        "side", parent.start_ns + 4 * MS, parent.end_ns - 2, parent.trace, parent=parent.id
    )
    solved = Solved([*spans, parent, child])
    shift = dict(zip(solved.spans["span_id"].to_pylist(), solved.shifts(), strict=True))
    assert shift[parent.id] < -2 * MS
    assert child.end_ns + shift[child.id] <= parent.end_ns + shift[parent.id]


def test_no_span_of_a_real_trace_is_pushed_out_of_its_parent():
    spans = read([str(sample("jaeger-hotel-behind.json"))], None).spans
    for trace_id in sorted(set(spans["trace_lo"].to_pylist()))[:40]:
        solved = Solved(spans.filter(spans["trace_lo"].to_numpy() == trace_id))
        rows = solved.trace(trace_id)["spans"]
        for span, parent in ((s, rows[s["parent"]]) for s in rows if s["parent"] is not None):
            if parent["start_ns"] <= span["start_ns"] and span["end_ns"] <= parent["end_ns"]:
                assert span["corrected_end_ns"] <= parent["corrected_end_ns"] + 1_000
