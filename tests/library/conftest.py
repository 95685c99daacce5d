import contextlib
import os
import socket
import threading
from unittest import mock

import httpcore  # noqa: F401
import httpcore2  # noqa: F401
import pytest
import uvicorn
from opentelemetry import propagate, trace
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
from opentelemetry.util._once import Once
from starlette.applications import Starlette

from causaltrace.tracing import log, patches, tracer
from tests.library.sink import Sink
from tests.programs import eventually


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


@pytest.fixture
def sink(monkeypatch):
    """A receiver, and a process that is as if nothing had been instrumented yet."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "CAUSALTRACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(tracer._process, "tracer", None)
    monkeypatch.setattr(tracer._process, "stand_in", None)
    monkeypatch.setattr(log, "_quiet_until", {})
    monkeypatch.setattr(log, "_off", {})
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(propagate, "_HTTP_TEXT_FORMAT", propagate.get_global_textmap())
    monkeypatch.setattr(Starlette, "_causaltrace_wanted", False, raising=False)
    # No patch may be left waiting for an import, to be made in a test that has no sink.
    monkeypatch.setattr(patches, "_awaited", mock.MagicMock(**{"__contains__.return_value": True}))
    monkeypatch.setattr(patches, "setattr", monkeypatch.setattr, raising=False)
    with Sink() as receiver:
        monkeypatch.setenv("CAUSALTRACE_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield receiver
        for stock in descendants(BaseInstrumentor):
            if stock._instance and stock().is_instrumented_by_opentelemetry:
                stock().uninstrument()
        receiver.fault = None
        for process in filter(None, [tracer._process.tracer, tracer._process.stand_in]):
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
