"""Verdicts from direct measurement."""

import pytest

from benchmarks.evaluation import probed
from benchmarks.simulator import host_name
from causaltrace_collector.analysis.evidence import UTC, Probe, ProbeKind
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.table import HostSource
from tests.collector.analysis.solved import SECOND, T0, Solved, relayed, sides, traffic
from tests.collector.served import CONSUMER, MS, PRODUCER, call

# A steady clock reads about the wall time at which it started, and no better.
STEADY_NS = 7 * SECOND
DAY = 86_400 * SECOND


def probes(
    clocks, seconds=30, start_s=0, collector="one", steady_ns=STEADY_NS, trip_ms=0.4, **more
):
    """Each host is probed every two seconds. The host "box" is the collector's machine."""
    found = []
    for number, (host, clock) in enumerate(clocks.items()):
        kind = ProbeKind.OWN if host.startswith("box") else ProbeKind.ROUND_TRIP
        half = 0 if kind is ProbeKind.OWN else round(trip_ms * MS / 2)
        for at in range(start_s * SECOND + number * 30 * MS, seconds * SECOND, 2 * SECOND):
            reading = T0 + at + round(clock(at / SECOND) if callable(clock) else clock)
            times = reading - half, T0 + at + steady_ns, T0 + at + steady_ns, reading + half
            who = collector, T0 + at, host, HostSource.HOST_NAME, "app"
            found.append(Probe(host, 1, *times, kind, *who, **more))
    return found


def judged(found, spans=(), **policy):
    return Solved(list(spans), probes=found, **policy)


def test_of_replicas_that_never_call_each_other_the_wrong_one_is_named_by_probes():
    solved = judged(probes({"a": 0, "b": 0, "c": 2 * SECOND, "box": 0}))
    assert (solved.having("skewed"), solved.having("ok")) == ({"c"}, {"a", "b"})
    host = solved.hosts["c"]
    assert (host["basis"], host["high_ns"] - host["low_ns"] < 2 * MS) == ("probes", True)
    assert host["from_collector"]["low_ns"] <= 2 * SECOND <= host["from_collector"]["high_ns"]
    assert [entry["host"] for entry in solved.report["collectors"]] == ["box"]


def test_the_collector_breaks_the_tie_between_two_hosts():
    clocks = {"a": 0, "b": 400 * MS}
    solved = judged(probes(clocks | {"box": 0}), traffic([("a", "b")], clocks, 30, 500))
    assert (solved.having("skewed"), solved.having("ok"), sides(solved)) == ({"b"}, {"a"}, [])


def test_a_healthy_host_that_calls_only_two_wrong_ones_is_not_the_one_named():
    clocks = {"web": 0, "a": 300 * MS, "b": 300 * MS}
    spans = traffic([("web", "a"), ("web", "b")], clocks, 30, 500)
    solved = judged(probes(clocks | {"box": 0}), spans)
    assert (solved.having("skewed"), solved.having("ok")) == ({"a", "b"}, {"web"})


def test_one_host_and_the_collector_are_a_split():
    solved = judged(probes({"a": 2 * SECOND, "box": 0}))
    assert (solved.having("unknown"), sides(solved)) == ({"a", "box"}, [(["a"], ["box"])])


@pytest.mark.parametrize(
    "clock",
    [-30 * SECOND, lambda s: 3_600 * SECOND * (s > 15), lambda s: -83_333_000 * max(s - 9, 0)],
    ids=["a fleet that is off together", "a step", "a slew"],
)
def test_a_collector_that_is_the_odd_one_out_is_named_alone(clock):
    solved = judged(probes({"a": 0, "b": 0, "c": 0, "box": clock}))
    assert (solved.having("skewed"), solved.having("ok")) == ({"box"}, {"a", "b", "c"})
    assert "the collector's machine" in solved.hosts["box"]["text"]
    assert not any(solved.hosts[name]["steps"] or solved.hosts[name]["worst"] for name in "abc")


def test_against_utc_a_fleet_that_is_off_together_is_named_until_the_time_server_is_lost():
    fleet = {"a": 30 * SECOND, "b": 30 * SECOND, "box": 0}
    solved = judged(probes(fleet | {UTC: 0}), utc=True)
    assert (solved.having("skewed"), solved.report["standard"]) == ({"a", "b"}, "UTC")
    assert solved.hosts["a"]["text"].endswith("ahead of UTC.")
    later = judged(probes({UTC: 0}) + probes(fleet, 400), utc=True)
    assert (later.having("skewed"), later.report["standard"]) == ({"box"}, "fleet time")
    assert "no_utc" in later.notices


def test_a_new_steady_clock_after_a_reboot_moves_nobody_and_forgets_no_fault():
    clocks = {"a": 0, "b": 0, "c": lambda s: SECOND * (20 < s < 40), "box": 0}
    after = probes(clocks, 206, 200, collector="two", steady_ns=-40 * SECOND)
    solved = judged(probes(clocks, 100) + after)
    assert solved.having("ok") == {"a", "b", "c"}
    assert [len(solved.hosts[name]["steps"]) for name in "abc"] == [0, 0, 2]
    assert int(solved.hosts["a"]["as_of_ns"]) > T0 + 199 * SECOND


def test_several_collectors_are_several_clocks():
    first = probes({"a": 0, "b": 0, "c": -SECOND, "box-1": 0})
    second = probes({"box-2": 5 * SECOND, "b": 0, "d": 0}, collector="two", steady_ns=0)
    solved = judged(first + second)
    assert (solved.having("skewed"), solved.having("ok")) == ({"c", "box-2"}, {"a", "b", "d"})


