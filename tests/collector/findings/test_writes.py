import random

import pytest

from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.findings import search
from causaltrace_collector.findings.report import find
from tests.collector.findings.histories import (
    MS,
    SECOND,
    History,
    KnownFleet,
    random_history,
    settled_by_others,
    stored,
    true_findings,
)

SIZES = [3, 10, 17, 40, 200]


def findings_of(history, rows=None, fleet=None):
    return find(
        stored(history.rows() if rows is None else rows), fleet or KnownFleet(history.offsets)
    )


def assert_none_false(found, truth):
    for finding in found["writes"]:
        kind, rivals = truth[finding["span_id"]]
        assert finding["kind"] == kind
        assert finding["other"]["span_id"] in rivals


def assert_matches(found, history, fleet):
    assert_none_false(found, truth := true_findings(history, fleet))
    for missed in truth.keys() - {finding["span_id"] for finding in found["writes"]}:
        kind, rivals = truth[missed]
        assert kind == "conflict"
        assert settled_by_others(history, fleet, missed, rivals)
    assert found["writes_undecided"] == 0


@pytest.fixture
def pair():
    history = History({"ahead-1": 2 * SECOND, "right-1": 0})
    return history, history.start("ahead-1"), history.start("right-1")


def test_a_write_that_follows_another_but_bears_an_earlier_time_is_lost(pair):
    history, ahead, right = pair
    kept = history.write(ahead, "user/42")
    history.tell(ahead, right, 500 * MS)
    lost = history.write(right, "user/42")
    history.write(right, "user/43")
    (finding,) = findings_of(history)["writes"]
    assert (finding["key"], finding["kind"]) == ("user/42", "lost")
    assert (finding["span_id"], finding["other"]["span_id"]) == (lost.span_id, kept.span_id)
    assert finding["trace_id"] != finding["other"]["trace_id"]
    assert finding["by_ns"] == kept.time_ns - lost.time_ns
    assert finding["judged_by"] == "clock"
    assert "the writer's clock" in finding["text"]


def test_the_given_time_is_judged_instead_of_the_clock(pair):
    history, ahead, right = pair
    history.write(ahead, "cured", at_ns=1)
    history.write(ahead, "tied", at_ns=7)
    history.tell(ahead, right)
    history.write(right, "cured", at_ns=2)
    history.write(right, "tied", at_ns=7)
    (finding,) = findings_of(history)["writes"]
    assert (finding["key"], finding["kind"], finding["judged_by"]) == ("tied", "lost", "at")
    assert "at=" in finding["text"]


def test_unlinked_writes_are_inverted_only_when_offsets_prove_it(pair):
    history, ahead, right = pair
    history.write(ahead, "k")
    history.now_ns += 500 * MS
    history.write(right, "k")
    assert [w["kind"] for w in findings_of(history)["writes"]] == ["inverted"]
    assert findings_of(history, fleet=KnownFleet(history.offsets, 600 * MS))["writes"] == []
    assert findings_of(history, fleet=KnownFleet({}))["writes"] == []


@pytest.mark.parametrize(
    ("apart_ns", "slack_ns", "kinds"),
    [(20 * MS, 30 * MS, ["conflict"]), (20 * MS, 10 * MS, []), (5 * SECOND, 10 * SECOND, [])],
)
def test_unlinked_writes_conflict_only_when_close_and_in_doubt(apart_ns, slack_ns, kinds):
    history = History({"a-1": 0, "b-1": 0})
    history.write(history.start("a-1"), "k")
    history.now_ns += apart_ns
    history.write(history.start("b-1"), "k")
    found = findings_of(history, fleet=KnownFleet(history.offsets, slack_ns))
    assert [w["kind"] for w in found["writes"]] == kinds


def test_serial_writes_by_two_workers_on_one_host_do_not_conflict():
    history = History({"web-1": 0})
    workers = [history.start("web-1") for _ in range(2)]
    for number in range(30):
        history.write(workers[number % 2], "k")
        history.now_ns += 5 * MS
    store = stored(history.rows())
    found = find(store, solve(store.evidence(), Policy()))
    assert (found["writes"], found["writes_examined"], found["writes_undecided"]) == ([], 30, 0)


