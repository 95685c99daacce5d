import concurrent.futures
import gzip
import http.client
import json
import socket
import time
import zlib

import pyarrow as pa
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.collector.served import MS, PROTOBUF, Span, call, calls, collector, protobuf, request
from tests.programs import eventually

JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with collector(tmp_path_factory.mktemp("data")) as served:
        yield served


def otlp_json(*spans):
    members = [
        {
            "traceId": span.trace_id.upper(),
            "spanId": span.span_id,
            "name": span.name,
            "startTimeUnixNano": str(span.start_ns),
            "endTimeUnixNano": span.end_ns,
            "fieldOfTheFuture": 1,
        }
        for span in spans
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": members}]}]}).encode()


def lone_span():
    return Span("web-1", time.time_ns(), time.time_ns() + MS)


def stored(served, span):
    response = served.http.get(f"/api/traces/{span.trace_id}")
    return [s["span_id"] for s in response.json()["spans"]] if response.is_success else []


def notices(served):
    return served.get("/api/report")["notices"]


COMPRESSORS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "GZIP": lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:]),
    "deflate": zlib.compress,
    "zstd": lambda body: pa.compress(body, "zstd", asbytes=True),
}


@pytest.mark.parametrize("encoding", COMPRESSORS)
@pytest.mark.parametrize("media_type", ["application/x-protobuf", "application/json"])
def test_a_span_can_be_read_as_soon_as_it_is_acknowledged(served, encoding, media_type):
    span = lone_span()
    body = otlp_json(span) if "json" in media_type else protobuf([span])
    before = served.get("/api/report")["spans"]
    response = served.http.post(
        "/v1/traces",
        content=COMPRESSORS[encoding](body),
        headers={"content-type": f"{media_type}; charset=utf-8", "content-encoding": encoding},
    )
    assert (response.status_code, response.headers["content-type"]) == (200, media_type)
    assert response.content == (b"{}" if "json" in media_type else b"")
    assert stored(served, span) == [span.span_id]
    assert served.get("/api/report")["spans"] == before + 1


@pytest.mark.parametrize(("body", "headers"), [(b"", PROTOBUF), (b"{}", JSON), (b"", JSON)])
def test_an_empty_request_succeeds(served, body, headers):
    assert served.http.post("/v1/traces", content=body, headers=headers).status_code == 200


def test_a_chunked_body_is_read_whole(served):
    span = lone_span()
    body = protobuf([span])
    served.http.post("/v1/traces", content=iter([body[:7], body[7:]]), headers=PROTOBUF)
    assert stored(served, span) == [span.span_id]


def test_one_bad_span_is_counted_and_does_not_sink_its_batch(served):
    good = lone_span()
    batch = request([good, lone_span()])
    batch.resource_spans[0].scope_spans[0].spans[1].trace_id = b"short"
    response = served.http.post("/v1/traces", content=batch.SerializeToString(), headers=PROTOBUF)
    partial = ExportTraceServiceResponse.FromString(response.content).partial_success
    assert (response.status_code, partial.rejected_spans) == (200, 1)
    assert "trace id" in partial.error_message
    assert stored(served, good) == [good.span_id]
    assert any("trace id" in notice["text"] for notice in notices(served))


def test_partial_success_is_told_in_json_too(served):
    bad = Span("web-1", 1, 2, id=0)
    response = served.http.post("/v1/traces", content=otlp_json(lone_span(), bad), headers=JSON)
    assert response.json()["partialSuccess"]["rejectedSpans"] == "1"


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"\x0a\xff\xff", PROTOBUF, 400, "protobuf"),
        (b'{"resourceSpans": [', JSON, 400, "truncated"),
        (b'{"resourceLogs": []}', JSON, 400, "OTLP logs"),
        (b'{"data": [{"spans": []}]}', JSON, 400, "no resourceSpans"),
        (b'{"resourceSpans": [{"spans": [{"spanId": "01"}]}]}', JSON, 400, "scopeSpans"),
        (b"plain", PROTOBUF | {"content-encoding": "gzip"}, 400, "Content-Encoding"),
        (
            gzip.compress(b"{}", mtime=0)[:-6],
            JSON | {"content-encoding": "gzip"},
            400,
            "Content-Encoding",
        ),
        (b"{}", JSON | {"content-encoding": "br"}, 415, "gzip"),
        (b"{}", {"content-type": "text/plain"}, 415, "application/x-protobuf"),
    ],
)
def test_bad_input_gets_a_status_that_names_the_cause(served, body, headers, status, cause):
    before = served.get("/api/report")["spans"]
    response = served.http.post("/v1/traces", content=body, headers=headers)
    if "protobuf" in headers["content-type"]:
        message = Status.FromString(response.content).message
    else:
        message = response.json()["message"]
    assert response.status_code == status
    assert cause in message
    assert served.get("/api/report")["spans"] == before
    assert any(message[:100] in notice["remedy"] for notice in notices(served))


def test_an_endpoint_without_its_path_is_told_what_is_missing(served):
    response = served.http.post("/", json={})
    assert (response.status_code, "/v1/traces" in response.json()["message"]) == (404, True)


def test_only_post_is_allowed(served):
    response = served.http.get("/v1/traces")
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


