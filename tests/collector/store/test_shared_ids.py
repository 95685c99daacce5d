"""Every store keeps different spans that share an id, whenever each of them arrives."""

import dataclasses
import random

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider

from causaltrace_collector.formats.files import read
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.table import Kind
from tests.collector.served import calls, collector
from tests.collector.store.spans import (
    MS,
    START_NS,
    everything,
    in_memory,
    scattered,
    span,
    table,
    verdict,
)
from tests.collector.store.test_conformance import LIVE, opened


def chain(trace, at_ns, shared):
    """web calls api, which answers, and only then calls db. The clock of db is behind."""
    served = (lambda call: call) if shared else (lambda call: call + 10)

    def call(number, parent, client, server, at_ns):
        asked = span(trace, number, client, at_ns, 3 * MS, kind=Kind.CLIENT, parent_id=parent)
        answer = span(trace, served(number), server, at_ns + MS, kind=Kind.SERVER)
        return [asked | {"answered": True}, answer | {"parent_id": parent if shared else number}]

    return [
        *call(1, 0, "web-1", "api-1", at_ns),
        *call(2, served(1), "api-1", "api-2", at_ns + 20 * MS),
        *call(3, served(2), "api-2", "db-1", at_ns + 40 * MS),
        span(trace, 4, "db-1", at_ns + 41 * MS, parent_id=served(3)),
    ]


def chains(shared):
    return [row for n in range(1, 13) for row in chain(n, n * 100 * MS, shared)]


def proven(store):
    """A violation may name a server span by either of its ids."""
    found = verdict(store)
    return found | {"violations": len(found["violations"])}


@pytest.fixture(params=["memory", *LIVE])
def store(request, tmp_path):
    with opened(request, request.param, tmp_path) as store:
        yield store


@pytest.mark.parametrize("order", ["api-1 last", "scattered"])
def test_shared_ids_prove_what_separate_ids_do(store, order):
    rows = chains(shared=True)
    # Without the spans of api-1, api-2 seems to serve a call that web has had its answer to.
    hosts = "api-2", "web-1", "db-1", "api-1"
    by_host = [table(row for row in rows if row["host"] == host) for host in hosts]
    for batch in scattered(rows, seed=1, batches=4) if order == "scattered" else by_host:
        store.append(batch)
        store.evidence()
    expected = proven(in_memory(chains(shared=False)))
    assert (expected["spans"], expected["violation_count"]) == (len(rows), 12)
    assert proven(store) == expected


def test_a_trace_is_shown_as_a_tree_and_passed_on_as_recorded(store):
    rows = chain(1, 0, shared=True)
    for row in random.Random(1).sample(rows * 2, 2 * len(rows)):
        store.append(table([row]))
    spans = store.trace(1).to_pylist()
    by_id = {row["span_id"]: row for row in spans}
    path = [by_id[4]]
    while path[-1]["parent_id"]:
        path.append(by_id[path[-1]["parent_id"]])
    assert [(row["host"], row["kind"]) for row in reversed(path)] == [
        (row["host"], row["kind"]) for row in rows
    ]
    assert [row["spans"] for row in store.search(Query())["traces"]] == [len(spans)] == [7]
    assert [row["span_id"] for row in everything(store)] == [1, 1, 2, 2, 3, 3, 4]


def test_a_copy_in_microseconds_is_still_a_copy(store):
    for at_ns in (1_734, 1_000, 4_000), (2_000,):
        store.append(table(span(1, 1, at_ns=one) for one in at_ns))
        assert len(store.trace(1)) == verdict(store)["spans"] == len(everything(store)) == 2


