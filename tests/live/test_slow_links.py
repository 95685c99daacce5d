"""Probes over slow links, and across a collector's restart, bound right clocks and accuse none."""

import contextlib
import time

from tests.collector.served import MS
from tests.live.fleet import contains, services, until_statuses
from tests.live.proxies import slow_link
from tests.live.stories import watching
from tests.programs import eventually, free_port


def until_measured_after(served, names, after_ns):
    def measured():
        hosts = served.hosts()
        fresh = all(int(hosts.get(name, {}).get("as_of_ns") or 0) > after_ns for name in names)
        return fresh and hosts

    return eventually(measured, 60)


def assert_no_alert(served):
    alerts = served.get("/api/alerts")
    assert alerts["firing"] + alerts["history"] == []


def test_a_lopsided_link_widens_the_interval_and_accuses_nobody(tmp_path):
    with (
        watching(tmp_path, "--alert-after", "0s") as served,
        slow_link(served.port, 0.3, 0) as lopsided,
        slow_link(served.port, 0.04, 0.04) as distant,
        services(tmp_path, served.url, {"near-1": 0, "near-2": 0}),
        services(tmp_path, lopsided, {"lopsided-1": 0}),
        services(tmp_path, distant, {"distant-1": 0}),
    ):
        names = "near-1", "near-2", "lopsided-1", "distant-1"
        hosts = until_measured_after(served, names, time.time_ns() + 3 * 10**9)
        assert all(contains(hosts[name], 0) for name in names)
        assert hosts["lopsided-1"]["status"] == "unknown"
        assert hosts["distant-1"]["high_ns"] - hosts["distant-1"]["low_ns"] >= 80 * MS
        assert_no_alert(served)


def test_a_restart_of_the_collector_raises_no_alert_and_shows_no_step(tmp_path):
    port, right = free_port(), {"web-1": "ok", "db-1": "ok"}
    with contextlib.ExitStack() as fleet:
        with watching(tmp_path, "--alert-after", "0s", port=port) as served:
            fleet.enter_context(services(tmp_path, served.url, dict.fromkeys(right, 0)))
            until_statuses(served, right)
        with watching(tmp_path, "--alert-after", "0s", port=port) as served:
            hosts = until_measured_after(served, right, time.time_ns())
            until_statuses(served, right)
            assert not any(host["steps"] for host in hosts.values())
            assert_no_alert(served)
            assert 'host_basis{basis="probes",host="db-1"' in served.http.get("/metrics").text
