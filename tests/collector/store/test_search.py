"""Whatever a segment's summaries let a search skip, it finds what reading every span would."""

import random
from collections import Counter
from contextlib import closing

import pytest

from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.store import embedded, segments, terms, writing
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.filters import Attribute
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.store.search import full_page
from tests.collector.store.spans import MS, OFFSETS, START_NS, span, table, trace_id

SERVICES = sorted({host.split("-")[0] for host in OFFSETS})
# The last two have the same CRC-32, and still do after the same beginning.
VALUES = ["common"] * 20 + [*map(str, range(12)), "", "plumless", *["buckeroo"] * 10]


def random_rows(chance, count):
    rows = []
    for number in range(1, count + 1):
        parent = chance.choice(rows) if rows and chance.random() < 0.6 else None
        keys = chance.sample(["a", "b", "c=d"], chance.randrange(4))
        rows.append(
            span(
                trace_id(parent) if parent else chance.getrandbits(128),
                number,
                chance.choice(list(OFFSETS)),
                at_ns=number * MS,
                lasts_ns=chance.choice([-1, 0, 1, 2**20 - 1, 2**20, 2**20 + 1, 2**30]),
                attributes={key: chance.choice(VALUES) for key in keys},
                name=f"work {chance.randrange(40)}",
                parent_id=parent["span_id"] if parent else 0,
                error=chance.random() < 0.1,
            )
        )
    return rows


def random_query(chance):
    pairs = [(key, value) for key in ("a", "b", "c=d") for value in (*VALUES, *[None] * 9)]
    pairs += [("host.name", host) for host in (*OFFSETS, None)] * 4
    choices = {
        "service": chance.choice(SERVICES),
        "operation": f"work {chance.randrange(41)}",
        "hosts": chance.sample(list(OFFSETS), chance.randrange(3)),
        "attributes": [
            Attribute(key) if value is None else Attribute(key, "=", (value,))
            for key, value in chance.sample(pairs, chance.randint(1, 2))
        ],
        "min_span_ns": chance.choice([0, 1, 2**20, 2**20 + 1, 2**31]),
        "max_span_ns": chance.choice([0, 2**20 - 1, 2**20]),
        "since_ns": START_NS + chance.randrange(400) * MS,
        "until_ns": START_NS + chance.randrange(400) * MS,
        "error": True,
        "violations": True,
    }
    names = chance.sample([*choices, "attributes", "attributes"], chance.randint(1, 3))
    return Query(**{name: choices[name] for name in names}, limit=chance.choice([3, 1000]))


def meets(row, query):
    def has(key, operator, values):
        held = [term.partition("=") for term in (*row["attributes"], f"host.name={row['host']}")]
        return any(k == key.replace("=", "%3D") and (v in values or not values) for k, _, v in held)

    def within(value, low, high):
        return (low is None or low <= value) and (high is None or value <= high)

    return (
        query.service in (None, row["service"])
        and query.operation in (None, row["name"])
        and (query.hosts is None or row["host"] in query.hosts)
        and all(has(*pair) for pair in query.attributes)
        and within(row["end_ns"] - row["start_ns"], query.min_span_ns, query.max_span_ns)
        and within(row["start_ns"], query.since_ns, query.until_ns)
        and (row["error"] or not query.error)
    )


@pytest.mark.parametrize(("seed", "most_common"), [(0, 1024), (2, 75)])
def test_a_search_gives_the_page_that_brute_force_does(tmp_path, monkeypatch, seed, most_common):
    monkeypatch.setattr(embedded, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(writing, "_GROUP_ROWS", 16)
    monkeypatch.setattr(terms, "_MOST_COMMON", most_common)
    chance = random.Random(seed)
    rows = random_rows(chance, 600)
    violated = {trace_id(edge) for edge in edges_of(table(rows), only_violated=True).to_pylist()}
    chance.shuffle(rows)
    with closing(EmbeddedStore(tmp_path)) as store:
        for start in range(0, len(rows), 150):
            store.append(table(rows[start : start + 150]))
        # The latest to arrive first, and among those the latest to start.
        latest = sorted(
            enumerate(rows),
            key=lambda pair: (-(pair[0] // 150), -pair[1]["start_ns"], trace_id(pair[1])),
        )
        found = 0
        for query in (random_query(chance) for _ in range(120)):
            traces = dict.fromkeys(trace_id(row) for _, row in latest if meets(row, query))
            expected = [trace for trace in traces if trace in violated or not query.violations]
            page = store.search(query)
            assert [int(row["trace_id"], 16) for row in page["traces"]] == expected[: query.limit]
            assert page["more"] == (len(expected) > query.limit)
            found += bool(expected)
        assert 40 < found < 120


def test_pages_stay_full_and_follow_each_other_when_few_violations_count(tmp_path):
    def counted(edges):
        return edges["span_id"].to_numpy() % 3 == 0

    rows = random_rows(random.Random(3), 600)
    edges = edges_of(table(rows), only_violated=True)
    expected = Counter(map(trace_id, edges.filter(counted(edges)).to_pylist()))
    with closing(EmbeddedStore(tmp_path)) as store:
        store.append(table(rows))
        every = store.search(Query(violations=True, limit=1000))["traces"]
        order = [trace for row in every if (trace := int(row["trace_id"], 16)) in expected]
        assert 6 < len(order) == len(expected) < len(every) - 6
        for offset in range(0, len(order), 3):
            query = Query(violations=True, counted=counted, offset=offset, limit=3)
            page = full_page(store.search, query)
            found = [(int(row["trace_id"], 16), row["violations"]) for row in page["traces"]]
            assert found == [(trace, expected[trace]) for trace in order[offset : offset + 3]]
            assert page["more"] == (offset + 3 < len(order))


def test_common_conditions_that_no_span_meets_together_read_no_column(tmp_path, monkeypatch):
    rows = [span(n, 1, "api-1", attributes={"route": "/"}) for n in range(1, 50)]
    rows += [span(n, 1, "db-1", lasts_ns=900 * MS, error=True) for n in range(50, 99)]
    with closing(EmbeddedStore(tmp_path)) as store:
        store.append(table(rows))
    with closing(EmbeddedStore(tmp_path)) as store:
        monkeypatch.delattr(segments.Reading, "column")
        for query in (
            Query(service="db", attributes=[Attribute("route", "=", ("/",))]),
            Query(service="api", min_span_ns=100 * MS),
            Query(attributes=[Attribute("route")], error=True),
        ):
            assert store.search(query)["traces"] == []
        with pytest.raises(AttributeError, match="column"):
            store.search(Query(service="db", error=True))
