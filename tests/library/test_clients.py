"""One contract for every client, sync and async, in every way of recording."""

import asyncio
import contextlib
import re
import socket
import socketserver
import threading

import httpcore
import httpx
import httpx2
import pytest
import requests
from fastapi import FastAPI, Request
from opentelemetry import baggage, context, trace
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.instrumentation.utils import suppress_http_instrumentation

from causaltrace import Order, instrument, instrument_client
from tests.library.clients import HTTPX, KINDS
from tests.library.peers import (
    TRACE_ID,
    TRACEPARENT,
    call,
    cause,
    echo,
    exported,
    install_sdk,
    sent,
    stamp_headers,
    stamp_in,
)


def everywhere(client):
    instrument(echo)


def this_one(client):
    instrument_client(client.real)


def sdk(client):
    install_sdk()


def stock(client):
    client.stock().instrument()


def stock_this_one(client):
    client.stock.instrument_client(client.real)


SETUPS = {
    "every client": [everywhere],
    "one client": [this_one],
    "twice": [this_one, everywhere, this_one, everywhere],
    "sdk": [everywhere, sdk],
    "stock, then us": [sdk, stock, everywhere],
    "us, then stock": [everywhere, sdk, stock],
    "stock on one client": [sdk, this_one, stock_this_one],
    "stock with no provider": [stock, everywhere],
}


def opened(name, setup):
    make, *arguments = KINDS[name]
    client = make(*arguments)
    client.steps = SETUPS[setup]
    return contextlib.closing(client)


def applies(name, setup):
    """Only an httpx client can be traced alone."""
    steps = SETUPS[setup]
    is_installed = stock not in steps or getattr(KINDS[name][0], "stock", True)
    return is_installed and (name in HTTPX or this_one not in steps)


@pytest.fixture(params=KINDS)
def kind(request, sink):
    with opened(request.param, "every client") as client:
        yield client


@pytest.fixture(params=HTTPX)
def httpx_kind(request, sink):
    with opened(request.param, "every client") as client:
        yield client


@pytest.fixture(params=[(n, s) for n in KINDS for s in SETUPS if applies(n, s)], ids=", ".join)
def client(request, sink):
    with opened(*request.param) as client:
        yield client


class _Peer(socketserver.StreamRequestHandler):
    """Another service, and a forward proxy: it notes each request and answers with a stamp."""

    def handle(self):
        while line := self.rfile.readline():
            headers = []
            while header := self.rfile.readline().decode().strip():
                name, _, value = header.partition(": ")
                headers.append((name.lower(), value))
            assert len(dict(headers)) == len(headers)
            method, target, _ = line.decode().split()
            self.server.seen.append(dict(headers) | {"target": target, "method": method})
            if method == "CONNECT":
                return
            if target == "/hang":
                self.rfile.read()
                return
            self.server.stamps.append(stamp := stamp_headers())
            status = {"/moved": 307, "/missing": 404}.get(target, 200)
            fields = stamp | {"location": "/", "content-length": 0}
            head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            head += f"Causal-HLC: {stamp['causal-hlc']}\r\n" * (target == "/twice")
            self.wfile.write(f"HTTP/1.1 {status} X\r\n{head}\r\n".encode())


@pytest.fixture
def peer():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Peer) as server:
        server.daemon_threads, server.block_on_close = True, False
        server.seen, server.stamps = [], []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_redirect_is_one_stamped_span(client, peer, sink):
    assert client.open().get(peer.url + "/moved").status_code == 200
    spans = sorted(exported(sink), key=sent)
    assert [span.kind for span in spans] == ["client"] * 2
    for span, seen, stamp in zip(spans, peer.seen, peer.stamps, strict=True):
        assert seen["traceparent"].startswith(f"00-{span.trace_id}-{span.span_id}-")
        assert (sent(span), cause(span)) == (seen["causal-hlc"], stamp["causal-hlc"])
        assert "causal.clock" in span.attributes | span.resource
    assert stamp_in(peer.stamps[0]).compare(stamp_in(peer.seen[1])) is Order.BEFORE


def test_a_request_that_is_sent_twice_is_not_changed(httpx_kind, peer, sink):
    request = httpx_kind.open().real.build_request("GET", peer.url)
    prepared = requests.Request("GET", peer.url).prepare()
    for _ in range(2):
        httpx_kind.wait(httpx_kind.real.send(request))
        assert requests.Session().send(prepared).request is prepared
    assert [sent(span) for span in exported(sink)] == [seen["causal-hlc"] for seen in peer.seen]
    assert len({seen["traceparent"] for seen in peer.seen}) == 4
    assert not {"causal-hlc", "traceparent"} & {*request.headers, *prepared.headers}
    assert "trace" not in request.extensions


