"""One contract for every kind of server, in every way of recording."""

import asyncio
import contextlib
import threading

import httpx
import pytest
from fastapi import APIRouter, FastAPI, HTTPException
from opentelemetry import trace
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware as ContribMiddleware
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.opentelemetry import OpenTelemetryMiddleware as StarletteMiddleware
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute
from websockets.sync.client import connect

import causaltrace
from causaltrace import CausalMiddleware, Order, instrument
from causaltrace.adapters.setup import instrument_process
from tests.library.peers import (
    PARENT_ID,
    TRACE_ID,
    TRACEPARENT,
    call,
    call_async,
    cause,
    echo,
    exported,
    install_sdk,
    response_headers,
    sent,
    stamp_headers,
    stamp_in,
    stock_instrumentor,
)
from tests.library.shops import SHOPS, bare_wsgi
from tests.programs import eventually


def shop(framework, **options):
    started, gate = threading.Event(), threading.Event()

    async def wait_for_gate():
        started.set()
        while not gate.is_set():
            await asyncio.sleep(0.005)

    def item(request):
        with trace.get_tracer("shop").start_as_current_span("work"):
            causaltrace.mark("inside")
        return PlainTextResponse("item")

    async def stream(request):
        async def chunks():
            yield "first\n"
            await wait_for_gate()
            yield "last\n"

        return StreamingResponse(chunks())

    async def background(request):
        return PlainTextResponse("soon", background=BackgroundTask(wait_for_gate))

    async def hang(request):
        await wait_for_gate()

    async def crash(request):
        raise KeyError("hunter" + "2")

    async def busy(request):
        raise HTTPException(500)

    async def socket(websocket):
        await websocket.accept()
        await websocket.send_text(await websocket.receive_text() + str(app.state.alive))
        await websocket.close()

    @contextlib.asynccontextmanager
    async def lifespan(app):
        app.state.alive = True
        yield

    routes = [Route(f"/{f.__name__}", f) for f in (stream, background, hang, crash, busy)]
    routes += [Route("/items/{id}", item), WebSocketRoute("/socket", socket)]
    app = framework(routes=routes, lifespan=lifespan, **options)
    app.state.started, app.state.gate = started, gate
    return app


def added(middleware):
    def add(app):
        app.add_middleware(middleware)
        return app

    return add


def sdk(app):
    install_sdk()
    return app


def contrib(app):
    FastAPIInstrumentor.instrument_app(app)
    return app


def in_place(app):
    instrument(app)
    return app


def opaque(app):
    async def wrapper(scope, receive, send):
        await app(scope, receive, send)

    return wrapper


def passing_middleware(app):
    app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, forward: forward(request))
    return app


SETUPS = {
    "fastapi": (FastAPI, in_place),
    "starlette": (Starlette, in_place),
    "twice": (FastAPI, added(CausalMiddleware), instrument, instrument, CausalMiddleware),
    "add_middleware": (FastAPI, added(CausalMiddleware)),
    "wrapped": (FastAPI, CausalMiddleware),
    "user middleware": (FastAPI, in_place, passing_middleware),
    "contrib with no provider": (FastAPI, contrib, in_place),
    "contrib with no provider, wrapped": (FastAPI, contrib, CORSMiddleware, instrument),
    "sdk, then us": (FastAPI, sdk, in_place),
    "us, then sdk": (FastAPI, in_place, sdk),
    "sdk, add_middleware": (FastAPI, sdk, added(CausalMiddleware)),
    "sdk, wrapped": (FastAPI, sdk, CORSMiddleware, instrument),
    "sdk, opaque": (FastAPI, sdk, opaque, instrument),
    "contrib, then us": (FastAPI, sdk, contrib, in_place),
    "us, then contrib": (FastAPI, in_place, sdk, contrib),
    "sdk, starlette": (Starlette, sdk, in_place),
    "starlette's middleware": (Starlette, sdk, in_place, added(StarletteMiddleware)),
    "contrib's middleware": (Starlette, sdk, ContribMiddleware, instrument),
}


