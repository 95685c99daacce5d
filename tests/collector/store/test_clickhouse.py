"""What only a shared store has to get right. ClickHouse's engine runs here as chDB."""

import time
from contextlib import ExitStack, closing

import pytest

from causaltrace_collector.store.clickhouse import ClickHouseStore, folding
from causaltrace_collector.store.clickhouse.peers import GONE_AFTER_NS, Peers
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.protocol import CannotOpen, Query, Unavailable
from tests.collector.served import command
from tests.collector.store.spans import (
    DAY,
    SECOND,
    everything,
    in_memory,
    rows_of,
    scattered,
    table,
    traffic,
    verdict,
)
from tests.programs import eventually, free_port

ROWS = traffic(seed=11, traces=30)


@pytest.fixture
def url(new_database):
    return new_database()


@pytest.fixture
def connect(url):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(ClickHouseStore(url, **options)))


def test_collectors_that_share_a_trace_agree_with_one_that_had_it_all(connect, monkeypatch):
    monkeypatch.setattr(folding, "FOLD_SPANS", 60)
    stores = [connect(), connect()]
    for number, batch in enumerate(scattered(ROWS, seed=1, batches=5)):
        stores[number % 2].append(batch)
        if number == 1:
            stores[0].save_checkpoint(stores[0]._catch_up())
    expected = verdict(in_memory(ROWS))
    assert [verdict(store) for store in stores] == [expected, expected]


def test_a_new_collector_takes_over_the_leaders_evidence(connect, monkeypatch):
    leader = connect()
    leader.append(table(ROWS))
    eventually(leader.lead)
    leader.maintain()
    monkeypatch.setattr(folding, "gather", None)
    assert verdict(connect()) == verdict(in_memory(ROWS))


@pytest.mark.parametrize("landed", [False, True])
def test_an_append_cut_off_at_its_commit_is_counted_once_when_resent(connect, monkeypatch, landed):
    store, other = connect(), connect()
    insert = store.connection.insert

    def cut_off(name, rows, large=False):
        if name != "appends" or landed:
            insert(name, rows, large)
        if name == "appends":
            raise Unavailable("the connection broke")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(store.connection, "insert", cut_off) or store.append(table(ROWS[:100]))
    store.append(table(ROWS[100:]))
    assert verdict(other)["spans"] == len(ROWS if landed else ROWS[100:])
    other.append(table(ROWS[:100]))
    assert verdict(other) == verdict(in_memory(ROWS))
    assert everything(other) == rows_of(table(ROWS))


def test_one_collector_leads_and_another_takes_over_when_it_leaves(connect):
    first, second = connect(), connect()
    eventually(lambda: first.lead() or second.lead())
    leader, follower = (first, second) if first.lead() else (second, first)
    until_ns = leader.now_ns()
    eventually(lambda: follower.lead() or follower.settled_ns() > until_ns)
    assert not follower.lead()
    leader.close()
    eventually(follower.lead)


def test_a_leader_that_stalls_has_stopped_leading_before_it_is_replaced(connect, monkeypatch):
    store = connect()
    store.close()
    connection, now_ns = store.connection, time.time_ns() + 60 * SECOND
    monkeypatch.setattr(connection, "now_ns", lambda: now_ns)
    first, second = (Peers(connection, lambda: now_ns) for _ in range(2))
    first.beat(0)
    leaders = []
    for tick in range(30):
        now_ns += SECOND
        second.beat(0)
        if not 3 <= tick < 5 + GONE_AFTER_NS // SECOND:
            first.beat(0)
        leaders.append("1" * first.leading() + "2" * second.leading())
    assert list(dict.fromkeys(leaders)) == ["", "1", "2"]
    assert set(leaders[leaders.index("2") :]) == {"2"}


def test_spans_past_the_retention_are_gone_and_the_ttl_deletes_them(connect):
    connect(retention_ns=DAY).append(table(ROWS))
    store = connect(retention_ns=SECOND)

    def deleted():
        store.connection.command("OPTIMIZE TABLE span_rows FINAL")
        return not len(store.connection.query("SELECT 1 FROM span_rows LIMIT 1"))

    eventually(deleted)
    assert (verdict(store)["spans"], store.search(Query())["traces"]) == (0, [])


def test_a_newer_format_and_a_foreign_database_are_refused(connect):
    connection = connect().connection
    connection.command("ALTER TABLE span_rows MODIFY COMMENT 'causaltrace 2 60'")
    with pytest.raises(CannotOpen, match=r"format 2.*upgrade"):
        connect()
    connection.command("ALTER TABLE span_rows MODIFY COMMENT ''")
    with pytest.raises(CannotOpen, match="holds other tables"):
        connect()


def test_no_server_is_a_clear_error_that_keeps_the_password():
    with pytest.raises(CannotOpen, match="ClickHouse failed") as refusal:
        ClickHouseStore(f"http://ann:hunter2@127.0.0.1:{free_port()}/traces")
    assert "hunter2" not in str(refusal.value)


def test_migrate_copies_spans_evidence_and_state_once(tmp_path, url, connect):
    *earlier, last = scattered(ROWS, seed=2, batches=3)
    with closing(EmbeddedStore(tmp_path)) as source:
        for batch in earlier:
            source.append(batch)
        source.save("alerts", b"firing")
        before = verdict(source), source.search(Query(violations=True)), source.facets()
    done = command("migrate", tmp_path, "--clickhouse", url)
    assert f"Copied {before[0]['spans']} spans" in done.stdout, done.stderr
    again = command("migrate", tmp_path, "--clickhouse", url)
    assert (again.returncode, "already in use" in again.stderr) == (2, True)
    target = connect()
    assert (verdict(target), target.search(Query(violations=True)), target.facets()) == before
    assert target.load("alerts") == b"firing"
    target.append(last)
    assert verdict(target) == verdict(in_memory(ROWS))
    assert everything(target) == rows_of(table(ROWS))
