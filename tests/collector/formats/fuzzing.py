"""What must hold for any input, and a fuzzer that looks for input on which it does not.

`scripts/fuzz TARGET [libFuzzer options]` runs atheris on one target. Byte mutations alone seldom
get past a JSON parser, so half of them instead replace one value in the parsed document.
"""

import json
import random
import sys
import tempfile
import textwrap
from pathlib import Path

ODD_VALUES = [
    *(None, True, 0, -1, 2**31, 2**63, 2**64, -(2**63), 10**30, 0.5, 1e308, float("nan")),
    *("", "0", "-", "²", "٣٠٠", "\0", "\ud800", "=%", "9" * 19, "9" * 5000, "x" * 16, "::1"),
    *([], {}, [[]], [None], [{}], {"values": [{}]}, {"arrayValue": {"values": [{}]}}),
    *("SERVER", "client", "0001-01-01T00:00:00+23:00", "r;1;b;h", '{"arrayValue":1}'),
]
ODD_KEYS = [
    *("causal.shift_ns", "causal.resolution_ns", "causal.clock", "causal.send", "causal.mark"),
    *("causal.dropped", "causal.write.at", "causal.recv.vector", "host.ip", "ip", "session.id"),
    *("device.id", "http.status_code", "rpc.grpc.status_code", "http.url", "error", "span.kind"),
]


def seeds():
    """Valid input for each target."""
    from google.protobuf.json_format import MessageToJson

    from benchmarks import workload
    from causaltrace_collector.formats.unpacking import zstd
    from tests.collector.formats import spans, test_files, test_zipkin

    rich = spans.span(
        {"list": [1, {"a": b"b"}], "ratio": 0.5, "ok": True, "none": None, "causal.shift_ns": 5},
        events=[{"name": "e", "time_unix_nano": 7, "attributes": spans.pairs({"k": "v"})}],
        links=[{"trace_id": spans.TRACE, "span_id": b"12345678"}],
        status={"code": 2, "message": "m"},
    )
    message = spans.request(rich, resource={"host.ip": ["10.0.0.1"], "causal.clock": "r;1;;"})
    protobuf = [message.SerializeToString(), *workload.requests(2, stamped=True)]
    otlp_json = [spans.as_json(message), *workload.json_requests(2, stamped=True)]
    notes = {"annotations": [{"timestamp": 1, "value": "v"}], "remoteEndpoint": {"port": 1}}
    zipkin = [json.dumps([*test_zipkin.ALL[1:5], test_zipkin.FRAGMENT | notes]).encode()]
    tags = [{"key": "k", "type": kind, "value": 1} for kind in ("int64", "float64", "binary")]
    jaeger_span = test_files.JAEGER_SPAN | {
        "processID": "p",
        "duration": 1,
        "tags": tags,
        "logs": [{"timestamp": 5, "fields": tags}],
        "references": [{"refType": "FOLLOWS_FROM", "traceID": "a", "spanID": "c"}],
        "warnings": ["This span's timestamps were adjusted by -1m2.5s"],
    }
    jaeger = {"spans": [jaeger_span], "processes": {"p": {"serviceName": "s", "tags": tags}}}
    console = test_files.CONSOLE | {
        "end_time": "2027-01-01T00:00:00.000001Z",
        "attributes": {"k": [1]},
        "events": [{"name": "e", "timestamp": "2027-01-01T00:00:00Z"}],
        "links": [{"context": test_files.CONSOLE["context"]}],
        "resource": {"attributes": {"ip": 1}},
    }
    documents = [json.dumps(each).encode() for each in ({"data": [jaeger]}, console)]
    stored = jaeger_span | {"tag": {"span@kind": "client"}, "process": {"tag": {"ip": "::2"}}}
    documents.append(json.dumps({"hits": {"hits": [{"_source": stored}]}}).encode())
    log = f"started\n{json.dumps(console, indent=4)}\nINFO {json.dumps(console)}\n"
    logs = [log.encode(), textwrap.indent(log, "web-1  | ").encode()]
    frames = [test_files.framed(zstd.compress(each[0])) * 2 for each in (otlp_json, protobuf)]
    otlp_json.append(MessageToJson(message, preserving_proto_field_name=True, indent=None).encode())
    return {
        "protobuf": protobuf,
        "json": otlp_json,
        "zipkin": zipkin,
        "file": [*documents, *zipkin, otlp_json[0], protobuf[0], *logs, *frames],
    }


def check(target, data):
    """Input is refused as bad, or gives a valid table that is written and read back the same."""
    import numpy as np

    from causaltrace_collector.analysis.causality.shared_ids import arranged, repeated
    from causaltrace_collector.formats import encode, files
    from causaltrace_collector.formats.details import details
    from causaltrace_collector.formats.errors import BadInput
    from causaltrace_collector.store.local import distinct
    from causaltrace_collector.table import CORE, SCHEMA
    from tests.collector.formats.decoding import decode_json, decode_protobuf, decode_zipkin

    decode = {
        "protobuf": decode_protobuf,
        "json": decode_json,
        "zipkin": decode_zipkin,
        "file": lambda data: files.read_bytes(data, "input"),
    }[target]
    try:
        spans = decode(data).spans
    except BadInput:
        return
    assert spans.schema == SCHEMA
    spans.validate(full=True)
    if not len(spans):
        return
    assert len(details(spans)) == len(spans)
    assert not len(repeated(arranged(distinct(spans))))
    back = decode_json(encode.to_json(spans)).spans
    assert _rows(back.select(CORE.names)) == _rows(spans.select(CORE.names))
    moved = decode_protobuf(encode.to_protobuf(spans, np.full(len(spans), -12345)))
    assert len(moved.spans) == len(spans)


def _rows(spans):
    return sorted(map(repr, spans.to_pylist()))


def _slots(plain):
    if isinstance(plain, dict | list):
        for key in list(plain) if isinstance(plain, dict) else range(len(plain)):
            yield plain, key
            yield from _slots(plain[key])


def with_an_odd_value(data, chance):
    """None unless `data` is a JSON document with something in it."""
    try:
        holder, key = chance.choice(list(_slots(plain := json.loads(data))))
    except (ValueError, IndexError, RecursionError):
        return None
    if isinstance(holder, dict) and chance.random() < 0.2:
        holder[chance.choice(ODD_KEYS)] = holder.pop(key)
    else:
        holder[key] = chance.choice(ODD_KEYS if key == "key" else ODD_VALUES)
    return json.dumps(plain).encode()


def main():
    import atheris

    target = sys.argv[1]
    with atheris.instrument_imports(include=["causaltrace_collector"]):
        import causaltrace_collector.formats.details
        import causaltrace_collector.formats.encode
        import causaltrace_collector.formats.files
        import causaltrace_collector.formats.otlp  # noqa: F401

    def mutate(data, most, seed):
        odd = with_an_odd_value(data, random.Random(seed)) if seed % 2 else None
        return odd if odd and len(odd) <= most else atheris.Mutate(data, most)

    corpus = Path(tempfile.mkdtemp(prefix="causaltrace-fuzz-"))
    for number, seed in enumerate(seeds()[target]):
        (corpus / str(number)).write_bytes(seed)
    # Under atheris, though not without it, the process grows by up to 20 kB with each run.
    limits = ["-max_len=10000", "-timeout=20", "-rss_limit_mb=8192", "-malloc_limit_mb=2048"]
    options = [*limits, f"-artifact_prefix={corpus}/", *sys.argv[2:]]
    atheris.Setup(
        [sys.argv[0], str(corpus), *options],
        lambda data: check(target, data),
        custom_mutator=mutate,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
