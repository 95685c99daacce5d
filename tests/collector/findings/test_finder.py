"""Findings on a live store: the same however spans arrive, and without reading history again."""

import random
from contextlib import closing

import pytest

from causaltrace_collector.findings import write_watch
from causaltrace_collector.findings.order import order
from causaltrace_collector.findings.report import Finder, find
from causaltrace_collector.store.clickhouse import ClickHouseStore
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.memory import MemoryStore
from tests.collector.findings.calls import answered, client, server
from tests.collector.findings.histories import (
    SECOND,
    History,
    KnownFleet,
    random_history,
    stored,
    table,
)

HOUR = 3600 * SECOND
AWKWARD = "'; DROP TABLE spans; -- $since {x:String} \\ ü"
FLEET = KnownFleet({"web-1": 0, "db-1": 0, "ahead-1": 2 * SECOND})


@pytest.fixture(params=["embedded", "clickhouse"])
def store(request, tmp_path):
    if request.param == "embedded":
        store = EmbeddedStore(tmp_path)
    else:
        store = ClickHouseStore(request.getfixturevalue("new_database")())
    with closing(store):
        yield store


class Recorded(MemoryStore):
    """Has a clock that the test moves, and notes how many spans each read could see."""

    def __init__(self):
        super().__init__()
        self.clock_ns, self.reads = 100 * HOUR, []

    def arrive(self, rows):
        self.clock_ns += SECOND
        self.append(table([row | {"arrived_ns": self.clock_ns} for row in rows]))

    def now_ns(self):
        return self.clock_ns

    def select(self, sql, parameters=None, after_ns=None):
        self.reads.append(sum(ns > (after_ns or 0) for ns in self.spans["arrived_ns"].to_pylist()))
        return super().select(sql, parameters, after_ns)

    def traces(self, trace_ids, *columns):
        self.reads.append(len(spans := super().traces(trace_ids, *columns)))
        return spans


def timeless(findings):
    writes = [write | {"seen_ns": None} for write in findings["writes"]]
    return findings | {"writes": writes, "findings_since_ns": None}


def lost_writes(count):
    history = History(FLEET.offsets)
    ahead, right = history.start("ahead-1"), history.start("web-1")
    for number in range(count):
        history.write(ahead, f"key-{number}")
        history.tell(ahead, right)
        history.write(right, f"key-{number}")
    return history.rows()


def test_spans_late_twice_and_in_any_order_give_the_findings_of_a_file(store):
    history = random_history(0, 40, 2500, seconds=3)
    for write in history.writes():
        write.row["write_key"] += AWKWARD
    call, retry = (
        client(0, 100, trace_hi=2**64 - 1),
        client(110, 120, status=200, trace_hi=2**64 - 1),
    )
    calls = [call, retry, *(server(c, 1, 150, trace_hi=2**64 - 1) for c in (call, retry))]
    unseen = [client(0, 100, trace_lo=2**64 - 2), *answered(-500, 1), *answered(5000, 2)]
    rows = history.rows() + [row | {"trace_hi": row.get("trace_hi", 9)} for row in calls + unseen]
    fleet = KnownFleet(history.offsets | FLEET.offsets, slack_ns=30_000_000)
    expected = find(stored(rows), fleet)
    assert all(expected["write_counts"].values())
    assert [call["server_fate"] for call in expected["unanswered"]] == [None, "restarted"]
    assert expected["handled_twice_count"] == 1

    chance, finder = random.Random(0), Finder(store, HOUR)
    arriving = chance.sample(rows, len(rows)) + chance.sample(rows, 300)
    for start in range(0, len(arriving), 600):
        store.append(table(arriving[start : start + 600]))
        store.maintain()
        found = finder.find(fleet)
    assert timeless(found) == expected
    assert timeless(Finder(store, HOUR).find(fleet)) == expected

    a, b = history.events[3], history.events[-1]
    for names in ((a.reference, b.reference), (a.raw[0].decode(), f"{b.row['span_id']:x}")):
        assert order(store, fleet, *names) == order(stored(rows), fleet, *names)


