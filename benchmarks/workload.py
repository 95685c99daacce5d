"""Seeded OTLP traffic from a shop of eight services on twelve hosts.

Every span has ten attributes, of which two or three are nearly unique, and its resource has ten.
One span in fifty fails and carries an exception event. `host-3` runs 100 ms behind; the other
clocks are right. Stamps come from the library's own clocks, so the vectors are real ones.
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import msgspec
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from causaltrace.clocks.process import ProcessClock

START_NS = 1_798_000_000_000_000_000
OFFSETS_NS = {"host-3": -100_000_000}
CALLS = {
    "frontend": ["catalog", "cart", "checkout"],
    "catalog": ["search", "stock"],
    "cart": ["stock"],
    "checkout": ["payments", "shipping"],
    "search": [],
    "stock": [],
    "payments": [],
    "shipping": [],
}
HOSTS = 12
AGENTS = [
    "python-httpx/0.28.1",
    "Go-http-client/1.1",
    "Mozilla/5.0 (X11; Linux x86_64) Firefox/140",
]
INTERNAL, SERVER, CLIENT = 1, 2, 3


class Process:
    def __init__(self, shop: "Shop", service: str, number: int) -> None:
        self.service = service
        host = f"host-{number % HOSTS}"
        self.offset_ns = OFFSETS_NS.get(host, 0)
        self.address = f"10.0.{number % HOSTS}.{number + 10}"
        self.clock = ProcessClock(
            physical=lambda: shop.now_ns + self.offset_ns,
            monotonic=lambda: shop.now_ns - START_NS + 10**12 * (1 + number % HOSTS),
        )
        self.resource = {
            "service.name": service,
            "service.namespace": "shop",
            "service.version": "2.14.0",
            "service.instance.id": f"{shop.random.getrandbits(128):032x}",
            "deployment.environment.name": "production",
            "host.name": host,
            "process.pid": 1000 + number,
            "telemetry.sdk.name": "opentelemetry",
            "telemetry.sdk.language": "python",
            "telemetry.sdk.version": "1.46.1",
        }
        if shop.stamped:
            self.resource["causal.clock"] = f"{shop.random.getrandbits(48):012x};1;;"


class Shop:
    """Serves requests on simulated time. Each is a generator of the waits between its steps."""

    def __init__(self, stamped: bool, seed: int, start_ns: int) -> None:
        self.random = random.Random(seed)
        self.stamped = stamped
        self.now_ns = start_ns
        self.processes = {
            service: [Process(self, service, 2 * index + replica) for replica in range(2)]
            for index, service in enumerate(CALLS)
        }
        self.finished: list[tuple[Process, dict]] = []

    def spans(self, at_once: int) -> Iterator[tuple[Process, dict]]:
        """As they finish, while so many visitors each make one request after another."""
        visitors = [(self.now_ns, number, self.visit()) for number in range(at_once)]
        while True:
            self.now_ns, number, steps = visitors[0]
            heapq.heapreplace(visitors, (self.now_ns + next(steps), number, steps))
            yield from self.finished
            self.finished.clear()

    def visit(self) -> Iterator[int]:
        while True:
            yield from self.serve("frontend", self.random.randbytes(16), b"", "203.0.113.7", None)

    def wait(self, low_us: int, high_us: int) -> int:
        return self.random.randrange(low_us * 1000, high_us * 1000)

    def begin(self, process, trace_id, parent_id, kind, name, attributes) -> dict:
        return {
            "trace_id": trace_id,
            "span_id": self.random.randbytes(8),
            "parent_span_id": parent_id,
            "flags": 0x300 if kind == SERVER and parent_id else 0x100,
            "name": name,
            "kind": kind,
            "start_time_unix_nano": self.now_ns + process.offset_ns,
            "attributes": attributes,
        }

    def finish(self, process, span) -> None:
        span["end_time_unix_nano"] = self.now_ns + process.offset_ns
        self.finished.append((process, span))

    def stamp(self, process, span, message=None):
        """Record a send, or the receive of `message`, and return the event's name and vector."""
        if not self.stamped:
            return None
        event = process.clock.receive(*message)[0] if message else process.clock.tick()
        name, wall, monotonic, vector = event
        key, cause = ("causal.recv", f";{message[0].decode()}") if message else ("causal.send", "")
        attributes = span["attributes"]
        attributes[key] = f"{name.decode()};{wall};{monotonic}{cause}"
        attributes[f"{key}.vector"] = vector.decode()
        if attributes.get("causal.send.vector", "") == attributes.get("causal.recv.vector"):
            del attributes["causal.send.vector"]
        return name, vector

    def serve(self, service, trace_id, parent_id, caller, message, item=None):
        rng = self.random
        process = rng.choice(self.processes[service])
        failed = rng.random() < 0.04
        status = 500 if failed else 200
        route = f"/{service}/{{item}}"
        attributes = {
            "http.request.method": "GET",
            "http.route": route,
            "url.path": f"/{service}/{item or rng.randrange(1, 5000)}",
            "url.scheme": "http",
            "server.address": service,
            "server.port": 8000,
            "client.address": caller,
            "network.protocol.version": "1.1",
            "user_agent.original": rng.choice(AGENTS),
            "http.response.status_code": status,
        }
        span = self.begin(process, trace_id, parent_id, SERVER, f"GET {route}", attributes)
        if message:
            self.stamp(process, span, message)
        for callee in CALLS[service]:
            yield self.wait(20, 200)
            if rng.random() < 0.8:
                yield from self.call(process, callee, span)
        yield self.wait(100, 2000)
        if failed:
            span["status"] = {"code": 2}
            span["events"] = [
                {
                    "time_unix_nano": self.now_ns + process.offset_ns,
                    "name": "exception",
                    "attributes": {"exception.type": "KeyError", "exception.message": "'price'"},
                }
            ]
        answer = self.stamp(process, span)
        yield self.wait(5, 40)
        self.finish(process, span)
        return status, answer

    def call(self, process, callee, parent):
        item = self.random.randrange(1, 5000)
        attributes = {
            "http.request.method": "GET",
            "url.full": f"http://{callee}:8000/{callee}/{item}",
            "url.template": f"/{callee}/{{item}}",
            "server.address": callee,
            "server.port": 8000,
            "network.peer.address": self.processes[callee][0].address,
            "network.protocol.version": "1.1",
            "user_agent.original": AGENTS[0],
            "http.response.body.size": self.random.randrange(200, 2000),
        }
        span = self.begin(process, parent["trace_id"], parent["span_id"], CLIENT, "GET", attributes)
        yield self.wait(5, 40)
        message = self.stamp(process, span)
        yield self.wait(150, 900)
        attributes["http.response.status_code"], answer = yield from self.serve(
            callee, span["trace_id"], span["span_id"], process.address, message, item
        )
        yield self.wait(150, 900)
        self.stamp(process, span, answer)
        yield self.wait(5, 40)
        self.finish(process, span)


