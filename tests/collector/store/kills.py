"""Kill real collectors at random moments, and check what the next one finds.

The collectors are the real command, with the timers shortened so that one is nearly always
writing, merging or expiring segments. Each round a sender goes on from where the last was cut off,
resending what was not acknowledged, as exporters do.
"""

import contextlib
import itertools
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter

import httpx

from causaltrace_collector.store.checkpoint import Checkpoint
from causaltrace_collector.store.embedded import EmbeddedStore
from tests.collector.served import MS, Served, call
from tests.programs import eventually, running

HURRIED = """
from unittest.mock import patch
from causaltrace_collector.api.chores import Chore
from causaltrace_collector.cli import main
def hurried(name, do, pause_s=0.01, **more):
    return Chore(name, do, pause_s, **more)
patch("causaltrace_collector.cli.startup.Chore", hurried).start()
patch("causaltrace_collector.store.embedded._FLUSH_EVERY_NS", 0).start()
patch("causaltrace_collector.store.archive._MERGE_AT_LEAST", 3).start()
raise SystemExit(main())
"""
MAX_DISK = 1_000_000


@contextlib.contextmanager
def hurried_collector(data, *flags):
    # It picks its own port. In hundreds of starts, one chosen beforehand is apt to be taken.
    command = sys.executable, "-c", HURRIED, "collector", "--data", data, "--port", 0, *flags
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with running(*command, "--alert-after", "0s", **pipes) as process, process.stdout:
        _, url = process.stdout.readline().split()
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
            yield Served(url, http.base_url.port, process, http)


class Sender:
    """Each batch has the clients of some new calls, and the servers of the calls before."""

    def __init__(self, calls):
        self._calls = calls
        self.batches, self.acknowledged = [], 0
        self._servers, self._waiting = [], None

    def send(self, served):
        if self._waiting is None:
            hosts = itertools.cycle([("api-1", 0), ("api-2", 0), ("db-1", -200 * MS)])
            pairs = [call("web-1", *next(hosts)) for _ in range(self._calls)]
            self._waiting = [client for client, _ in pairs] + self._servers
            self._servers = [server for _, server in pairs]
            self.batches.append({span.id for span in self._waiting})
        served.send(self._waiting)
        self._waiting, self.acknowledged = None, len(self.batches)

    def send_until_cut_off(self, served):
        with contextlib.suppress(httpx.TransportError):
            while True:
                self.send(served)


def check(data, sender, expiring):
    """On a copy, so that the next collector does its own recovery. Returns the batches expired."""
    copy = shutil.copytree(data, data.with_name("copy"))
    with contextlib.closing(EmbeddedStore(copy)) as store:
        counted = sum(store.evidence().roster["span_count"].to_pylist())
        found = store.select("SELECT span_id FROM spans")["span_id"].to_pylist()
        assert store.health()["problems"] == []
    shutil.rmtree(copy)
    stored = set(found)
    assert len(found) == len(stored), "a span is stored twice"
    present = [number for number, batch in enumerate(sender.batches) if batch <= stored]
    assert stored == set().union(*(sender.batches[number] for number in present)), "part of a batch"
    first = present[0] if expiring else 0
    assert set(range(first, sender.acknowledged)) <= set(present), "an acknowledged batch is gone"
    if first:
        assert len(stored) > MAX_DISK // 400, "more has expired than the size required"
    else:
        assert counted == len(stored), "the evidence does not count each span once"
    return first


def kill(process, after_s, watched, changes):
    """After a time, and then as soon as the watched folder has changed so many times."""
    time.sleep(after_s)
    deadline, before = time.monotonic() + 3, watched and os.listdir(watched)
    while watched and changes and time.monotonic() < deadline:
        time.sleep(0.0002)
        now = os.listdir(watched)
        changes, before = changes - (now != before), now
    process.kill()


def interrupted(data):
    """What the folder shows that the collector was doing."""
    stretches = sorted(path.name.split("-")[:2] for path in (data / "spans").iterdir())
    if any(later[0] <= earlier[1] for earlier, later in itertools.pairwise(stretches)):
        return "replacing merged segments"
    if any((data / "partial").iterdir()):
        return "writing a segment, checkpoint or state"
    saved = Checkpoint.from_bytes((data / "checkpoint").read_bytes()[:-4])
    stored = {int(last_ns) for _, last_ns in stretches}
    if stored and min(saved.written_at, default=min(stored)) < int(stretches[0][0]):
        return "expiring segments"
    if max(stored, default=0) > saved.through_ns:
        return "between a segment and its checkpoint"
    return "receiving, folding or compressing"


def firing(served):
    alerts = served.get("/api/alerts")["firing"]
    return [(one["id"], one["hosts"], one["fired_ns"]) for one in alerts]


def intervals(served):
    return {name: (h["status"], h["low_ns"], h["high_ns"]) for name, h in served.hosts().items()}


def kill_repeatedly(data, kills, seed, expiring):
    """Returns a tally of what happened. Fails an assertion if a promise is broken."""
    chance, tally, sender = random.Random(seed), Counter(), Sender(150 if expiring else 30)
    flags = ["--max-disk", f"{MAX_DISK}B"] if expiring else []
    alerts = None
    for _ in range(kills):
        with hurried_collector(data, *flags) as served:
            sender.send(served)
            if alerts is None:
                sender.send(served)
                alerts = eventually(lambda: firing(served), 120)
                assert [hosts for _, hosts, _ in alerts] == [["db-1"]]
            assert firing(served) == alerts, "the alerts did not come back as they were"
            # Changes on disk are over so quickly that chance alone would seldom hit one.
            watched = chance.choice([None, data / "partial", data / "spans", data / "spans"])
            moment = chance.uniform(0.05, 1), watched, chance.randint(1, 3)
            killer = threading.Thread(target=kill, args=[served.process, *moment])
            killer.start()
            sender.send_until_cut_off(served)
            killer.join()
        tally[f"killed while {interrupted(data)}"] += 1
        tally["batches expired"] = check(data, sender, expiring)
    seen = []
    for last in (False, True):
        with hurried_collector(data) as served:
            if not last:
                sender.send(served)
            kept = sum(map(len, sender.batches))
            eventually(lambda: expiring or served.get("/api/report")["spans"] == kept)  # noqa: B023
            seen.append(intervals(served))
            assert firing(served) == alerts
            served.process.kill()
    assert seen[0]["db-1"][0] == "skewed"
    assert seen[0] == seen[1], "the hosts did not come back as they were"
    tally["spans acknowledged"] = sum(map(len, sender.batches))
    return tally
