"""Things that happen to real fleets, and that must accuse nobody wrongly."""

import random

import pytest

from tests.collector.analysis.solved import SECOND, T0, Solved, relayed, sides, star, traffic
from tests.collector.served import INTERNAL, MS, SERVER, Span

MESH = [("web", "api"), ("web", "auth"), ("api", "db"), ("auth", "db"), ("api", "cache")]
ALL = {"web", "api", "auth", "db", "cache"}
DAY = 86_400 * SECOND


def mesh(clocks=None, seconds=40, every_ms=500):
    return traffic(MESH, clocks, seconds, every_ms)


def during(links, start_s, end_s, clocks=None):
    """Calls in that stretch of the recording."""
    hosts = {host for link in links for host in link}
    late = {host: start_s * SECOND + (clocks or {}).get(host, 0) for host in hosts}
    return traffic(links, late, end_s - start_s, 250)


def never_off(solved, *names):
    hosts = [solved.hosts[name] for name in names]
    return not any(h["spells"] or h["steps"] or h["disagreeing"] or h["worst"] for h in hosts)


@pytest.mark.parametrize("by_ns", [2 * SECOND, -2 * SECOND, -19 * SECOND, 3_600 * SECOND])
def test_a_host_that_steps_and_then_meets_only_a_newcomer_is_in_a_split_with_it(by_ns):
    spans = during([("web", "auth"), ("web", "db")], 0, 60) + during([("web", "api")], 0, 10)
    solved = Solved(spans + during([("api", "new")], 31, 55, {"api": by_ns}))
    assert solved.having("skewed") == set()
    assert sides(solved) == [(["api"], ["new"]) if by_ns > 0 else (["new"], ["api"])]
    assert never_off(solved, "new", "web", "auth", "db")


@pytest.mark.parametrize("by_ns", [2 * SECOND, -2 * SECOND, 8 * SECOND])
def test_a_host_that_is_mended_between_two_peers_does_not_accuse_the_first(by_ns):
    spans = during([("web", "auth"), ("web", "db")], 0, 40) + during([("web", "api")], 20, 40)
    solved = Solved(spans + during([("api", "old")], 0, 5, {"api": by_ns}))
    assert solved.having("ok") == {"web", "auth", "db", "api"}
    assert never_off(solved, "old")


def test_a_peer_that_strays_between_two_measurements_does_not_accuse_the_host_it_called_then():
    spans = during([("web", "auth"), ("web", "db")], 0, 40)
    spans += during([("web", "api")], 0, 10) + during([("web", "api")], 30, 40)
    solved = Solved(spans + during([("api", "leaf")], 15, 25, {"api": 300 * MS}))
    assert never_off(solved, "leaf")
    assert sides(solved) == [(["api"], ["leaf"])]


@pytest.mark.parametrize("every_ms", [20, 500, 3_000])
@pytest.mark.parametrize(("start_ms", "ppm"), [(0, 83_333), (0, -83_333), (200, -500)])
def test_a_slewing_clock_is_skewed_with_its_rate_and_no_step(start_ms, ppm, every_ms):
    clock = {"auth": lambda s: start_ms * MS + max(s - 10, 0) * ppm * 1_000}
    solved = Solved(mesh(clock, 30 if every_ms < 100 else 90, every_ms))
    assert (solved.having("skewed"), solved.having("ok")) == ({"auth"}, ALL - {"auth"})
    assert solved.hosts["auth"]["drift_ppm"] == pytest.approx(
        ppm, rel=0.25 if ppm == -500 else 0.05
    )
    assert not any(host["steps"] for host in solved.hosts.values())


def test_a_clock_that_is_slewed_home_says_when_it_was_wrong_and_how_fast_it_came_back():
    solved = Solved(mesh({"auth": lambda s: max(SECOND - max(s - 10, 0) * 83_333_000, 0)}))
    host = solved.hosts["auth"]
    (slew,), (spell,) = host["slews"], host["spells"]
    assert (host["status"], host["steps"]) == ("ok", [])
    assert slew["ppm"] == pytest.approx(-83_333, rel=0.05)
    assert int(spell["from_ns"]) < T0 + SECOND
    assert T0 + 20 * SECOND < int(spell["until_ns"]) < int(spell["mended_ns"]) < T0 + 23 * SECOND


