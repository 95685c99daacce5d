"""The embedded store under crashes, damage, full disks and the passing of time."""

import errno
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from causaltrace_collector import budget
from causaltrace_collector.analysis.evidence import Evidence, Probe
from causaltrace_collector.store import embedded, filters, fold, index
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.protocol import CannotOpen, Query, Unavailable
from tests.collector.store.spans import (
    DAY,
    SECOND,
    START_NS,
    Time,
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
from tests.snippets import snippets

ROWS = traffic(seed=4, traces=30)
MINUTE = 60 * SECOND


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def opened(data, **options):
    return closing(EmbeddedStore(data, **options))


def crashed(data):
    """A copy of the folder as a crash would leave it now."""
    copy = data.with_name(f"crashed-{random.getrandbits(64)}")
    return shutil.copytree(data, copy, ignore=shutil.ignore_patterns("lock"))


def fill(data, batches):
    """One segment for each batch."""
    for batch in batches:
        with opened(data) as store:
            store.append(batch)


def files(data, folder="spans"):
    return sorted((data / folder).iterdir())


def damage(path, at=0.5):
    content = bytearray(path.read_bytes())
    place = int(len(content) * at)
    content[place : place + 40] = bytes(byte ^ 0xFF for byte in content[place : place + 40])
    path.write_bytes(content)


def losses(store):
    problems = " ".join(store.health()["problems"])
    return [int(count) for count in re.findall(r"(\d+) acknowledged spans are lost", problems)]


def holds_exactly(store, rows):
    assert everything(store) == rows_of(table(rows))
    assert verdict(store) == verdict(in_memory(rows))
    return True


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_folds_restarts_and_crashes_gives_one_result(data, monkeypatch, seed):
    monkeypatch.setattr(index, "RUN_ENTRIES", 30)
    monkeypatch.setattr(budget, "PART_BYTES", 30 * fold.WORK_BYTES_PER_SPAN)
    chance, rows = random.Random(seed), traffic(seed, traces=20)
    store = EmbeddedStore(data)
    for batch in scattered(rows, seed, batches=8):
        store.append(batch)
        if (action := chance.choice(["wait", "fold", "restart", "crash"])) == "fold":
            store.evidence()
        elif action != "wait":
            data = crashed(data) if action == "crash" else data
            store.close()
            store = EmbeddedStore(data)
    with closing(store):
        assert holds_exactly(store, rows)


def test_a_crash_at_any_step_of_writing_and_merging_loses_nothing(data, monkeypatch):
    time, rows, copies = Time(), ROWS[:64], []

    def then_crash(step):
        def run(*arguments, **options):
            step(*arguments, **options)
            copies.append(crashed(data))

        return run

    with opened(data, clock=time.clock()) as store:
        for start in range(7):
            store.append(table(rows[start::8]))
            time.run(store, 11 * MINUTE)
        store.append(table(rows[7::8]), [Probe("web-1", 1, START_NS, time.wall_ns, 0, 0)])
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", then_crash(os.replace))
            patch.setattr(os, "unlink", then_crash(os.unlink))
            time.run(store, 11 * MINUTE)
        witnesses, expected = len(store.evidence().witnesses), verdict(store)
    assert len(files(data)) == 1
    assert len(copies) > 10
    for copy in copies:
        with opened(copy, clock=time.clock()) as store:
            assert everything(store) == rows_of(table(rows))
            assert (len(store.evidence().witnesses), verdict(store)) == (witnesses, expected)
            assert store.health()["problems"] == []


def test_append_returns_only_after_a_sync(data, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    monkeypatch.setattr("sys.platform", "linux")
    with opened(data) as store:
        store.append(table(ROWS))
        log, folder = files(data, "log")[0].stat(), (data / "log").stat()
        assert [(one.st_ino, one.st_size) for one in synced[-2:]] == [
            (log.st_ino, log.st_size),
            (folder.st_ino, folder.st_size),
        ]


def test_spans_that_come_hours_late_still_join_their_traces(data):
    time = Time()
    with opened(data, clock=time.clock()) as store:
        for batch in scattered(ROWS, seed=5, batches=3):
            time.run(store, 300 * MINUTE)
            store.append(batch)
        found, expected = verdict(store), verdict(in_memory(ROWS))
    for fact in ("spans", "traces", "orphans", "violation_count", "violations"):
        assert found[fact] == expected[fact]


@pytest.mark.parametrize("kept_bytes", [1, 30, 500])
def test_a_torn_last_record_is_no_damage(data, kept_bytes):
    with opened(data) as store:
        store.append(table(ROWS[:50]))
        whole, receipts = files(data, "log")[0].stat().st_size, (data / "receipts").read_bytes()
        store.append(table(ROWS[50:]))
        copy = crashed(data)
    (copy / "receipts").write_bytes(receipts)
    os.truncate(files(copy, "log")[0], whole + kept_bytes)
    with opened(copy) as store:
        assert holds_exactly(store, ROWS[:50])
        assert store.health()["problems"] == []


@pytest.mark.parametrize("at", [0, 0.2])
def test_a_damaged_log_is_named_and_its_sound_records_are_kept(data, at):
    with opened(data) as store:
        store.append(table(ROWS[:100]))
        store.append(table(ROWS[100:]))
        copy = crashed(data)
    damage(log := files(copy, "log")[0], at)
    with opened(copy) as store:
        assert holds_exactly(store, ROWS[100:])
        assert log.name in store.health()["problems"][0]
        assert losses(store) == [100]


@pytest.mark.parametrize("kept_bytes", [0, 30, None])
def test_a_log_that_was_cut_short_or_deleted_is_named_with_its_size(data, kept_bytes):
    with opened(data) as store:
        store.append(table(ROWS[:50]))
        whole = files(data, "log")[0].stat().st_size
        store.append(table(ROWS[50:80]))
        copy = crashed(data)
    [log] = files(copy, "log")
    log.unlink() if kept_bytes is None else os.truncate(log, whole + kept_bytes)
    for _ in range(2):
        with opened(copy) as store:
            assert losses(store) == [80 if kept_bytes is None else 30]
    files(copy, "damaged")[0].unlink()
    with opened(copy) as store:
        assert store.health()["problems"] == []


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("victims", [[0], [1], [2], [0, 1, 2]])
def test_a_deleted_segment_is_named_with_its_size(data, victims, running):
    def delete():
        for victim in victims:
            segments[victim].unlink()

    fill(data, [table(ROWS[:10]), table(ROWS[10:30]), table(ROWS[30:60])])
    segments, sizes = files(data), [(10, 20, 30)[victim] for victim in victims]
    if running:
        with opened(data) as store:
            store.maintain()
            delete()
            store.maintain()
            assert losses(store) == sizes
    else:
        delete()
    with opened(data) as store:
        assert (losses(store), len(everything(store))) == (sizes, 60 - sum(sizes))


def test_a_deleted_checkpoint_is_named(data):
    fill(data, [table(ROWS)])
    (data / "checkpoint").unlink()
    with opened(data) as store:
        assert holds_exactly(store, ROWS)
        assert "checkpoint is lost" in store.health()["problems"][0]


FINDERS = {
    "upkeep": lambda store: store.maintain(),
    "a trace": lambda store: store.trace(trace_id(ROWS[0])),
    "a search": lambda store: store.search(Query(limit=1000)),
    "a fold": lambda store: (store.append(table(ROWS[1::3])), store.evidence()),
}


@pytest.mark.parametrize("finder", FINDERS)
@pytest.mark.parametrize("at", [0.001, 0.999])
def test_a_damaged_segment_is_set_aside_and_named_and_the_rest_serves(data, finder, at):
    fill(data, [table(ROWS[::3]), table(ROWS[1::3])])
    damage(segment := files(data)[0], at)
    with opened(data) as store:
        FINDERS[finder](store)
        assert segment.name in store.health()["problems"][0]
        assert everything(store) == rows_of(table(ROWS[1::3]))
        assert losses(store) == [len(ROWS[::3])]
    assert (data / "damaged" / segment.name).exists()


@pytest.mark.parametrize("victim", ["checkpoint", "index/*.index"])
def test_what_is_derived_from_the_spans_is_rebuilt(data, monkeypatch, victim):
    monkeypatch.setattr(index, "RUN_ENTRIES", 10)
    *earlier, last = scattered(ROWS, seed=6, batches=4)
    fill(data, earlier)
    damage(path := min(data.glob(victim)))
    with opened(data) as store:
        store.append(last)
        assert holds_exactly(store, ROWS)
        assert path.name in store.health()["problems"][0]


def test_damaged_state_is_named_and_not_believed(data):
    with opened(data) as store:
        store.save("alerts", bytes(100))
        damage(files(data, "state")[0])
        assert store.load("alerts") is None
        assert "alerts" in store.health()["problems"][0]


@pytest.mark.parametrize("failing", range(6))
def test_a_failed_sync_is_a_retryable_refusal_that_loses_nothing(data, monkeypatch, failing):
    monkeypatch.setattr(embedded, "SEGMENT_BYTES", 1)
    monkeypatch.setattr("sys.platform", "linux")
    calls, sync = itertools.count(), os.fsync

    def sync_or_fail(descriptor):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with opened(data) as store:
        store.append(table(ROWS[:50]))
        monkeypatch.setattr(os, "fsync", sync_or_fail)
        with pytest.raises(Unavailable, match="No space left"):
            store.append(table(ROWS[50:]))
        assert "No space left" in store.health()["problems"][0]
        store.append(table(ROWS[50:]))
        assert store.health()["problems"] == []
        assert holds_exactly(store, ROWS)
        store.maintain()
        with opened(crashed(data)) as reopened:
            assert holds_exactly(reopened, ROWS)


def test_the_most_extreme_times_that_a_reader_gives_do_not_disturb_the_rest(data):
    most_ns = 4 * 10**18 - 1
    sent = {"send_process": 1, "send_wall_ns": most_ns, "send_anchor_ns": 2 * most_ns}
    received = {"cause_process": 1, "recv_wall_ns": -most_ns, "recv_anchor_ns": -2 * most_ns}
    extreme = [
        span(9, 1, "far-1", **sent) | {"start_ns": 2**62 - 2, "end_ns": 2**62 - 2},
        span(9, 2, "far-2", parent_id=1, **received) | {"start_ns": 1, "end_ns": 1},
    ]
    with opened(data) as store:
        store.append(table(ROWS + extreme))
        found, expected = verdict(store), verdict(in_memory(ROWS))
        assert found["violation_count"] == expected["violation_count"] + 1
        assert {host: found["hosts"][host][0] for host in expected["hosts"]} == {
            host: facts[0] for host, facts in expected["hosts"].items()
        }
        assert len(store.trace(9)) == 2


def test_a_second_store_on_the_folder_is_refused(data):
    with opened(data), pytest.raises(CannotOpen, match="another collector"):
        EmbeddedStore(data)
    EmbeddedStore(data).close()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_folder_whose_parent_cannot_be_listed_is_used():
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as parent:
        (data := Path(parent) / "data").mkdir()
        data.chmod(0o777)
        data.parent.chmod(0o111)
        os.seteuid(user or 65534)  # root may list anything
        try:
            with pytest.raises(PermissionError):
                os.listdir(parent)
            Folder(data).release()
        finally:
            os.seteuid(user)
            data.parent.chmod(0o700)
        assert (data / "causaltrace.json").exists()


def test_a_newer_format_is_refused_and_left_alone(data):
    fill(data, [table(ROWS)])
    (data / "causaltrace.json").write_text(json.dumps({"format": 2}))
    before = sorted(data.rglob("*"))
    with pytest.raises(CannotOpen, match=r"format 2.*upgrade"):
        EmbeddedStore(data)
    assert sorted(data.rglob("*")) == before


def test_somebody_elses_folder_is_refused(data):
    (data / "log").mkdir(parents=True)
    (data / "log" / "app.log").write_text("mine")
    with pytest.raises(CannotOpen, match="not a causaltrace store"):
        EmbeddedStore(data)


def test_spans_and_their_evidence_expire_by_age(data):
    time, old, new = Time(), traffic(7, traces=5), traffic(8, traces=5)
    with opened(data, retention_ns=DAY, clock=time.clock()) as store:
        store.append(table(old))
        time.run(store, 11 * MINUTE)
        time.run(store, DAY * 3 // 4)
        store.append(table(new))
        time.run(store, 11 * MINUTE)
    with opened(data, retention_ns=DAY, clock=time.clock()) as store:
        time.run(store, DAY // 5)
        assert verdict(store)["spans"] == len(old + new)
        time.run(store, DAY // 10)
        assert everything(store) == rows_of(table(new))
        assert verdict(store)["spans"] == len(new)
        assert len(files(data)) == 1
        time.run(store, DAY)
        assert (verdict(store)["hosts"], store.facets()["services"], files(data)) == ({}, {}, [])


def test_probes_alone_leave_no_files_and_their_evidence_expires_too(data):
    time, empty = Time(), len(Evidence.empty().to_bytes())
    with opened(data, retention_ns=DAY, clock=time.clock()) as store:
        now_ns = store.now_ns()
        store.append(table([]), [Probe("web-1", 1, now_ns, now_ns, now_ns, now_ns)])
        for _ in range(11):
            time.run(store, DAY // 12)
    assert (files(data), list((data / "log").iterdir())) == ([], [])
    with opened(data, retention_ns=DAY, clock=time.clock()) as store:
        store.maintain()
        assert len(store.evidence().to_bytes()) > empty
        time.run(store, DAY // 4)
        assert len(store.evidence().to_bytes()) == empty


@pytest.mark.parametrize("monotonic_too", [False, True])
def test_a_leap_of_the_collectors_clock_deletes_nothing_early(data, monotonic_too):
    time = Time()
    with opened(data, clock=time.clock()) as store:
        store.append(table(ROWS[:50]))
        time.run(store, 11 * MINUTE)
        time.wall_ns += 365 * DAY
        time.monotonic_ns += 365 * DAY * monotonic_too
        store.append(table(ROWS[50:100]))
        time.run(store, 11 * MINUTE)
    time.wall_ns += 365 * DAY
    with opened(data, clock=time.clock()) as store:
        time.run(store, 11 * MINUTE)
        time.wall_ns = START_NS
        between_ns = store.settled_ns()
        store.append(table(ROWS[100:]))
        time.run(store, 11 * MINUTE)
        assert everything(store) == rows_of(table(ROWS))
        assert verdict(store)["spans"] == len(ROWS)
        assert sum(map(len, store.arrived_between(between_ns, store.now_ns()))) == len(ROWS[100:])
        time.run(store, 7 * DAY + 11 * MINUTE)
        assert everything(store) == []


@pytest.mark.parametrize(("lasts_ns", "followed"), [(3 * SECOND, False), (30 * MINUTE, True)])
def test_the_stores_time_follows_a_leap_ahead_only_if_it_lasts(data, lasts_ns, followed):
    time = Time()
    with opened(data, clock=time.clock()) as store:
        time.wall_ns += 60 * MINUTE
        time.run(store, lasts_ns, SECOND)
        store.append(table(ROWS))
        time.wall_ns -= 60 * MINUTE * (not followed)
    with opened(data, clock=time.clock()) as store:
        assert abs(store.now_ns() - time.wall_ns) < SECOND


def test_the_oldest_spans_go_to_keep_the_size(data):
    batches = [traffic(seed, traces=100) for seed in range(12)]
    with opened(data, max_bytes=300_000) as store:
        for batch in batches:
            store.append(table(batch))
            store.maintain()
        store.maintain()
        assert 100_000 < sum(path.stat().st_size for path in files(data)) <= 300_000
        kept = everything(store)
        assert kept in [
            rows_of(table(itertools.chain(*batches[start:]))) for start in range(1, len(batches))
        ]


def test_a_segment_outlives_its_expiry_while_it_is_being_read(data):
    time = Time()
    with opened(data, retention_ns=DAY, clock=time.clock()) as store:
        store.append(table(ROWS))
        time.run(store, 11 * MINUTE)
        reading = store._snapshot()
        time.run(store, 2 * DAY)
        assert reading.search(Query(limit=1))["traces"]
        with opened(crashed(data), clock=time.clock()) as reopened:
            assert everything(reopened) == []
        del reading
        assert files(data) == []


def test_a_crash_at_any_step_of_expiring_leaves_the_newest_spans(data, monkeypatch):
    time, copies, unlink = Time(), [], os.unlink
    batches = [traffic(seed, traces=2) for seed in range(3)]
    with opened(data, retention_ns=DAY, clock=time.clock()) as store:
        for batch in batches:
            store.append(table(batch))
            time.run(store, 11 * MINUTE)
        with monkeypatch.context() as patch:
            patch.setattr(os, "unlink", lambda path: (unlink(path), copies.append(crashed(data))))
            time.run(store, 2 * DAY)
    found = []
    for copy in copies:
        with opened(copy, clock=time.clock()) as store:
            found.append(everything(store))
            assert store.health()["problems"] == []
    newest = [rows_of(table(itertools.chain(*batches[start:]))) for start in range(4)]
    assert [rows for rows, _ in itertools.groupby(found)] == newest


def test_a_backup_restores_though_segments_were_written_meanwhile(data, tmp_path):
    """The documented order: the log, the checkpoint, then the segments."""
    backup, time = tmp_path / "backup", Time()
    backup.mkdir()
    steps = iter(scattered(ROWS, seed=9, batches=5))
    with opened(data, clock=time.clock()) as store:
        store.append(next(steps))
        time.run(store, 11 * MINUTE)
        store.append(next(steps))
        for name in ("log", "checkpoint", "spans"):
            (shutil.copy if name == "checkpoint" else shutil.copytree)(data / name, backup / name)
            store.append(next(steps))
            if name != "spans":
                time.run(store, 11 * MINUTE)
                saved = everything(store)
        shutil.copy(data / "causaltrace.json", backup)
    with opened(backup, clock=time.clock()) as restored:
        assert holds_exactly(restored, saved)
        assert restored.health()["problems"] == []


@pytest.mark.skipif(sys.platform == "win32", reason="the command is for a POSIX shell")
def test_the_documented_backup_restores(data, tmp_path):
    (command,) = snippets("docs/storage.md", "sh")
    fill(data, [table(ROWS[:50])])
    with opened(data) as store:
        store.append(table(ROWS[50:]))
        store.save("alerts", b"firing")
        places = {"DATA": str(data), "BACKUP": str(tmp_path / "backup")}
        subprocess.run(["sh", "-ec", command], env=os.environ | places, check=True)
    with opened(tmp_path / "backup") as restored:
        assert holds_exactly(restored, ROWS)
        assert restored.load("alerts") == b"firing"
        assert restored.search(Query(service="db", limit=1))["traces"]


def test_the_documented_query_reads_the_segments(data, monkeypatch):
    fill(data, scattered(ROWS, seed=10, batches=2))
    monkeypatch.chdir(data)
    (sql,) = snippets("docs/storage.md", "sql")
    found = {service: rest for service, *rest in duckdb.execute(sql).fetchall()}
    assert found["web"] == [sum(row["service"] == "web" for row in ROWS), 30]


def test_a_search_reads_only_the_segments_that_may_match(data):
    fill(data, [table([span(n, 1, attributes={"order": str(n)})]) for n in (1, 2)])
    with opened(data) as store:
        files(data)[1].write_bytes(b"unreadable")
        assert len(store.search(Query(attributes=[filters.parse("order=1")]))["traces"]) == 1
        assert store.health()["problems"] == []
