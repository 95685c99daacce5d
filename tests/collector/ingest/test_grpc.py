import asyncio
import time

import grpc
import psutil
import pytest
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2, logs_service_pb2_grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from causaltrace_collector import budget
from causaltrace_collector.ingest.grpc import Reads
from tests.collector.served import Span, call, collector, request
from tests.programs import free_port

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    port = free_port()
    with (
        collector(tmp_path_factory.mktemp("data"), "--grpc-port", port) as served,
        grpc.insecure_channel(f"127.0.0.1:{port}") as served.channel,
    ):
        yield served


@pytest.mark.parametrize("compression", list(grpc.Compression))
def test_spans_can_be_read_as_soon_as_they_are_acknowledged(served, compression):
    spans = call("web-1", "db-1")
    response = TraceServiceStub(served.channel).Export(request(spans), compression=compression)
    assert not response.HasField("partial_success")
    assert len(served.get(f"/api/traces/{spans[0].trace_id}")["spans"]) == 2


def test_a_request_past_the_usual_4_mib_is_taken(served):
    now_ns = time.time_ns()
    spans = [Span("web-1", now_ns, now_ns, 7, attributes={"q": "x" * 2**16}) for _ in range(100)]
    TraceServiceStub(served.channel).Export(request(spans))
    assert len(served.get("/api/traces/7")["spans"]) == 100


def test_a_request_that_inflates_past_the_limit_is_refused_for_good(served):
    huge = request([Span("web-1", 1, 2, attributes={"q": "x" * 65 * 2**20})])
    with pytest.raises(grpc.RpcError) as refusal:
        TraceServiceStub(served.channel).Export(huge, compression=grpc.Compression.Gzip)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize(("most_mb", "at_once"), [(650, 2), (1200, 3), (10_000, 16)])
def test_no_more_messages_are_read_at_once_than_the_memory_could_hold(
    monkeypatch, most_mb, at_once
):
    async def read(reads):
        async with reads.turn():
            reading.append(reading[-1] + 1)
            await asyncio.sleep(0)
            reading.append(reading[-1] - 1)

    async def many():
        reads = Reads(budget.Budget(most_mb * 10**6))
        await asyncio.gather(*(read(reads) for _ in range(40)))

    monkeypatch.setattr(budget, "_resident_bytes", lambda: 0)
    reading = [0]
    asyncio.run(many())
    assert max(reading) == at_once


def test_a_bad_span_gives_partial_success(served):
    spans = [*call("web-1", "db-1"), Span("web-1", 1, 2, id=0)]
    response = TraceServiceStub(served.channel).Export(request(spans))
    assert response.partial_success.rejected_spans == 1


def test_a_malformed_message_is_an_invalid_argument(served):
    export = served.channel.unary_unary(EXPORT)
    with pytest.raises(grpc.RpcError) as refusal:
        export(b"\x0a\xff\xff")
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "protobuf" in refusal.value.details()


def test_refused_messages_do_not_pile_up_in_memory(served):
    export = served.channel.unary_unary(EXPORT)
    memory = psutil.Process(served.process.pid).memory_info
    before = memory().rss
    for _ in range(10):
        with pytest.raises(grpc.RpcError):
            export(b"\xff" * 30 * 2**20)
        assert memory().rss - before < 200 * 2**20


def test_other_signals_succeed(served):
    logs = logs_service_pb2.ExportLogsServiceRequest(resource_logs=[{"schema_url": "x" * 2**20}])
    metrics = metrics_service_pb2.ExportMetricsServiceRequest()
    assert not logs_service_pb2_grpc.LogsServiceStub(served.channel).Export(logs).ListFields()
    stub = metrics_service_pb2_grpc.MetricsServiceStub(served.channel)
    assert not stub.Export(metrics).ListFields()
