"""A real collector process, and spans to send it.

with collector(tmp_path, "--threshold", "10ms") as served:
    served.send(call("web-1", "db-1", skew_ns=100 * MS))
    assert served.get("/api/report")["violation_count"] == 1
"""

import contextlib
import dataclasses
import random
import subprocess
import sys
import time

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from tests.programs import free_port, running

MS = 1_000_000
INTERNAL, SERVER, CLIENT, PRODUCER, CONSUMER = range(1, 6)
CAUSALTRACE = (sys.executable, "-m", "causaltrace_collector.cli")
PROTOBUF = {"content-type": "application/x-protobuf"}


@dataclasses.dataclass
class Span:
    host: str
    start_ns: int
    end_ns: int
    trace: int = dataclasses.field(default_factory=lambda: random.getrandbits(127) + 1)
    id: int = dataclasses.field(default_factory=lambda: random.getrandbits(63) + 1)
    parent: int = 0
    kind: int = INTERNAL
    name: str = "work"
    service: str | None = None  # by default the host, without its last "-suffix"
    error: bool = False
    attributes: dict = dataclasses.field(default_factory=dict)
    resource: dict = dataclasses.field(default_factory=dict)
    events: dict = dataclasses.field(default_factory=dict)  # the attributes of each, by its name
    message: str = ""

    @property
    def trace_id(self):
        return f"{self.trace:032x}"

    @property
    def span_id(self):
        return f"{self.id:016x}"


def call(client, server, skew_ns=0, at_ns=None):
    """The two stock spans of a 1 ms call to a server whose clock is `skew_ns` ahead."""
    # Odd nanoseconds, so that no coarse resolution is inferred.
    at_ns = (at_ns or time.time_ns()) | 1
    ok = {"http.response.status_code": 200}
    asked = Span(client, at_ns, at_ns + MS, kind=CLIENT, name="GET", attributes=ok)
    start_ns = at_ns + skew_ns + MS // 4
    served = Span(server, start_ns, start_ns + MS // 2, asked.trace, parent=asked.id, kind=SERVER)
    return [asked, dataclasses.replace(served, name="GET /", attributes=ok)]


def calls(client, server, skew_ns=0, count=20, ago_ns=0):
    """`count` such calls, 10 ms apart and ending `ago_ns` before now."""
    last_ns = time.time_ns() - ago_ns
    return [s for n in range(count) for s in call(client, server, skew_ns, last_ns - n * 10 * MS)]


def _attributes(values):
    fields = {str: "string_value", int: "int_value", bool: "bool_value", float: "double_value"}
    return [KeyValue(key=k, value=AnyValue(**{fields[type(v)]: v})) for k, v in values.items()]


def request(spans):
    by_resource = {}
    for span in spans:
        service = span.service or span.host.rsplit("-", 1)[0]
        resource = {"service.name": service, "host.name": span.host} | span.resource
        by_resource.setdefault(tuple(resource.items()), []).append(
            trace_pb2.Span(
                trace_id=span.trace.to_bytes(16),
                span_id=span.id.to_bytes(8),
                parent_span_id=span.parent.to_bytes(8) if span.parent else b"",
                name=span.name,
                kind=span.kind,
                start_time_unix_nano=span.start_ns,
                end_time_unix_nano=span.end_ns,
                attributes=_attributes(span.attributes),
                status=trace_pb2.Status(code=2, message=span.message) if span.error else None,
                events=[
                    {"time_unix_nano": span.end_ns, "name": name, "attributes": _attributes(held)}
                    for name, held in span.events.items()
                ],
            )
        )
    return ExportTraceServiceRequest(
        resource_spans=[
            trace_pb2.ResourceSpans(
                resource=Resource(attributes=_attributes(dict(resource))),
                scope_spans=[trace_pb2.ScopeSpans(spans=members)],
            )
            for resource, members in by_resource.items()
        ]
    )


def protobuf(spans):
    return request(spans).SerializeToString()


@dataclasses.dataclass
class Served:
    url: str
    port: int
    process: subprocess.Popen
    http: httpx.Client

    def send(self, spans):
        self.http.post("/v1/traces", content=protobuf(spans), headers=PROTOBUF).raise_for_status()

    def get(self, path, **parameters):
        return self.http.get(path, params=parameters).raise_for_status().json()

    def hosts(self):
        return {host["host"]: host for host in self.get("/api/report")["hosts"]}


@contextlib.contextmanager
def serving(*arguments, program=CAUSALTRACE, port=None, env=None, **options):
    """Run `causaltrace ARGUMENTS --port PORT`."""
    port = port or free_port()
    options.setdefault("stdout", subprocess.DEVNULL)
    url = f"http://127.0.0.1:{port}"
    with (
        running(*program, *arguments, "--port", port, port=port, env=env, **options) as process,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        yield Served(url, port, process, http)


def collector(data, *flags, **options):
    return serving("collector", "--data", data, *flags, **options)


def command(*arguments, **options):
    """Run `causaltrace ARGUMENTS` to its end."""
    words = [*CAUSALTRACE, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)
