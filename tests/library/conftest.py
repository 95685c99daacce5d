import contextlib
import os
import socket
import threading

import httpcore
import httpcore2
import pytest
import uvicorn
from opentelemetry import propagate, trace
from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor, HTTPXClientInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.util._once import Once

from causaltrace.tracing import log, tracer
from tests.library.sink import Sink
from tests.programs import eventually


@pytest.fixture
def sink(monkeypatch):
    """A receiver, and a process that is as if nothing had been instrumented yet."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "CAUSALTRACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(tracer._process, "tracer", None)
    monkeypatch.setattr(tracer._process, "stand_in", None)
    monkeypatch.setattr(log, "_quiet_until", {})
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(propagate, "_HTTP_TEXT_FORMAT", propagate.get_global_textmap())
    for core in (httpcore, httpcore2):
        for pool, method in [
            (core.ConnectionPool, "handle_request"),
            (core.AsyncConnectionPool, "handle_async_request"),
        ]:
            monkeypatch.setattr(pool, method, getattr(pool, method))
    with Sink() as receiver:
        monkeypatch.setenv("CAUSALTRACE_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield receiver
        for stock in (HTTPXClientInstrumentor, HTTPX2ClientInstrumentor, RequestsInstrumentor):
            if stock().is_instrumented_by_opentelemetry:
                stock().uninstrument()
        receiver.fault = None
        if process := tracer._process.tracer:
            process.flush(3)
            process.close()


@pytest.fixture(autouse=True)
def no_fault_is_swallowed(request, caplog):
    """The library hides its own failures from an app, but must not hide them from its tests."""
    yield
    faults = [r.getMessage() for r in caplog.get_records("call") if "Tracing failed" in str(r.msg)]
    assert bool(faults) == ("expects_fault" in request.fixturenames), faults


@pytest.fixture
def expects_fault():
    pass


@pytest.fixture
def serve(sink):
    """Serves an app with uvicorn in a thread, and gives its URL."""
    with contextlib.ExitStack() as stack:

        def start(app, **options):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, **options)
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join, 20)
            stack.callback(setattr, server, "should_exit", True)
            eventually(lambda: server.started)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start
