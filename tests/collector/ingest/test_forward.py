import contextlib
import gzip
import http.server
import importlib.util
import subprocess
import threading
from collections import Counter

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import CollectorRegistry

from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.ingest.forward import Forwarder
from causaltrace_collector.ingest.target import Target
from causaltrace_collector.store.embedded import EmbeddedStore
from tests.collector.formats.decoding import decode_protobuf
from tests.collector.served import MS, calls, collector, protobuf
from tests.collector.store.chdb_front import clickhouse
from tests.collector.store.spans import SECOND, Time
from tests.programs import eventually, free_port, unavailable


class Sink(http.server.ThreadingHTTPServer):
    """An OTLP receiver that answers with the status that `judge(spans)` gives."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.requests = [], []
        self.judge = lambda spans: 200

    def counts(self):
        return Counter(span.span_id.hex() for span in self.spans)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["content-length"])))
        resources = ExportTraceServiceRequest.FromString(body).resource_spans
        spans = [span for r in resources for scope in r.scope_spans for span in scope.spans]
        status = self.server.judge(spans)
        self.server.requests.append((self.path, self.headers, status))
        if status == 200:
            self.server.spans += spans
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def receiving(port=0):
    with Sink(port) as sink:
        threading.Thread(target=sink.serve_forever, args=[0.05]).start()
        try:
            yield sink
        finally:
            sink.shutdown()


@pytest.fixture
def sink():
    with receiving() as sink:
        yield sink


def forwarding(data, url, *flags, after="0s", **options):
    return collector(data, "--forward", url, "--forward-after", after, *flags, **options)


def once(spans):
    return Counter({span.span_id: 1 for span in spans})


def notice(served, code):
    return next((n for n in served.get("/api/report")["notices"] if n["code"] == code), None)


def test_every_span_goes_on_once_in_corrected_time(tmp_path, sink):
    healthy, skewed = calls("web-1", "cache-1"), calls("web-1", "db-1", skew_ns=-200 * MS)
    headers = ("--forward-headers", "X-Scope-OrgID=team%20a")
    with forwarding(tmp_path, sink.url, *headers, after="5s") as served:
        # The server's halves come first, when nothing is yet known against their host.
        served.send(skewed[1::2])
        served.send(healthy + skewed)
        served.send(healthy)
        eventually(lambda: len(sink.counts()) == 80, 60)
    assert sink.counts() == once(healthy + skewed)
    assert {(path, headers["x-scope-orgid"]) for path, headers, _ in sink.requests} == {
        ("/v1/traces", "team a")
    }
    got = {span.span_id.hex(): span for span in sink.spans}
    for span in healthy:
        assert got[span.span_id].start_time_unix_nano == span.start_ns
    for asked, answered in zip(skewed[::2], skewed[1::2], strict=True):
        parent, child = got[asked.span_id], got[answered.span_id]
        assert parent.start_time_unix_nano <= child.start_time_unix_nano
        (shift,) = [a.value.int_value for a in child.attributes if a.key == "causal.shift_ns"]
        assert child.start_time_unix_nano == answered.start_ns + shift
        assert shift == pytest.approx(200 * MS, abs=2 * MS)


def test_spans_outlast_a_dead_target_and_a_killed_collector(tmp_path):
    port, spans = free_port(), calls("web-1", "db-1")
    url = f"http://user:hunter2@127.0.0.1:{port}/v1/traces"
    with forwarding(tmp_path, url, stderr=subprocess.PIPE) as served:
        served.send(spans)
        assert "hunter2" not in str(eventually(lambda: notice(served, "forward_down")))
        served.process.kill()
        assert b"hunter2" not in served.process.communicate()[1]
    with receiving(port) as sink, forwarding(tmp_path, url) as served:
        eventually(lambda: len(sink.spans) >= len(spans))
        assert not notice(served, "forward_down")
    assert sink.counts() == once(spans)


def test_spans_that_expire_while_the_target_is_down_are_counted(tmp_path, sink):
    clock, lost, kept = Time(), calls("web-1", "db-1"), calls("web-1", "db-1", count=2)
    with contextlib.closing(EmbeddedStore(tmp_path, 3600 * SECOND, clock=clock.clock())) as store:
        fleet = solve(store.evidence(), Policy())
        forwarder = Forwarder(store, lambda: fleet, Target(sink.url, {}), 0, CollectorRegistry())
        for spans, status in (lost, 503), (kept, 200):
            for _ in range(2):
                clock.run(store, 4000 * SECOND)
            store.append(decode_protobuf(protobuf(spans)).spans)
            sink.judge, forwarder._resume_at = lambda _, status=status: status, 0
            forwarder.forward()
    assert [(n["code"], n["count"]) for n in forwarder.notices()] == [
        ("forward_expired", len(lost))
    ]
    assert sink.counts() == once(kept)


def test_copies_that_are_dropped_while_the_target_is_down_have_not_expired(tmp_path, sink):
    first, second = (decode_protobuf(protobuf(calls("web-1", "db-1"))).spans for _ in range(2))
    with contextlib.closing(EmbeddedStore(tmp_path)) as store:
        fleet = solve(store.evidence(), Policy())
        forwarder = Forwarder(store, lambda: fleet, Target(sink.url, {}), 0, CollectorRegistry())
        for batches, status in ([first], 200), ([first, second], 503), ([], 200):
            for spans in batches:
                store.append(spans)
            sink.judge, forwarder._resume_at = lambda _, status=status: status, 0
            forwarder.forward()
    assert (forwarder.notices(), len(sink.spans)) == ([], len(first) + len(second))


def test_a_restart_part_way_through_repeats_nothing(tmp_path, sink):
    spans = calls("web-1", "db-1", count=2500)
    sink.judge = lambda _: 503 if sink.spans else 200
    with forwarding(tmp_path, sink.url) as served:
        served.send(spans[:1000])
        served.send(spans[1000:])
        eventually(lambda: notice(served, "forward_down"))
    assert 0 < len(sink.spans) < len(spans)
    sink.judge = lambda _: 200
    with forwarding(tmp_path, sink.url):
        eventually(lambda: len(sink.counts()) == len(spans))
    assert sink.counts() == once(spans)


def test_only_the_span_that_the_target_refuses_is_left_behind(tmp_path, sink):
    spans = calls("web-1", "db-1")
    refused = spans.pop(13)

    def judge(offered):
        if len(offered) > 10:
            return 413
        return 400 if any(span.span_id.hex() == refused.span_id for span in offered) else 200

    sink.judge = judge
    with forwarding(tmp_path, sink.url) as served:
        served.send([*spans, refused])
        eventually(lambda: len(sink.spans) >= len(spans))
        assert eventually(lambda: notice(served, "forward_rejected"))["count"] == 1
    assert sink.counts() == once(spans)


def test_a_misconfigured_target_costs_no_span(tmp_path, sink):
    spans, statuses = calls("web-1", "db-1"), iter([400, 400, 401])
    sink.judge = lambda _: next(statuses, 200)
    with forwarding(tmp_path, sink.url) as served:
        served.send(spans)
        eventually(lambda: len(sink.spans) >= len(spans))
    assert sink.counts() == once(spans)


def test_collectors_that_share_clickhouse_forward_each_span_once(tmp_path, sink):
    if not importlib.util.find_spec("chdb"):
        unavailable("chdb")
    early, late = calls("web-1", "db-1"), calls("web-1", "db-1")
    with clickhouse(tmp_path) as new_database, contextlib.ExitStack() as stack:
        shared = (tmp_path, sink.url, "--clickhouse", new_database())
        first, second = (stack.enter_context(forwarding(*shared)) for _ in range(2))
        first.send(early[:30])
        second.send(early[10:])
        eventually(lambda: len(sink.counts()) == len(early), 90)
        first.process.terminate()
        first.process.wait()
        second.send(late)
        eventually(lambda: len(sink.counts()) == len(early + late), 90)
    assert sink.counts() == once(early + late)
