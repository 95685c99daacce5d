"""Whatever the collector, a header or the clock does, the app's responses are the same."""

import asyncio
import itertools
import logging
import random
import socket
import threading
import time
import tracemalloc
from unittest import mock

import httpx
import pytest
from fastapi import FastAPI, Request
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry import propagate

import causaltrace
from causaltrace import instrument
from causaltrace.clocks.process import ProcessClock
from causaltrace.tracing import otlp, tracer
from tests.library.peers import (
    TRACEPARENT,
    call,
    call_async,
    echo,
    exported,
    install_sdk,
    stamp_headers,
)
from tests.library.sink import Sink
from tests.programs import eventually

YEAR = 365 * 86400 * 10**9


def serve_requests(app, count):
    async def requests():
        for number in range(count):
            messages, error = await call_async(app, f"/{number}")
            assert (messages[0]["status"], error) == (200, None)

    asyncio.run(requests())


def paths(spans):
    return sorted(int(span.attributes["url.path"][1:]) for span in spans)


def answer(raw):
    return lambda handler: handler.wfile.write(raw)


def endless_body(handler):
    handler.wfile.write(b"HTTP/1.1 503 Busy\r\n\r\n")
    while True:
        handler.wfile.write(bytes(65536))


OUTAGES = {
    "overloaded": answer(b"HTTP/1.1 429 Slow down\r\nretry-after: 0\r\n\r\n"),
    "asks for an age": answer(b"HTTP/1.1 503 Busy\r\nretry-after: " + b"9" * 400 + b"\r\n\r\n"),
    "garbage": answer(b"\x00\xff" * 500),
    "hangs up": answer(b""),
    "cut short": answer(b"HTTP/1.1 502 Oh\r\ncontent-length: 99\r\ncausal-answered: \xb2\r\n\r\n"),
    "endless": endless_body,
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_spans_wait_out_an_outage_and_arrive_once(sink, caplog, outage):
    sink.fault = OUTAGES[outage]
    serve_requests(instrument(echo), 600)
    for _ in range(3):
        assert not causaltrace.flush(30)
    sink.fault = None
    assert paths(exported(sink)) == list(range(600))
    assert len(caplog.messages) == 1


def test_spans_wait_for_a_collector_that_is_not_up_yet(sink, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        monkeypatch.setenv("CAUSALTRACE_ENDPOINT", f"http://127.0.0.1:{port}")
        serve_requests(instrument(echo), 100)
        assert not causaltrace.flush(30)
    with Sink(port) as late:
        assert paths(late.wait(100)) == list(range(100))


def test_a_minute_of_outage_at_a_thousand_spans_a_second_loses_nothing(sink):
    sink.fault = OUTAGES["hangs up"]
    for _ in range(20):  # so that every span carries a full vector
        with causaltrace.receive_messages("fill", stamp_headers()):
            pass
    call(instrument(echo), "/orders/12345", stamp_headers() | TRACEPARENT)
    causaltrace.flush(30)
    (outbox,) = tracer.current()._outboxes
    origin, span = max([*outbox._held, *outbox._queue], key=lambda queued: len(queued[1]))
    for _ in range(60_000):
        outbox.put(lambda: (origin, span))
    received = []
    sink.fault = lambda handler: received.append(1) or answer(b"HTTP/1.1 200 OK\r\n\r\n")(handler)
    assert eventually(lambda: causaltrace.flush(30))
    assert outbox._dropped == 0
    assert len(received) >= 60_000 / 512


def test_a_hanging_collector_blocks_no_request_and_memory_stays_bounded(sink, monkeypatch, caplog):
    monkeypatch.setenv("CAUSALTRACE_QUEUE_MB", "1")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "50")
    released = threading.Event()
    sink.fault = lambda handler: released.wait()
    app = instrument(echo)
    serve_requests(app, 1)
    eventually(lambda: sink.requests)
    tracemalloc.start()
    try:
        serve_requests(app, 6000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * 2**20
    assert not causaltrace.flush(0.05)
    sink.fault = None
    released.set()
    eventually(lambda: causaltrace.flush(30))
    dropped = max(span.attributes.get("causal.dropped", 0) for span in sink.spans)
    assert dropped > 1000
    assert len(sink.spans) + dropped == 6001
    assert 5999 in paths(sink.spans)
    assert sum("dropped" in message for message in caplog.messages) == 1


@pytest.mark.parametrize("status", [b"400 Bad", b"401 Who", b"307 There\r\nlocation: /elsewhere"])
def test_a_refused_batch_is_dropped_counted_and_not_sent_again(sink, caplog, status):
    sink.fault = answer(b"HTTP/1.1 %b\r\n\r\n" % status)
    causaltrace.mark("refused")
    causaltrace.flush(30)
    sink.fault = None
    causaltrace.mark("accepted")
    (span,) = exported(sink)
    assert (span.name, span.attributes["causal.dropped"]) == ("accepted", 1)
    assert len(sink.requests) == 2
    assert f"HTTP {status[:3].decode()}" in caplog.text


NAMES = ["causal-hlc", "causal-vector", "traceparent", "tracestate", "baggage", "host"]
NAMES += ["x-forwarded-for", "forwarded"]
GOOD = [*(stamp_headers() | TRACEPARENT).values(), f"{2**63 - 1}.{2**32 - 1}@0123456789ab"]
GOOD += ["_" * 24 * 16 + "." + "_" * 16, "[", "9" * 5000]
values = st.binary() | st.builds(
    lambda good, at, noise: good[:at].encode() + noise + good[at:].encode(),
    st.sampled_from(GOOD),
    st.integers(0, 60),
    st.just(b"") | st.binary(max_size=2),
)


@pytest.mark.parametrize("with_sdk", [False, True])
def test_no_header_changes_the_response(sink, with_sdk):
    if with_sdk:
        install_sdk()
    app = instrument(echo)

    @settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.tuples(st.sampled_from(NAMES), values)), st.text())
    def check(headers, path):
        (start, body), error = call(app, "/" + path, headers)
        assert ([start | {"headers": []}, body], error) == (
            [{"type": "http.response.start", "status": 200, "headers": []}, body],
            None,
        )
        assert body == call(echo, "/" + path, headers)[0][1]
        assert {name for name, _ in start["headers"]} <= {b"causal-hlc", b"causal-vector"}

    check()
    assert exported(sink)