def test_a_body_past_the_limit_is_refused_before_it_is_sent(served):
    connection = http.client.HTTPConnection("127.0.0.1", served.port, timeout=30)
    connection.request("POST", "/v1/traces", headers=PROTOBUF | {"content-length": 2**40})
    assert connection.getresponse().status == 413
    connection.close()


def test_endless_headers_are_cut_off(served):
    with socket.create_connection(("127.0.0.1", served.port)) as sender:
        sender.sendall(b"POST /v1/traces HTTP/1.1\r\nendless: ")
        with pytest.raises(ConnectionError):
            sender.sendall(b"x" * 2**26)


def test_an_endless_chunked_body_is_refused(served):
    chunks = (bytes(2**20) for _ in range(70))
    assert served.http.post("/v1/traces", content=chunks, headers=PROTOBUF).status_code == 413


def test_a_body_that_inflates_to_a_terabyte_is_refused_at_the_limit(served):
    frame = pa.compress(bytes(2**27), "zstd", asbytes=True)
    headers = PROTOBUF | {"content-encoding": "zstd"}
    response = served.http.post("/v1/traces", content=frame * 2**13, headers=headers)
    assert response.status_code == 413
    assert "64 MiB" in Status.FromString(response.content).message


def test_requests_committed_together_each_get_their_own_answer(served):
    def send(n):
        span = lone_span()
        bodies = [protobuf([span]), protobuf([span, Span("web-1", 1, 2, id=0)]), b"\x0a\xff\xff"]
        response = served.http.post("/v1/traces", content=bodies[n % 3], headers=PROTOBUF)
        return response.status_code, bool(response.content)

    before = served.get("/api/report")["spans"]
    with concurrent.futures.ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(send, range(150)))
    assert answers == [(200, False), (200, True), (400, True)] * 50
    assert served.get("/api/report")["spans"] == before + 100


@pytest.mark.parametrize("path", ["/v1/metrics", "/v1/logs"])
def test_other_signals_succeed_and_the_report_says_they_were_discarded(served, path):
    response = served.http.post(path, content=bytes(100_000), headers=PROTOBUF)
    assert (response.status_code, response.content) == (200, b"")
    assert served.http.post(path, json={}).json() == {}
    assert "requests_other_signal" in [notice["code"] for notice in notices(served)]


def test_zipkin_spans_are_accepted_and_their_skew_is_found(served):
    now_us, trace_id = time.time_ns() // 1000, lone_span().trace_id
    shared = {"traceId": trace_id, "id": "00000000000000a1", "name": "get"}
    client = {"kind": "CLIENT", "timestamp": now_us, "duration": 900}
    server = {"kind": "SERVER", "timestamp": now_us - 500_000, "duration": 300, "shared": True}
    spans = [
        shared | client | {"localEndpoint": {"serviceName": "a", "ipv4": "10.0.0.1"}},
        shared | server | {"localEndpoint": {"serviceName": "b", "ipv4": "10.0.0.2"}},
    ]
    for span in spans:
        assert served.http.post("/api/v2/spans", json=[span]).status_code == 202
    (violation,) = served.get(f"/api/traces/{trace_id}")["violations"]
    assert violation["by_ns"] == pytest.approx(500 * MS, abs=2 * MS)
    assert served.http.post("/api/v2/spans", json={"not": "a list"}).status_code == 400


def test_a_timed_export_bounds_its_host_against_the_collector(served):
    def host_clock():
        return time.time_ns() + 700 * MS

    previous = ""

    def export_and_see_both_bounds():
        nonlocal previous
        span = Span("timed-1", host_clock(), host_clock())
        headers = PROTOBUF | {"causal-export": f"{host_clock()}{previous}"}
        response = served.http.post("/v1/traces", content=protobuf([span]), headers=headers)
        previous = f";{response.headers['causal-answered']};{host_clock()}"
        # An exporter sends about once a second.
        time.sleep(1)
        difference = served.hosts()["timed-1"]["from_collector"]
        return difference and None not in difference.values() and difference

    difference = eventually(export_and_see_both_bounds)
    assert 0 < difference["low_ns"] <= 700 * MS <= difference["high_ns"]


@pytest.mark.parametrize("header", ["soon", "1;2", "-5", "9" * 5000, "1;;", str(2**63)])
def test_a_malformed_export_header_is_no_evidence(served, header):
    span = Span("untimed-1", 1, 2)
    headers = PROTOBUF | {"causal-export": header}
    assert served.http.post("/v1/traces", content=protobuf([span]), headers=headers).is_success
    assert served.hosts()["untimed-1"]["from_collector"] is None


def test_an_export_that_mixes_hosts_is_no_hop(served):
    headers = PROTOBUF | {"causal-export": str(time.time_ns() + 900 * MS)}
    served.http.post("/v1/traces", content=protobuf(call("mixed-1", "mixed-2")), headers=headers)
    assert served.hosts()["mixed-1"]["from_collector"] is None


def test_what_was_acknowledged_survives_a_kill_and_counts_once(tmp_path):
    spans = calls("web-1", "db-1", skew_ns=-100 * MS)
    with collector(tmp_path) as served:
        served.send(spans[1::2])
        served.send(spans[::2])
        served.process.kill()
    with collector(tmp_path) as served:
        first = served.get("/api/report")
        served.send(spans)
        second = served.get("/api/report")
    for report in (first, second):
        assert (report["spans"], report["violation_count"]) == (40, 20)