def test_a_span_from_the_console_and_from_otlp_counts_once(tmp_path):
    tracer, spans = TracerProvider().get_tracer("shop"), []
    for at_ns in range(START_NS, START_NS + 1_000, 50):
        spans.append(tracer.start_span("work", start_time=at_ns))
        spans[-1].end(at_ns + MS)
    (console := tmp_path / "console.txt").write_text("\n".join(one.to_json() for one in spans))
    (otlp := tmp_path / "otlp.bin").write_bytes(encode_spans(spans).SerializeToString())
    both = read([console, otlp]).spans
    assert (len(both), len(in_memory(both.to_pylist()).spans)) == (40, 20)


def consumer(trace, host, at_ns, *targets):
    links = {
        "link_trace_hi": [0] * len(targets),
        "link_trace_lo": [target["trace_lo"] for target in targets],
        "link_span_id": [target["span_id"] for target in targets],
    }
    return span(trace, 9, host, at_ns, kind=Kind.CONSUMER, **links)


def fold_each(store, batches):
    for rows in batches:
        store.append(table(rows))
        store.evidence()
    return verdict(in_memory([row for rows in batches for row in rows]))


@pytest.mark.parametrize(
    ("store", "loser"),
    [("embedded", "its target"), *((kind, "the span with the link") for kind in LIVE)],
    indirect=["store"],
)
def test_a_link_is_withdrawn_when_a_late_twin_takes_the_id(store, loser):
    sent = span(1, 1, "api-1", 10 * MS, kind=Kind.PRODUCER)
    taken = consumer(2, "web-1", 5 * MS, sent)
    batches = [[sent, taken], [span(1, 1, "api-2", kind=Kind.PRODUCER)]]
    if loser == "the span with the link":
        batches.insert(1, [span(2, 9, "api-2")])
    expected = fold_each(store, batches)
    assert (expected["violation_count"], verdict(store)) == (0, expected)


def test_a_trace_whose_links_are_violated_one_by_one_is_distorted_once(store):
    sent = [span(trace, 1, "api-1", 10 * MS, kind=Kind.PRODUCER) for trace in (1, 2)]
    expected = fold_each(store, [[consumer(3, "web-1", 0, *sent)], sent[:1], sent[1:]])
    assert (expected["violation_count"], verdict(store)) == (2, expected)
    counts = store.evidence().counts.to_pylist()
    assert sum(row["count"] for row in counts if row["host"] == "web-1") == 1


@pytest.mark.parametrize(
    ("store", "seed"),
    [("embedded", 4), ("embedded", 15), ("embedded", 31), ("clickhouse", 30)],
    indirect=["store"],
)
def test_twins_and_links_in_any_order_prove_what_they_do_at_once(store, seed):
    chance, rows = random.Random(seed), []
    for number in range(40):
        trace, span_id, parent_id = (chance.randint(1, most) for most in (5, 6, 6))
        host, at_ns = chance.choice(["web-1", "api-1", "db-1"]), chance.randrange(50) * MS
        targets = chance.sample(rows, min(len(rows), chance.choice([0, 0, 1, 2])))
        drawn = {
            "span_id": span_id,
            "parent_id": parent_id % span_id,
            "kind": chance.choice([*Kind]),
        }
        rows.append(consumer(trace, host, at_ns + number * 5_000, *targets) | drawn)
    chance.shuffle(rows)
    expected = fold_each(store, [rows[start::6] for start in range(6)])
    assert verdict(store) == expected


def test_the_halves_may_reach_a_collector_in_different_requests(tmp_path):
    spans = calls("web-1", "db-1", -100 * MS, count=3)
    halves = [dataclasses.replace(s, id=s.parent or s.id, parent=0) for s in spans]
    with collector(tmp_path) as served:
        served.send(halves[1::2])
        served.send(halves[::2])
        shown = served.get(f"/api/traces/{spans[0].trace_id}")
        assert [(s["kind"], s["depth"]) for s in shown["spans"]] == [("client", 0), ("server", 1)]
        assert [violation["host"] for violation in shown["violations"]] == ["db-1"]
        server = shown["spans"][1]["span_id"]
        assert served.get(f"/api/traces/{spans[0].trace_id}/spans/{server}")["attributes"]
