import random

import pytest

from causaltrace_collector.formats.errors import BadInput
from tests.collector.formats import fuzzing
from tests.collector.formats.decoding import decode_protobuf
from tests.collector.formats.spans import TRACE, field, raw_request, request, span

SPAN = span().SerializeToString()
NEARLY_2_TO_THE_64 = b"\xff" * 9 + b"\x01"
FINDS = {
    "a link with a short id": (
        "protobuf",
        request(span(links=[{"trace_id": TRACE, "span_id": b"?"}])).SerializeToString(),
    ),
    "a reference with a bad id": (
        "file",
        b'{"traceID":"a","spans":[{"traceID":"a","spanID":"b",'
        b'"references":[{"traceID":"::1","spanID":"c"}]}]}',
    ),
}


@pytest.mark.parametrize("find", FINDS)
def test_what_the_fuzzer_found_stays_mended(find):
    fuzzing.check(*FINDS[find])


@pytest.mark.parametrize("target", ["protobuf", "json", "zipkin", "file"])
def test_damaged_input_is_refused_or_read_consistently(target):
    chance, seeds = random.Random(0), fuzzing.seeds()[target]
    for _ in range(60):
        data = bytearray(chance.choice(seeds))
        odd = fuzzing.with_an_odd_value(data, chance)
        data[chance.randrange(len(data))] = chance.randrange(256)
        fuzzing.check(target, odd or bytes(data))


@pytest.mark.parametrize("wrap", [bytes, raw_request, lambda bad: raw_request(field(9, bad))])
def test_a_length_that_overflows_is_bad_input(wrap):
    with pytest.raises(BadInput, match="not OTLP protobuf"):
        decode_protobuf(wrap(b"\x0a" + NEARLY_2_TO_THE_64 + b"abc"))


def test_a_field_that_comes_twice_does_not_shift_the_spans_after_it():
    failed = field(15, b"\x18\x02")
    pair = field(1, b"k") + field(2, field(1, b"old")) + field(2, field(1, b"new"))
    twice = SPAN + failed + failed + field(9, pair) + field(5, b"renamed")
    spans = decode_protobuf(raw_request(twice, span({"a": "b"}).SerializeToString())).spans
    assert spans.select(["name", "error", "attributes"]).to_pydict() == {
        "name": ["renamed", "work"],
        "error": [True, False],
        "attributes": [["k=new"], ["a=b"]],
    }