@pytest.mark.parametrize("minutes", [10, 15, 30])
def test_a_wrong_clock_is_named_on_a_quiet_day(minutes):
    rng, spans = random.Random(minutes), []
    for link in MESH:
        for call in range(24 * 60 // minutes):
            at = round((call + rng.random()) * minutes * 60) * SECOND
            clocks = {host: at + 2 * SECOND * (host == "auth") for host in link}
            spans += traffic([link], clocks, 1, 1_000)
    assert Solved(spans).having("skewed") == {"auth"}


@pytest.mark.parametrize("link", MESH)
def test_one_trace_from_tomorrow_freezes_no_host(link):
    spans = mesh({"auth": lambda s: 300 * MS * (s > 20)})
    solved = Solved(spans + traffic([link], dict.fromkeys(link, DAY), 1, 1_000))
    assert (solved.having("skewed"), solved.having("ok")) == ({"auth"}, ALL - {"auth"})


@pytest.mark.parametrize("server", ["worker", "db"], ids=["a new link", "a link in use"])
@pytest.mark.parametrize("every_ms", [30, 1_000])
@pytest.mark.parametrize("delays_ms", [(150, 180), (2_000, 2_080), (100, 5_000)])
@pytest.mark.parametrize("status", [202, 200])
def test_a_relay_that_answers_and_delivers_later_accuses_nobody_and_hides_no_skew(
    status, delays_ms, every_ms, server
):
    late = relayed("api", server, delays_ms, status, every_ms=every_ms)
    solved = Solved(mesh({"cache": 300 * MS}) + late)
    assert (solved.having("skewed"), solved.having("ok")) == ({"cache"}, ALL - {"cache"})
    assert solved.hosts[server]["violations"] == 0
    assert {v["cause_host"] for v in solved.report["violations"]} == {"cache"}
    assert solved.report["violation_count"] == solved.hosts["cache"]["violations"] == 80
    assert (sides(solved), "late_replies" in solved.notices) == ([], status == 200)


def test_a_relay_with_a_constant_delay_is_found_by_the_servers_other_callers():
    solved = Solved(mesh() + relayed("web", "db", (2_000, 2_001)))
    assert solved.having("ok") == ALL
    assert (solved.report["violation_count"], solved.notices["late_replies"]["hosts"]) == (
        0,
        ["db", "web"],
    )


def test_a_span_of_no_length_that_schedules_a_task_is_no_call():
    solved = Solved(mesh() + relayed("api", "worker", (80, 400), status=0, client_ms=0))
    assert (solved.report["violation_count"], solved.having("ok")) == (0, ALL)
    assert never_off(solved, "worker")


def test_a_reply_without_its_servers_stamp_is_not_that_servers():
    spans = relayed("api", "worker", (2_000, 2_001))
    for number, (client, server) in enumerate(zip(spans[::2], spans[1::2], strict=True)):
        sent, at = f"{T0}.{number}@00000000000a", client.start_ns
        client.attributes |= {"causal.send": f"{sent};{at};0"}
        client.attributes |= {"causal.recv": f"{T0 + 1}.{number}@00000000000a;{client.end_ns};0"}
        server.attributes = {
            "causal.recv": f"{T0}.{number}@00000000000b;{server.start_ns};0;{sent}"
        }
    solved = Solved(mesh() + spans)
    assert (solved.report["violation_count"], solved.having("skewed")) == (0, set())


def test_a_page_load_that_began_before_the_page_was_rendered_is_no_violation():
    spans = mesh()
    for number in range(20):
        rendered = Span("web", T0 + number * SECOND, T0 + number * SECOND + 30 * MS, kind=SERVER)
        times = rendered.start_ns - 300 * MS, rendered.end_ns + 900 * MS
        browser = {"telemetry.sdk.language": "webjs", "session.id": str(number % 3)}
        spans += [
            rendered,
            Span("site", *times, rendered.trace, parent=rendered.id, resource=browser),
        ]
    solved = Solved(spans)
    assert (solved.report["violation_count"], solved.having("skewed")) == (0, set())


@pytest.mark.parametrize("one_in", [1, 7])
def test_server_spans_that_are_dated_back_to_an_accept_leave_every_host_ok(one_in):
    spans = mesh()
    for span in [span for span in spans if span.host == "db"][::one_in]:
        span.start_ns -= 2 * SECOND
    solved = Solved(spans)
    assert (solved.report["violation_count"], solved.having("skewed"), sides(solved)) == (
        0,
        set(),
        [],
    )
    assert solved.having("ok") >= ALL - {"db"} if one_in == 1 else solved.having("ok") == ALL


def test_a_tracer_that_misdates_its_outgoing_calls_disagrees_with_itself():
    entries = traffic([("web", "fn")], seconds=40, every_ms=1_000)
    calls = traffic([("fn", "db")], {"fn": -7_200 * SECOND}, 40, 1_000)
    for entry, client, server in zip(entries[1::2], calls[::2], calls[1::2], strict=True):
        client.trace, client.parent, server.trace = entry.trace, entry.id, entry.trace
    solved = Solved(mesh() + entries + calls)
    assert solved.hosts["fn"]["disagreeing"]
    assert "disagrees with itself" in solved.hosts["fn"]["text"]
    assert (solved.having("ok"), solved.hosts["db"]["violations"]) == (ALL, 0)
    assert never_off(solved, *ALL)


def test_requests_under_way_when_a_clock_is_set_back_are_no_disagreement():
    spans = mesh({"api": lambda s: -30 * SECOND * (s > 20)})
    for number in range(20):
        parent = Span("api", T0 + 10 * SECOND + number * 500 * MS, T0 + 21 * SECOND)
        spans += [
            parent,
            Span("api", T0 - 9 * SECOND, T0 - 8 * SECOND, parent.trace, parent=parent.id),
        ]
    solved = Solved(spans)
    assert (solved.having("skewed"), solved.hosts["api"]["disagreeing"]) == ({"api"}, False)


@pytest.mark.parametrize("key", ["k8s.cluster.name", "deployment.environment.name"])
def test_one_node_name_in_two_clusters_is_two_hosts(key):
    staging, production = mesh(), mesh({"auth": 300 * MS})
    for spans, scope in (staging, "staging"), (production, "production"):
        for span in spans:
            span.resource = {key: scope}
    assert Solved(production).having("skewed") == {"auth"}
    solved = Solved(staging + production)
    assert (solved.having("skewed"), len(solved.having("ok"))) == ({"auth [production]"}, 9)


def test_without_span_kinds_the_difference_is_stated_and_the_kinds_are_named():
    spans = traffic([*star("x", "y"), ("a", "hub"), ("b", "hub")], {"hub": 5 * SECOND})
    for span in spans:
        span.kind = INTERNAL
    solved = Solved(spans)
    assert sides(solved) == [(["hub"], ["x", "y"])]
    assert solved.notices["no_span_kinds"]["count"] == 5
    assert "no kinds" in solved.hosts["x"]["text"]


@pytest.mark.parametrize("unit", [10**3, 10**6])
def test_a_tracer_that_writes_the_wrong_unit_is_named_and_no_clock_is(unit):
    spans = mesh()
    for span in (span for span in spans if span.host == "db"):
        span.start_ns, span.end_ns = span.start_ns // unit, span.end_ns // unit
    solved = Solved(spans)
    assert (solved.having("ok"), solved.report["violation_count"]) == (ALL - {"db"}, 0)
    assert "wrong unit" in solved.hosts["db"]["text"]


def test_hosts_are_still_judged_after_the_best_connected_one_has_gone():
    old = during(star("a", "b", "c"), 0, 60)
    solved = Solved(old + during([("new", "a"), ("new", "b"), ("a", "b")], 200, 210, {"b": SECOND}))
    assert (solved.having("skewed"), solved.having("ok")) == ({"b"}, {"hub", "a", "c", "new"})


def test_a_proof_says_what_the_host_contradicts_and_why_that_peer_is_believed():
    first, *_, last = Solved(mesh({"cache": 300 * MS})).hosts["cache"]["proof"]
    assert (first["cause_host"], first["host"], first["gap_ns"] < 0) == ("cache", "api", True)
    assert last["text"].startswith("api is believed because")
    assert ("cache" not in (last["cause_host"], last["host"]), last["gap_ns"] > 0) == (True, True)


def test_only_the_wrong_clock_distorts_traces():
    solved = Solved(mesh({"auth": 300 * MS}))
    distorting = {name: host["distorted_traces"] for name, host in solved.hosts.items()}
    assert distorting == dict.fromkeys(ALL, 0) | {"auth": 160}


def test_no_host_of_a_thin_fleet_is_told_to_name_a_reference():
    rare = [
        traffic([link], dict.fromkeys(link, n * 140 * SECOND), 1_000, 700_000)
        for n, link in enumerate(MESH)
    ]
    solved = Solved([span for spans in rare for span in spans])
    assert solved.having("unknown")
    assert not any("--reference" in host["text"] for host in solved.hosts.values())
