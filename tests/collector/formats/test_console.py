import io

import pytest
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from causaltrace_collector.formats import files
from causaltrace_collector.formats.details import details
from causaltrace_collector.table import Kind


def test_what_the_real_console_exporter_prints_is_read():
    printed = io.StringIO()
    provider = TracerProvider(resource=Resource({"service.name": "shop", "host.name": "web-1"}))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=printed)))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("outer", kind=trace.SpanKind.SERVER) as outer:
        links = [trace.Link(outer.get_span_context())]
        with tracer.start_as_current_span('in}"ner', links=links) as inner:
            inner.set_attributes({"n": 7, "list": ["a"], "ratio": float("nan")})
            inner.add_event("retry")
            inner.set_status(trace.StatusCode.ERROR, "no stock")

    batch = files.read_bytes(printed.getvalue().encode(), "console.txt")
    child, parent = batch.spans.to_pylist()
    assert parent["trace_hi"] << 64 | parent["trace_lo"] == outer.context.trace_id
    assert [child["parent_id"]] == child["link_span_id"] == [outer.context.span_id]
    assert (parent["kind"], parent["host"], parent["error"]) == (Kind.SERVER, "web-1", False)
    assert (child["name"], child["error"], child["attribute_types"]) == ('in}"ner', True, "ins")
    assert abs(child["start_ns"] - inner.start_time) <= child["resolution_ns"]
    shown = details(batch.spans)[0]
    assert (shown["status_message"], shown["events"][0]["name"]) == ("no stock", "retry")


def console_lines(count):
    printed = io.StringIO()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=printed)))
    for number in range(count):
        provider.get_tracer("test").start_span(f"span {number}").end()
    return printed.getvalue().splitlines()


NOISE = ['INFO:  127.0.0.1 - "GET /{ HTTP/1.1', "[2027-01-02 10:00:00] {'a': [1,", "", "config = {"]
TIME = "2027-01-02T10:00:00.123456789Z "


@pytest.mark.parametrize("prefix", ["", "web-1  | ", f"[pod/web/app] {TIME}", f"{TIME}stdout F "])
def test_console_spans_are_found_among_the_lines_of_a_log(prefix):
    lines = []
    for line in console_lines(3):
        lines += [line, *{"}": NOISE, '    "links": [],': NOISE[:1]}.get(line, [])]
    log = "".join(f"{prefix}{line}\r\n" for line in lines)
    batch = files.read_bytes(log.encode(), "app.log")
    assert batch.spans["name"].to_pylist() == ["span 0", "span 1", "span 2"]
    assert [phrase.partition(" (")[0] for phrase in batch.passed_over] == ["other text"]


def test_the_lines_of_two_containers_may_alternate_and_the_log_end_anywhere():
    pairs = zip(console_lines(2)[:-5], console_lines(2)[5:], strict=True)
    log = "".join(f"web-1 | {web}\napi-1 | {api}\n" for web, api in pairs)
    batch = files.read_bytes(log.encode(), "t")
    assert batch.spans["name"].to_pylist() == ["span 0", "span 1"]
    assert any("cut short" in phrase for phrase in batch.passed_over)
