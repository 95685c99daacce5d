"""Input past each limit, of about the largest size that the collector lets through.

Run as `python -m tests.collector.formats.oversized`, it prints what became of each.
"""

import gzip

from causaltrace_collector.formats import files
from causaltrace_collector.formats.errors import TooLarge
from tests.collector.formats.decoding import decode_json, decode_protobuf, decode_zipkin
from tests.collector.formats.spans import field, raw_request, span

SIZE = 60 << 20
SPAN = span().SerializeToString()


def many(unit, size=SIZE):
    return unit * (size // len(unit))


def json_spans(spans):
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b]}]}]}' % spans


def upload(data):
    return files.read_bytes(data, "upload")


def packed(opening, unit, megabytes):
    return gzip.compress(opening) + gzip.compress(many(unit, 1 << 20)) * megabytes


def pair(value):
    return field(1, b"k") + field(2, value)


def protobuf(body):
    return decode_protobuf(body)


CASES = {
    "resources": lambda: protobuf(many(field(1, b""))),
    "scopes": lambda: protobuf(field(1, many(field(2, b"")))),
    "spans": lambda: protobuf(field(1, field(2, many(field(2, b""))))),
    "attributes": lambda: protobuf(raw_request(SPAN + many(field(9, b"")))),
    "malformed spans": lambda: protobuf(raw_request(*[b"\x2a\x7f"] * 400_000)),
    "different resources": lambda: protobuf(
        b"".join(raw_request(resource=field(1, pair(field(1, b"%d" % n)))) for n in range(60_000))
    ),
    "repeated resource": lambda: protobuf(
        raw_request(*[SPAN] * 100_000, resource=field(1, pair(field(1, b"x" * 10**6))))
    ),
    "array": lambda: protobuf(raw_request(SPAN, SPAN + field(9, pair(field(5, many(b"\n\0")))))),
    "event": lambda: protobuf(raw_request(SPAN, SPAN + field(11, many(field(3, b""))))),
    "resource": lambda: protobuf(raw_request(SPAN) + raw_request(SPAN, resource=many(b"\n\0"))),
    "json nesting": lambda: decode_json(many(b'{"a":')),
    "json spans": lambda: decode_json(json_spans(many(b"{},") + b"{}")),
    "fewer json spans": lambda: decode_json(json_spans(b"{}," * 1_900_000 + b"{}")),
    "json values": lambda: decode_json(json_spans(many(b"7,") + b"7")),
    "malformed json spans": lambda: decode_json(json_spans(b"7," * 400_000 + b"7")),
    "zipkin spans": lambda: decode_zipkin(b"[%b{}]" % (b"{}," * 1_900_000)),
    "gzipped spaces": lambda: upload(packed(b"", b" ", 2000)),
    "gzipped string": lambda: upload(packed(b'{"a":"', b"x", 2000)),
    "gzipped log": lambda: upload(packed(b"started\n", b"\n", 2000)),
    "gzipped objects": lambda: upload(
        packed(json_spans(b"")[:-6], b"{},", 100) + gzip.compress(b"{}]}]}]}")
    ),
}

if __name__ == "__main__":
    for name, case in CASES.items():
        try:
            batch = case()
            print(f"{name}: kept {len(batch.spans)}, lost {batch.unusable.total()}", flush=True)
        except TooLarge as error:
            print(f"{name}: {error}", flush=True)
