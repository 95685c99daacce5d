"""Probes over slow links, and across a collector's restart, bound right clocks and accuse none."""

import contextlib
import socket
import socketserver
import threading
import time

from tests.collector.served import MS
from tests.live.fleet import contains, services, until_statuses
from tests.live.stories import watching
from tests.programs import eventually, free_port


@contextlib.contextmanager
def slow_link(port, there_s, back_s):
    """The URL of a proxy to this port, which holds up the bytes of each direction."""

    def carry(source, target, delay_s):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(delay_s)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Link(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                there = self.request, far, there_s
                threading.Thread(target=carry, args=there, daemon=True).start()
                carry(far, self.request, back_s)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Link) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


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