def _batches(spans, per_request, stamped, seed, start_ns, at_once):
    """Each process exports when it has `per_request` spans, and at the end.

    One request at a time makes about 1,100 spans a second; `at_once` lets so many overlap.
    """
    queues = defaultdict(list)
    for process, span in islice(Shop(stamped, seed, start_ns).spans(at_once), spans):
        queues[process].append(span)
        if len(queues[process]) == per_request:
            yield process, queues.pop(process)
    yield from queues.items()


def _add_attributes(target, attributes) -> None:
    for key, value in attributes.items():
        slot = target.add(key=key).value
        if isinstance(value, str):
            slot.string_value = value
        else:
            slot.int_value = value


def requests(
    spans: int,
    per_request: int = 512,
    stamped: bool = False,
    seed: int = 0,
    start_ns=START_NS,
    at_once=1,
) -> Iterator[bytes]:
    """Protobuf bodies that hold exactly `spans` spans. Other seeds give other trace ids."""
    for process, batch in _batches(spans, per_request, stamped, seed, start_ns, at_once):
        request = TracesData()
        resource_spans = request.resource_spans.add()
        _add_attributes(resource_spans.resource.attributes, process.resource)
        scope_spans = resource_spans.scope_spans.add(scope={"name": "shop", "version": "2.14.0"})
        for fields in batch:
            attributes, events = fields.pop("attributes"), fields.pop("events", ())
            span = scope_spans.spans.add(**fields)
            _add_attributes(span.attributes, attributes)
            for event in events:
                attributes = event.pop("attributes")
                _add_attributes(span.events.add(**event).attributes, attributes)
        yield request.SerializeToString()


def _json_attributes(attributes) -> list[dict]:
    return [
        {"key": key, "value": {"stringValue" if isinstance(value, str) else "intValue": str(value)}}
        for key, value in attributes.items()
    ]


def _json_span(span) -> dict:
    written = {
        "traceId": span["trace_id"].hex(),
        "spanId": span["span_id"].hex(),
        "parentSpanId": span["parent_span_id"].hex(),
        "flags": span["flags"],
        "name": span["name"],
        "kind": span["kind"],
        "startTimeUnixNano": str(span["start_time_unix_nano"]),
        "endTimeUnixNano": str(span["end_time_unix_nano"]),
        "attributes": _json_attributes(span["attributes"]),
        "status": span.get("status", {}),
    }
    if "events" in span:
        written["events"] = [
            {
                "timeUnixNano": str(event["time_unix_nano"]),
                "name": event["name"],
                "attributes": _json_attributes(event["attributes"]),
            }
            for event in span["events"]
        ]
    return written


def json_requests(
    spans: int,
    per_request: int = 512,
    stamped: bool = False,
    seed: int = 0,
    start_ns=START_NS,
    at_once=1,
) -> Iterator[bytes]:
    """The same requests in OTLP JSON."""
    for process, batch in _batches(spans, per_request, stamped, seed, start_ns, at_once):
        scope_spans = {
            "scope": {"name": "shop", "version": "2.14.0"},
            "spans": [_json_span(span) for span in batch],
        }
        resource = {"attributes": _json_attributes(process.resource)}
        yield msgspec.json.encode(
            {"resourceSpans": [{"resource": resource, "scopeSpans": [scope_spans]}]}
        )


def with_prompt(body: bytes, characters: int) -> bytes:
    """Each span gains an attribute of so many characters that no other span has."""
    request = TracesData.FromString(body)
    for span in request.resource_spans[0].scope_spans[0].spans:
        text = random.Random(span.span_id).randbytes(characters // 2).hex()
        _add_attributes(span.attributes, {"gen_ai.prompt": text})
    return request.SerializeToString()
