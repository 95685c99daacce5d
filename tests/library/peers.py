"""The other end of a hop, and the ways in which an app may have set up OpenTelemetry."""

import asyncio
import importlib.util
import io
import json
import os
import sys
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import causaltrace
from causaltrace.adapters import placement
from causaltrace.clocks.process import ProcessClock
from causaltrace.headers import stamps

BIN = Path(sys.executable).parent
CAUSALTRACE = [sys.executable, "-m", "causaltrace_collector.cli"]
RUN = [*CAUSALTRACE, "run", "--"]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"}


def stamp_headers(clock=None, keys=()):
    name, _, _, vector = (clock or ProcessClock()).tick()
    return {key.decode(): value.decode() for key, value in stamps.write(name, vector, keys)}


def stamp_in(headers):
    vector = ".".join(headers["causal-vector"].split(".")[:2])
    return causaltrace.Stamp.parse(f"{headers['causal-hlc']};{vector}")


def sent(span):
    return span.attributes["causal.send"].split(";")[0]


def cause(span):
    """The send that a span's receive names, if it names one."""
    return [*span.attributes["causal.recv"].split(";"), None][3]


def install_sdk(**options):
    """Gives the app's own exporter."""
    provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


def stock_instrumentor(package, name):
    """None in the environments that test other versions of OpenTelemetry, which lack a few."""
    module = f"opentelemetry.instrumentation.{package}"
    return importlib.util.find_spec(module) and getattr(importlib.import_module(module), name)


def exported(sink, kind=None):
    assert causaltrace.flush(30)
    spans = [span for span in sink.spans if kind in (None, span.kind)]
    return sorted(spans, key=lambda span: span.end_ns)


async def echo(scope, receive, send):
    """A plain ASGI app that answers with the request's headers."""
    if scope["type"] == "http":
        headers = [(name.decode(), value.decode("latin-1")) for name, value in scope["headers"]]
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": json.dumps(headers).encode()})


async def call_async(app, path="/", headers=(), client=("127.0.0.1", 1), **scope):
    """Calls an ASGI app with no server. Gives the messages that it sent, and what it raised."""
    path, _, query = path.partition("?")
    pairs = headers.items() if isinstance(headers, dict) else headers
    raw = [tuple(x if isinstance(x, bytes) else x.encode() for x in pair) for pair in pairs]
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": "GET",
        "scheme": "http",
        "path": path,
        "raw_path": path.encode(errors="replace"),
        "query_string": query.encode(),
        "headers": [(b"host", b"shop:8000"), *raw],
        "client": client,
        "server": ("127.0.0.1", 8000),
    } | scope
    messages, requests = [], asyncio.Queue()
    requests.put_nowait({"type": "http.request", "body": b""})

    async def send(message):
        messages.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            requests.put_nowait({"type": "http.disconnect"})  # as a server does

    try:
        await app(scope, requests.get, send)
    except Exception as error:
        return messages, error
    return messages, None


def call_wsgi(app, path="/", headers=(), **more):
    """As `call_async`, for a WSGI app. Its answer is given in ASGI's words."""
    path, _, query = path.partition("?")
    environ = {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "HTTP_HOST": "shop:8000",
        "REMOTE_ADDR": "127.0.0.1",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.input": io.BytesIO(),
        **{"HTTP_" + name.upper().replace("-", "_"): text for name, text in dict(headers).items()},
        **more,
    }
    setup_testing_defaults(environ)
    messages = []

    def start_response(status, headers, exc_info=None):
        raw = [(name.lower().encode(), value.encode()) for name, value in headers]
        messages.append({"status": int(status[:3]), "headers": raw})

    body = ()
    try:
        body = app(environ, start_response)
        messages.append({"body": b"".join(body)})
    except Exception as error:
        return messages, error
    finally:
        getattr(body, "close", list)()
    return messages, None


def call(app, *arguments, **options):
    if placement.interface(app) == "wsgi":
        return call_wsgi(app, *arguments, **options)
    return asyncio.run(call_async(app, *arguments, **options))


def response_headers(app, *arguments, **options):
    messages, error = call(app, *arguments, **options)
    assert error is None
    return {name.decode().lower(): value.decode() for name, value in messages[0].get("headers", ())}
