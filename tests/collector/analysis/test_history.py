"""Clocks that move: steps, drift and the record of both."""

import pytest

from tests.collector.analysis.solved import SECOND, T0, Solved, star, traffic
from tests.collector.served import MS, SERVER, Span

SHOP = [*star("a", "b", "c"), ("a", "d")]


@pytest.mark.parametrize(
    "by_ns", [200 * MS, -200 * MS, -7 * SECOND, 3_600 * SECOND, -3_600 * SECOND]
)
@pytest.mark.parametrize("host", ["hub", "a", "d"])
def test_a_step_is_found_with_when_and_how_far_on_its_own_host_alone(host, by_ns):
    solved = Solved(traffic(SHOP, {host: lambda s: by_ns * (s > 10.4)}, 20, 100))
    assert solved.having("skewed") == {host}
    assert solved.contains(host, by_ns)
    assert [name for name, entry in solved.hosts.items() if entry["steps"]] == [host]
    (step,) = solved.hosts[host]["steps"]
    assert T0 + 6 * SECOND < int(step["after_ns"]) < T0 + 10.4 * SECOND
    assert T0 + 10.4 * SECOND < int(step["before_ns"]) < T0 + 13 * SECOND
    assert step["by_ns"] == pytest.approx(by_ns, abs=2 * MS)
    assert step["towards_fleet"] is False


@pytest.mark.parametrize("by_ns", [200 * MS, 3_600 * SECOND])
def test_a_clock_that_is_put_right_is_ok_and_its_past_is_remembered(by_ns):
    solved = Solved(traffic(SHOP, {"b": lambda s: by_ns * (8 < s < 16)}, 24, 100))
    host = solved.hosts["b"]
    assert host["status"] == "ok"
    assert [step["towards_fleet"] for step in host["steps"]] == [False, True]
    assert host["worst"]["low_ns"] <= by_ns <= host["worst"]["high_ns"]


@pytest.mark.parametrize("cut_ms", range(10_000, 11_600, 130))
def test_no_neighbour_is_accused_at_any_moment_during_a_step(cut_ms):
    spans = traffic(SHOP, {"a": lambda s: 200 * MS * (s > 10.2)}, 12, 100)
    early = {span.trace for span in spans if span.start_ns < T0 + cut_ms * MS}
    solved = Solved([span for span in spans if span.trace in early])
    assert solved.having("skewed") <= {"a"}
    assert solved.report["splits"] == []


@pytest.mark.parametrize("links", [SHOP, [("hub", "a"), ("a", "b")]], ids=["shop", "chain"])
@pytest.mark.parametrize("seconds", [18, 38, 58, 70])
def test_hosts_that_step_in_turn_are_each_named_in_their_turn(links, seconds):
    turns = {"hub": (10, 200 * MS), "a": (30, -8 * SECOND), "b": (50, 86_400 * SECOND)}
    clocks = {host: lambda s, t=t, by=by: by * (t < s < t + 10) for host, (t, by) in turns.items()}
    solved = Solved(traffic(links, clocks, seconds, 200))
    wrong = {host for host, clock in clocks.items() if clock(seconds)}
    # While `a` lives its readings a second time, it vouches for nobody who hangs from it alone.
    unsure = {"hub"} if (len(links), seconds) == (2, 38) else set()
    assert (solved.having("skewed"), solved.having("unknown")) == (wrong, unsure)
    for host, entry in solved.hosts.items():
        start, by_ns = turns.get(host, (seconds, 0))
        steps = [by_ns] * (seconds > start) + [-by_ns] * (seconds > start + 10)
        seen = steps[:1] if host in unsure else steps
        assert [step["by_ns"] for step in entry["steps"]] == pytest.approx(seen, abs=2 * MS)


def test_a_leaf_set_back_to_before_the_recording_is_not_taken_for_the_hub_that_stepped_earlier():
    clocks = {"hub": lambda s: 200 * MS * (3 < s < 8), "b": lambda s: -40 * SECOND * (s > 20)}
    spans = traffic(star("a", "b", "c"), clocks, 30, 250)
    gap = {s.trace for s in spans if s.host == "b" and 16 * SECOND < s.start_ns - T0 < 20 * SECOND}
    assert Solved([span for span in spans if span.trace not in gap]).having("skewed") == {"b"}


@pytest.mark.parametrize("by_ns", [3_600 * SECOND, -3_600 * SECOND, 20 * SECOND, -4 * SECOND])
def test_two_hosts_that_step_together_are_both_named(by_ns):
    clocks = dict.fromkeys("ad", lambda s: by_ns * (s > 10))
    solved = Solved(traffic([*SHOP, ("hub", "d")], clocks, 20, 200))
    assert (solved.having("skewed"), solved.having("ok")) == ({"a", "d"}, {"hub", "b", "c"})


@pytest.mark.parametrize("by_ns", [3_600 * SECOND, -20 * SECOND])
def test_a_newcomer_that_only_ever_met_a_stepped_host_is_not_blamed(by_ns):
    spans = traffic([*SHOP, ("hub", "new")], {"hub": lambda s: by_ns * (s > 30)}, 40, 200)
    early = {
        span.trace for span in spans if span.host == "new" and span.start_ns < T0 + 35 * SECOND
    }
    solved = Solved([span for span in spans if span.trace not in early])
    assert solved.having("skewed") == {"hub"}
    assert solved.hosts["new"]["worst"] is None


