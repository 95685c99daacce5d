import heapq
import time

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from causaltrace_collector.analysis.evidence import UTC, ProbeKind
from causaltrace_collector.ingest.probes import round_trips
from causaltrace_collector.ingest.probes.round_trips import Pace
from causaltrace_collector.table import HostSource
from tests.collector.ingest.probes.recorded import offset, recording
from tests.collector.served import MS, PROTOBUF, Span, protobuf, request
from tests.programs import free_port

TOKEN = "a-token-that-may-write"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    env = {"CAUSALTRACE_WRITE_TOKEN": TOKEN, "OTEL_RESOURCE_ATTRIBUTES": "host.name=watch-1"}
    folder, grpc_port = tmp_path_factory.mktemp("probes"), free_port()
    with recording(folder, "--grpc-port", grpc_port, env=env) as served:
        served.grpc_address = f"127.0.0.1:{grpc_port}"
        served.http.headers["authorization"] = f"Bearer {TOKEN}"
        yield served


def post(served, host, *trips, **more):
    resource = {"service.name": "shop", "host.name": host, "k8s.pod.name": "shop-x1"}
    resource["causal.clock"] = "0123456789ab;7;;"
    return served.http.post("/v1/probes", json={"resource": resource, "trips": trips, **more})


def trip(served, ahead_ns=0):
    sent_ns = time.time_ns() + ahead_ns
    answer = post(served, "anyone").json()
    assert answer.pop("next_s") == 2
    return answer | {"sent_ns": sent_ns, "received_ns": time.time_ns() + ahead_ns}


def test_a_reported_trip_bounds_its_host_and_says_who_that_is(served):
    made, before_ns = trip(served, 700 * MS), time.time_ns()
    post(served, "web-1", made, kernel={"synchronised": False, "error_ns": 2 * MS})
    [probe] = served.probes(ProbeKind.ROUND_TRIP, "web-1")
    assert {name: getattr(probe, name) for name in made} == made
    assert (probe.host_name, probe.host_source, probe.resolution_ns) == (
        "web-1",
        HostSource.HOST_NAME,
        7,
    )
    assert (probe.service, probe.pod) == ("shop", "shop-x1")
    assert (probe.synchronised, probe.claimed_error_ns) == (False, 2 * MS)
    assert before_ns <= probe.seen_ns <= time.time_ns()
    # The steady clock began at the wall time, and has had a moment to drift.
    low_ns, high_ns = offset(probe)
    assert low_ns - 20 * MS <= 700 * MS <= high_ns + 20 * MS


def test_a_trip_stays_on_the_clock_of_the_collector_that_answered_it(served):
    post(served, "web-2", trip(served) | {"collector": "watch-2"})
    assert [p.collector for p in served.probes(ProbeKind.ROUND_TRIP, "web-2")] == ["watch-2"]


def test_a_measured_clock_is_a_host_that_takes_nothing_from_the_process_that_read_it(served):
    measured = trip(served) | {"clock": "orders-db", "resolution_ns": 1000}
    post(served, "web-3", measured, kernel={"synchronised": True})
    [probe] = served.probes(ProbeKind.ROUND_TRIP, "orders-db")
    assert (probe.host_name, probe.resolution_ns) == ("orders-db", 1000)
    assert (probe.service, probe.pod, probe.synchronised) == ("", "", None)


def test_an_absurd_trip_is_passed_over_and_the_others_are_kept(served):
    good = trip(served)
    absurd = [good | {"sent_ns": -5}, good | {"received_ns": 2**63}, good | {"clock": UTC}]
    assert post(served, "web-4", *absurd, good).is_success
    assert len(served.probes(ProbeKind.ROUND_TRIP, "web-4")) == 1
    assert served.probes(ProbeKind.ROUND_TRIP, UTC, count=0) == []


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "truncated"),
        (b'{"resource": {"process.pid": 5}}', 400, "$.resource"),
        (b'{"resource": {"a": "\xff"}}', 400, "cannot be read"),
        (b'{"resource": {}, "trips": [{"sent_ns": 1}]}', 400, "`collector`"),
        (b" " * (round_trips.MAX_BODY_BYTES + 1), 413, "1 MiB"),
    ],
    ids=["empty", "not text", "not UTF-8", "incomplete", "too large"],
)
def test_a_bad_probe_is_told_why(served, body, status, cause):
    response = served.http.post("/v1/probes", content=body)
    assert response.status_code == status
    assert cause in response.json()["message"]


def test_a_probe_needs_a_token_that_may_write(served):
    response = served.http.post("/v1/probes", json={"resource": {}}, headers={"authorization": ""})
    assert response.status_code == 401


def test_an_exports_answer_counts_only_on_the_collector_that_gave_it(served):
    def export(host, previous=""):
        headers = PROTOBUF | {"causal-export": f"{time.time_ns()}{previous}"}
        answer = served.http.post(
            "/v1/traces", content=protobuf([Span(host, 1, 2)]), headers=headers
        )
        return int(answer.headers["causal-answered"])

    before, answered_ns, after = trip(served), export("old-1"), trip(served)
    assert before["answered_ns"] - MS < answered_ns <= after["arrived_ns"]
    export("old-2", f";{answered_ns};{time.time_ns()}")
    export("old-3", f";{answered_ns + 1};{time.time_ns()}")
    [ours], [anothers] = (served.probes(ProbeKind.EXPORT, host) for host in ("old-2", "old-3"))
    assert (ours.collector, ours.answered_ns) == (before["collector"], answered_ns)
    assert ours.arrived_ns > after["answered_ns"]
    assert (anothers.answered_ns, anothers.received_ns) == (0, 0)


def test_spans_that_end_after_they_arrive_are_probes_from_any_receiver(served):
    end_ns = time.time_ns() + 600_000 * MS
    served.send([span := Span("otlp-1", end_ns - MS, end_ns)])
    record = {"traceId": span.trace_id, "id": "a1" * 8, "timestamp": end_ns // 1000, "duration": 1}
    served.http.post("/api/v2/spans", json=[record | {"tags": {"host.name": "zipkin-1"}}])
    with grpc.insecure_channel(served.grpc_address) as channel:
        export = request([Span("grpc-1", end_ns - MS, end_ns)])
        TraceServiceStub(channel).Export(export, metadata=[("authorization", f"Bearer {TOKEN}")])
    hosts = "otlp-1", "zipkin-1", "grpc-1"
    [otlp], [zipkin], [rpc] = (served.probes(ProbeKind.ARRIVAL, host) for host in hosts)
    assert (otlp.trace_hi << 64 | otlp.trace_lo, otlp.span_id) == (span.trace, span.id)
    assert (otlp.sent_ns, otlp.answered_ns, otlp.received_ns) == (end_ns, 0, 0)
    assert (otlp.collector, otlp.service) == ("watch-1", "otlp")
    assert otlp.arrived_ns < zipkin.arrived_ns < rpc.arrived_ns <= time.time_ns()


@pytest.mark.parametrize(("processes", "pause_s"), [(1, 2), (90, 2), (10_000, 200)])
def test_the_pace_holds_any_fleet_to_one_rate_and_a_small_one_to_two_seconds(processes, pause_s):
    now = 0
    pace, due, pauses = Pace(lambda: now), [n / processes for n in range(processes)], []
    while (now := due[0]) < 2400:
        heapq.heapreplace(due, now + (pause := pace.next_s()))
        if now > 1200:
            pauses.append(pause)
    assert len(pauses) / 1200 <= round_trips.REQUESTS_PER_S * 1.05
    assert max(pauses) == pytest.approx(pause_s, rel=0.05)
