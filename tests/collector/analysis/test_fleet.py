"""Verdicts on hosts: the wrong one is named, and no other."""

import random
import time

import numpy as np
import pytest

from benchmarks.simulator import Clock, Faults, Simulation, host_name, random_links
from benchmarks.soundness import judge
from causaltrace_collector.analysis.evidence import Evidence, Probe
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.store.local import distinct
from tests.collector.analysis.solved import SECOND, T0, Solved, star, traffic
from tests.collector.served import CONSUMER, MS, PRODUCER, call, calls

SHOP = [*star("a", "b", "c"), ("a", "d")]
HEALTHY = {"hub", "a", "b", "c", "d"}
YEAR = 365 * 86_400 * SECOND


@pytest.mark.parametrize("offset_ns", [4 * SECOND, -4 * SECOND, YEAR, 1_000 * SECOND - T0])
@pytest.mark.parametrize("wrong", ["hub", "a", "d"])
def test_the_one_wrong_host_is_named_with_the_truth_inside_its_interval(wrong, offset_ns):
    solved = Solved(traffic(SHOP, {wrong: offset_ns}, seconds=2))
    assert (solved.having("skewed"), solved.having("ok")) == ({wrong}, HEALTHY - {wrong})
    host = solved.report["hosts"][0]
    assert host["host"] == wrong
    assert solved.contains(wrong, offset_ns)
    assert host["high_ns"] - host["low_ns"] < 3 * MS
    assert host["offset_ns"] == pytest.approx(offset_ns, abs=0.1 * MS)
    assert host["proof"][0]["gap_ns"] == pytest.approx(-abs(offset_ns), abs=MS)
    assert abs(int(host["since_ns"]) - T0) < 2 * SECOND


def test_one_trace_is_enough_where_it_is_all_there_is():
    solved = Solved(call("a", "b", -4 * SECOND, T0), reference="a")
    assert solved.having("skewed") == {"b"}


def test_two_hosts_that_disagree_are_both_unknown_until_a_reference_settles_it():
    spans = traffic([("a", "b")], {"b": SECOND})
    solved = Solved(spans)
    assert solved.having("unknown") == {"a", "b"}
    (split,) = solved.report["splits"]
    assert (split["ahead"], split["behind"]) == (["b"], ["a"])
    assert split["low_ns"] <= SECOND <= split["high_ns"]
    settled = Solved(spans, reference="b")
    assert (settled.having("skewed"), settled.report["splits"]) == ({"a"}, [])
    assert settled.contains("a", -SECOND)


def test_a_peer_that_nobody_measured_at_the_time_accuses_no_host():
    later = traffic([("web", "cache")], dict.fromkeys(("web", "cache"), 9 * SECOND))
    solved = Solved(traffic([("web", "db")], {"db": 300 * MS}) + later)
    assert (solved.having("skewed"), solved.having("ok")) == (set(), {"web", "cache"})
    assert [(s["ahead"], s["behind"]) for s in solved.report["splits"]] == [(["db"], ["web"])]


@pytest.mark.parametrize("skew_ns", [80 * MS, -300 * MS, 2 * SECOND, -3_600 * SECOND])
def test_one_burst_of_calls_names_the_wrong_host(skew_ns):
    earlier = traffic(
        [("web", "cache")], dict.fromkeys(("web", "cache"), time.time_ns() - T0 - 20 * SECOND)
    )
    solved = Solved(earlier + calls("web", "db", skew_ns) + calls("web", "cache"))
    assert (solved.having("skewed"), solved.having("ok")) == ({"db"}, {"web", "cache"})


def test_a_mesh_in_which_no_two_hosts_meet_twice_is_judged():
    rng, skews = random.Random(1), {"h7": 2 * SECOND, "h30": -90 * MS}
    spans = []
    for _ in range(1_500):
        client, server = (f"h{number}" for number in rng.sample(range(300), 2))
        ahead, at_ns = skews.get(client, 0), T0 + rng.randrange(10 * SECOND)
        spans += call(client, server, skews.get(server, 0) - ahead, at_ns + ahead)
    solved = Solved(spans)
    assert (solved.having("skewed"), len(solved.having("ok"))) == (skews.keys(), 298)