def under_run(app):
    instrument_process()
    return app


def stock_flask(app):
    FLASK.instrument_app(app)
    return app


def stock_django(app):
    DJANGO().instrument()
    return type(app)()  # which reads the list of middleware again


FLASK = stock_instrumentor("flask", "FlaskInstrumentor")
DJANGO = stock_instrumentor("django", "DjangoInstrumentor")
OTHER_SETUPS = {"bare wsgi": (lambda: bare_wsgi, instrument, instrument)}
for name, make in SHOPS.items():
    OTHER_SETUPS[name] = (make, instrument)
    OTHER_SETUPS[f"{name} under run, and instrumented"] = (make, under_run, instrument)
    OTHER_SETUPS[f"{name} under run, sdk"] = (make, under_run, sdk)
    if stock := FLASK and {"flask": stock_flask, "django": stock_django}.get(name.split()[0]):
        OTHER_SETUPS[f"{name}, contrib, then us"] = (make, sdk, stock, instrument)
        OTHER_SETUPS[f"{name} under run, contrib with no provider"] = (make, under_run, stock)


@pytest.fixture(params=SETUPS)
def app(request, sink):
    yield from set_up(request.param)


@pytest.fixture(params=[*SETUPS, *OTHER_SETUPS])
def any_app(request, sink):
    yield from set_up(request.param)


def set_up(name):
    make, *steps = (SETUPS | OTHER_SETUPS)[name]
    outer = inner = shop(make) if name in SETUPS else make()
    for step in steps:
        outer = step(outer)
    if name in SETUPS:
        outer.state = inner.state
    yield outer
    if name in SETUPS:
        inner.state.gate.set()
    if contrib in steps:
        FastAPIInstrumentor.uninstrument_app(inner)


def test_a_request_makes_one_stamped_span_and_gets_a_later_stamp_back(any_app, sink):
    stamp = stamp_headers()
    for _ in range(2):  # the first request also builds the middleware stack
        sink.spans.clear()
        answer = response_headers(any_app, "/items/7", stamp | TRACEPARENT)
        (span,) = exported(sink, "server")
        assert (span.trace_id, span.parent_id) == (TRACE_ID, PARENT_ID)
        assert (cause(span), sent(span)) == (stamp["causal-hlc"], answer["causal-hlc"])
        assert stamp_in(stamp).compare(stamp_in(answer)) is Order.BEFORE
        assert not span.failed
        assert all("causal.clock" in s.attributes | s.resource for s in sink.spans)
        parents = {s.span_id: s.parent_id for s in sink.spans}
        (ancestor,) = [s.span_id for s in sink.spans if s.name == "inside"]
        while parents[ancestor] in parents:
            ancestor = parents[ancestor]
        assert ancestor == span.span_id
        names = [s.name for s in sink.spans]
        assert (names.count(span.name), names.count("work")) == (1, 1)


def test_a_request_with_no_stamp_gets_none_back(any_app, sink):
    answer = response_headers(any_app, "/items/7")
    assert answer.keys() <= {"content-length", "content-type", "vary"}
    (span,) = exported(sink, "server")
    assert cause(span) is None


def test_an_unhandled_exception_is_answered_and_raised(app, sink):
    messages, error = call(app, "/crash")
    assert (messages[0]["status"], type(error)) == (500, KeyError)


def test_an_unhandled_exception_is_named_with_the_line_that_raised_it(any_app, sink):
    call(any_app, "/crash")
    (span,) = exported(sink, "server")
    assert span.failed
    assert span.attributes["error.type"].endswith("KeyError")
    if span.scope == "causaltrace":
        (exception,) = span.exceptions
        assert "in crash\n    raise KeyError(" in exception["exception.stacktrace"]
        assert b"hunter2" not in b"".join(sink.bodies)


