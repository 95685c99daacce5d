"""OTLP for tests, built with the official message classes."""

import base64
import json

from google.protobuf import json_format
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from tests.collector.formats.decoding import decode_json, decode_protobuf

START = 1_798_000_000_123_456_789
TRACE = bytes(range(1, 17))
IDS = ("traceId", "spanId", "parentSpanId")


def value(plain):
    match plain:
        case None:
            return AnyValue()
        case list():
            return AnyValue(array_value={"values": map(value, plain)})
        case dict():
            return AnyValue(kvlist_value={"values": pairs(plain)})
    field = {str: "string", bool: "bool", int: "int", float: "double", bytes: "bytes"}[type(plain)]
    return AnyValue(**{f"{field}_value": plain})


def pairs(attributes):
    return [KeyValue(key=key, value=value(plain)) for key, plain in (attributes or {}).items()]


def span(attributes=None, number=1, **fields):
    defaults = {
        "trace_id": TRACE,
        "span_id": number.to_bytes(8),
        "name": "work",
        "start_time_unix_nano": START,
        "end_time_unix_nano": START + 5_000_001,
    }
    return Span(attributes=pairs(attributes), **defaults | fields)


def request(*spans, resource=None):
    resource = {"attributes": pairs({"service.name": "shop"} | (resource or {}))}
    return TracesData(resource_spans=[{"resource": resource, "scope_spans": [{"spans": spans}]}])


def _with_ids(plain, convert):
    if isinstance(plain, list):
        return [_with_ids(item, convert) for item in plain]
    if isinstance(plain, dict):
        return {k: convert(v) if k in IDS else _with_ids(v, convert) for k, v in plain.items()}
    return plain


def as_json(message):
    plain = json_format.MessageToDict(message, use_integers_for_enums=True)
    return json.dumps(_with_ids(plain, lambda text: base64.b64decode(text).hex())).encode()


def from_json(text):
    plain = _with_ids(json.loads(text), lambda id: base64.b64encode(bytes.fromhex(id)).decode())
    return json_format.ParseDict(plain, TracesData())


def decode(message, host_attribute=None):
    """The batch, which must be the same from protobuf and from JSON."""
    batch = decode_protobuf(message.SerializeToString(), host_attribute)
    batch.spans.validate(full=True)
    from_text = decode_json(as_json(message), host_attribute)
    assert from_text.spans.to_pylist() == batch.spans.to_pylist()
    assert from_text.unusable == batch.unusable
    return batch


def row(attributes=None, resource=None, host_attribute=None, **fields):
    message = request(span(attributes, **fields), resource=resource)
    (found,) = decode(message, host_attribute).spans.to_pylist()
    return found


def field(number, payload):
    """A length-delimited protobuf field, whatever it holds."""
    size, header = len(payload), bytearray([number << 3 | 2])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes(header) + bytes([size]) + payload


def raw_request(*spans, resource=b""):
    return field(1, field(1, resource) + field(2, b"".join(field(2, each) for each in spans)))
