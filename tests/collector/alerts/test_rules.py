import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.collector.alerts.reports import MS, Watcher, at, host, lone, split, step

WEB, CACHE = host("web"), host("cache")
WRONG, MENDED = host("db", 199, 201), host("db")
FIRES, RESOLVES, LAPSES = (("ClockSkewed", "db", s) for s in ("firing", "resolved", "unproven"))
STEPPED = ("ClockStepped", "db", "firing")


def firing():
    watcher = Watcher()
    assert watcher.run(31, WEB, WRONG) == [FIRES]
    return watcher


def test_a_skew_fires_once_it_has_stood_and_names_only_its_host():
    watcher = Watcher()
    assert watcher.run(30, WEB, CACHE, WRONG) == []
    assert watcher.run(1, WEB, CACHE, WRONG) == [FIRES]
    assert watcher.run(1000, WEB, CACHE, WRONG) == []
    [alert] = watcher.ledger.firing()
    assert (alert["services"], alert["pods"]) == (["shop"], ["shop-x1"])
    assert (alert["low_ns"], alert["high_ns"], alert["since_ns"]) == (199 * MS, 201 * MS, at(0))


def test_brief_skews_do_not_add_up():
    watcher = Watcher()
    for _ in range(5):
        assert watcher.run(20, WRONG) + watcher.run(1, MENDED) == []


@pytest.mark.parametrize("source", ["service", "device"])
def test_a_service_name_or_a_device_never_pages(source):
    wrong = host("db", 199, 201, source=source, steps=[step(0, 200)])
    assert Watcher().run(100, WEB, wrong) == []


def test_old_evidence_fires_nothing():
    assert Watcher(after_ns=0).run(5, WEB, host("db", 199, 201, seen=-3600)) == []


def test_it_resolves_on_proof_of_recovery_and_keeps_the_proof_of_the_fault():
    watcher = firing()
    assert watcher.run(30, WEB, MENDED) == []
    assert watcher.run(1, WEB, MENDED) == [RESOLVES]
    [alert] = watcher.ledger.history
    assert (alert["low_ns"], alert["proof"]) == (199 * MS, WRONG["proof"])


@pytest.mark.parametrize(
    ("afterwards", "says"),
    [
        ([host("db", 199, 201, seen=30)], "No more spans come from db"),
        ([], "No more spans come from db"),
        ([host("db", None, 201)], "The proof has lapsed"),
    ],
    ids=["silent", "expired", "one-sided"],
)
def test_without_proof_either_way_it_ends_as_unproven(afterwards, says):
    watcher = firing()
    assert watcher.run(300, WEB, *afterwards) == []
    assert watcher.run(100, WEB, *afterwards) == [LAPSES]
    assert says in watcher.ledger.history[0]["ending"]


def test_a_clock_that_sits_at_the_threshold_does_not_flap():
    watcher = firing()
    for _ in range(10):
        for low in (49.0, 49.9, 50.1):
            assert watcher.run(90, WEB, host("db", low, low + 0.5)) == []
    assert watcher.run(301, WEB, host("db", 49, 49.5)) == [RESOLVES]


def test_the_collectors_own_downtime_is_not_the_fleets_silence():
    watcher = firing()
    watcher.second += 3600
    watcher.watching_since_ns = int(at(watcher.second))
    assert watcher.run(60, host("web", seen=30), host("db", 199, 201, seen=30)) == []
    assert watcher.run(600, WEB, WRONG) == []


def test_losing_all_evidence_is_an_alert_until_some_returns():
    watcher = Watcher()
    assert watcher.run(301, host("web", seen=0)) == []
    assert watcher.run(1, host("web", seen=0)) == [("ClockEvidenceLost", None, "firing")]
    assert watcher.run(1000) == []
    assert watcher.run(1, WEB) == [("ClockEvidenceLost", None, "resolved")]


