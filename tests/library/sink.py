"""A small OTLP/HTTP receiver that decodes with the official protobuf classes."""

import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.programs import eventually

KINDS = ["unspecified", "internal", "server", "client", "producer", "consumer"]
STEADY_BEHIND_NS = 10**18  # the sink's steady clock is the true time less this


def _values(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


def decode(body):
    return [
        SimpleNamespace(
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex(),
            name=span.name,
            kind=KINDS[span.kind],
            start_ns=span.start_time_unix_nano,
            end_ns=span.end_time_unix_nano,
            failed=span.status.code == 2,
            attributes=_values(span.attributes),
            events=[event.name for event in span.events],
            exceptions=[_values(e.attributes) for e in span.events if e.name == "exception"],
            links=[link.span_id.hex() for link in span.links],
            resource=_values(resource.resource.attributes),
            scope=scope.scope.name,
        )
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        sink = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.endswith("/v1/probes"):
            sink.probes.append(json.loads(body))
            sink.probe_headers.append(self.headers)
            (sink.probe_fault or _Handler.answer_probe)(self)
            return
        sink.requests.append(self.headers)
        sink.exporters.add(self.client_address)
        if sink.fault:
            self.close_connection = True
            sink.fault(self)
            return
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        sink.bodies.append(body)
        sink.spans += decode(body)
        self.send_response(200)
        self.send_header("causal-answered", str(time.time_ns()))
        self.send_header("content-length", "0")
        self.end_headers()

    do_PUT = do_POST

    def answer_probe(self):
        now_ns = time.time_ns() - STEADY_BEHIND_NS
        times = {"arrived_ns": now_ns, "answered_ns": now_ns, "next_s": self.server.pace_s}
        body = json.dumps({"collector": "sink"} | times).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    def log_message(self, *_):
        pass


class Sink(ThreadingHTTPServer):
    """While `fault` is set, it is given each export to answer, and nothing is kept.

    `probe_fault` does the same for probes.
    """

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.bodies, self.requests = [], [], []
        self.exporters = set()
        self.fault = self.probe_fault = None
        self.probes, self.probe_headers, self.pace_s = [], [], 2
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # exporters under test hang up

    def trips(self, clock=None):
        reported = [trip for probe in list(self.probes) for trip in probe["trips"]]
        return [trip for trip in reported if trip.get("clock") == clock]

    def wait(self, count, **matching):
        """At least `count` spans with these fields."""

        def enough():
            found = [s for s in self.spans if vars(s) | matching == vars(s)]
            return found if len(found) >= count else None

        return eventually(enough)
