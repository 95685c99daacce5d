"""The bodies of OTLP requests, already decompressed. Rows are in the order of their bodies."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from causaltrace_collector.formats import bodies, build, otlp_json, otlp_protobuf
from causaltrace_collector.formats.batch import Batch


def _protobuf(
    requests: Sequence[bytes], options: build.Options
) -> tuple[pa.Table, list[bodies.Kept]]:
    spans, reasons, request_of = otlp_protobuf.decode(requests, options)
    return spans, bodies.kept(reasons, np.bincount(request_of, minlength=len(requests)).tolist())


_json = bodies.json_decoder(otlp_json.request_groups)


def decode_protobufs(
    requests: Sequence[bytes], host_attribute: str | None = None
) -> tuple[Batch, list[bodies.Outcome]]:
    return bodies.many(_protobuf, requests, host_attribute)


def decode_jsons(
    requests: Sequence[bytes], host_attribute: str | None = None
) -> tuple[Batch, list[bodies.Outcome]]:
    return bodies.many(_json, requests, host_attribute)