def test_a_call_with_no_answer_has_a_send_an_error_and_no_receive(client, peer, sink):
    with pytest.raises(client.timed_out):
        client.open().get(peer.url + "/hang", timeout=0.02)
    (span,) = exported(sink)
    assert (span.attributes["error.type"], span.failed) == (client.timed_out.__name__, True)
    assert "causal.send" in span.attributes
    assert not span.attributes.keys() & {"causal.recv", "http.response.status_code"}


def test_a_call_that_never_connected_has_no_send(kind, sink):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(kind.refused):
            kind.open().get(f"http://127.0.0.1:{unheard.getsockname()[1]}")
    (span,) = exported(sink)
    assert span.attributes["error.type"] == kind.refused.__name__
    assert "causal.send" not in span.attributes


def test_a_cancelled_call_is_unanswered_but_not_a_failure(peer, sink):
    async def cancel():
        async with instrument_client(httpx.AsyncClient(verify=False)) as client:
            task = asyncio.create_task(client.get(peer.url + "/hang"))
            while not peer.seen:
                await asyncio.sleep(0.005)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(cancel())
    (span,) = exported(sink)
    assert (span.attributes["error.type"], span.failed) == ("CancelledError", False)


def test_our_span_follows_the_stable_conventions(kind, peer, sink):
    kind.open().get(peer.url.replace("//", "//ann:hunter2@") + "/missing")
    (span,) = exported(sink)
    assert (span.name, span.failed) == ("GET", True)
    assert span.attributes.pop("url.full").startswith(peer.url + "/REDACTED")
    assert {k: v for k, v in span.attributes.items() if not k.startswith("causal.")} == {
        "error.type": "404",
        "http.request.method": "GET",
        "http.response.status_code": 404,
        "server.address": "127.0.0.1",
        "server.port": peer.server_address[1],
    }


@pytest.mark.parametrize(
    "client",
    [*((name, "every client") for name in KINDS), ("httpx sync", "one client")],
    indirect=True,
)
def test_proxies_from_the_environment_are_kept(client, peer, sink, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", peer.url)
    client.open().get("http://orders/")
    client.get("http://shop.invalid/")
    inside, outside = exported(sink)
    assert [seen["target"] for seen in peer.seen] == ["http://orders/", "http://shop.invalid/"]
    assert sent(inside) == peer.seen[0]["causal-hlc"]
    assert cause(inside) == peer.stamps[0]["causal-hlc"]
    # The proxy is on loopback, but whoever answered through it need not be.
    assert (cause(outside), outside.attributes["causal.ignored"]) == (None, "untrusted")


def test_a_proxys_tunnel_request_is_not_stamped(kind, peer, sink):
    with pytest.raises(kind.failed):
        kind.open(proxy=peer.url).get("https://orders/", timeout=0.2)
    assert not any("causal-hlc" in seen for seen in peer.seen)
    assert "causal.send" not in exported(sink)[0].attributes


def test_headers_passed_on_from_an_incoming_request_are_replaced(kind, peer, sink):
    stale = stamp_headers() | TRACEPARENT | {"TraceState": "old=1"}
    kind.open()

    def app(environ, start_response):
        return [kind.get(peer.url, headers=stale)][:0]

    assert call(instrument(app), "/", TRACEPARENT)[1] is None
    (span,), (seen,) = exported(sink, "client"), peer.seen
    assert seen["causal-hlc"] == sent(span)
    assert span.span_id in seen["traceparent"]
    assert "tracestate" not in seen


def test_another_tracers_context_is_never_overwritten(kind, peer, sink):
    theirs = TRACEPARENT | {"tracestate": "dd=s:1", "baggage": "sentry-release=a%2Fb,user=bo"}
    ours = baggage.set_baggage("tier", "gold", baggage.set_baggage("user", "ann"))
    token = context.attach(ours)
    kind.open().get(peer.url, headers=theirs)
    context.detach(token)
    (span,), (seen,) = exported(sink), peer.seen
    assert (theirs | {"baggage": theirs["baggage"] + ",tier=gold"}).items() <= seen.items()
    assert (sent(span), cause(span)) == (seen["causal-hlc"], peer.stamps[0]["causal-hlc"])


@pytest.mark.parametrize(
    ("target", "kept"),
    [
        ("/services/T0/B0/SECRET", None),
        ("/bot123:SECRET/sendMessage", None),
        ("/cart;jsessionid=SECRET/items", "/cart;REDACTED/items"),
        ("/cart?SECRET=x&SECRET&page=2&t=SECRET", "/cart?REDACTED&REDACTED&page=2&REDACTED"),
    ],
)
def test_no_part_of_a_url_that_may_be_a_secret_is_kept(kind, peer, sink, monkeypatch, target, kept):
    monkeypatch.setenv("CAUSALTRACE_KEEP_QUERY", "page")
    monkeypatch.setenv("CAUSALTRACE_KEEP_PATH", "127.0.0.*" if kept else "orders")
    kind.open().get(peer.url + target)
    url = exported(sink)[0].attributes["url.full"].removeprefix(peer.url)
    assert url == kept or (not kept and re.fullmatch("/REDACTED-[0-9a-f]{8}", url))
    assert (peer.seen[0]["target"], b"SECRET" in b"".join(sink.bodies)) == (target, False)


@pytest.mark.parametrize(
    ("query", "signature"),
    [
        ("", {"Authorization": "AWS4-HMAC-SHA256 SignedHeaders=causal-hlc;host;traceparent, X"}),
        ("", {"Signature-Input": 'sig1=("traceparent" "causal-vector");created=1'}),
        ("?X-Amz-SignedHeaders=causal-hlc%3Btraceparent", {}),
    ],
)
def test_headers_that_a_signature_covers_are_not_altered(kind, peer, query, signature):
    covered = stamp_headers() | TRACEPARENT
    kind.open().get(f"{peer.url}/{query}", headers=covered | signature)
    assert covered.items() <= peer.seen[0].items()


def test_a_retry_can_be_told_from_a_call_to_another_path(kind, peer, sink):
    kind.open()
    for path in ("/pay", "/pay", "/ship"):
        kind.get(peer.url + path)
    first, retry, other = (span.attributes["url.full"] for span in exported(sink))
    assert first == retry != other


def test_stamps_go_only_where_propagate_to_says(kind, peer, sink, monkeypatch):
    monkeypatch.setenv("CAUSALTRACE_PROPAGATE_TO", "*.shop.invalid, orders")
    kind.open(proxy=peer.url)
    for host in ("a.shop.invalid", "orders", "shop.invalid.elsewhere.invalid"):
        kind.get(f"http://{host}/", headers=stamp_headers())
    assert ["causal-hlc" in seen for seen in peer.seen] == [True, True, False]
    assert [cause(span) is not None for span in exported(sink)] == [True, True, False]


def test_a_response_loses_the_stamp_that_we_asked_for_and_nothing_else(kind, peer, monkeypatch):
    monkeypatch.setenv("CAUSALTRACE_PROPAGATE_TO", "orders")
    asked, unasked = kind.open(proxy=peer.url).get("http://orders/"), kind.get("http://stock/")
    assert list(map(str.lower, asked.headers)) == ["location", "content-length"]
    assert peer.stamps[1].items() <= dict(unasked.headers).items()


@pytest.mark.parametrize(("copies", "ignored"), [(1, None), (2, "malformed")])
def test_a_responses_stamp_is_read_in_any_case_but_not_if_repeated(sink, copies, ignored):
    stamp = stamp_headers()
    headers = [(name.title(), value) for name, value in stamp.items()] * copies
    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers=headers))
    instrument_client(httpx.Client(transport=transport)).get("http://orders/")
    (span,) = exported(sink)
    assert span.attributes.get("causal.ignored") == ignored
    assert cause(span) == (None if ignored else stamp["causal-hlc"])


