"""One request's body, and what became of it."""

import enum
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from causaltrace_collector.analysis.evidence import Probe
from causaltrace_collector.formats.errors import BadInput, TooLarge

# Before and after decompression; the size that the OTLP specification advises.
MAX_BODY_BYTES = 64 * 2**20
TOO_LARGE = "the request is larger than 64 MiB; send smaller batches"

# Content-Encoding, and Arrow's codec for it. Its gzip reads zlib's framing too.
CODECS = {"": None, "identity": None, "gzip": "gzip", "deflate": "gzip", "zstd": "zstd"}


class Format(enum.Enum):
    OTLP_PROTOBUF = enum.auto()
    OTLP_JSON = enum.auto()
    ZIPKIN = enum.auto()


@dataclass(slots=True)
class Delivery:
    body: bytes
    format: Format
    codec: str | None = None
    # The `causal-export` header, and our wall clock when it came.
    export: str = ""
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
            raise TooLarge(TOO_LARGE)
        return content

    def hop(self, host: str, resolution_ns: int) -> Probe | None:
        """This request as a hop from `host` to the collector, if its header is well formed."""
        times = self.export.split(";")
        if len(times) not in (1, 3) or not all(map(_is_time, times)):
            return None
        sent_ns, answered_ns, received_ns = (*map(int, times), 0, 0)[:3]
        return Probe(host, resolution_ns, sent_ns, self.arrived_ns, answered_ns, received_ns)


def _is_time(text: str) -> bool:
    return text.isdecimal() and len(text) <= 19 and 0 < int(text) < 2**62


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
