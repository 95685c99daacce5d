import os
import socket
import ssl
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest
import vcr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource

import causaltrace
from causaltrace import instrument
from causaltrace.tracing import connection, machine, propagation
from tests.library.peers import TRACEPARENT, call, echo, exported, install_sdk
from tests.library.sink import Sink, decode
from tests.programs import eventually, program

scalars = (
    st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)
) | st.binary()
attribute_sets = st.dictionaries(
    st.text(min_size=1), scalars | st.lists(scalars) | st.dictionaries(st.just("k"), scalars)
)


def test_our_encoding_of_any_span_is_the_stock_exporters(sink):
    theirs = install_sdk(resource=Resource({"service.name": "shop"}))
    instrument(echo)
    remote = propagation.extract(
        {b"traceparent": TRACEPARENT["traceparent"].encode(), b"tracestate": b"a=1"}
    )
    link = trace.get_current_span(remote).get_span_context()

    @settings(
        max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
    )
    @given(st.text(), st.sampled_from(trace.SpanKind), attribute_sets, st.booleans())
    def check(name, kind, attributes, rich):
        theirs.clear()
        span = trace.get_tracer("lib", "1.0").start_span(name, remote if rich else None, kind)
        span.set_attributes(attributes | {"long": "é" * 20000 * rich})
        if rich:
            span.add_event(name, attributes)
            span.add_link(trace.SpanContext(link.trace_id, link.span_id, True), attributes)
            span.set_status(trace.StatusCode.ERROR, name)
        span.end()
        assert causaltrace.flush(30)
        ours = ExportTraceServiceRequest.FromString(sink.bodies.pop())
        stock = encode_spans(theirs.get_finished_spans())
        for request in (ours, stock):
            (encoded,) = request.resource_spans[0].scope_spans[0].spans
            encoded.flags &= 0x300  # the stock exporter leaves out the W3C flags
            encoded.status.SetInParent()  # and writes an empty status
        assert ours == ExportTraceServiceRequest.FromString(stock.SerializeToString())

    check()


def test_each_export_is_a_hop_with_the_collector(sink):
    causaltrace.set_physical_clock(lambda: time.time_ns() + 10**12)
    for name in ("first", "second"):
        causaltrace.mark(name)
        exported(sink)
    first, second = (request["causal-export"] for request in sink.requests)
    sent_again, answered, answer_arrived = map(int, second.split(";"))
    assert int(first) - 10**12 < answered < answer_arrived - 10**12 < sent_again - 10**12
    assert sink.spans[0].start_ns > time.time_ns() + 10**11


def test_the_standard_variables_configure_the_export(sink, monkeypatch):
    monkeypatch.delenv("CAUSALTRACE_ENDPOINT")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url + "/")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "orders")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=web-1")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")
    for _ in range(10):
        causaltrace.mark("tick")
    spans = exported(sink)
    assert len(spans) == 10
    assert max(len(decode(body)) for body in sink.bodies) <= 4
    assert (sink.requests[0]["x-key"], sink.requests[0]["content-encoding"]) == ("a b", "gzip")
    assert {"service.name": "orders", "host.name": "web-1"}.items() <= spans[0].resource.items()
    assert spans[0].resource["causal.clock"].endswith(";;")


def test_two_destinations_both_get_spans_but_not_each_others_credentials(sink, monkeypatch):
    with Sink() as vendor:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", vendor.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=vendors")
        monkeypatch.setenv("CAUSALTRACE_TOKEN", "ours")
        call(instrument(echo))
        assert exported(sink) == vendor.spans != []
    (ours,), (theirs,) = sink.requests, vendor.requests
    assert (ours["authorization"], ours["x-key"]) == ("Bearer ours", None)
    assert (theirs["authorization"], theirs["x-key"]) == (None, "vendors")


def test_with_a_provider_spans_go_to_its_exporter_and_nowhere_else(sink, monkeypatch):
    monkeypatch.delenv("CAUSALTRACE_ENDPOINT")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
    app, theirs = instrument(echo), install_sdk()
    call(app)
    (span,) = theirs.get_finished_spans()
    assert "causal.recv" in span.attributes
    assert "causal.clock" in span.resource.attributes
    assert exported(sink) == []


def test_a_collector_on_loopback_is_reached_past_a_proxy_and_untraced(sink, monkeypatch):
    with Sink() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        install_sdk()
        RequestsInstrumentor().instrument()
        causaltrace.mark("once")
        exported(sink)
        assert [span.name for span in exported(sink)] == ["once"]
        assert proxy.requests == []


def test_an_export_is_one_of_few_on_a_kept_connection(sink):
    for _ in range(3):
        causaltrace.mark("tick")
        exported(sink)
    assert (len(sink.requests), len(sink.exporters)) == (3, 1)


def test_spans_leave_without_a_flush(sink):
    causaltrace.mark("tick")
    assert eventually(lambda: sink.spans)[0].name == "tick"


