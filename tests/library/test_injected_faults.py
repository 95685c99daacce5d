"""Each function of the library fails in turn, under an app that uses every entry point."""

import asyncio
import contextlib
import importlib
import inspect
import socketserver
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from unittest import mock

import aiohttp
import httpx
import pytest
import requests
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.routing import Mount

import causaltrace
from causaltrace.adapters import routes
from causaltrace.adapters.instrumentor import CausalInstrumentor
from causaltrace.adapters.propagator import CausalPropagator
from causaltrace.tracing import log, tracer
from tests.library.peers import (
    TRACE_ID,
    TRACEPARENT,
    call,
    echo,
    exported,
    install_sdk,
    stamp_headers,
)
from tests.library.shops import SHOPS

# All that entry points call. What they do themselves is little but to guard these.
_BENEATH = [
    *("adapters.exchanges", "adapters.routes", "clocks.process"),
    *(f"headers.{name}" for name in ("baggage", "fields", "stamps", "trace_context", "trust")),
    *(f"tracing.{name}" for name in ("carriers", "client", "conventions", "events", "exceptions")),
    *(f"tracing.{name}" for name in ("exits", "internals", "own_spans", "propagation", "server")),
    *(f"tracing.{name}" for name in ("provider_spans", "resource", "run", "tracer")),
]
# These guard what they call, or are called by others than us.
_GUARDS = ("has_provider", "set_up", "ServerHop.enter", "ServerHop.leave", "_Copier.on_end")


def functions():
    for module in (importlib.import_module(f"causaltrace.{name}") for name in _BENEATH):
        for owner in (module, *filter(inspect.isclass, vars(module).values())):
            for value in filter(inspect.isfunction, vars(owner).values()):
                if value.__module__ == module.__name__ and value.__qualname__ not in _GUARDS:
                    yield f"{module.__name__.rpartition('.')[2]}.{value.__qualname__}", value


@contextlib.contextmanager
def broken(function):
    """By its code, since other modules hold the function under names of their own."""
    code = function.__code__
    cells = "".join(f"{name} = " for name in code.co_freevars) + "None"
    used = "".join(f"{name}, " for name in code.co_freevars)
    exec(f"def make():\n {cells}\n return lambda *_, **__: [{used}1 / 0]", made := {})
    function.__code__ = made["make"]().__code__
    try:
        yield
    finally:
        function.__code__ = code


STAMP = stamp_headers()
UNHARMED = [200, None] * 2 + [200, None, 500, None] * 2 + [204] * 3