@pytest.mark.parametrize("silence_s", [10, 90])
def test_a_newcomer_is_not_blamed_if_its_peer_may_have_been_paused_since_it_was_measured(silence_s):
    later = {"hub": (5 + silence_s) * SECOND, "new": (3_005 + silence_s) * SECOND}
    solved = Solved(traffic(SHOP) + traffic([("hub", "new")], later, 3))
    assert solved.having("skewed") == set()
    assert [(s["ahead"], s["behind"]) for s in solved.report["splits"]] == [(["new"], ["hub"])]


def test_drift_is_measured_in_ppm_and_is_no_step():
    solved = Solved(traffic(SHOP, {"c": lambda s: s * 150_000}, 60, 250))
    assert solved.hosts["c"]["drift_ppm"] == pytest.approx(150, abs=10)
    assert abs(solved.hosts["b"]["drift_ppm"]) < 5
    assert solved.hosts["c"]["steps"] == []
    history = solved.detail("c")["history"]
    assert len(history) >= 50
    for reading in history:
        assert reading["low_ns"] <= (int(reading["at_ns"]) - T0) * 150e-6 <= reading["high_ns"]


def lone_host(readings, run="1f", resolution_ns=1):
    """Stamped requests on one process, from (wall, monotonic) seconds."""
    spans = []
    for count, (wall, monotonic) in enumerate(readings):
        wall_ns, monotonic_ns = T0 + round(wall * SECOND), round((100 + monotonic) * SECOND)
        stamps = {
            f"causal.{side}": f"{T0}.{2 * count + n}@00000000000a;{wall_ns + n};{monotonic_ns + n}"
            for n, side in enumerate(("recv", "send"))
        }
        attributes = stamps | {"causal.clock": f"{run};{resolution_ns};;"}
        spans.append(Span("lone", wall_ns, wall_ns + 1, kind=SERVER, attributes=attributes))
    return spans


def test_wall_against_monotonic_time_shows_a_step_at_once_on_a_lone_host():
    before = [(0, 0), (1, 1), (2, 2)]
    spans = lone_host([*before, (2.2, 2.5)]) + lone_host([*before, (2.3, 2.6)], run="2e")
    (step,) = Solved(spans).hosts["lone"]["steps"]
    assert (step["by_ns"], step["seen_by"], step["towards_fleet"]) == (-300 * MS, "monotonic", None)
    assert int(step["before_ns"]) - int(step["after_ns"]) == pytest.approx(500 * MS, abs=MS)


def test_steps_are_listed_as_they_happened_not_as_the_clock_dated_them():
    spans = lone_host([(0, 0), (1, 1), (-3_598, 2), (-3_597, 3), (4, 4)])
    assert [s["by_ns"] for s in Solved(spans).hosts["lone"]["steps"]] == [
        -3_600 * SECOND,
        3_600 * SECOND,
    ]


@pytest.mark.parametrize(("was_ns", "towards_fleet"), [(0, False), (300 * MS, True)])
def test_a_host_is_unknown_from_its_own_step_until_the_next_hop(was_ns, towards_fleet):
    was = was_ns / SECOND
    spans = traffic([("peer", "lone")], {"lone": was_ns}, 2)
    spans += lone_host([(was, 0), (was + 2, 2), (was + 2.2, 2.5)])
    host = Solved(spans).hosts["lone"]
    assert (host["status"], host["low_ns"], host["high_ns"]) == ("unknown", None, None)
    assert [step["towards_fleet"] for step in host["steps"]] == [towards_fleet]


def test_which_way_a_step_went_shows_from_the_hops_after_it_if_there_were_none_before():
    clocks = dict.fromkeys(("hub", "a"), 3 * SECOND) | {"lone": 3 * SECOND + 200 * MS}
    spans = traffic(star("a", "lone"), clocks, 2) + lone_host([(0, 0), (1, 1), (2.2, 2)])
    assert [step["towards_fleet"] for step in Solved(spans).hosts["lone"]["steps"]] == [False]


def test_sleep_and_a_restart_are_no_step():
    slept = lone_host([(0, 0), (1, 1), (3_600, 3_600), (3_601, 3_601)])
    rebooted = lone_host([(4_000, 0), (4_001, 1)], run="2e")
    assert Solved(slept + rebooted).hosts["lone"]["steps"] == []


@pytest.mark.parametrize("every_s", [0.011, 0.4, 600])
def test_a_right_windows_clock_shows_no_step_and_a_real_one_shows_through(every_s):
    tick = 0.015625
    readings = [(n * every_s // tick * tick, n * every_s * (1 + 30e-6)) for n in range(1_000)]
    assert Solved(lone_host(readings, resolution_ns=15_625_000)).hosts["lone"]["steps"] == []
    stepped = [(wall + 2 * (n > 500), monotonic) for n, (wall, monotonic) in enumerate(readings)]
    (step,) = Solved(lone_host(stepped, resolution_ns=15_625_000)).hosts["lone"]["steps"]
    assert step["by_ns"] == pytest.approx(2 * SECOND, abs=40 * MS)


def test_a_slew_that_the_monotonic_clock_does_not_follow_is_no_step():
    readings = [(n + max(n - 10, 0) / 12, n) for n in range(30)]
    assert Solved(lone_host(readings)).hosts["lone"]["steps"] == []