def test_an_entry_planted_in_the_future_makes_no_write_lost(pair):
    history, ahead, right = pair
    rival = history.write(ahead, "k")
    planted = f"{history.now_ns + 3600 * SECOND}.0@".encode() + rival.raw[0].partition(b"@")[2]
    right.clock.receive(planted, rival.raw[3])
    history.write(right, "k")
    assert findings_of(history)["write_counts"]["lost"] == 0


@pytest.mark.parametrize("processes", SIZES)
@pytest.mark.parametrize("seed", range(6))
def test_findings_match_brute_force_when_every_span_is_stored(seed, processes):
    history = random_history(seed, processes, 1000 + 40 * processes, wild=seed >= 4)
    fleet = KnownFleet(history.offsets, 30 * MS if seed % 2 else MS)
    found = findings_of(history, fleet=fleet)
    assert found["writes"]
    assert_matches(found, history, fleet)


def test_stamps_alone_would_miss_what_the_stored_graph_proves():
    history = random_history(1, 200, 9000, seconds=1)
    truth = true_findings(history, KnownFleet(history.offsets))
    alone = findings_of(history, [write.row for write in history.writes()])
    assert_none_false(alone, truth)
    assert alone["write_counts"]["lost"] < sum(kind == "lost" for kind, _ in truth.values())
    assert alone["writes_undecided"] > 0


def test_a_history_too_large_for_one_stretch_is_searched_in_pieces(monkeypatch):
    monkeypatch.setattr(search, "MAX_SPANS", 3000)
    history = random_history(0, 30, 10_000, seconds=40)
    assert findings_of(history, [write.row for write in history.writes()])["writes_undecided"]
    assert_matches(findings_of(history), history, KnownFleet(history.offsets))


def lose(history, how, chance):
    """The rows that arrive. Writes always do, so that the truth about them stays the same."""
    processes = sorted({event.process.instance for event in history.events})
    unlucky = set(chance.sample(processes, 1 + len(processes) // 20))
    cut = len(history.events) // 2
    for event in history.events:
        row, is_write = event.row, "write_key" in event.row
        if how == "silently":
            gone = chance.random() < 0.03
        elif event.process.instance not in unlucky:
            gone = False
        elif how == "crash":
            gone = event.number > cut
        else:
            gone, row = chance.random() < 0.5, row | {how: True if how == "partly_sampled" else 9}
        if is_write or not gone:
            yield row


@pytest.mark.parametrize("how", ["dropped", "partly_sampled", "crash", "silently"])
@pytest.mark.parametrize("processes", [10, 40, 200])
@pytest.mark.parametrize("seed", range(2))
def test_missing_spans_cause_no_false_finding(seed, processes, how):
    history = random_history(seed, processes, 1000 + 40 * processes)
    found = findings_of(history, list(lose(history, how, random.Random(seed))))
    truth = true_findings(history, KnownFleet(history.offsets))
    assert_none_false(found, truth)
    assert found["writes"]
    assert len(truth) - found["write_count"] <= found["writes_undecided"]


@pytest.mark.parametrize("processes", [3, 40, 200])
def test_with_offsets_found_from_the_same_spans_every_inversion_is_real(processes):
    history = random_history(3, processes, 4000)
    store = stored(history.rows())
    fleet = solve(store.evidence(), Policy())
    found = find(store, fleet)
    writes = {write.span_id: write for write in history.writes()}
    inverted = [finding for finding in found["writes"] if finding["kind"] == "inverted"]
    assert inverted
    for finding in inverted:
        assert writes[finding["other"]["span_id"]].real_ns < writes[finding["span_id"]].real_ns
    assert_matches(found, history, fleet)


def test_a_malformed_vector_decides_nothing(pair):
    history, ahead, right = pair
    history.write(ahead, "k")
    history.write(right, "k").row["send_vector"] = "not a vector"
    found = findings_of(history)
    assert found["writes"] == []
    assert found["writes_undecided"] > 0


def test_the_extremes_of_a_given_time_are_judged_like_any_other(pair):
    history, ahead, right = pair
    history.write(ahead, "k", at_ns=2**63 - 1)
    history.tell(ahead, right)
    history.write(right, "k", at_ns=-(2**63))
    (finding,) = findings_of(history)["writes"]
    assert (finding["kind"], finding["by_ns"]) == ("lost", 2**64 - 1)