def test_a_deliberate_error_is_told_from_a_crash(any_app, sink):
    assert call(any_app, "/busy")[1] is None
    (span,) = exported(sink, "server")
    assert (span.attributes["error.type"], span.failed, span.exceptions) == ("500", True, [])


@pytest.mark.parametrize("step", [instrument, under_run])
@pytest.mark.parametrize("framework", SHOPS)
def test_a_span_is_named_by_its_route_and_never_by_its_path(sink, framework, step):
    app = step(SHOPS[framework]())
    for path in ("/items/7", "/nowhere"):
        call(app, path)
    route = "/items/{id}" if framework == "litestar" else "/items/<id>"
    assert [span.name for span in exported(sink, "server")] == [f"GET {route}", "GET"]


def test_cancellation_passes_through_and_leaves_no_send(app, sink):
    async def cancel():
        task = asyncio.create_task(call_async(app, "/hang"))
        while not app.state.started.is_set():
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    (span,) = exported(sink, "server")
    assert span.attributes["error.type"].endswith("CancelledError")
    assert "causal.send" not in span.attributes


def test_streaming_background_tasks_websockets_and_lifespan_work(app, sink, serve, monkeypatch):
    url = serve(app)
    with connect(url.replace("http", "ws") + "/socket", proxy=None) as socket:
        socket.send("alive: ")
        assert socket.recv() == "alive: True"
    with httpx.Client(base_url=url, verify=False) as client:
        assert client.get("/background").text == "soon"
        with client.stream("GET", "/stream") as response:
            lines = response.iter_lines()
            assert next(lines) == "first"
            app.state.gate.set()
            assert list(lines) == ["last"]
    eventually(lambda: sum("causal.recv" in s.attributes for s in exported(sink, "server")) == 2)


def test_our_span_ends_with_the_response_and_not_with_its_background_task(sink, serve):
    app = instrument(shop(FastAPI))
    httpx.get(serve(app) + "/background", verify=False)
    (span,) = sink.wait(1, kind="server")
    assert span.name == "GET /background"
    app.state.gate.set()


@pytest.mark.parametrize(
    ("make", "route"), [(lambda: shop(FastAPI), "/items/{id}"), (SHOPS["flask"], "/items/<id>")]
)
def test_our_span_follows_the_stable_conventions(sink, make, route):
    call(instrument(make()), "/items/7?page=2")
    (span,) = exported(sink, "server")
    assert span.name == f"GET {route}"
    assert span.start_ns <= span.end_ns
    assert {k: v for k, v in span.attributes.items() if not k.startswith("causal.")} == {
        "http.request.method": "GET",
        "http.response.status_code": 200,
        "http.route": route,
        "network.protocol.version": "1.1",
        "server.address": "shop",
        "server.port": 8000,
        "url.path": "/items/7",
        "url.query": "page=REDACTED",
        "url.scheme": "http",
    }
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_an_unknown_method_or_path_does_not_name_a_span(sink):
    app = instrument(shop(FastAPI))
    call(app, "/nowhere")
    call(app, "/nowhere", method="PURGE")
    missing, odd = exported(sink)
    assert (missing.name, missing.failed, odd.name) == ("GET", False, "HTTP")
    assert odd.attributes["http.request.method"] == "_OTHER"
    assert odd.attributes["http.request.method_original"] == "PURGE"


def routed():
    app, mounted, router, inner = FastAPI(), FastAPI(), APIRouter(), APIRouter()
    for each in (app, mounted, router, inner):
        each.get("/orders/{id:int}")(lambda id: id)
    router.include_router(inner, prefix="/{region}")
    app.include_router(router, prefix="/v1")
    mounted.include_router(inner, prefix="/old")
    app.mount("/tenants/{tenant}", instrument(mounted))
    app.mount("/raw", echo)
    app.routes.append(Mount("/plain", routes=[Route("/{word}", PlainTextResponse("hi"))]))
    return app


