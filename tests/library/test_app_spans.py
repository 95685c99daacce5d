"""The spans and exceptions of an app that has no provider."""

import asyncio
import os
import subprocess
import sys
import time

import pytest
from opentelemetry import trace
from opentelemetry.trace import Link, SpanKind

import causaltrace
from causaltrace import instrument
from causaltrace.clocks.process import ProcessClock, stamp_of
from tests.library.peers import (
    RUN,
    TRACE_ID,
    TRACEPARENT,
    call,
    cause,
    echo,
    exported,
    install_sdk,
    needs_fork,
)

SECRET = "hunter" + "2"


@pytest.fixture
def tracer(sink):
    made = trace.get_tracer("shop", "1.0")
    instrument(echo)
    return made


def test_an_apps_span_is_recorded_with_all_that_it_was_given(tracer, sink):
    sizes = [1]
    with tracer.start_as_current_span("outer") as outer:
        link = Link(outer.get_span_context())
        inner = tracer.start_span("inner", None, SpanKind.PRODUCER, {"a": 1}, [link], 5)
        inner.set_attributes({"sizes": sizes, "none": None})
        sizes.append(2)
        inner.end(7)
        inner.end(9)
    inner, outer = exported(sink)
    assert (inner.kind, inner.start_ns, inner.end_ns, inner.scope) == ("producer", 5, 7, "shop")
    assert (inner.parent_id, inner.links) == (outer.span_id, [outer.span_id])
    assert (list(inner.attributes), len(inner.attributes["sizes"].values)) == (["a", "sizes"], 1)
    assert "causal.clock" in inner.resource


def test_a_decorated_function_of_either_kind_is_inside_its_span(tracer, sink):
    @tracer.start_as_current_span("sync")
    def work():
        causaltrace.mark("inside")

    @tracer.start_as_current_span("async")
    async def wait():
        await asyncio.sleep(0)
        work()

    for _ in range(2):
        asyncio.run(wait())
    spans = exported(sink)
    names = {span.span_id: span.name for span in spans}
    assert [names.get(span.parent_id) for span in spans] == ["sync", "async", None] * 2


def test_a_provider_that_is_set_later_wins(tracer, sink):
    with tracer.start_as_current_span("before"):
        theirs = install_sdk()
        with tracer.start_as_current_span("after"):
            pass
    (after,), (copy, before) = theirs.get_finished_spans(), exported(sink)
    assert copy.span_id == f"{after.context.span_id:016x}"
    assert (before.name, f"{after.parent.span_id:016x}") == ("before", before.span_id)


def test_an_unsampled_request_records_none_of_the_apps_spans(tracer, sink):
    with (
        causaltrace.receive_messages("q", {"traceparent": TRACEPARENT["traceparent"][:-1] + "0"}),
        tracer.start_as_current_span("work") as span,
    ):
        assert f"{span.get_span_context().trace_id:032x}" == TRACE_ID
    assert exported(sink) == []


def fail():
    try:
        raise KeyError(SECRET)
    except KeyError as error:
        raise ValueError(SECRET) from error


@pytest.mark.parametrize("asked", [False, True])
def test_an_unhandled_exception_gives_its_stack_and_its_message_only_on_request(
    sink, monkeypatch, asked
):
    monkeypatch.setenv("CAUSALTRACE_EXCEPTION_MESSAGES", str(asked))
    instrument(echo)
    with (
        pytest.raises(ValueError, match=SECRET),
        causaltrace.receive_messages("orders", {}),
        trace.get_tracer("shop").start_as_current_span("work"),
    ):
        fail()
    for span in exported(sink):
        (exception,) = span.exceptions
        assert (span.failed, exception["exception.type"]) == (True, "ValueError")
        assert "raise KeyError(SECRET)" in exception["exception.stacktrace"]
        assert exception.get("exception.message") == (SECRET if asked else None)
    assert (len(sink.spans), SECRET.encode() in b"".join(sink.bodies)) == (2, asked)


def test_an_exception_that_the_app_records_keeps_its_message_and_stack(sink):
    async def app(scope, receive, send):
        try:
            fail()
        except ValueError as error:
            trace.get_current_span().record_exception(error)
        await echo(scope, receive, send)

    call(instrument(app))
    (exception,) = exported(sink)[0].exceptions
    assert exception["exception.message"] == SECRET
    assert "in fail" in exception["exception.stacktrace"]


def test_observing_a_stamp_leaves_the_trace_and_its_sampling_as_they_are(tracer, sink):
    stored = causaltrace.mark("elsewhere")
    with tracer.start_as_current_span("update"):
        later = causaltrace.observe(stored.sortable())
    elsewhere, observed, update = exported(sink)
    assert elsewhere.trace_id != observed.trace_id == update.trace_id
    assert cause(observed) == str(stored).partition(";")[0]
    assert observed.attributes["causal.mark"].startswith(str(later).partition(";")[0])
    with pytest.raises(ValueError, match="event name"):
        causaltrace.observe("yesterday")


def test_a_stamp_beyond_the_maximum_offset_is_outdone_but_not_followed(sink):
    stored = stamp_of(ProcessClock(lambda: time.time_ns() + 3600 * 10**9).tick())
    before, later, after = causaltrace.now(), causaltrace.observe(stored), causaltrace.now()
    assert after.sortable() < stored.sortable() < later.sortable()
    assert {later.compare(each).name for each in (before, stored, after)} == {"UNKNOWN"}


def test_under_run_a_script_with_a_provider_copies_its_spans_though_it_makes_no_hop(sink):
    script = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
trace.get_tracer("shop").start_span("work").end()
"""
    subprocess.run([*RUN, sys.executable, "-c", script], check=True)
    assert [(span.name, "causal.clock" in span.resource) for span in sink.spans] == [("work", True)]


@needs_fork
def test_clones_that_no_fork_handler_told_share_no_id(sink):
    """A snapshot copies a process's memory, as a fork behind Python's back does."""
    script = """
import ctypes, os, causaltrace
from opentelemetry import trace
causaltrace.instrument(lambda environ, start_response: [])
is_parent = ctypes.PyDLL(None).fork()
ids = trace.get_tracer("shop").start_span("work").get_span_context()
os.write(1, b"%d %d %d " % (ids.trace_id, ids.span_id, causaltrace.now().process))
os.wait() if is_parent else os._exit(0)
"""
    alone = os.environ | {"CAUSALTRACE_ENDPOINT": "", "OTEL_TRACES_EXPORTER": "none"}
    ids = subprocess.check_output([sys.executable, "-c", script], env=alone).split()
    assert len(set(ids)) == 6
