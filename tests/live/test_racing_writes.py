"""The cure of docs/writes.md, on PostgreSQL, between writers that exchange no message."""

import os
import subprocess
import sys

import pytest

from tests.collector.served import collector
from tests.library.sink import Sink
from tests.live.racing import CURE, WALL_TIMES, lost
from tests.programs import eventually, postgresql


@pytest.fixture(scope="module")
def database():
    with postgresql() as url:
        yield url


@pytest.mark.parametrize("offset_s", [2, -2, 3600])
def test_wall_times_lose_updates_and_the_cure_loses_none(database, offset_s):
    with Sink() as sink:
        assert lost(database, WALL_TIMES, 1000, offset_s, sink.url) > 0
        assert lost(database, CURE, 1000, offset_s, sink.url) == 0


def test_the_collectors_graph_follows_an_observed_stamp_from_one_trace_to_another(tmp_path):
    script = "import sys, causaltrace; print(causaltrace.observe(*sys.argv[1:] or [None]))"
    with collector(tmp_path) as served:
        env, stamps = os.environ | {"CAUSALTRACE_ENDPOINT": served.url}, []
        for _ in range(3):
            command = [sys.executable, "-c", script, *stamps[-1:]]
            stamps.append(subprocess.check_output(command, env=env, text=True).strip())
        first, _, last = (stamp.partition(";")[0] for stamp in stamps)
        order = eventually(lambda: served.get("/api/order", a=first, b=last))
    assert order["order"] == "before"
    events = [step["event"].partition(":")[2] for step in order["path"]]
    assert events == ["mark", "recv", "mark", "recv", "mark"]
    assert len({step["trace_id"] for step in order["path"]}) == 3