def test_the_clock_names_this_machine_and_its_resolution(sink, monkeypatch):
    run, resolution, boot, hostname = machine.describe_clock().split(";")
    assert run != machine.describe_clock().split(";")[0]
    assert (int(resolution) > 0, bool(boot)) == (True, sys.platform == "linux")
    assert hostname == socket.gethostname()
    windows = type("Clock", (), {"resolution": 0.015625})
    monkeypatch.setattr(time, "get_clock_info", lambda name: windows)
    monkeypatch.setattr(machine, "_BOOT_ID", machine.Path(os.devnull, "absent"))
    assert machine.describe_clock().split(";")[1:3] == ["15625000", ""]


def test_each_system_has_a_monotonic_clock_that_runs_during_sleep_or_none(monkeypatch):
    monkeypatch.setattr(time, "clock_gettime_ns", lambda clock: clock, raising=False)
    monkeypatch.setattr(time, "CLOCK_MONOTONIC", "monotonic", raising=False)
    monkeypatch.setattr(time, "CLOCK_BOOTTIME", "boot", raising=False)
    assert machine.monotonic_clock("linux")() == "boot"
    assert machine.monotonic_clock("darwin")() == "monotonic"
    assert machine.monotonic_clock("win32") is time.perf_counter_ns
    monkeypatch.delattr(time, "CLOCK_BOOTTIME")
    assert machine.monotonic_clock("sunos5")() == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CAUSALTRACE_MAX_OFFSET", "soon"),
        ("CAUSALTRACE_TRUSTED_NETWORKS", "10.0.0.0/33"),
        ("CAUSALTRACE_ENDPOINT", "collector:4318"),
        ("CAUSALTRACE_QUEUE_MB", "0"),
        ("CAUSALTRACE_KEY", ","),
    ],
)
def test_a_bad_setting_is_refused_by_name_at_start_up(sink, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"^{name} is not valid"):
        instrument(echo)


@pytest.mark.parametrize(
    ("name", "value"),
    [("OTEL_TRACES_SAMPLER", "xray"), ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector.invalid:4317")],
)
def test_a_standard_setting_meant_for_a_later_provider_stops_nothing(
    sink, monkeypatch, caplog, name, value
):
    monkeypatch.setenv(name, value)
    call(instrument(echo))
    assert len(exported(sink)) == 1
    assert name in caplog.text


def test_an_instance_keeps_its_id_when_it_first_leaves_a_request_unsampled(sink):
    app = instrument(echo)
    for flags in ("01", "00", "01"):
        call(app, "/", {"traceparent": TRACEPARENT["traceparent"][:-2] + flags})
        exported(sink)
    before, after = (span.resource for span in sink.spans)
    assert after == before | {"causal.sampled": "partly"}


def test_the_name_that_the_user_gives_a_host_is_not_outranked_by_ours(sink, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.id=i-0abc")
    causaltrace.mark("tick")
    (span,) = exported(sink)
    assert span.resource["host.id"] == "i-0abc"
    assert "host.name" not in span.resource
    assert span.resource["causal.clock"].endswith(";;")


def test_a_cassette_holds_none_of_our_requests(sink, tmp_path):
    with vcr.use_cassette(tmp_path / "cassette.yaml") as cassette:
        causaltrace.mark("tick")
        assert len(exported(sink)) == 1
        eventually(sink.trips)
    assert cassette.requests == []


def test_a_collector_elsewhere_is_reached_through_the_proxy(sink, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", sink.url.replace("//", "//ann:a%20b@"))
    monkeypatch.setenv("CAUSALTRACE_ENDPOINT", "http://collector.invalid:4318")
    causaltrace.mark("tick")
    assert len(exported(sink)) == 1
    (request,) = sink.requests
    assert request["host"] == "collector.invalid:4318"
    assert request["proxy-authorization"] == "Basic YW5uOmEgYg=="


@pytest.mark.parametrize(
    ("host", "bypassed"), [("10.1.2.3", True), ("a.internal", True), ("11.1.2.3", False)]
)
def test_no_proxy_takes_names_and_networks(sink, monkeypatch, host, bypassed):
    monkeypatch.setenv("HTTPS_PROXY", sink.url)
    monkeypatch.setenv("NO_PROXY", ".internal, 10.0.0.0/8")
    assert (connection._proxy_for(urlsplit(f"https://{host}:4318")) is None) == bypassed


@pytest.mark.parametrize("trusted", [True, False])
def test_spans_go_over_tls_only_to_a_collector_that_is_vouched_for(
    sink, monkeypatch, tmp_path, trusted
):
    pem = tmp_path / "collector.pem"
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *make.split(), "-keyout", pem, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    accept = sink.get_request
    monkeypatch.setattr(
        sink, "get_request", lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    )
    monkeypatch.setenv("CAUSALTRACE_ENDPOINT", sink.url.replace("http", "https"))
    monkeypatch.setenv("CAUSALTRACE_CA_FILE", str(pem) if trusted else "")
    causaltrace.mark("tick")
    assert (causaltrace.flush(30), len(sink.spans)) == (trusted, trusted)