class _Stamping(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(204)
        for header in STAMP.items():
            self.send_header(*header)
        self.end_headers()


def use_everything(url):
    """Gives what the app and its users saw."""
    seen, flask_app = [], SHOPS["flask"]()
    flask_app.logger.disabled = True
    CausalInstrumentor().instrument()
    headers = STAMP | TRACEPARENT | {"baggage": "a=1", "tracestate": "b=2"}
    for app in (Starlette(routes=[Mount("/", echo)]), flask_app, SHOPS["django wsgi"]()):
        app = causaltrace.instrument(app)
        for path in ("/items/7?page=2", "/crash"):
            messages, error = call(app, path, headers)
            seen += messages[0]["status"], error

    async def get():
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            return response.status

    with (
        causaltrace.receive_messages("orders", headers, causaltrace.send_message("orders")),
        trace.get_tracer("shop").start_as_current_span("work") as span,
    ):
        span.set_attribute("sizes", [1])
        span.record_exception(ValueError())
        with causaltrace.instrument_client(httpx.Client(verify=False)) as client:
            seen.append(client.get(url, headers=TRACEPARENT).status_code)
        seen += requests.get(url, timeout=30).status_code, asyncio.run(get())
        CausalPropagator().inject(carrier := {})
        CausalPropagator().extract(carrier)
    return seen


@pytest.fixture(scope="module")
def url():
    with socketserver.TCPServer(("127.0.0.1", 0), _Stamping) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.mark.parametrize("name", FUNCTIONS := dict(functions()))
def test_the_app_is_unharmed_and_told_once(sink, url, name, caplog, monkeypatch):
    monkeypatch.setattr(log, "_FIRST_PAUSE_S", 0)  # so that every entry point meets the fault
    if name.startswith("provider"):
        install_sdk()
    with broken(FUNCTIONS[name]):
        assert use_everything(url) == UNHARMED
    if tracer._process.tracer is None:  # set-up failed, so now let it fail in requests alone
        causaltrace.instrument(echo)
        with broken(FUNCTIONS[name]):
            assert use_everything(url) == UNHARMED
    assert len([message for message in caplog.messages if "ZeroDivisionError" in message]) <= 1
    caplog.clear()


@pytest.mark.parametrize(
    "name", ["process.ProcessClock.tick", "own_spans.OwnRecorder.start", "tracer.Tracer.receive"]
)
def test_a_part_that_has_failed_is_not_entered_again(sink, url, name, monkeypatch):
    monkeypatch.setattr(log, "_FIRST_PAUSE_S", 600)
    monkeypatch.setattr(log, "fault", fault := mock.Mock(wraps=log.fault))
    monkeypatch.setattr(log, "logger", logger := mock.Mock())
    with broken(FUNCTIONS[name]):
        assert use_everything(url) == UNHARMED
        fault.reset_mock()
        assert use_everything(url) == UNHARMED
    # The app's `mark` must give a stamp, so it has no part to switch off and tries every time.
    assert [each for each in fault.mock_calls if each.args[1:]] == []
    assert len(log._off) >= 6
    logger.warning.assert_called_once()


def test_only_the_part_that_fails_is_off_and_it_is_tried_again_ever_more_rarely(
    sink, monkeypatch, caplog, expects_fault
):
    monkeypatch.setattr(log, "time", clock := mock.Mock())
    app, tried = causaltrace.instrument(Starlette(routes=[Mount("/shop", echo)])), []

    def fail(*_):
        tried.append(clock.monotonic())
        raise KeyError

    with mock.patch.object(routes, "template", fail):
        for clock.monotonic.return_value in range(20):
            call(app, "/shop/7")
    clock.monotonic.return_value = 31
    call(app, "/shop/7")
    assert tried == [0, 1, 3, 7, 15]
    assert [span.name for span in exported(sink)] == ["GET"] * 20 + ["GET /shop/{path}"]
    (warning,) = caplog.messages
    assert "it is off for the routes of ASGI requests" in warning


def test_an_app_starts_and_is_traced_when_opentelemetry_has_renamed_its_private_names(sink):
    script = """
import inspect, re, sys
from importlib.machinery import SourceFileLoader

def renamed(self, name):
    source = self.get_data(self.path).decode()
    if name.startswith("opentelemetry"):
        private = "SUPPRESS_\\w+_KEY|TRACER_PROVIDER|propagators|dict|instrumenting_module_name"
        source = re.sub(rf"(?<!\\w)_({private})\\b", r"_new_\\1", source)
        return compile(source, self.path, "exec")
    return usual(self, name)

usual, SourceFileLoader.get_code = SourceFileLoader.get_code, renamed
import causaltrace
from opentelemetry import context, trace
assert not hasattr(context, "_SUPPRESS_INSTRUMENTATION_KEY")

@causaltrace.instrument
def app(environ, start_response):
    trace.get_tracer("shop").start_span("work").end()
    return []

app({"REQUEST_METHOD": "GET", "HTTP_TRACEPARENT": sys.argv[1], "HTTP_TRACESTATE": "a=1"}, None)
"""
    subprocess.run([sys.executable, "-c", script, TRACEPARENT["traceparent"]], check=True)
    assert [
        (span.name, span.trace_id) for span in sorted(sink.spans, key=lambda span: span.name)
    ] == [("GET", TRACE_ID), ("work", TRACE_ID)]
