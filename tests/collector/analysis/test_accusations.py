"""A healthy host beside a peer whose clock moves, and a wrong one with little evidence."""

import dataclasses

import pyarrow.compute as pc
import pytest

from benchmarks.soundness import judge
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from tests.collector.analysis.solved import SECOND, T0, Solved, relayed, sides, traffic
from tests.collector.analysis.test_stories import ALL, during, mesh, never_off
from tests.collector.served import CONSUMER, MS, PRODUCER, Span, call


def calls_at(client, server, seconds, clocks=None):
    ahead, other = ((clocks or {}).get(host, 0) for host in (client, server))
    starts = (T0 + round(at * SECOND) + ahead for at in seconds)
    return [span for at_ns in starts for span in call(client, server, other - ahead, at_ns)]


def fleet_that_measures_api_at(*seconds):
    return during([("web", "auth"), ("web", "db")], 0, 40) + calls_at("web", "api", seconds)


def test_a_peer_that_strays_twice_unseen_does_not_accuse_the_host_it_called_both_times():
    spans = fleet_that_measures_api_at(1, 2, 19, 20, 38, 39)
    spans += calls_at("api", "leaf", (9, 10, 11), {"api": -800 * MS})
    spans += calls_at("api", "leaf", (29, 30, 31), {"api": -1_300 * MS})
    assert never_off(Solved(spans), "leaf")


def test_a_host_is_named_if_its_peer_would_have_had_to_stray_twice_by_the_same_amount():
    spans = fleet_that_measures_api_at(1, 2, 19, 20, 38, 39)
    spans += calls_at("api", "leaf", (10, 30), {"leaf": -800 * MS})
    assert Solved(spans).having("skewed") == {"leaf"}


def test_a_slewing_host_is_named_from_three_calls_in_a_line():
    spans = fleet_that_measures_api_at(1, 2, 19, 20, 38, 39)
    for at in (15, 18, 25):
        spans += calls_at("api", "leaf", [at], {"leaf": -at * 40 * MS})
    assert Solved(spans).having("skewed") == {"leaf"}


def test_a_message_that_waited_in_a_queue_does_not_vouch_for_its_sender_meanwhile():
    spans = fleet_that_measures_api_at(1, 2, 3, 4, 5)
    for at in (4, 5):
        sent = Span("api", T0 + at * SECOND, T0 + at * SECOND + MS, kind=PRODUCER)
        start = sent.start_ns + 3 * SECOND
        spans += [sent, Span("db", start, start + MS, sent.trace, parent=sent.id, kind=CONSUMER)]
    spans += calls_at("leaf", "api", (6.5, 7.5, 8.5), {"api": -30 * SECOND})
    spans += calls_at("api", "leaf", (6.6, 7.6, 8.6), {"api": -30 * SECOND})
    assert never_off(Solved(spans), "leaf")


@pytest.mark.parametrize("by_ns", [2 * SECOND, -2 * SECOND])
def test_a_host_that_meets_only_a_steadily_wrong_peer_and_agrees_with_it_is_named_too(by_ns):
    spans = mesh({"auth": by_ns}) + traffic(
        [("auth", "leaf")], {"auth": by_ns, "leaf": by_ns}, 40, 700
    )
    assert Solved(spans).having("skewed") == {"auth", "leaf"}


@pytest.mark.parametrize("delays_ms", [(90, 180), (500, 1_000)])
def test_a_relay_in_front_of_a_clock_that_is_behind_does_not_accuse_its_caller(delays_ms):
    late = relayed("leaf", "auth", delays_ms, client_ms=12)
    for span in late[1::2]:
        span.start_ns, span.end_ns = span.start_ns - 2 * SECOND, span.end_ns - 2 * SECOND
    solved = Solved(mesh({"auth": -2 * SECOND}) + late)
    assert solved.having("skewed") == {"auth"}
    assert never_off(solved, "leaf")


@pytest.mark.parametrize("delay_ms", [22, 300])
def test_the_first_late_deliveries_on_a_link_are_no_violations(delay_ms):
    solved = Solved(mesh() + relayed("api", "db", (delay_ms, 2 * delay_ms), seconds=2))
    assert (solved.report["violation_count"], solved.having("ok"), sides(solved)) == (0, ALL, [])
    assert solved.notices["stray_replies"]["hosts"] == ["api", "db"]


def test_a_host_whose_latest_calls_contradict_its_peer_is_not_ok_though_they_prove_nothing():
    spans = mesh() + calls_at("web", "leaf", range(1, 30))
    spans += calls_at("web", "leaf", [33], {"leaf": 300 * MS})
    assert Solved(spans).hosts["leaf"]["status"] == "ok"
    spans += calls_at("web", "leaf", [36], {"leaf": 900 * MS})
    assert Solved(spans).hosts["leaf"]["status"] == "unknown"


def test_a_link_of_which_only_replies_are_known_is_judged():
    replies = relayed("web", "db", (100, 900))
    evidence = Solved(replies).fleet.evidence
    only = dataclasses.replace(evidence, witnesses=evidence.witnesses.filter(pc.field("doubtful")))
    assert {host["status"] for host in report(solve(only, Policy()))["hosts"]} == {"unknown"}


def test_a_relay_that_makes_a_wrong_peer_look_right_does_not_vouch_for_it():
    spans = during([("web", "auth"), ("web", "db")], 0, 40)
    late = relayed("api", "web", (85, 110), client_ms=12, every_ms=8_000)
    for span in late[::2]:
        span.start_ns, span.end_ns = span.start_ns + 80 * MS, span.end_ns + 80 * MS
    spans += late + calls_at("api", "leaf", range(1, 39, 2), {"api": 80 * MS})
    assert never_off(Solved(spans), "leaf")


def test_a_peer_that_steps_just_before_the_last_calls_does_not_accuse_their_caller():
    assert judge(100_424)[1] == []


def test_a_peer_that_is_only_presumed_a_little_off_does_not_tip_a_host_over_the_threshold():
    assert judge(111_189)[1] == []
