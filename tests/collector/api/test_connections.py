"""More senders than the collector may have open files."""

import contextlib
import http.client
import resource
import socket
import sys

import grpc
import psutil
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from causaltrace_collector.api.connections import make_room
from tests.collector.served import call, collector, request
from tests.programs import eventually, free_port

PROBE = b'{"resource": {}}'


@pytest.fixture
def stack():
    make_room(2_000)
    with contextlib.ExitStack() as stack:
        yield stack


def limited(stack, folder, soft, hard, *flags):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    log = stack.enter_context((folder / "log").open("w"))
    return stack.enter_context(collector(folder / "data", *flags, preexec_fn=limit, stderr=log))


def sender(stack, served):
    connection = http.client.HTTPConnection("127.0.0.1", served.port, timeout=60)
    return stack.enter_context(contextlib.closing(connection))


def probe(connection):
    connection.request("POST", "/v1/probes", PROBE)
    with connection.getresponse() as response:
        response.read()
        return response.status


def test_under_the_usual_soft_limit_every_sender_keeps_its_connection(stack, tmp_path):
    served = limited(stack, tmp_path, 1024, 2000)
    senders = [sender(stack, served) for _ in range(1_100)]
    assert [probe(one) for one in senders * 2] == [200] * 2_200
    assert served.get("/api/report")["spans"] == 0


def test_past_a_hard_limit_senders_take_turns_and_the_store_has_its_files(stack, tmp_path):
    served = limited(stack, tmp_path, 400, 400)
    assert [probe(sender(stack, served)) for _ in range(1_100)] == [200] * 1_100
    served.send(call("web-1", "db-1"))
    assert served.get("/api/report")["spans"] == 2
    assert (tmp_path / "log").read_text() == ""


def test_when_every_connection_is_busy_new_ones_are_told_to_retry(stack, tmp_path):
    served = limited(stack, tmp_path, 400, 400)
    head = b"POST /v1/probes HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\n"
    with contextlib.ExitStack() as stalled:
        answers = []
        for _ in range(1_100):
            connection = stalled.enter_context(socket.create_connection(("127.0.0.1", served.port)))
            connection.sendall(head + b"content-length: 9\r\n\r\n")
            answers.append(connection.recv(1000).split()[1])
        assert answers == [b"100"] * 200 + [b"503"] * 900
    eventually(lambda: psutil.Process(served.process.pid).num_fds() < 100)
    served.send(call("web-1", "db-1"))
    assert 0 < len((tmp_path / "log").read_text().splitlines()) < 150


def test_a_body_that_stops_arriving_frees_its_connection(stack, tmp_path):
    impatient = (
        "import sys; from causaltrace_collector.ingest import intake; intake.LONGEST_READ_S = 0.2\n"
        "from causaltrace_collector.cli import main; sys.exit(main())"
    )
    served = stack.enter_context(collector(tmp_path, program=(sys.executable, "-c", impatient)))
    for path, status in (("/api/files", 408), ("/v1/logs", 200)):
        (stalled := sender(stack, served)).request("POST", path, headers={"content-length": "9"})
        assert stalled.getresponse().status == status


def test_connections_that_say_nothing_on_either_port_wedge_nothing(stack, tmp_path):
    served = limited(stack, tmp_path, 400, 400, "--grpc-port", grpc_port := free_port())
    stub = TraceServiceStub(stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{grpc_port}")))
    stub.Export(request(call("web-1", "db-1")))
    for port in [served.port, grpc_port] * 450:
        stack.enter_context(socket.create_connection(("127.0.0.1", port)))

    def answered():
        with contextlib.suppress(ConnectionError):
            return probe(sender(stack, served)) == 200

    eventually(answered)
    stub.Export(request(call("web-1", "db-1")))
    assert served.get("/api/report")["spans"] == 4
    assert psutil.Process(served.process.pid).num_fds() < 300
