"""One trace's graph: its order against brute force, and how it is described."""

import itertools
import random

import pytest

from benchmarks.simulator import Clock, Faults, Simulation, random_links
from causaltrace_collector.store.local import distinct
from tests.collector.analysis.solved import SECOND, T0, Solved, star, traffic
from tests.collector.served import MS, Span


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_stock_events_is_never_against_true_time(seed):
    rng = random.Random(seed)
    clocks = [
        Clock(rng.uniform(-SECOND, SECOND), resolution_ns=rng.choice((1, MS))) for _ in range(6)
    ]
    simulation = Simulation(rng, clocks, random_links(rng, 6, 0.3), Faults(0.2, lying=0))
    solved, ordered = Solved(distinct(simulation.run(15, 5))), 0

    def true_time(event_id):
        span_id, kind = event_id.split(":")
        return simulation.truth[int(span_id, 16)][kind == "end"]

    for trace_id in set(solved.spans["trace_lo"].to_pylist()):
        graph = solved.graph(trace_id)
        arrows = {(graph.ids[arrow.cause], graph.ids[arrow.effect]) for arrow in graph.arrows}
        for b in graph.ids:
            for a, relation in zip(graph.ids, graph.cone(b)["relations"], strict=True):
                answer = graph.order(a, b)
                assert answer["order"] == relation != "concurrent"
                if relation == "before":
                    ordered += 1
                    assert true_time(a) <= true_time(b)
                    assert (answer["path"][0], answer["path"][-1]) == (a, b)
                    assert set(itertools.pairwise(answer["path"])) <= arrows
    assert ordered > 100


def test_a_flagged_span_explains_itself_and_is_in_order_in_corrected_time():
    spans = traffic(star("a", "b", "payments-1"), {"payments-1": -100 * MS})
    described = Solved(spans).trace(spans[-1].trace)
    (violation,) = described["violations"]
    assert violation["span_id"] == spans[-1].span_id
    assert violation["text"] == (
        "received 99.8 ms before it was sent; payments-1 runs 98.9 to 101.1 ms behind"
    )
    client, server = described["spans"]
    assert server["start_ns"] < client["start_ns"] == client["corrected_start_ns"]
    assert client["corrected_start_ns"] < server["corrected_start_ns"]
    assert int(described["origin_ns"]) + server["start_ns"] == spans[-1].start_ns
    assert [edge["set_aside"] for edge in described["edges"] if edge["violated"]] == [False]


def test_an_odd_span_blames_no_clock():
    spans = traffic(star("a", "b"))
    spans[-1].start_ns -= SECOND
    spans[-1].end_ns -= SECOND
    described = Solved(spans).trace(spans[-1].trace)
    assert "this span's time is in doubt" in described["violations"][0]["text"]
    assert [edge["set_aside"] for edge in described["edges"] if edge["violated"]] == [True]


def test_the_critical_path_follows_the_child_that_finished_last():
    root = Span("a", T0, T0 + 100)
    children = [
        Span("a", T0 + start, T0 + end, root.trace, parent=root.id)
        for start, end in ((10, 30), (40, 60), (42, 90))
    ]
    spans = Solved([root, *children]).trace(root.trace)["spans"]
    assert [span["critical"] for span in spans] == [
        [(0, 10), (30, 42), (90, 100)],
        [(0, 20)],
        [],
        [(0, 48)],
    ]


def test_a_deep_trace_and_one_whose_parents_form_a_ring_are_shown_whole():
    deep = [Span("a", T0 + 4 * n, T0 + 10**6 - 4 * n, 7, n + 1, n) for n in range(5_000)]
    assert [span["depth"] for span in Solved(deep).trace(7)["spans"]] == list(range(5_000))
    ring = [Span("ab"[n % 2], T0, T0 + 10, 7, n + 1, (n + 1) % 4 + 1) for n in range(4)]
    described = Solved(ring).trace(7)
    assert (len(described["spans"]), len(described["events"])) == (4, 8)


def test_an_unknown_event_is_a_key_error():
    span = Span("a", T0, T0 + 10)
    with pytest.raises(KeyError):
        Solved([span]).graph(span.trace).order(f"{span.span_id}:start", "0:end")
