import contextlib
import json
import subprocess
import sys
import time

import psutil
import pytest

from causaltrace_collector.formats import encode, files, limits
from causaltrace_collector.formats.details import details
from tests.collector.formats.decoding import decode_protobuf
from tests.collector.formats.spans import decode, request, span
from tests.programs import ROOT, running

MOST_BYTES, MOST_CPU_S = 2**30, 60
OUTCOMES = {
    "resources": "more than 500,000 resource spans",
    "scopes": "more than 500,000 scope spans",
    "spans": "more than 500,000 spans",
    "attributes": "more than 5,000,000 attributes",
    "malformed spans": "more than 1,000 malformed",
    "different resources": "more than 50,000 different resources",
    "repeated resource": "once each span has its resource",
    "array": "kept 1, lost 1",
    "event": "kept 1, lost 1",
    "resource": "kept 1, lost 1",
    "json nesting": "nested more than 600 deep",
    "json spans": "more than 2,000,000 JSON objects",
    "fewer json spans": "more than 500,000 spans",
    "json values": "more than 8,000,000 JSON values",
    "malformed json spans": "more than 1,000 malformed",
    "zipkin spans": "more than 500,000 spans",
    "gzipped spaces": "after decompression",
    "gzipped string": "after decompression",
    "gzipped log": "lines in one upload",
    "gzipped objects": "more than 2,000,000 JSON objects",
}


def test_input_past_every_limit_is_refused_under_a_cap_on_memory_and_time():
    command = sys.executable, "-m", "tests.collector.formats.oversized"
    with running(*command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child, child.stdout:
        watched = psutil.Process(child.pid)
        while child.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                assert watched.memory_info().rss < MOST_BYTES
                assert sum(watched.cpu_times()[:2]) < MOST_CPU_S
            time.sleep(0.01)
        outcomes = dict(line.split(": ", 1) for line in child.stdout)
    assert outcomes.keys() == OUTCOMES.keys()
    for name, expected in OUTCOMES.items():
        assert expected in outcomes[name], name


def nested(levels):
    return "x" if levels == 0 else [nested(levels - 1)]


@pytest.mark.parametrize(
    ("within", "past", "reason"),
    [
        ({"k": nested(limits.VALUE_NESTING)}, {"k": nested(limits.VALUE_NESTING + 1)}, "deep"),
        (
            dict.fromkeys(map(str, range(limits.ATTRIBUTES)), 1),
            dict.fromkeys(map(str, range(limits.ATTRIBUTES + 1)), 1),
            "10,000 attributes",
        ),
        ({"k": "x" * 2 * limits.PART_BYTES}, {"k": ["x" * limits.PART_BYTES]}, "4 MiB"),
    ],
)
def test_a_span_at_a_limit_is_kept_whole_and_one_past_it_is_counted(within, past, reason):
    batch = decode(request(span(within), span(past, number=2)))
    assert [(reason in text, count) for text, count in batch.unusable.items()] == [(True, 1)]
    back = decode_protobuf(encode.to_protobuf(batch.spans)).spans
    assert back["attributes"] == batch.spans["attributes"]
    assert [len(each["attributes"]) for each in details(back)] == [len(within)]


def test_a_jaeger_tag_as_deep_as_json_may_be_costs_only_its_span():
    deep = "[" * 590 + "]" * 590
    spans = [{"traceID": "a", "spanID": "b", "tags": [{"value": v}]} for v in ("deep", 1)]
    text = json.dumps({"traceID": "a", "spans": spans}).replace('"deep"', deep)
    batch = files.read_bytes(text.encode(), "t")
    assert (len(batch.spans), batch.unusable.total()) == (1, 1)
