"""One request's body, and what became of it."""

import enum
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from causaltrace_collector.formats.errors import BadInput, TooLarge

# Before and after decompression; the size that the OTLP specification advises.
MAX_BODY_BYTES = 64 * 2**20

# Content-Encoding, and Arrow's codec for it. Its gzip reads zlib's framing too.
CODECS = {"": None, "identity": None, "gzip": "gzip", "deflate": "gzip", "zstd": "zstd"}


def too_large(most_bytes: int = MAX_BODY_BYTES) -> TooLarge:
    return TooLarge(f"the request is larger than {most_bytes / 2**20:g} MiB; send smaller batches")


class Format(enum.Enum):
    OTLP_PROTOBUF = enum.auto()
    OTLP_JSON = enum.auto()
    ZIPKIN = enum.auto()


@dataclass(slots=True)
class Delivery:
    body: bytes
    format: Format
    codec: str | None = None
    # The `causal-export` header, and the steady clock when it came.
    export: str = ""
    export_arrived_ns: int = 0
    # The wall clock when the whole body had come. The intake sets it.
    arrived_ns: int = 0

    def content(self) -> bytes:
        if self.codec is None:
            return self.body
        try:
            with pa.input_stream(pa.py_buffer(self.body), compression=self.codec) as stream:
                content: bytes = stream.read(MAX_BODY_BYTES + 1)
        except OSError as error:
            raise BadInput(f"the body does not match its Content-Encoding: {error}") from error
        if len(content) > MAX_BODY_BYTES:
            raise too_large()
        return content


class Busy(Exception):
    """Nothing of the request was kept, and the sender should try again."""


# The spans left out of a stored request, by reason; or why none of it was stored.
Outcome = Counter[str] | Exception


def partial_success(unusable: Counter[str]) -> ExportTraceServiceResponse:
    reasons = "; ".join(f"{reason}: {count}" for reason, count in unusable.most_common())
    return ExportTraceServiceResponse(
        partial_success=ExportTracePartialSuccess(
            rejected_spans=unusable.total(), error_message=f"spans left out ({reasons})"
        )
    )