@pytest.mark.parametrize("root_path", ["", "/api"])
@pytest.mark.parametrize(
    "path",
    [
        "/orders/1",
        "/v1/orders/1",
        "/v1/eu/orders/1",
        "/tenants/acme/orders/1",
        "/tenants/acme/old/orders/1",
        "/tenants/acme/nowhere",
        "/raw/a/b",
        "/plain/hello",
        "/docs",
        "/nowhere",
    ],
)
def test_our_route_is_the_one_fastapi_itself_records(sink, path, root_path):
    call(instrument(routed()), root_path + path, root_path=root_path)
    install_sdk()
    call(instrument(routed()), root_path + path, root_path=root_path)
    ours, native = exported(sink, "server")
    assert (ours.scope, native.scope) == ("causaltrace", "fastapi")
    if path != "/plain/hello":  # where FastAPI stops at the mount
        assert ours.name == native.name
    else:
        assert ours.name == f"GET {root_path}/plain/{{word}}"


def test_a_plain_asgi_app_is_wrapped(sink):
    app = instrument(echo)
    assert instrument(app) is app
    assert "causal-hlc" in response_headers(app, "/", stamp_headers())
    assert [span.name for span in exported(sink)] == ["GET"]


def test_a_response_with_trailers_ends_after_them(sink):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "trailers": True})
        await send({"type": "http.response.body"})
        assert trace.get_current_span().is_recording()
        await send({"type": "http.response.trailers", "headers": []})
        assert not trace.get_current_span().is_recording()

    assert call(instrument(app))[1] is None


def test_a_background_task_that_fails_does_not_fail_its_request(sink):
    async def app(scope, receive, send):
        await echo(scope, receive, send)
        raise KeyError

    assert type(call(instrument(app))[1]) is KeyError
    assert not exported(sink)[0].failed


def test_a_response_that_is_never_finished_is_an_error(sink):
    async def app(scope, receive, send):
        pass

    call(instrument(app))
    assert exported(sink)[0].attributes["error.type"] == "incomplete_response"


def test_the_apps_messages_are_not_changed_and_its_copied_stamps_do_not_leave(sink):
    start = {"type": "http.response.start", "status": 200, "headers": [(b"causal-hlc", b"old")]}

    async def app(scope, receive, send):
        await send(start)

    (message,), _ = call(instrument(app), "/", stamp_headers())
    assert [name for name, _ in message["headers"]] == [b"causal-hlc", b"causal-vector"]
    assert response_headers(instrument(app)) == {}
    assert start["headers"] == [(b"causal-hlc", b"old")]


def test_an_app_can_add_to_our_span(sink):
    async def app(scope, receive, send):
        span = trace.get_current_span()
        span.set_attribute("user.tier", "gold")
        span.add_event("cache miss", {"size": 1.5})
        span.record_exception(ValueError("handled"))
        await echo(scope, receive, send)

    call(instrument(app))
    (span,) = exported(sink)
    assert (span.attributes["user.tier"], span.events) == ("gold", ["cache miss", "exception"])


def test_what_an_app_says_of_our_span_overrides_us_and_reaches_no_other_span(sink):
    async def app(scope, receive, send):
        if scope["path"] == "/changed":
            span = trace.get_current_span()
            span.set_attributes({"url.path": "hidden", "url.scheme": "hidden"})
            span.update_name("renamed")
            span.set_status(trace.StatusCode.OK)
        raise KeyError

    for path in ("/changed", "/plain"):
        call(instrument(app), path)
    assert [
        (span.name, span.failed, span.attributes["url.path"], span.attributes["url.scheme"])
        for span in exported(sink)
    ] == [("renamed", False, "hidden", "hidden"), ("GET", True, "/plain", "http")]
    assert b"/changed" not in b"".join(sink.bodies)


