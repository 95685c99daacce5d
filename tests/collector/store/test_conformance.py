"""What every store promises."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from benchmarks import workload
from benchmarks.simulator import random_fleet
from causaltrace_collector.analysis.evidence import Probe
from causaltrace_collector.sparse import assembled
from causaltrace_collector.store import embedded, limits, writing
from causaltrace_collector.store.clickhouse import ClickHouseStore
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.filters import Attribute
from causaltrace_collector.store.memory import MemoryStore
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.table import CORE, SCHEMA, Flaw, HostSource
from tests.collector.formats.decoding import decode_all
from tests.collector.store.spans import (
    MS,
    START_NS,
    everything,
    in_memory,
    rows_of,
    scattered,
    span,
    table,
    trace_id,
    traffic,
    verdict,
)
from tests.programs import eventually

LIVE = ["embedded", "embedded in segments", "clickhouse"]
ROWS = traffic(seed=1)
AWKWARD = [
    "'; DROP TABLE spans; --",
    'a"b\\',
    "$p0 {p0:String} %s %(x)s",
    "tab\tnew\nline",
    "ü🙂\\N",
]


def opened(request, kind, folder):
    if kind == "memory":
        return closing(MemoryStore())
    if kind.startswith("clickhouse"):
        url = request.getfixturevalue("new_database")()
        return closing(ClickHouseStore(url if kind == "clickhouse" else f"{url}?cluster=one"))
    with pytest.MonkeyPatch.context() as patch:
        if kind == "embedded in segments":
            patch.setattr(embedded, "SEGMENT_BYTES", 1)
        return closing(EmbeddedStore(folder / "it's a [folder]*"))


@pytest.fixture(params=["memory", *LIVE])
def store(request, tmp_path):
    with opened(request, request.param, tmp_path) as store:
        yield store


@pytest.fixture(params=LIVE)
def live(request, tmp_path):
    with opened(request, request.param, tmp_path) as store:
        yield store


@pytest.fixture(scope="module", params=["memory", *LIVE, "clickhouse cluster"])
def filled(request, tmp_path_factory):
    with opened(request, request.param, tmp_path_factory.mktemp("filled")) as store:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writing, "_GROUP_ROWS", 8)
            for number, batch in enumerate(scattered(ROWS, seed=2, batches=6)):
                store.append(batch)
                if number % 2:
                    store.evidence()
        yield store


def test_spans_late_twice_and_in_any_order_prove_the_same(filled):
    expected = verdict(in_memory(ROWS))
    assert expected["spans"] == len(ROWS)
    assert expected["violation_count"] > 10
    assert verdict(filled) == expected


def _simulated(seed):
    """Timeouts, queues and lying spans, and some spans that end before they start."""
    core = random_fleet(seed, most_hosts=8)[1]
    odd = np.arange(len(core)) % 500 == 0
    columns = {name: core[name] for name in core.column_names} | {
        "end_ns": np.where(odd, core["start_ns"].to_numpy() - MS, core["end_ns"]),
        "flaw": np.where(odd, Flaw.ENDS_BEFORE_START, core["flaw"]).astype(np.uint8),
    }
    return assembled(columns, SCHEMA, len(core))


@pytest.mark.parametrize("seed", ["stamped", 0, 1, 2])
def test_every_rule_gives_the_same_evidence_in_every_store(live, seed):
    stamped = seed == "stamped"
    spans = decode_all(workload.requests(2_000, stamped=True)) if stamped else _simulated(seed)
    for half in (spans[len(spans) // 2 :], spans[: len(spans) // 2]):
        live.append(half)
        live.evidence()
    (expected := MemoryStore()).append(spans)
    assert verdict(expected)["violation_count"]
    assert verdict(live) == verdict(expected)


def test_evidence_is_one_object_while_nothing_changes(filled):
    assert filled.evidence() is filled.evidence()


def test_traces_come_back_whole_and_each_span_once(filled):
    wanted = sorted({trace_id(row) for row in ROWS})[::4]
    found = filled.traces(wanted)
    assert found.schema == SCHEMA
    assert rows_of(found) == rows_of(table(row for row in ROWS if trace_id(row) in wanted))
    assert rows_of(filled.traces(wanted, CORE)) == rows_of(found.select(CORE.names))
    one = [row for row in ROWS if trace_id(row) == wanted[0]]
    assert rows_of(filled.trace(wanted[0])) == rows_of(table(one))


def test_everything_can_be_read_back_in_order_of_arrival(filled):
    assert everything(filled) == rows_of(table(ROWS))


def test_an_unknown_trace_is_empty(filled):
    assert filled.trace(trace_id(ROWS[0]) ^ 1 << 100) == SCHEMA.empty_table()
    assert len(filled.traces([])) == 0


def _lasts(row):
    return row["end_ns"] - row["start_ns"]


SEARCHES = {
    "all": ({}, lambda row: True),
    "service": ({"service": "db"}, lambda row: row["service"] == "db"),
    "operation": ({"operation": "GET /1"}, lambda row: row["name"] == "GET /1"),
    "hosts": ({"hosts": ["api-2", "queue-1"]}, lambda row: row["host"] in ("api-2", "queue-1")),
    "attribute": (
        {"attributes": [Attribute("user", "=", ("3",))]},
        lambda row: "user=3" in row["attributes"],
    ),
    "rare": (
        {"attributes": [Attribute("order", "=", ("41",))]},
        lambda row: "order=41" in row["attributes"],
    ),
    "two attributes": (
        {"attributes": [Attribute("order", "=", ("41",)), Attribute("user", "=", ("6",))]},
        lambda row: "order=41" in row["attributes"],
    ),
    "key": ({"attributes": [Attribute("user")]}, lambda row: row["attributes"]),
    "resource": (
        {"attributes": [Attribute("host.name", "=", ("db-1",))]},
        lambda row: row["host"] == "db-1",
    ),
    "duration": (
        {"min_span_ns": MS, "max_span_ns": 2 * MS},
        lambda row: MS <= _lasts(row) <= 2 * MS,
    ),
    "one span meets all": (
        {"service": "api", "error": True},
        lambda row: row["service"] == "api" and row["error"],
    ),
    "time": (
        {"since_ns": START_NS + 500 * MS, "until_ns": START_NS + 900 * MS},
        lambda row: 500 * MS <= row["start_ns"] - START_NS <= 900 * MS,
    ),
    "id": ({"trace_id": trace_id(ROWS[0])}, lambda row: trace_id(row) == trace_id(ROWS[0])),
    "violations": ({"violations": True}, lambda row: row["host"] == "db-1"),
}


@pytest.mark.parametrize("by", SEARCHES)
def test_search_finds_exactly_the_matching_traces(filled, by):
    conditions, matches = SEARCHES[by]
    expected = sorted({f"{trace_id(row):032x}" for row in ROWS if matches(row)})
    page = filled.search(Query(**conditions, limit=1000))
    assert expected
    assert sorted(row["trace_id"] for row in page["traces"]) == expected
    assert not page["more"]


def test_pages_neither_skip_nor_repeat(filled):
    whole = filled.search(Query(limit=1000))["traces"]
    pages = [filled.search(Query(offset=n, limit=30)) for n in range(0, len(whole), 30)]
    assert [row for page in pages for row in page["traces"]] == whole
    assert [page["more"] for page in pages] == [True] * (len(pages) - 1) + [False]


def test_a_row_describes_the_whole_trace(filled):
    wanted = next(trace_id(row) for row in ROWS if row["host"] == "db-1")
    root, *rest = spans = [row for row in ROWS if trace_id(row) == wanted]
    assert filled.search(Query(trace_id=wanted, service="db"))["traces"] == [
        {
            "trace_id": f"{wanted:032x}",
            "service": "web",
            "name": root["name"],
            "start_ms": root["start_ns"] / 1e6,
            "duration_ns": 30 * MS,
            "spans": len(spans),
            "errors": sum(row["error"] for row in rest),
            "violations": sum(row["host"] == "db-1" for row in rest),
            "services": sorted({row["service"] for row in spans}),
            "match": None,
        }
    ]


def test_facets_list_each_services_operations(filled):
    assert filled.facets()["services"] == {
        "api": ["work"],
        "db": ["work"],
        "queue": ["work"],
        "web": ["GET /0", "GET /1", "GET /2", "work"],
    }


def test_select_compares_large_ids_exactly_and_keeps_bytes(filled):
    row = next(row for row in ROWS if row["span_id"] >= 2**63 and row["extra"])
    sql = "SELECT DISTINCT extra FROM spans WHERE span_id IN ({}) AND host = $host"
    assert filled.select(sql.format(row["span_id"]), {"host": row["host"]}).to_pylist() == [
        {"extra": row["extra"]}
    ]
    assert not len(filled.select(sql.format(row["span_id"] - 1), {"host": row["host"]}))


def test_an_empty_store_answers(store):
    assert verdict(store)["spans"] == 0
    assert store.search(Query(violations=True)) == {"traces": [], "more": False}
    assert store.facets() == {"services": {}}
    assert store.health()["problems"] == []
    assert eventually(store.lead)


def test_users_text_stays_text(store):
    rows = [
        span(number, 1, text, attributes={text: text}, name=text, service=text)
        for number, text in enumerate(AWKWARD, 1)
    ]
    store.append(table(rows))
    for number, text in enumerate(AWKWARD, 1):
        query = Query(
            service=text, operation=text, hosts=[text], attributes=[Attribute(text, "=", (text,))]
        )
        assert [int(row["trace_id"], 16) for row in store.search(query)["traces"]] == [number]
    assert store.search(Query(service="' OR '' = '"))["traces"] == []
    assert verdict(store)["hosts"].keys() == set(AWKWARD)


def test_state_is_kept_by_name(store):
    assert store.load("../alerts") is None
    for data in (b"\xff\x00first", b"", b"\xfe" * 100_000):
        store.save("../alerts", data)
        assert store.load("../alerts") == data
    assert store.load("alerts") is None


def test_exports_are_evidence(store):
    export = Probe("web-1", 1, START_NS, START_NS + MS, START_NS - 9 * MS, START_NS - 8 * MS)
    store.append(SCHEMA.empty_table(), [export._replace(arrived_ns=store.now_ns())])
    assert len(store.evidence().witnesses) == 2


def test_the_latest_to_arrive_come_first(live):
    for number in (3, 1, 2):
        live.append(table([span(number, 1, at_ns=number * MS)]))
    assert [int(row["trace_id"], 16) for row in live.search(Query())["traces"]] == [2, 1, 3]


def test_each_span_arrives_once_whatever_is_sent_again(live):
    live.append(table(ROWS[:100]))
    between_ns = live.now_ns()
    live.append(table(ROWS[50:] + ROWS[-5:]))
    until_ns = live.now_ns()
    eventually(lambda: live.settled_ns() >= until_ns)
    first, second = (
        rows_of(pa.concat_tables(live.arrived_between(*times)))
        for times in ((0, between_ns), (between_ns, until_ns))
    )
    assert (first, second) == (rows_of(table(ROWS[:100])), rows_of(table(ROWS[100:])))
    later = live.select("SELECT DISTINCT span_id FROM spans", after_ns=between_ns)
    assert {row["span_id"] for row in ROWS[100:]} <= set(later["span_id"].to_pylist())
    assert ROWS[0]["span_id"] not in later["span_id"].to_pylist()


def test_threads_may_append_and_read_at_once(live):
    def work(batch):
        live.append(batch)
        row = batch[:1].to_pylist()[0]
        assert row["span_id"] in live.trace(trace_id(row))["span_id"].to_pylist()
        live.maintain()
        assert verdict(live)["spans"] >= len(set(batch["span_id"].to_pylist()))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, scattered(ROWS, seed=3, batches=8)))
    assert verdict(live) == verdict(in_memory(ROWS))
    assert everything(live) == rows_of(table(ROWS))


def _rows(refused):
    return {reason: rows.tolist() for reason, rows in refused.items()}


def test_hosts_past_the_limit_are_refused_and_the_known_go_on(live):
    many = table([span(1, 1)]).take([0] * (limits.MAX_HOSTS + 3))
    for name, values in {"host": "host-{}".format, "trace_lo": int}.items():
        column = pa.array(map(values, range(len(many))), SCHEMA.field(name).type)
        many = many.set_column(SCHEMA.get_field_index(name), name, column)
    assert _rows(live.append(many)) == {limits.TOO_MANY_HOSTS: [10_000, 10_001, 10_002]}
    phone = span(1, 3, "phone", host_source=HostSource.DEVICE)
    refused = live.append(table([span(1, 2, "host-0"), phone, span(1, 4, "another")]))
    assert _rows(refused) == {limits.TOO_MANY_HOSTS: [2]}
    assert sorted(live.trace(1)["span_id"].to_pylist()) == [1, 2, 3]


def test_a_trace_past_the_limit_takes_no_more_spans(live):
    huge = table([span(7, 1)]).take([0] * limits.MAX_TRACE_SPANS)
    ids = pa.array(range(1, len(huge) + 1), pa.uint64())
    assert not live.append(huge.set_column(SCHEMA.get_field_index("span_id"), "span_id", ids))
    live.evidence()

    def refused():
        live.maintain()
        return live.append(table([span(7, 1), span(8, 1)]))

    assert _rows(eventually(refused)) == {limits.TOO_MANY_SPANS: [0]}
    assert len(live.trace(8)) == 1
