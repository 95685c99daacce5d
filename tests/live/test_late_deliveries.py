"""Answers that the server did not give, and a trace from tomorrow, on both stores."""

import contextlib
import sys
import time

import pytest

from tests.collector.served import MS, call, collector, command
from tests.collector.store.conftest import new_database  # noqa: F401
from tests.live.fleet import route, services, traffic
from tests.live.proxies import nginx
from tests.programs import ROOT, eventually, free_port, running

HOSTS = dict.fromkeys(["web-1", "api-1", "worker-1", "pages-1"], 0)
# It answers from a stale copy, and only then asks upstream with the same headers.
REFRESHING = """proxy_cache pages; proxy_cache_valid 1s; proxy_cache_background_update on;
    proxy_cache_use_stale updating;"""


@pytest.fixture(params=["embedded", "clickhouse"])
def served(request, tmp_path):
    shared = request.param == "clickhouse"
    store = ["--clickhouse", request.getfixturevalue("new_database")()] if shared else []
    with collector(tmp_path / "data", "--alert-after", "3s", *store) as running_collector:
        yield running_collector


@contextlib.contextmanager
def postbox(deliver_to, status):
    port, env = free_port(), {"DELIVER_TO": deliver_to, "STATUS": str(status)}
    uvicorn = [sys.executable, "-m", "uvicorn", "tests.live.postbox:app", "--log-level", "critical"]
    with running(*uvicorn, "--port", port, port=port, env=env, cwd=ROOT):
        yield f"http://127.0.0.1:{port}/"


def test_a_queue_that_answers_202_and_a_cache_that_refreshes_later_accuse_nobody(served, tmp_path):
    # Stock tracing is the harder case: there are no probes, and no stamps to say who answered.
    quick = {host: {"OTEL_BSP_SCHEDULE_DELAY": "500"} for host in HOSTS}
    with (
        services(tmp_path, served.url, HOSTS, stock=HOSTS, env=quick) as (web, api, worker, pages),
        postbox(worker.url, 202) as queue,
        nginx(tmp_path, pages.url, REFRESHING) as cache,
        traffic(
            route(web, api, queue),
            route(web, api, cache),
            route(api, web),
            route(web, worker),
            pause=0.05,
        ),
    ):

        def delivered():
            calls = {
                k["host"]: k["calls"]
                for k in served.get("/api/report")["links"]
                if k["cause_host"] == "api-1"
            }
            return calls.get("worker-1", 0) >= 15 and calls.get("pages-1", 0) >= 4

        eventually(delivered, 90)
        report, alerts = served.get("/api/report"), served.get("/api/alerts")
    assert (report["splits"], alerts["firing"] + alerts["history"]) == ([], [])
    assert report["violation_count"] == 0
    assert {h["host"] for h in report["hosts"] if h["status"] == "ok"} >= {
        "web-1",
        "api-1",
        "worker-1",
    }
    assert not any(host["spells"] or host["disagreeing"] for host in report["hosts"])


def test_traces_from_tomorrow_neither_page_nor_resolve_an_alert_nor_freeze_the_verdict(served):
    def firing(skew_ns):
        served.send([*call("web-1", "db-1", skew_ns), *call("web-1", "cache-1")])
        time.sleep(0.1)
        return [
            (a["name"], a["hosts"])
            for a in served.get("/api/alerts")["firing"]
            if a["name"] != "ClockStepped"
        ]

    eventually(lambda: not firing(0) and {h["status"] for h in served.hosts().values()} == {"ok"})
    assert eventually(lambda: firing(-300 * MS), 60) == [("ClockSkewed", ["db-1"])]
    tomorrow_ns = time.time_ns() + 86_400_000 * MS
    served.send([span for _ in range(3) for span in call("web-1", "db-1", 0, tomorrow_ns)])
    until = time.monotonic() + 7
    while time.monotonic() < until:
        assert firing(-300 * MS) == [("ClockSkewed", ["db-1"])]
    assert command("check", "--url", served.url).returncode == 1
    eventually(lambda: not firing(0), 60)
