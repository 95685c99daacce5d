import json

import pytest

from causaltrace_collector.formats import otlp
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.table import SCHEMA, Kind, attribute_term, resource_term
from tests.collector.formats.decoding import decode_json, decode_protobuf
from tests.collector.formats.spans import (
    START,
    TRACE,
    as_json,
    decode,
    field,
    raw_request,
    request,
    row,
    span,
)

GOOD = span(number=9)
JSON_SPAN = {"traceId": TRACE.hex(), "spanId": "00000000000000aa"}


def json_body(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def test_a_span_fills_its_row():
    links = [{"trace_id": TRACE[::-1], "span_id": (7).to_bytes(8)}, {"trace_state": "no=ids"}]
    found = row(parent_span_id=b"\xff" * 8, kind=2, status={"code": 2}, links=links)
    expected = {
        "trace_hi": 0x0102030405060708,
        "trace_lo": 0x090A0B0C0D0E0F10,
        "span_id": 1,
        "parent_id": 2**64 - 1,
        "name": "work",
        "kind": Kind.SERVER,
        "start_ns": START,
        "end_ns": START + 5_000_001,
        "error": True,
        "service": "shop",
        "link_trace_hi": [0x100F0E0D0C0B0A09],
        "link_trace_lo": [0x0807060504030201],
        "link_span_id": [7],
    }
    assert {name: found[name] for name in expected} == expected
    assert [name for name, value in found.items() if value is None] == ["write_key", "write_at_ns"]


@pytest.mark.parametrize(
    ("value", "typed"), [("a=b", "a=b"), (200, "200"), (True, "true"), (1.5, "1.5"), ('é"', 'é"')]
)
def test_an_attribute_is_found_by_what_a_person_would_type(value, typed):
    found = row({"k=%": value}, resource={"k=%": value})
    assert found["attributes"] == [attribute_term("k=%", typed)]
    assert resource_term("k=%", typed) in found["resource"]
    assert resource_term("k=%", typed[:-1]) not in found["resource"]


@pytest.mark.parametrize("batch", [decode_protobuf(b""), decode_json(b"{}")])
def test_an_empty_request_is_no_error(batch):
    assert (batch.spans.schema, len(batch.spans), batch.unusable) == (SCHEMA, 0, {})


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"trace_id": b""}, "trace id"),
        ({"trace_id": bytes(16)}, "trace id"),
        ({"trace_id": b"x" * 17}, "trace id"),
        ({"span_id": bytes(8)}, "span id"),
        ({"parent_span_id": b"x" * 10}, "parent id"),
    ],
)
def test_a_span_with_a_bad_id_is_counted_and_its_neighbours_kept(fields, reason):
    batch = decode(request(GOOD, span(**fields), GOOD))
    assert batch.spans["span_id"].to_pylist() == [9, 9]
    assert [(reason in text, count) for text, count in batch.unusable.items()] == [(True, 1)]


@pytest.mark.parametrize(
    "damage",
    [b"\x2a\x7f", field(9, b"\x0a\x7f"), field(11, b"\x12\x7f"), field(13, b"\x0a\x7f")],
    ids=["span", "attribute", "event", "link"],
)
def test_damage_inside_one_span_costs_only_that_span(damage):
    good = GOOD.SerializeToString()
    batch = decode_protobuf(raw_request(good, good + damage, good))
    assert (len(batch.spans), batch.unusable.total()) == (2, 1)


def test_a_damaged_resource_costs_only_its_spans():
    good = GOOD.SerializeToString()
    batch = decode_protobuf(raw_request(good, good, resource=b"\x0a\x7f") + raw_request(good))
    assert len(batch.spans) == 1
    assert [("resource" in text, count) for text, count in batch.unusable.items()] == [(True, 2)]


def test_a_character_cut_in_two_is_replaced_and_the_span_kept():
    pair = field(1, b"k") + field(2, field(1, b"caf\xc3"))
    damaged = GOOD.SerializeToString() + field(5, b"caf\xc3") + field(9, pair)
    (found,) = decode_protobuf(raw_request(damaged, resource=field(1, pair))).spans.to_pylist()
    assert (found["name"], found["attributes"]) == ("caf�", ["k=caf�"])
    assert "k=caf�" in found["resource"]
    names = ["half \ud83d", "whole 😀", "\\ud83d"]
    batch = decode_json(json_body(*(JSON_SPAN | {"name": name} for name in names)))
    assert batch.spans["name"].to_pylist() == ["half �", *names[1:]]


def test_a_json_span_of_the_wrong_shape_is_counted_with_the_field():
    batch = decode_json(json_body(JSON_SPAN, JSON_SPAN | {"startTimeUnixNano": "noon"}, 7))
    assert (len(batch.spans), batch.unusable.total()) == (1, 2)
    assert any("startTimeUnixNano" in reason for reason in batch.unusable)


@pytest.mark.parametrize(
    ("written", "column", "expected"),
    [
        ({"spanId": "00000000000000AB"}, "span_id", 0xAB),
        ({"spanId": "AAAAAAAAAKs="}, "span_id", 0xAB),
        ({"traceId": "1e223ff1f80f1c69"}, "trace_lo", 0x1E223FF1F80F1C69),
        ({"parentSpanId": None, "attributes": None, "status": None}, "parent_id", 0),
        ({"parentSpanId": "0000000000000000"}, "parent_id", 0),
        ({"kind": "SPAN_KIND_CLIENT"}, "kind", Kind.CLIENT),
        ({"kind": 77, "somethingNew": [1]}, "kind", Kind.UNSPECIFIED),
        ({"status": {"code": "STATUS_CODE_ERROR"}}, "error", True),
        ({"startTimeUnixNano": START}, "start_ns", START),
        ({"attributes": [{"key": "n", "value": {"intValue": 7}}]}, "attributes", ["n=7"]),
    ],
)
def test_json_is_read_as_its_writers_really_write_it(written, column, expected):
    assert decode_json(json_body(JSON_SPAN | written)).spans[column].to_pylist() == [expected]


@pytest.mark.parametrize(
    ("decoder", "body", "cause"),
    [
        (decode_protobuf, request(GOOD).SerializeToString()[:-3], "not OTLP protobuf"),
        (decode_json, b'{"resourceSpans": [', "truncated"),
        (decode_json, b'{"resourceSpans": 7}', r"\$\.resourceSpans"),
        (decode_json, b'{"resourceSpans": oops}', "byte 18"),
    ],
)
def test_a_body_that_cannot_be_read_names_the_cause(decoder, body, cause):
    with pytest.raises(BadInput, match=cause):
        decoder(body)


@pytest.mark.parametrize(
    ("decoder", "write"),
    [(otlp.decode_protobufs, lambda m: m.SerializeToString()), (otlp.decode_jsons, as_json)],
)
def test_bodies_decoded_together_each_get_their_own_outcome(decoder, write):
    bodies = [
        write(request(span(number=1), span(number=2))),
        write(request(GOOD))[:-3],
        write(request()),
        write(request(span(number=0), span(number=3))),
        write(request(span(number=4))),
    ]
    batch, outcomes = decoder(bodies)
    assert batch.spans["span_id"].to_pylist() == [1, 2, 3, 4]
    assert isinstance(outcomes.pop(1), BadInput)
    assert [(rows, lost.total()) for rows, lost in outcomes] == [(2, 0), (0, 0), (1, 1), (1, 0)]
    assert batch.unusable.total() == 1