def test_two_equal_sides_are_one_split():
    solved = Solved(traffic([("a", "b"), ("b", "c"), ("c", "d")], {"c": SECOND, "d": SECOND}))
    assert [(s["ahead"], s["behind"]) for s in solved.report["splits"]] == [
        (["c", "d"], ["a", "b"])
    ]


def test_hosts_that_never_talk_form_separate_groups():
    apart = dict.fromkeys("xyz", 3_600 * SECOND)
    solved = Solved(traffic([*star("a", "b"), ("x", "y"), ("x", "z")], apart))
    assert not solved.having("skewed") | solved.having("unknown")
    assert solved.hosts["hub"]["group"] == solved.hosts["a"]["group"] != solved.hosts["x"]["group"]


@pytest.mark.parametrize(
    ("apart_ns", "told_apart"),
    [(1_800 * SECOND, True), (-1_800 * SECOND, True), (-1_800 * SECOND, False), (300 * MS, True)],
)
def test_two_clocks_under_one_name_disagree_and_others_keep_their_intervals(apart_ns, told_apart):
    spans = traffic([*SHOP, *star("twin1", "twin2")], {"twin2": apart_ns}, 10)
    for span in spans:
        if span.host.startswith("twin"):
            span.resource = {"service.instance.id": span.host} if told_apart else {}
            span.host = "twin"
    solved = Solved(spans)
    assert solved.hosts["twin"]["disagreeing"]
    assert (solved.having("unknown"), solved.having("ok")) == ({"twin"}, HEALTHY)
    assert all(solved.contains(host, 0) for host in HEALTHY)


def test_two_processes_of_one_host_can_contradict_each_other_directly():
    spans = traffic([*SHOP, ("hub", "twin1"), ("twin1", "twin2")], {"twin2": 1_800 * SECOND})
    for span in spans:
        if span.host.startswith("twin"):
            span.service, span.host = span.host, "twin"
    solved = Solved(spans)
    assert solved.hosts["twin"]["disagreeing"]
    assert solved.having("ok") == HEALTHY


def test_many_browsers_with_one_wrong_time_never_outvote_the_servers():
    clocks = {f"browser-{n}": 3_600 * SECOND + n * MS for n in range(30)}
    spans = traffic([*SHOP, *((browser, "hub") for browser in clocks)], clocks, every_ms=500)
    for span in spans:
        if span.host in clocks:
            span.resource = {"telemetry.sdk.language": "webjs", "service.instance.id": span.host}
    solved = Solved(spans)
    assert solved.having("ok") == HEALTHY
    devices = [host for host in solved.report["hosts"] if host["source"] == "device"]
    assert len(devices) == 30
    assert all(host["low_ns"] > 3_599 * SECOND for host in devices)