CLOCKS = {
    "1970": [0],
    "before 1970": [-5],
    "frozen": [time.time_ns()],
    "a year ahead and back": [time.time_ns() + years * YEAR for years in (0, 1, 1, 0, 0, 0, -1)],
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_no_clock_changes_the_response(sink, serve, clock):
    causaltrace.set_physical_clock(itertools.cycle(CLOCKS[clock]).__next__)
    url = serve(instrument(echo))
    with httpx.Client(verify=False) as client:
        before = causaltrace.now()
        assert [client.get(url).status_code for _ in range(3)] == [200] * 3
    assert before.compare(causaltrace.now()).value in ("before", *["unknown"] * ("year" in clock))
    assert len(sink.wait(6)) == 6


@pytest.mark.parametrize(
    ("owner", "name"),
    [(ProcessClock, "tick"), (ProcessClock, "receive"), (tracer.Tracer, "wall_ns"), (otlp, "span")],
)
def test_a_fault_of_ours_reaches_no_request(sink, serve, monkeypatch, expects_fault, owner, name):
    def broken(*_):
        raise RuntimeError("secret")

    url = serve(instrument(echo))
    monkeypatch.setattr(owner, name, broken)
    with httpx.Client(verify=False) as client:
        assert [client.get(url).status_code for _ in range(2)] == [200, 200]
    with causaltrace.receive_messages("orders", causaltrace.send_message("orders")):
        causaltrace.flush(30)


def test_no_secret_reaches_a_span_or_a_log(sink, serve, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "causaltrace")
    monkeypatch.setenv("CAUSALTRACE_ENDPOINT", sink.url.replace("//", "//me:SECRET@"))
    monkeypatch.setenv("CAUSALTRACE_KEY", "SECRET")
    monkeypatch.setenv("CAUSALTRACE_KEEP_QUERY", "page")
    app = instrument(FastAPI())

    @app.post("/")
    async def crash(request: Request):
        raise ValueError(await request.body())

    sink.fault = OUTAGES["garbage"]
    url = serve(app).replace("//", "//ann:SECRET@")
    headers = {"cookie": "a=SECRET", "x-api-key": "SECRET", "host": "ann:SECRET@shop"}
    query = "/?page=2&t=SECRET&SECRET&SECRET==&a=b=SECRET#SECRET"
    httpx.post(url + query, headers=headers, content="SECRET", verify=False)
    call(app, "/", {"causal-hlc": "SECRET"})
    assert not causaltrace.flush(30)
    sink.fault = None
    sink.wait(3)
    assert b"page=2&t=REDACTED&REDACTED&REDACTED&a=REDACTED" in b"".join(sink.bodies)
    assert b"SECRET" not in b"".join(sink.bodies)
    ours = [record.getMessage() for record in caplog.records if record.name == "causaltrace"]
    assert len(ours) == 2
    assert "SECRET" not in str(ours)


def test_the_apps_seeded_random_numbers_are_its_own(sink):
    app = instrument(echo)
    for _ in range(2):
        random.seed(1)
        call(app)
        assert random.random() == random.Random(1).random()
    assert len({span.trace_id for span in exported(sink)}) == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("baggage", "a=" + "/:" * 1366),
        ("baggage", ",".join(f"k{n}=" + "a+" * 20 for n in range(100))),
        ("tracestate", ",".join(f"k{n:0200}=" + "v" * 256 for n in range(32))),
    ],
    ids=["signs", "escapes", "state"],
)
@pytest.mark.parametrize("with_sdk", [False, True])
def test_a_visitors_header_never_leaves_too_large_for_the_next_server(sink, name, value, with_sdk):
    if with_sdk:
        install_sdk()
    carriers = []

    async def app(scope, receive, send):
        carriers.append(causaltrace.send_message("orders"))
        propagate.inject(stock := {})
        carriers.extend([stock] * with_sdk)

    call(instrument(app), "/", TRACEPARENT | {name: value})
    assert len(carriers) == 1 + with_sdk
    for carrier in carriers:
        assert 1000 < len(carrier[name]) <= min(len(value), 4096)


def test_a_stamp_that_had_to_be_made_without_the_clock_is_later_and_claims_no_order(
    sink, expects_fault
):
    causaltrace.set_physical_clock(lambda: time.time_ns() + YEAR)
    stored = causaltrace.now()
    with mock.patch.object(ProcessClock, "tick", side_effect=RuntimeError):
        made = causaltrace.observe(stored)
    assert (made.hlc > stored.hlc, stored.compare(made)) == (True, causaltrace.Order.UNKNOWN)