def test_a_verdict_changes_when_the_servers_span_arrives(store):
    finder, call = Finder(store, HOUR), client(0, 100)
    store.append(table([call]))
    assert finder.find(FLEET)["unanswered_counts"]["not_seen"] == 1
    store.append(table([server(call, 1, 150)]))
    assert [call["verdict"] for call in finder.find(FLEET)["unanswered"]] == ["handled_late"]


def test_a_pass_reads_only_what_arrived_since_the_last():
    store = Recorded()
    finder = Finder(store, HOUR)
    store.arrive([*lost_writes(20), client(0, 100, trace_lo=999), *answered(-500, 1)])
    finder.find(FLEET)
    for _ in range(2):
        store.arrive(answered(500, 1))
        store.reads.clear()
        found = finder.find(FLEET)
    assert (found["write_count"], found["unanswered"][0]["server_fate"]) == (20, "serving")
    assert max(store.reads) == 2


def test_settled_writes_keep_their_findings_and_are_not_judged_again():
    history, store, fleet = History(FLEET.offsets), Recorded(), KnownFleet(FLEET.offsets)
    ahead, right = history.start("ahead-1"), history.start("web-1")
    finder, asked, difference = Finder(store, HOUR), [], fleet.difference
    fleet.difference = lambda *question: asked.append(question) or difference(*question)
    costs = []
    for _ in range(12):
        history.now_ns += 100 * SECOND
        store.clock_ns += 100 * SECOND
        history.write(ahead, "hot")
        history.tell(ahead, right)
        history.write(right, "hot")
        store.arrive(history.rows()[-4:])
        asked.clear()
        found = finder.find(fleet)
        costs.append(len(asked))
    assert costs[-1] == costs[3] > 0
    assert found["write_counts"]["lost"] == 12
    assert timeless(found) == timeless(find(store, fleet))


def test_a_write_that_arrives_long_after_the_one_it_defeats_is_still_found():
    store, (kept, *rest) = Recorded(), lost_writes(1)
    finder = Finder(store, HOUR)
    for rows, count in ((rest, 0), ([], 0), ([kept], 1)):
        store.arrive(rows)
        assert finder.find(FLEET)["write_count"] == count
        store.clock_ns += 600 * SECOND


def test_findings_leave_with_their_window():
    store = Recorded()
    finder = Finder(store, HOUR)
    store.arrive([*lost_writes(1), client(0, 100, trace_lo=999)])
    found = finder.find(FLEET)
    assert (found["write_count"], found["unanswered_count"]) == (1, 1)
    assert found["writes"][0]["seen_ns"] == str(store.clock_ns)
    store.clock_ns += 2 * HOUR
    found = finder.find(FLEET)
    assert (found["write_count"], found["unanswered_count"]) == (0, 0)


def test_past_the_limit_the_latest_writes_are_examined_and_the_report_says_from_when(monkeypatch):
    monkeypatch.setattr(write_watch, "MAX_WRITES", 4)
    store, rows = Recorded(), lost_writes(5)
    finder = Finder(store, HOUR)
    for start in range(0, len(rows), 4):
        store.arrive(rows[start : start + 4])
        found = finder.find(FLEET)
    assert [write["key"] for write in found["writes"]] == ["key-4", "key-3"]
    assert found["findings_since_ns"] == str(store.clock_ns - SECOND)


def test_what_one_pass_has_no_budget_for_is_undecided_and_not_reported(monkeypatch):
    monkeypatch.setattr(write_watch, "SEARCH_BUDGET_SPANS", 0)
    history, store = random_history(0, 40, 2500, seconds=3), Recorded()
    store.arrive(history.rows())
    fleet = KnownFleet(history.offsets)
    found, whole = timeless(Finder(store, HOUR).find(fleet)), timeless(find(store, fleet))
    assert whole["writes_undecided"] == 0 < found["writes_undecided"]
    assert found["write_count"] < whole["write_count"]
    assert all(write in whole["writes"] for write in found["writes"])