def test_what_a_span_processor_hides_at_the_start_stays_hidden(sink):
    class Hiding(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attribute("url.path", "hidden")

    install_sdk()
    trace.get_tracer_provider().add_span_processor(Hiding())
    call(instrument(shop(Starlette)), "/items/7")
    (span,) = exported(sink, "server")
    assert (span.name, span.attributes["url.path"]) == ("GET /items/{id}", "hidden")
    assert span.attributes["http.response.status_code"] == 200


def test_a_fastapi_app_mounted_in_starlette_adds_no_second_span(sink):
    install_sdk()
    call(instrument(Starlette(routes=[Mount("/shop", shop(FastAPI))])), "/shop/items/1")
    assert [span.name for span in exported(sink, "server")] == ["GET /shop/items/{id}"]


def test_we_make_the_span_when_fastapis_tracing_is_off(sink):
    theirs = install_sdk()
    call(instrument(shop(FastAPI, telemetry={"tracing": False})), "/items/1")
    assert [span.name for span in theirs.get_finished_spans()] == [
        "inside",
        "work",
        "GET /items/{id}",
    ]


def test_a_provider_that_is_not_global_can_be_passed(sink):
    provider = TracerProvider(shutdown_on_exit=False)
    app = shop(FastAPI, telemetry={"tracer_provider": provider})
    call(instrument(app, tracer_provider=provider), "/items/1")
    assert [span.scope for span in exported(sink, "server")] == ["fastapi"]


@pytest.mark.parametrize("with_sdk", [False, True])
def test_unsampled_requests_still_tick_and_later_spans_say_so(sink, monkeypatch, with_sdk):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    if with_sdk:
        install_sdk()
    app, stamp = instrument(shop(FastAPI)), stamp_headers()
    answer = response_headers(app, "/items/1", stamp)
    assert stamp_in(stamp).compare(stamp_in(answer)) is Order.BEFORE
    assert exported(sink) == []
    call(app, "/items/1", TRACEPARENT)
    (span,) = exported(sink, "server")
    assert (span.resource | span.attributes)["causal.sampled"] == "partly"


def test_an_unsampled_context_that_leaks_into_the_next_request_is_not_continued(sink):
    async def front(scope, receive, send):
        await call_async(instrument(echo), "/", TRACEPARENT)

    call(instrument(front), "/", {"traceparent": f"00-{'1' * 32}-{'1' * 16}-00"})
    assert [span.trace_id for span in exported(sink)] == [TRACE_ID]


def test_a_request_that_the_apps_sampler_dropped_gets_no_second_chance(sink):
    install_sdk(sampler=ParentBasedTraceIdRatio(0.5))
    app = instrument(shop(FastAPI))
    for _ in range(40):
        call(app, "/busy")
    assert {span.scope for span in exported(sink, "server")} == {"fastapi"}


@pytest.mark.parametrize("name", ["OTEL_PYTHON_EXCLUDED_URLS", "OTEL_PYTHON_FASTAPI_EXCLUDED_URLS"])
def test_excluded_urls_make_no_span(sink, monkeypatch, name):
    monkeypatch.setenv(name, "healthz, /bus.$")
    app = instrument(shop(FastAPI))
    for path in ("/healthz", "/busy", "/other"):
        call(app, path)
    assert [span.attributes["url.path"] for span in exported(sink)] == ["/other"]


def test_what_the_apps_own_instrumentation_excludes_stays_excluded(sink):
    install_sdk()
    native, stock = shop(FastAPI, telemetry={"exclude": lambda scope: True}), shop(FastAPI)
    FastAPIInstrumentor.instrument_app(stock, excluded_urls="busy")
    for app in (native, stock):
        call(instrument(app), "/busy")
    FastAPIInstrumentor.uninstrument_app(stock)
    assert exported(sink) == []


def test_other_apps_in_the_process_are_left_alone(sink):
    instrument(shop(FastAPI))
    assert "causal-hlc" not in response_headers(shop(FastAPI), "/busy", stamp_headers())


def test_otel_sdk_disabled_switches_everything_off(sink, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    app = CausalMiddleware(instrument(shop(FastAPI)))
    assert "causal-hlc" not in response_headers(app, "/items/1", stamp_headers())
    assert causaltrace.send_message("orders") == {}
    assert exported(sink) == []