def test_spans_that_join_no_hosts_are_no_evidence():
    watcher = Watcher()
    watcher.run(1, WEB)
    assert watcher.run(400, lone("web", [])) == [("ClockEvidenceLost", None, "firing")]
    assert "Spans still arrive" in watcher.changes[0]["description"]


def test_a_collector_that_never_had_evidence_has_lost_none():
    assert Watcher().run(1000, lone("web", [])) == []


def test_a_step_fires_at_once_and_once_however_its_estimate_is_refined():
    watcher = Watcher()
    assert watcher.run(1, WEB, host("db", 199, 201, steps=[step(0, 200, width=5)])) == [STEPPED]
    refined = host("db", 199, 201, steps=[step(-1, 199)])
    assert watcher.run(2000, WEB, refined) == [FIRES]


def test_the_step_back_resolves_both_alerts_and_fires_none():
    watcher = Watcher()
    assert watcher.run(40, WEB, host("db", 199, 201, steps=[step(0, 200)])) == [STEPPED, FIRES]
    mended = host("db", steps=[step(0, 200), step(40, -200, towards_fleet=True)])
    assert watcher.run(1000, WEB, mended) == [RESOLVES, ("ClockStepped", "db", "resolved")]


@pytest.mark.parametrize(
    "harmless",
    [
        step(0, 40),
        step(0, -200, True),
        step(-3600, 200),
        step(-3600, 200) | {"seen_ns": at(0)},
        step(0, 200, seen_by="peers"),
    ],
    ids=["small", "towards the fleet", "old", "old but just imported", "seen from a neighbour"],
)
def test_some_steps_do_not_page(harmless):
    assert Watcher(after_ns=0).run(100, WEB, host("db", steps=[harmless])) == []


def test_a_step_seen_by_peers_pages_the_host_that_it_left_skewed():
    wrong = host("db", 199, 201, steps=[step(0, 200, seen_by="peers")])
    assert Watcher().run(1, WEB, wrong) == [STEPPED]


def test_a_correction_that_arrives_before_the_peers_spans_does_not_page():
    watcher = Watcher(after_ns=0)
    assert watcher.run(5, WEB, host("db", None, None, steps=[step(0, -200, None)])) == []
    assert watcher.run(100, WEB, host("db", steps=[step(0, -200, None)])) == []


def test_a_lone_host_pages_for_each_step_away_and_resolves_on_each_step_back():
    watcher, steps = Watcher(after_ns=0), []
    for by_ms, state in [(200, "firing"), (-200, "resolved")] * 2:
        steps.append(step(watcher.second, by_ms, None))
        assert watcher.run(20, lone("db", steps)) == [("ClockStepped", "db", state)]


def test_a_lone_hosts_step_does_not_end_while_probes_show_it_still_off():
    watcher, apart = Watcher(), [split(["db"], ["collector"])]
    hosts = host("db", 0, 201, steps=[step(0, 200)]), host("collector", -201, 0, collector=True)
    assert watcher.run(2000, *hosts, splits=apart) == [
        STEPPED,
        ("ClocksSplit", "db and collector", "firing"),
    ]
    assert ("ClockStepped", "db", "unproven") in watcher.run(700, *hosts)


def test_a_collector_that_steps_gets_one_alert():
    stepped = host("db", 199, 201, steps=[step(0, 200, seen_by="peers")], collector=True, spans=0)
    assert Watcher().run(100, WEB, CACHE, stepped) == [FIRES]


def test_a_move_that_may_have_been_a_slew_pages_only_as_a_skew():
    moved = host("db", 199, 201, steps=[step(0, 200, seen_by="peers") | {"sudden": False}])
    assert Watcher().run(100, WEB, moved) == [FIRES]


def test_a_host_that_stays_disagreeing_pages_until_it_is_proven_right():
    watcher = Watcher()
    twins = host("db", None, None, disagreeing=True)
    assert watcher.run(100, WEB, twins) == [("HostDisagrees", "db", "firing")]
    assert watcher.run(100, WEB, MENDED) == [("HostDisagrees", "db", "resolved")]