@pytest.mark.parametrize("lie_ns", [-3_600 * SECOND, -80 * MS, YEAR // 2])
@pytest.mark.parametrize("which", [1, 1000, -2, -1])
@pytest.mark.parametrize("whole", [False, True])
def test_one_span_among_thousands_with_a_nonsense_start_condemns_no_host(lie_ns, which, whole):
    spans = traffic(SHOP, every_ms=20)
    spans[which].start_ns += lie_ns
    spans[which].end_ns += lie_ns * whole
    solved = Solved(spans)
    assert solved.having("ok") == HEALTHY
    assert all(solved.contains(host, 0) and not solved.hosts[host]["steps"] for host in HEALTHY)
    assert not solved.shifts().any()
    # A span that starts early, and ends where it did, contradicts nothing.
    if whole or lie_ns > 0:
        assert solved.report["violation_count"] or {"absurd_time", "stray_replies"} & set(
            solved.notices
        )


@pytest.mark.parametrize("whole", [False, True])
def test_a_lie_about_a_host_that_is_seldom_seen_does_not_condemn_it(whole):
    spans = traffic(SHOP) + call("hub", "rare", 0, T0)
    spans[-1].start_ns -= 60 * SECOND
    spans[-1].end_ns -= 60 * SECOND * whole
    solved = Solved(spans)
    assert solved.having("skewed") == set()
    assert solved.notices.get("set_aside", {}).get("hosts") == (["rare"] if whole else None)


def test_a_mended_consumer_is_not_accused_for_ever():
    queued = traffic([("hub", "worker")], {"worker": lambda s: -SECOND * (s < 10)}, 20)
    for span in queued:
        span.kind, span.attributes = CONSUMER if span.parent else PRODUCER, {}
    spans = traffic(SHOP, seconds=20) + queued
    assert Solved(spans).hosts["worker"]["status"] == "unknown"
    assert Solved([s for s in spans if s.start_ns < T0 + 8 * SECOND]).having("skewed") == {"worker"}


def test_exports_of_an_old_store_measure_the_collector_which_can_be_the_reference():
    solved = Solved(traffic(star("a", "b")))
    behind_ns = 500 * MS
    exports = [
        Probe(host, 1, at, at + behind_ns + MS, at + behind_ns - SECOND, at - SECOND + MS)
        for host in ("hub", "a", "b")
        for at in range(T0 + SECOND, T0 + 6 * SECOND, SECOND)
    ]
    # Delay on the way is no skew.
    exports.append(Probe("a", 1, T0, T0 + 5 * SECOND, 0, 0))
    evidence = Evidence.merge([solved.fleet.evidence, Evidence.of_probes(exports)])
    for host in report(solve(evidence, Policy()))["hosts"]:
        assert host["status"] == "ok"
        assert host["from_collector"]["low_ns"] <= -behind_ns <= host["from_collector"]["high_ns"]
    for host in report(solve(evidence, Policy(reference="collector")))["hosts"]:
        assert host["status"] == "skewed"
        assert host["low_ns"] <= -behind_ns <= host["high_ns"]


def test_the_difference_between_two_hosts_is_that_of_the_moment_asked_about():
    fleet = Solved(traffic(SHOP, {"c": lambda s: SECOND * (s > 10)}, 20)).fleet
    for elapsed, truth in ((3, 0), (18, -SECOND)):
        low, high = fleet.difference("d", "c", T0 + elapsed * SECOND)
        assert truth - 5 * MS < low <= truth <= high < truth + 5 * MS
    assert fleet.difference("d", "d", T0) == (0, 0)
    assert fleet.difference("d", "nobody", T0) == (None, None)


@pytest.mark.parametrize("seed", range(3))
def test_three_milliseconds_are_proven_from_three_thousand_stock_traces_in_a_minute(seed):
    rng = random.Random(seed)
    clocks = [Clock(resolution_ns=1_000) for _ in range(7)]
    clocks[3].offset_ns = truth = rng.choice((-3, 3)) * MS
    simulation = Simulation(rng, clocks, random_links(rng, 7, queues=0), Faults())
    solved = Solved(distinct(simulation.run(3_000, 60)))
    host = solved.hosts[host_name(3)]
    assert solved.contains(host_name(3), truth)
    assert np.sign(host["low_ns"]) == np.sign(host["high_ns"])


def test_a_wrong_clock_is_bounded_both_ways_though_its_quickest_hops_come_at_different_times():
    times = [T0 // SECOND * SECOND + (300 + 30 * number) * MS for number in range(20)]
    spans = [span for at_ns in times for span in call("web", "cache", 0, at_ns)]
    for number, at_ns in enumerate(times):
        # The first requests and the last answers are the quickest.
        spans += call("web", "db", -200 * MS + number * MS // 50, at_ns)
    host = Solved(spans).hosts["db"]
    assert -202 * MS < host["low_ns"] <= -200 * MS <= host["high_ns"] < -198 * MS


@pytest.mark.parametrize("seed", range(12))
def test_in_random_fleets_no_healthy_host_is_accused_and_every_miss_has_a_stated_cause(seed):
    counts, faults = judge(seed, most_hosts=40)
    assert counts["intervals"] > 0
    assert faults == []


def test_a_peer_that_is_set_back_does_not_turn_its_last_calls_into_a_burst_that_accuses():
    assert judge(756)[1] == []


def test_a_relay_s_delays_are_not_borne_out_by_another_peer_s_skew_of_roughly_their_size():
    assert judge(939)[1] == []


def test_a_host_beside_a_peer_that_is_set_back_is_not_taken_for_several_clocks():
    assert judge(100_210)[1] == []
