"""One request's body, through the decoders that the collector uses."""

from dataclasses import replace
from functools import partial

from causaltrace_collector.formats import otlp, zipkin
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.sparse import unpacked


def _one(decode_many, body, host_attribute=None):
    batch, (outcome,) = decode_many([body], host_attribute)
    if isinstance(outcome, BadInput):
        raise outcome
    return replace(batch, spans=unpacked(batch.spans))


decode_protobuf = partial(_one, otlp.decode_protobufs)
decode_json = partial(_one, otlp.decode_jsons)
decode_zipkin = partial(_one, zipkin.decode_many)


def decode_all(bodies):
    return unpacked(otlp.decode_protobufs(list(bodies))[0].spans)