def test_a_verdict_from_before_a_step_is_no_recovery_from_it():
    stale = host("db", steps=[step(0, 200)], as_of_ns=at(-1))
    assert Watcher(after_ns=0).run(20, WEB, stale) == [STEPPED]


def test_a_step_back_is_known_by_its_arrival_and_not_by_the_clock_that_moved():
    watcher, away = Watcher(after_ns=0), step(0, -3_600_000, None)
    back = step(-3590, 3_600_000, None) | {"seen_ns": at(10)}
    assert watcher.run(10, lone("db", [away])) == [STEPPED]
    assert watcher.run(10, lone("db", [back, away])) == [("ClockStepped", "db", "resolved")]


def test_a_split_is_one_alert_that_names_both_sides_as_they_grow():
    watcher = Watcher()
    a, b, c, d = (host(name, -201, 201) for name in "abcd")
    assert watcher.run(40, b, c, splits=[split(["b"], ["c"])]) == [
        ("ClocksSplit", "b and c", "firing")
    ]
    assert watcher.run(400, a, b, c, d, splits=[split(["a", "b"], ["c", "d"])]) == []
    assert "Ahead: a and b. Behind: c and d." in watcher.ledger.firing()[0]["description"]
    assert watcher.run(40, *map(host, "abcd")) == [("ClocksSplit", "b and c", "resolved")]


@pytest.mark.parametrize("gone", [[], [host("db", -201, 201, seen=30)]], ids=["expired", "silent"])
def test_a_split_whose_one_side_leaves_is_not_resolved(gone):
    watcher = Watcher()
    watcher.run(31, host("web", -201, 201), host("db", -201, 201), splits=[split(["db"], ["web"])])
    assert watcher.run(400, WEB, *gone) == [("ClocksSplit", "db and web", "unproven")]


def test_a_split_gives_way_to_the_skew_that_a_majority_proves():
    watcher = Watcher()
    watcher.run(31, host("web", -201, 201), host("db", -201, 201), splits=[split(["db"], ["web"])])
    assert watcher.run(40, WEB, CACHE, WRONG) == [("ClocksSplit", "db and web", "resolved"), FIRES]


def test_lost_writes_are_one_alert_and_conflicts_none():
    place = {"trace_id": "a" * 32, "service": "shop"}
    write = {"key": "user/42", "seen_ns": at(0), "text": "Lost.", "other": place, **place}
    assert Watcher().run(5, WEB, writes=[write | {"kind": "conflict"}]) == []
    writes = [write | {"kind": "lost"}, write | {"kind": "inverted"}]
    watcher = Watcher()
    changes = watcher.run(400, WEB, writes=writes)
    assert changes == [("WritesLost", None, "firing"), ("WritesLost", None, "unproven")]
    assert "user/42" in watcher.changes[0]["summary"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("SOU"), st.integers(1, 14)), max_size=12))
def test_any_run_of_verdicts_fires_and_ends_as_a_scan_of_the_whole_run_says(stretches):
    after, silence = 3, 10
    verdicts = "".join(verdict * seconds for verdict, seconds in stretches)
    expected, is_firing = [], False
    for now in range(len(verdicts)):
        past = verdicts[: now + 1]
        if not is_firing:
            change = past.endswith("S" * (after + 1)) and FIRES
        else:
            lapsed = past[-1] == "U" and "S" not in past[-silence - 1 :]
            change = (past.endswith("O" * (after + 1)) and RESOLVES) or (lapsed and LAPSES)
        expected.append([change] if change else [])
        is_firing ^= bool(change)

    watcher = Watcher(after_ns=after * 1000 * MS, silence_ns=silence * 1000 * MS)
    fleets = {"S": WRONG, "O": MENDED, "U": host("db", 0, 201)}
    assert [watcher.run(1, WEB, fleets[verdict]) for verdict in verdicts] == expected
    for fired, ended in itertools.zip_longest(watcher.changes[::2], watcher.changes[1::2]):
        assert ended is None or ended["id"] == fired["id"]
