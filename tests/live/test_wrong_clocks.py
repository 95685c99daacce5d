"""The main job: wrong clocks are found in real processes, with nothing injected into our code."""

from tests.collector.served import collector
from tests.live.fleet import MS, contains, route, services, traffic, until_statuses
from tests.programs import eventually

OFFSETS_MS = {
    "web-1": 0,
    "cart-1": 0,
    "stock-1": 0,
    "mail-1": 0,
    "search-1": -3,
    "pay-1": -100,
    "ship-1": 2000,
}


def width_ns(interval):
    bounded = None not in (interval["low_ns"], interval["high_ns"])
    return interval["high_ns"] - interval["low_ns"] if bounded else float("inf")


def test_every_interval_is_tight_and_holds_the_true_offset(tmp_path):
    with (
        collector(tmp_path / "data") as served,
        services(tmp_path, served.url, OFFSETS_MS) as (web, cart, stock, mail, search, pay, ship),
        traffic(
            route(web, search),
            route(web, cart, stock),
            route(web, pay),
            route(web, cart, ship),
            route(web, mail),
        ),
    ):
        expected = dict.fromkeys(OFFSETS_MS, "ok") | {"pay-1": "skewed", "ship-1": "skewed"}
        until_statuses(served, expected)

        # A bound is as tight as the quickest hop so far, so a busy machine only takes longer.
        def tight():
            hosts = served.hosts()
            assert all(contains(hosts[name], OFFSETS_MS[name]) for name in hosts), hosts
            peers = {peer["host"]: peer for peer in served.get("/api/hosts/search-1")["peers"]}
            if "web-1" not in peers:
                return False
            assert contains(peers["web-1"], -3)
            return (
                max(map(width_ns, hosts.values())) <= 4 * MS
                and width_ns(peers["web-1"]) <= 1.5 * MS
                and hosts["search-1"]["high_ns"] < 0
            )

        eventually(tight, 90)
        assert served.get("/api/report")["violation_count"] > 0
