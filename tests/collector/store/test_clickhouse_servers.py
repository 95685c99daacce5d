"""ClickHouse as it is deployed: replicated, lagging, slow to take small inserts, old or hung."""

import itertools
import re
import time
from contextlib import closing

import msgspec
import psutil
import pytest
from clickhouse_connect.driver.httpclient import HttpClient

from causaltrace_collector import budget
from causaltrace_collector.budget import Budget, NeverFits
from causaltrace_collector.store.clickhouse import (
    ClickHouseStore,
    connection,
    creation,
    deadlines,
    folding,
    replicas,
)
from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.peers import Peers
from causaltrace_collector.store.clickhouse.schema import TABLES
from causaltrace_collector.store.clickhouse.store import CHECKPOINT
from causaltrace_collector.store.protocol import CannotOpen, Query, Unavailable
from tests.collector.served import PROTOBUF, calls, command, protobuf, serving
from tests.collector.store.chdb_front import clickhouse
from tests.collector.store.spans import (
    SECOND,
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

ROWS = traffic(seed=12, traces=30)


@pytest.fixture
def store(new_database):
    with closing(ClickHouseStore(new_database())) as store:
        yield store


def test_replicas_that_lag_hide_no_violation(new_database):
    with closing(ClickHouseStore(new_database("lagging"))) as store:
        for batch in scattered(ROWS, seed=1, batches=3):
            store.append(batch)
            store.evidence()
        eventually(lambda: verdict(store)["spans"] == len(ROWS))
        assert verdict(store) == verdict(in_memory(ROWS))


def hide(store, name, condition):
    """Take rows away, as if they had not reached this replica. Returns what brings them."""
    rows = store.connection.query(f"SELECT * FROM {name} WHERE {condition}")
    store.connection.command(
        f"ALTER TABLE {name} DELETE WHERE {condition} SETTINGS mutations_sync = 1"
    )
    return lambda: store.connection.insert(name, rows)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(replicas, "PATIENCE_S", 0)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("which", [">", "<"], ids=["new spans", "earlier spans"])
def test_folds_and_reads_wait_for_what_they_cannot_see_and_say_so(store, which):
    store.append(table(ROWS[::2]))
    store.evidence()
    between_ns = store.now_ns()
    store.append(table(ROWS[1::2]))
    bring = hide(store, "span_rows", f"host = 'db-1' AND arrived_ns {which} {between_ns}")
    for read in (
        store.evidence,
        lambda: store.trace(trace_id(ROWS[0])),
        lambda: store.search(Query()),
        lambda: store.select("SELECT count(*) FROM spans"),
        lambda: everything(store),
    ):
        with pytest.raises(Unavailable, match="a replica lags"):
            read()
    bring()
    assert verdict(store) == verdict(in_memory(ROWS))


def test_indexes_that_lag_hide_no_span_and_no_link(store):
    linking = [row for row in ROWS if row["link_span_id"]]
    others = [row for row in ROWS if not row["link_span_id"]]
    store.append(table(linking + others[1::2]))
    store.evidence()
    for name in "traces", "links":
        hide(store, name, "true")
    store.append(table(others[::2]))
    whole, trace = in_memory(ROWS), trace_id(ROWS[0])
    assert verdict(store) == verdict(whole)
    assert rows_of(store.trace(trace)) == rows_of(whole.trace(trace))


@pytest.mark.parametrize("options", ["", "?cluster=one"])
def test_index_entries_that_never_came_are_put_back(new_database, monkeypatch, options):
    with closing(ClickHouseStore(new_database() + options)) as store:
        store.indexes._replicated = True
        store.append(table(ROWS))
        store.evidence()
        names = ["violated", *(each.name for each in TABLES if each.view)]

        def entries():
            tables = (
                store.connection.query(f"SELECT DISTINCT * FROM {name} ORDER BY ALL")
                for name in names
            )
            return [rows.to_pylist() for rows in tables]

        before = entries()
        for name, some in zip(names, ["trace_lo % 2"] * 3 + ["service = 'db'"], strict=True):
            hide(store, creation.stored_name(name, store.connection.cluster), some)
        assert entries() != before
        monkeypatch.setattr(replicas, "LONGEST_LAG_NS", 0)
        monkeypatch.setattr(store, "lead", lambda: True)
        store.indexes._done_slot = store._previous.slot - 1
        store.maintain()
        assert (entries(), store.health()["problems"]) == (before, [])


@pytest.mark.usefixtures("impatient")
def test_a_search_for_violations_waits_for_their_index(store):
    store.append(table(ROWS))
    found = store.search(Query(violations=True))
    bring = hide(store, "violated", "trace_lo % 2")
    with pytest.raises(Unavailable, match="a replica lags"):
        store.search(Query(violations=True))
    bring()
    assert store.search(Query(violations=True)) == found


def test_neither_a_fold_nor_forwarding_passes_an_append_that_it_cannot_see(store):
    store.append(table(ROWS[:50]))
    bring = hide(store, "appends", "true")
    store.append(table(ROWS[50:]))
    until_ns = store.now_ns()
    eventually(lambda: store._peers.settled.until_ns > until_ns)
    assert (verdict(store)["spans"], store.settled_ns()) == (0, 0)
    bring()
    assert store.settled_ns() > until_ns
    assert verdict(store) == verdict(in_memory(ROWS))


def test_a_replica_that_lags_does_not_set_the_saved_state_back(store):
    for data in b"earlier", b"later":
        store.save("forward", data)
    hide(store, "state", "data = 'later'")
    assert store.load("forward") == b"later"


def test_more_traces_are_read_at_once_than_a_statement_could_name(store):
    store.append(table(ROWS))
    unknown = range(2**128 - 50_000, 2**128)
    assert len(store.traces([*unknown, *{trace_id(row) for row in ROWS}])) == len(ROWS)


def later(store, monkeypatch):
    """The store's problems once nothing is awaited any more."""
    monkeypatch.setattr(replicas, "LONGEST_LAG_NS", -20 * SECOND)
    store.evidence()
    store._tended_ns = store._counted_ns = 0
    store.maintain()
    return " ".join(store.health()["problems"])


def test_what_is_lost_for_good_is_named_with_its_size_and_the_rest_analysed(store, monkeypatch):
    # The first is lost whole, the second loses only its commit, and nothing follows the last.
    for rows in ROWS[:10], ROWS[10:30], ROWS[30:-5], ROWS[-5:]:
        store.append(table(rows))
    kept = [row for row in ROWS[10:-5] if row["host"] != "db-1"]
    hide(store, "appends", "span_count IN (10, 20, 5)")
    hide(store, "span_rows", f"span_id NOT IN {[row['span_id'] for row in kept]}")
    eventually(lambda: [last.span_count for last in store._peers.settled.written] == [5])
    problems = later(store, monkeypatch)
    assert re.match(rf"{len(ROWS) - len(kept)} acknowledged spans, .* without them\.$", problems)
    assert verdict(store) == verdict(in_memory(kept))
    assert folding.Checkpoint.from_bytes(store._folded.to_bytes()).ledger == store._folded.ledger


def test_spans_that_vanish_after_their_fold_are_named_until_they_are_back(store, monkeypatch):
    store.append(table(ROWS))
    store.evidence()
    bring = hide(store, "span_rows", "host = 'db-1'")
    count = sum(row["host"] == "db-1" for row in ROWS)
    assert re.match(rf"{count} acknowledged spans, .* missing from it", later(store, monkeypatch))
    bring()
    assert not later(store, monkeypatch)


def test_a_trace_that_cannot_fit_is_refused_before_it_is_fetched(store, monkeypatch):
    store.append(table(span(1, n, attributes={"prompt": "x" * 10**6}) for n in range(1, 31)))
    fetched, query = [], store.connection.query
    monkeypatch.setattr(
        store.connection, "query", lambda *asked: fetched.append(query(*asked)) or fetched[-1]
    )
    with Budget(0).account(), pytest.raises(NeverFits):
        store.trace(1)
    assert sum(rows.nbytes for rows in fetched) < 10**6
    assert len(store.trace(1)) == 30


def test_a_fold_that_is_too_large_is_made_some_appends_at_a_time(store, monkeypatch):
    monkeypatch.setattr(budget, "PART_BYTES", 1_000)
    for rows in ROWS[::2], ROWS[1::2]:
        store.append(table(rows))
    assert verdict(store) == verdict(in_memory(ROWS))
    assert len(store._folded.ledger.violated) == 2


def test_on_replicas_a_silent_collector_may_still_be_writing(store, monkeypatch):
    store.close()
    now_ns = began_ns = time.time_ns() + 60 * SECOND
    monkeypatch.setattr(store.connection, "now_ns", lambda: now_ns)
    silent, other = (Peers(store.connection, lambda: now_ns, 100 * SECOND) for _ in range(2))
    silent.beat(now_ns)
    for waiting in True, False:
        now_ns += 60 * SECOND
        other.beat(now_ns)
        assert (other.settled.until_ns <= began_ns) == waiting


def test_a_cluster_with_replicas_gets_replicated_tables(new_database, monkeypatch):
    sent, send = [], Connection.command
    monkeypatch.setattr(Connection, "command", lambda *call: sent.append(call[1]) or send(*call))
    with closing(ClickHouseStore(f"{new_database()}?cluster=two")) as store:
        assert store.connection._client.get_client_setting("load_balancing") == "in_order"
    engines = [sql.split("ENGINE = ")[1] for sql in sent if "MergeTree" in sql]
    assert [engine.startswith("Replicated") for engine in engines] == [True] * len(TABLES)


def test_plain_tables_on_replicas_are_refused_until_they_are_gathered(new_database, monkeypatch):
    old, new = (f"{new_database()}?cluster=two" for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(creation, "_replicated", lambda *_: False)
        with closing(ClickHouseStore(old)) as store:
            store.append(table(ROWS))
            store.save("alerts", b"firing")
            name = store.connection.database
    with pytest.raises(CannotOpen, match=f"not replicated.*migrate --from-database {name} "):
        ClickHouseStore(old)
    done = command("migrate", "--from-database", name, "--clickhouse", new)
    assert done.returncode == 0, done.stderr
    # The front made the new tables plain as well.
    monkeypatch.setattr(creation, "_replicated", lambda *_: False)
    with closing(ClickHouseStore(new)) as store:
        assert (verdict(store), store.load("alerts")) == (verdict(in_memory(ROWS)), b"firing")
        assert everything(store) == rows_of(table(ROWS))
        assert store.search(Query(violations=True))["traces"]


@pytest.mark.parametrize("cluster", [None, "one"])
def test_tables_of_the_first_release_open_whole(new_database, cluster):
    url = new_database() + (f"?cluster={cluster}" if cluster else "")
    with closing(ClickHouseStore(url)) as store:
        store.append(table(ROWS[:50]))
        folded = store._catch_up()
        saved = folded.ledger.position, folded.evidence.to_bytes(), [], folded.appends
        store._save(CHECKPOINT, folded.appends, msgspec.msgpack.encode(saved))
        for each in TABLES:
            names = {each.name, creation.stored_name(each.name, cluster)}
            for name, column in itertools.product(names, each.added):
                store.connection.command(f"ALTER TABLE {name} DROP COLUMN {column.split()[0]}")
    with closing(ClickHouseStore(url)) as store:
        store.append(table(ROWS[50:]))
        assert verdict(store) == verdict(in_memory(ROWS))


def test_only_a_small_append_waits_for_others(store, monkeypatch):
    held, insert = [], HttpClient.insert_arrow

    def noted(client, name, rows, settings):
        if name != "collectors":
            held.append(bool(settings.get("async_insert")))
        return insert(client, name, rows, settings=settings)

    monkeypatch.setattr(HttpClient, "insert_arrow", noted)
    store.append(table(ROWS[:5]))
    store.append(table(ROWS * 20))
    assert held == [True, True, False, False]


def test_an_old_server_is_refused_with_the_version_needed(new_database, monkeypatch):
    monkeypatch.setattr(connection, "LOWEST_VERSION", "99.1")
    with pytest.raises(CannotOpen, match=r"this is ClickHouse 2\d.* needs 99\.1 or later"):
        ClickHouseStore(new_database())


def test_a_slow_call_to_a_live_server_is_waited_for_up_to_its_limit(monkeypatch):
    monkeypatch.setattr(deadlines, "TICK_S", 0.1)
    bounded = deadlines.Deadlines(ping=lambda: None)
    assert bounded.call(lambda: time.sleep(1) or "done", limit_s=60) == "done"
    with pytest.raises(Unavailable, match=r"more than 0\.2 s"):
        bounded.call(lambda: time.sleep(60), limit_s=0.2)


@pytest.mark.usefixtures("new_database")
def test_a_hung_server_hangs_neither_senders_nor_readers_nor_the_exit(tmp_path):
    body = protobuf(calls("web-1", "db-1"))
    with (
        clickhouse(tmp_path) as own_database,
        serving("collector", "--clickhouse", own_database()) as served,
    ):
        (engine,) = (c for c in psutil.Process().children() if str(tmp_path) in c.cmdline())

        def send():
            # Far less than the client's own five minutes, and far more than a loaded machine needs.
            return served.http.post("/v1/traces", content=body, headers=PROTOBUF, timeout=45)

        try:
            engine.suspend()
            assert send().status_code == 503
            served.http.get("/metrics", timeout=45)
            engine.resume()
            eventually(lambda: send().is_success)
            engine.suspend()
            served.process.terminate()
            served.process.wait(45)
        finally:
            engine.resume()