def test_a_stamp_that_an_answer_repeats_is_no_message(kind, peer, sink):
    kind.open().get(peer.url + "/twice")
    (span,) = exported(sink)
    assert (cause(span), span.attributes["causal.ignored"]) == (None, "malformed")


def test_a_call_in_an_unsampled_request_carries_its_trace_and_both_stamps(peer, sink):
    async def app(scope, receive, send):
        async with httpx.AsyncClient(verify=False) as client:
            await client.get(peer.url)
        await echo(scope, receive, send)

    stamp, unsampled = stamp_headers(), {"traceparent": TRACEPARENT["traceparent"][:-1] + "0"}
    (start, _), _ = call(instrument(app), "/", stamp | unsampled)
    (seen,), answer = peer.seen, {key.decode(): value.decode() for key, value in start["headers"]}
    assert seen["traceparent"].split("-")[1::2] == [TRACE_ID, "00"]
    assert stamp_in(stamp).compare(stamp_in(seen)) is Order.BEFORE
    assert stamp_in(peer.stamps[0]).compare(stamp_in(answer)) is Order.BEFORE
    assert exported(sink) == []


def test_the_apps_trace_callback_still_sees_every_step(httpx_kind, peer, sink):
    kind, steps = httpx_kind, []

    async def note(step, details):
        steps.append(step)

    callback = note if kind.is_async else lambda step, details: steps.append(step)
    kind.open().get(peer.url, extensions={"trace": callback})
    assert {"connection.connect_tcp.started", "http11.response_closed.complete"} <= set(steps)
    assert "causal-hlc" in peer.seen[0]


