import itertools
import random

import pytest

from causaltrace.clocks.process import stamp_of
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.graph import Graph
from causaltrace_collector.findings import search
from causaltrace_collector.findings.order import order, settled_cone, settled_order
from causaltrace_collector.findings.references import NotStored
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.table import Kind
from tests.collector.findings.histories import (
    EPOCH_NS,
    MS,
    SECOND,
    History,
    KnownFleet,
    random_history,
    stored,
)

FLEET = KnownFleet({})


def true_order(a, b):
    if a is b:
        return "equal"
    return "before" if a.before(b) else "after" if b.before(a) else "concurrent"


def event_id(event):
    kind = "mark" if event.row.get("marked") else event.row["name"]
    return f"{event.span_id}:{kind}"


def open_pairs(history, count, seed=0):
    """Pairs that stamps cannot order, half of them ordered in truth."""
    chance, pairs = random.Random(seed), {True: [], False: []}
    for _ in range(20_000):
        a, b = chance.sample(history.events, 2)
        if stamp_of(a.raw).compare(stamp_of(b.raw)).name == "UNKNOWN":
            pairs[true_order(a, b) == "concurrent"].append((a, b))
    assert min(map(len, pairs.values())) >= count
    return pairs[True][:count] + pairs[False][:count]


def assert_proves(answer, history, a, b):
    """Each step is one message, or order within one process."""
    path = [history.events[int(waypoint["span_id"], 16) - 1] for waypoint in answer["path"]]
    assert (path[0], path[-1]) == ((a, b) if answer["order"] == "before" else (b, a))
    for earlier, later in itertools.pairwise(path):
        assert earlier.before(later)
        assert earlier.process is later.process or later.row["parent_id"] == earlier.row["span_id"]


@pytest.mark.parametrize(("processes", "wild"), [(40, False), (40, True), (200, False)])
def test_events_of_different_traces_are_ordered_as_brute_force_says(processes, wild):
    history = random_history(1, processes, 30 * processes, wild=wild)
    store = stored(history.rows())
    for a, b in open_pairs(history, 3):
        answer = order(store, FLEET, a.reference, b.reference)
        assert answer["order"] == true_order(a, b)
        assert answer["proven_by"] == "search"
        if answer["order"] != "concurrent":
            assert_proves(answer, history, a, b)