def test_across_a_slow_link_an_interval_is_about_as_wide_as_the_round_trip():
    solved = judged(probes({"a": 0, "b": 0, "box": 0}) + probes({"far": 0}, trip_ms=80))
    host = solved.hosts["far"]
    assert (host["status"], host["high_ns"] - host["low_ns"] < 82 * MS) == ("ok", True)


def test_a_fleet_far_from_its_collector_is_judged_by_its_own_traffic():
    clocks = {"a": 0, "b": 0, "c": 0, "d": 80 * MS}
    spans = traffic([("a", "b"), ("a", "c"), ("a", "d")], clocks, 30, 500)
    solved = judged(probes(clocks, trip_ms=300) + probes({"box": 0}), spans)
    assert (solved.having("skewed"), solved.having("ok")) == ({"d"}, {"a", "b", "c"})


def test_hops_that_contradict_probes_show_a_faulty_link():
    solved = judged(probes({"a": 0, "b": 0, "box": 0}, 40), relayed("a", "b", (2_000, 2_001)))
    assert (solved.having("ok"), solved.report["violation_count"]) == ({"a", "b"}, 0)
    assert solved.notices["late_replies"]["hosts"] == ["a", "b"]


def arrivals(spans, lead_ns):
    return [
        Probe(
            span.host,
            1,
            span.end_ns,
            span.end_ns - lead_ns,
            0,
            0,
            ProbeKind.ARRIVAL,
            "box",
            span.end_ns - lead_ns,
        )._replace(trace_hi=span.trace >> 64, trace_lo=span.trace % 2**64, span_id=span.id)
        for span in spans
    ]


@pytest.mark.parametrize("producer_probes", [False, True])
def test_a_stock_consumer_whose_spans_end_after_they_arrive_is_named_or_in_a_split(producer_probes):
    spans = traffic([("web", "worker")], {"worker": 3 * SECOND}, 30, 500)
    for span in spans:
        span.kind, span.attributes = CONSUMER if span.parent else PRODUCER, {}
    found = probes({"box": 0} | ({"web": 0} if producer_probes else {}))
    solved = judged(found + arrivals(spans[1::2], 2_900 * MS), spans)
    if producer_probes:
        assert (solved.having("skewed"), solved.hosts["worker"]["basis"]) == (
            {"worker"},
            "arrivals",
        )
    else:
        assert (solved.having("skewed"), sides(solved)) == (set(), [(["worker"], ["box"])])


def test_a_consumer_that_is_put_right_leaves_its_split_as_soon_as_its_spans_come_promptly():
    spans = traffic([("web", "worker")], seconds=30, every_ms=500)[1::2]
    found = probes({"box": 0}) + arrivals(spans[:30], 3 * SECOND)
    assert sides(judged(found, spans)) == [(["worker"], ["box"])]
    assert sides(judged(found + arrivals(spans[40:], -SECOND), spans)) == []


@pytest.mark.parametrize("by_ns", [400 * MS, -DAY])
def test_one_probe_that_finds_a_clock_off_ends_its_ok_and_a_second_names_it(by_ns):
    def status(moved_s):
        clocks = {"a": 0, "b": 0, "box": 0, "c": lambda s: by_ns * (s > moved_s)}
        return judged(probes(clocks)).hosts["c"]["status"]

    assert [status(moved_s) for moved_s in (29, 27, 25)] == ["ok", "unknown", "skewed"]


def test_the_only_trace_that_a_collector_has_is_believed_but_not_its_arrival():
    spans = [*call("web", "db", -300 * MS, T0), *call("web", "cache", 0, T0)]
    for span in spans:
        span.trace = spans[0].trace
    solved = judged(probes({"box": 0}) + arrivals(spans, DAY), spans)
    assert (solved.having("skewed"), sides(solved)) == ({"db"}, [])


def test_one_span_that_ends_tomorrow_accuses_nobody():
    spans = traffic([("a", "b"), ("a", "c")], seconds=30, every_ms=500)
    solved = judged(probes({"box": 0}) + arrivals(spans[-1:], 86_400 * SECOND), spans)
    assert (solved.having("ok"), sides(solved)) == ({"a", "b", "c"}, [])


@pytest.mark.parametrize(
    ("claim", "says"),
    [
        ((False, 16 * SECOND), "is not synchronised"),
        ((True, 2 * MS), "claims to be within 2.00 ms"),
    ],
)
def test_a_skewed_hosts_diagnosis_has_what_its_kernel_claims(claim, says):
    wrong = probes({"c": 300 * MS}, synchronised=claim[0], claimed_error_ns=claim[1])
    assert says in judged(probes({"a": 0, "b": 0, "box": 0}) + wrong).hosts["c"]["text"]


def test_a_host_that_only_the_collector_on_it_measures_is_not_judged():
    host = judged(
        [p._replace(host="box", host_name="box") for p in probes({"a": 0, "box": 0})]
    ).hosts["box"]
    assert (host["status"], host["evidence_seen_ns"]) == ("unknown", None)


def test_hundreds_of_seldom_probed_hosts_are_all_judged_rightly():
    clocks, evidence = probed(400)
    statuses = {h["host"]: h["status"] for h in report(solve(evidence, Policy()))["hosts"]}
    assert statuses == {host_name(n): "skewed" if c.steps else "ok" for n, c in enumerate(clocks)}
    assert "skewed" in statuses.values()