@pytest.mark.parametrize(
    "steps", [[this_one], [sdk, stock_this_one, this_one], [sdk, this_one, stock_this_one]]
)
def test_a_mock_transport_is_traced_on_request(httpx_kind, sink, steps):
    kind, stamp, seen = httpx_kind, stamp_headers(), []

    def answer(request):
        seen.append(request)
        return kind.module.Response(200, headers=stamp)

    kind.steps = steps
    kind.open(transport=kind.module.MockTransport(answer))
    kind.wait(kind.real.post("http://a.invalid", content=b"x"))
    (span,) = exported(sink)
    assert (sent(span), cause(span)) == (seen[0].headers["causal-hlc"], stamp["causal-hlc"])
    assert seen[0].content == b"x"


@pytest.mark.parametrize("with_stock", [False, True])
def test_each_attempt_of_a_retrying_transport_is_a_hop(peer, sink, with_stock):
    class Twice(httpx.BaseTransport):
        def __init__(self):
            self.inner = httpx.HTTPTransport(verify=False)

        def handle_request(self, request):
            self.inner.handle_request(request).close()
            return self.inner.handle_request(request)

    client = httpx.Client(transport=Twice())
    if with_stock:
        install_sdk()
        HTTPXClientInstrumentor.instrument_client(client)
    instrument_client(client).get(peer.url)
    assert sorted(map(sent, exported(sink))) == [seen["causal-hlc"] for seen in peer.seen]


def test_a_client_span_of_another_kind_gets_a_child(peer, sink):
    install_sdk()
    with trace.get_tracer("llm").start_as_current_span("chat", kind=trace.SpanKind.CLIENT):
        instrument_client(httpx.Client(verify=False)).get(peer.url)
    call, chat = sorted(exported(sink), key=lambda span: span.name)
    assert (call.name, call.parent_id) == ("GET", chat.span_id)


def test_excluded_and_suppressed_calls_are_left_alone(peer, sink, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_HTTPX_EXCLUDED_URLS", "/healthz")
    client = instrument_client(httpx.Client(verify=False))
    client.get(peer.url + "/healthz")
    with suppress_http_instrumentation():
        client.get(peer.url)
    assert exported(sink) == []
    assert not any("traceparent" in seen or "causal-hlc" in seen for seen in peer.seen)


def test_a_request_that_a_connection_turns_away_leaves_with_one_stamp(peer, sink, monkeypatch):
    handle, offered = httpcore.HTTP11Connection.handle_request, []

    def busy_at_first(connection, request):
        offered.append(dict(request.headers)[b"causal-hlc"])
        if len(offered) == 1:
            raise httpcore.ConnectionNotAvailable
        return handle(connection, request)

    monkeypatch.setattr(httpcore.HTTP11Connection, "handle_request", busy_at_first)
    instrument_client(httpx.Client(verify=False)).get(peer.url)
    (span,) = exported(sink)
    assert offered[0] != offered[1] == sent(span).encode() == peer.seen[0]["causal-hlc"].encode()


def test_a_response_from_the_open_internet_is_no_message(sink):
    class Stream:
        def get_extra_info(self, name):
            return {"server_addr": ("8.8.8.8", 443)}[name]

    class Stranger(httpx.BaseTransport):
        def handle_request(self, request):
            extensions = {"network_stream": Stream()}
            return httpx.Response(200, headers=stamp_headers(), extensions=extensions)

    instrument_client(httpx.Client(transport=Stranger())).get("http://orders/")
    assert exported(sink)[0].attributes["causal.ignored"] == "untrusted"


@pytest.mark.parametrize("with_sdk", [False, True])
def test_a_trace_its_state_and_baggage_cross_a_service(serve, sink, with_sdk):
    if with_sdk:
        install_sdk()
    app = instrument(FastAPI(telemetry={"operation_spans": False}))

    @app.get("/front")
    async def front(request: Request):
        async with httpx2.AsyncClient(verify=False) as client:
            calls = [client.get(f"{url}/back") for _ in range(2)]
            return (await asyncio.gather(*calls))[0].json()

    @app.get("/back")
    def back(request: Request):
        return [request.headers["tracestate"], baggage.get_baggage("user")]

    url = serve(app)
    with suppress_http_instrumentation():
        headers = TRACEPARENT | {"tracestate": "a=1,b=2", "baggage": "user=ann"}
        assert httpx.get(f"{url}/front", headers=headers, verify=False).json() == ["a=1,b=2", "ann"]
    (root,), backs = sink.wait(1, name="GET /front"), sink.wait(2, name="GET /back")
    calls = {span.span_id: span for span in sink.wait(2, kind="client", parent_id=root.span_id)}
    for back in backs:
        call = calls[back.parent_id]
        assert (cause(back), cause(call)) == (sent(call), sent(back))
    assert len(exported(sink)) == 5


def test_anything_but_a_client_is_refused_by_name(sink):
    with pytest.raises(TypeError, match="not str"):
        instrument_client("client")