def test_with_400_processes_any_two_events_of_one_trace_are_ordered():
    history = random_history(2, 400, 12_000)
    # The trace holds a scattering of the events; what links them lies in other traces.
    chosen = random.Random(2).sample(history.events, 300)
    for event in chosen:
        event.row.update(trace_hi=7, trace_lo=7, parent_id=0)
    store = stored(history.rows())
    spans = store.trace(7 << 64 | 7)
    graph = Graph(spans, edges_of(spans))
    events = {event_id(event): event for event in chosen}
    left_open = []
    for centre in sorted(chosen, key=lambda event: event.number)[40::80]:
        relations = settled_cone(store, graph, event_id(centre))["relations"]
        assert relations == [true_order(events[other], centre) for other in graph.ids]
        alone = zip(graph.ids, graph.cone(event_id(centre))["relations"], strict=True)
        left_open += [(events[other], centre) for other, told in alone if told == "unknown"]
    assert len(left_open) > 100
    for a, b in left_open[:: len(left_open) // 4]:
        assert settled_order(store, graph, event_id(a), event_id(b))["order"] == true_order(a, b)


def test_with_spans_missing_the_answer_is_right_or_unknown():
    history = random_history(1, 40, 1200)
    pairs = open_pairs(history, 8)
    needed, chance = {event.number for pair in pairs for event in pair}, random.Random(0)
    store = stored([e.row for e in history.events if e.number in needed or chance.random() > 0.3])
    answers = [order(store, FLEET, a.reference, b.reference)["order"] for a, b in pairs]
    assert "unknown" in answers
    for answer, (a, b) in zip(answers, pairs, strict=True):
        assert answer in ("unknown", true_order(a, b))


def test_events_too_far_apart_for_one_stretch_are_still_ordered(monkeypatch):
    monkeypatch.setattr(search, "MAX_SPANS", 2500)
    history = random_history(3, 30, 6000, seconds=120)
    a, b = history.events[5], history.events[-1]
    history.events[5].row["trace_lo"] = 10**6
    assert stamp_of(a.raw).compare(stamp_of(b.raw)).name == "UNKNOWN"
    answer = order(stored(history.rows()), FLEET, a.reference, b.reference)
    assert answer["order"] == true_order(a, b) == "before"


def stock(trace, span, host, start_ms, end_ms, links=(), **columns):
    return {
        "trace_lo": trace,
        "span_id": span,
        "host": host,
        "service": host,
        "resolution_ns": 1,
        "start_ns": EPOCH_NS + start_ms * MS,
        "end_ns": EPOCH_NS + end_ms * MS,
        "link_trace_hi": [0 for _ in links],
        "link_trace_lo": [trace for trace, _ in links],
        "link_span_id": [span for _, span in links],
        **columns,
    }


def test_a_batch_consumer_follows_all_its_producers_by_links_alone():
    producer, consumer = {"kind": int(Kind.PRODUCER)}, {"kind": int(Kind.CONSUMER)}
    store = stored(
        [
            stock(1, 1, "ahead", 9000, 9001, **producer),
            stock(2, 1, "other", 0, 1, **producer),
            stock(3, 5, "batcher", 50, 60, [(1, 1), (2, 1)], **consumer),
            stock(3, 2, "batcher", 55, 56, parent_id=5, **producer),
            stock(4, 1, "last", 70, 80, [(3, 2)], **consumer),
        ]
    )
    for first in ("1/1", "2/1"):
        answer = order(store, FLEET, "4/1", first)
        assert (answer["order"], answer["proven_by"]) == ("after", "path")
        assert [int(step["trace_id"], 16) for step in answer["path"]] == [int(first[0]), 3, 3, 4]
    unlinked = order(store, FLEET, "1/1", "2/1")
    assert (unlinked["order"], unlinked["proven_by"]) == ("unknown", None)


def test_spans_are_apart_only_if_one_ended_before_the_other_began():
    store = stored(
        [
            stock(1, 1, "web", 0, 100),
            stock(1, 2, "web", 10, 20, parent_id=1),
            stock(1, 3, "web", 30, 40, parent_id=1),
        ]
    )
    answers = [order(store, FLEET, *pair) for pair in (("1", "2"), ("3", "2"), ("1:end", "3"))]
    assert [(answer["order"], answer["apart"]) for answer in answers] == [
        ("before", False),
        ("after", True),
        ("after", False),
    ]


@pytest.fixture
def told():
    history = History({"a-1": 2 * SECOND, "b-1": 0})
    a, b = history.start("a-1"), history.start("b-1")
    first, lone = history.write(a, "k"), history.write(b, "k")
    history.tell(a, b)
    last = history.write(b, "k")
    return stored(history.rows()), first, lone, last


def test_an_event_may_be_named_by_its_stamp(told):
    store, first, lone, last = told
    stamps = [str(stamp_of(event.raw)) for event in (first, lone, last)]
    assert order(store, FLEET, stamps[0], stamps[1])["order"] == "concurrent"
    answer = order(store, FLEET, stamps[0], last.raw[0].decode())
    assert answer["order"] == "before"
    assert [step["event"].partition(":")[2] for step in answer["path"]] == [
        *("mark", "send", "recv", "mark")
    ]


@pytest.mark.parametrize(
    ("reference", "error", "cause"),
    [
        ("", BadInput, "names no span"),
        ("1'; DROP TABLE spans; --", BadInput, "names no span"),
        ("ffffffffffffffff", NotStored, "No span"),
        ("f" * 32 + "/1", NotStored, "No span"),
        ("1/1:recv", NotStored, "only mark"),
        ("5.0@00000000000a", NotStored, "No event"),
    ],
)
def test_a_bad_reference_is_refused_with_its_cause(told, reference, error, cause):
    with pytest.raises(error, match=cause):
        order(told[0], FLEET, "1/1", reference)


def test_a_span_id_that_two_traces_share_is_refused_as_ambiguous():
    with pytest.raises(BadInput, match="TRACE/SPAN"):
        order(stored([stock(1, 1, "a", 0, 1), stock(2, 1, "b", 0, 1)]), FLEET, "1", "1/1")
