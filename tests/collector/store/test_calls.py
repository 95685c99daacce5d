import random
import time

import pytest

from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.services import calls as between
from causaltrace_collector.services.latency import stretch_of
from causaltrace_collector.store.protocol import Query
from tests.collector.formats.decoding import decode_all
from tests.collector.served import CLIENT, MS, SERVER, Span, calls, protobuf
from tests.collector.store.test_conformance import opened

THERE, SERVED, BACK, SKEW = 3 * MS, 20 * MS, 1 * MS, -5_000 * MS


def _called(address, at_ns, **fields):
    peer = {"http.request.method": "GET", "server.address": address, "server.port": 80}
    return Span(
        "web-1", at_ns, at_ns + THERE + SERVED + BACK, kind=CLIENT, attributes=peer, **fields
    )


def _traffic():
    """web calls db, whose clock is 5 s behind. Quick calls from cache-1 pin that clock down."""
    chance, now_ns, spans = random.Random(1), time.time_ns() | 1, []
    for number in range(200):
        asked = _called("db", now_ns - number * MS, trace=chance.getrandbits(128))
        start_ns = asked.start_ns + THERE + SKEW
        spans += [
            asked,
            Span("db-1", start_ns, start_ns + SERVED, asked.trace, parent=asked.id, kind=SERVER),
        ]
    spans += [_called(address, now_ns, error=True) for address in ("db", "bank", "bank")]
    return spans + calls("cache-1", "db-1", SKEW) + calls("cache-1", "web-1")


@pytest.fixture(scope="module", params=["memory", "embedded in segments", "clickhouse"])
def store(request, tmp_path_factory):
    with opened(request, request.param, tmp_path_factory.mktemp("calls")) as store:
        spans = _traffic()
        for part in (spans[::2], spans):
            store.append(decode_all([protobuf(part)]))
        yield store


def _calls(store):
    fleet, stretch = solve(store.evidence(), Policy()), stretch_of(store, Query(), None)
    found = between.calls(store, fleet, stretch, -SKEW)
    return {(call["caller"], call["callee"]): call for call in found["calls"]}, found["one_in"]


def test_a_call_is_split_in_corrected_time_and_its_doubt_holds_the_truth(store):
    call = _calls(store)[0]["web", "db"]
    legs = call["legs"]
    assert (call["p50_ns"], legs["server_ns"]) == (THERE + SERVED + BACK, SERVED)
    assert legs["there_ns"] + legs["back_ns"] == pytest.approx(THERE + BACK, abs=1)
    assert abs(legs["there_ns"] - THERE) <= legs["doubt_ns"] < 2 * MS


def test_a_call_that_nobody_answered_counts_against_its_address(store):
    found, one_in = _calls(store)
    assert one_in == 1
    assert {pair: (c["count"], c["errors"], c["traced"]) for pair, c in found.items()} == {
        ("web", "db"): (201, 1, True),
        ("web", "bank:80"): (2, 2, False),
        ("cache", "db"): (20, 0, True),
        ("cache", "web"): (20, 0, True),
    }


def test_of_many_spans_whole_traces_are_sampled_and_scaled_up(store, monkeypatch):
    monkeypatch.setattr(between, "SAMPLE_SPANS", 300)
    found, one_in = _calls(store)
    assert one_in == 3
    assert found["web", "db"]["count"] == pytest.approx(200, rel=0.3)
