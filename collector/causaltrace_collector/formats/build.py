"""From the fields of OTLP spans, as columns, to the span table. Every reader ends here."""

import enum
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaltrace_collector import sparse, table
from causaltrace_collector.formats import arrays, conventions, limits, model, origins, stamps, times
from causaltrace_collector.formats.arrays import Mask, Vector
from causaltrace_collector.formats.attributes import Attributes


class Reason(enum.IntEnum):
    """Why a span cannot be used."""

    NONE = 0
    MALFORMED = 1
    TRACE_ID = 2
    SPAN_ID = 3
    PARENT_ID = 4
    ATTRIBUTE = 5
    ATTRIBUTE_COUNT = 6
    RESOURCE = 7


_UNREADABLE = (
    f"malformed, over {limits.PART_BYTES // limits.MIB} MiB "
    f"or more than {limits.VALUE_NESTING} levels deep"
)
REASONS = {
    Reason.MALFORMED: f"the span, its events or its links are {_UNREADABLE}",
    Reason.TRACE_ID: "the trace id is missing or malformed",
    Reason.SPAN_ID: "the span id is missing or malformed",
    Reason.PARENT_ID: "the parent id is malformed",
    Reason.ATTRIBUTE: f"an attribute is {_UNREADABLE}",
    Reason.ATTRIBUTE_COUNT: f"the span has more than {limits.ATTRIBUTES:,} attributes",
    Reason.RESOURCE: f"the resource or scope is {_UNREADABLE}",
}
_CORE = table.CORE.append(table.SCHEMA.field("attributes"))
_KEYS = (*conventions.KEYS, *origins.KEYS, *stamps.KEYS, *times.KEYS)


@dataclass(frozen=True)
class Options:
    host_attribute: str | None = None
    # No payload, but for the few attributes that findings quote.
    core_only: bool = False
    # As `sparse.PACKED`.
    packed: bool = False

    @property
    def schema(self) -> pa.Schema:
        return _CORE if self.core_only else sparse.PACKED if self.packed else table.SCHEMA

    @property
    def keys(self) -> tuple[str, ...]:
        """The span attributes that bear on the core columns."""
        if self.host_attribute is None or self.host_attribute in _KEYS:
            return _KEYS
        return (*_KEYS, self.host_attribute)


@dataclass(frozen=True)
class Fields:
    """Ids are binary, as on the wire, and nothing has been checked."""

    trace_id: pa.Array
    span_id: pa.Array
    parent_id: pa.Array
    name: pa.Array
    kind: Vector
    start_ns: Vector
    end_ns: Vector
    flags: Vector
    status_code: Vector
    attributes: Attributes
    attribute_counts: Vector
    link_counts: Vector
    link_trace_id: pa.Array
    link_span_id: pa.Array
    extra: pa.Array | None
    malformed: Mask
    # Distinct ResourceSpans and ScopeSpans messages without spans, and which each span has.
    # A scope that is malformed is None.
    resources: Sequence[bytes]
    resource_of: Vector
    scopes: Sequence[bytes | None]
    scope_of: Vector


def _ids(raw: pa.Array, words: int) -> Vector:
    """A row for each 64-bit word of the ids. Those of the wrong size are zero."""
    right = arrays.lengths(raw) == 8 * words
    if not right.all():
        raw = raw.filter(pa.array(right))
    ids = np.zeros((words, len(right)), np.uint64)
    for word, row in enumerate(ids):
        row[right] = np.frombuffer(arrays.content(raw), ">u8")[word::words]
    return ids


def _links(fields: Fields) -> dict[str, pa.Array]:
    """A link without ids is allowed, for its attributes, but leads nowhere."""
    if not len(fields.link_span_id):
        return {}
    (high, low), (span,) = _ids(fields.link_trace_id, 2), _ids(fields.link_span_id, 1)
    real = ((high | low) != 0) & (span != 0)
    owners = arrays.owners(fields.link_counts)[real]
    counts = np.bincount(owners, minlength=len(fields.link_counts))
    parts = {"link_trace_hi": high, "link_trace_lo": low, "link_span_id": span}
    return {name: arrays.lists(counts, pa.array(part[real])) for name, part in parts.items()}


def _payload(fields: Fields, status_code: Vector) -> dict[str, pa.Array | Vector]:
    scopes = pa.array([scope or b"" for scope in fields.scopes], pa.binary())
    repeated = arrays.lengths(scopes)[fields.scope_of].sum(dtype=np.int64)
    limits.check(repeated, limits.REPEATED_BYTES, "bytes once each span has its scope")
    return fields.attributes.columns() | {
        "scope": arrays.shared(scopes, fields.scope_of),
        "flags": fields.flags,
        "status_code": status_code,
        "extra": fields.extra,
    }


def _known(codes: Vector, highest: int) -> Vector:
    """An enum's later additions read as unspecified."""
    return np.where((codes >= 0) & (codes <= highest), codes, 0).astype(np.uint8)


def build(fields: Fields, options: Options) -> tuple[pa.Table, Vector]:
    """The usable spans, and the `Reason` of every span."""
    size, attributes = len(fields.name), fields.attributes
    high, low = _ids(fields.trace_id, 2)
    (span_id,), (parent_id,) = _ids(fields.span_id, 1), _ids(fields.parent_id, 1)
    kind = _known(fields.kind, max(table.Kind).value)
    status_code = _known(fields.status_code, model.STATUS_ERROR)
    error = status_code == model.STATUS_ERROR
    origin = origins.Origins(
        fields.resources, fields.resource_of, attributes, options.host_attribute
    )
    columns = {
        "trace_hi": high,
        "trace_lo": low,
        "span_id": span_id,
        "parent_id": parent_id,
        "name": fields.name,
        "kind": kind,
        "error": error,
        **origin.columns(),
        **times.columns(fields.start_ns, fields.end_ns, origin.resolution_ns(), attributes),
        **conventions.columns(attributes, kind, error),
        **stamps.columns(attributes, size),
        **_links(fields),
    }
    if options.core_only:
        columns["attributes"] = conventions.quoted(attributes, kind)
    else:
        columns |= _payload(fields, status_code) | {"resource": origin.stored()}
    filled = {n: pa.array(c) if isinstance(c, np.ndarray) else c for n, c in columns.items()}
    spans = sparse.assembled(filled, _CORE if options.core_only else sparse.PACKED, size)
    if not options.packed:
        spans = sparse.unpacked(spans)

    bad_scope = np.array([scope is None for scope in fields.scopes], bool)[fields.scope_of]
    parent_size = arrays.lengths(fields.parent_id)
    reasons = np.zeros(size, np.uint8)
    reasons[origin.malformed() | bad_scope] = Reason.RESOURCE
    reasons[attributes.malformed()] = Reason.ATTRIBUTE
    reasons[fields.attribute_counts > limits.ATTRIBUTES] = Reason.ATTRIBUTE_COUNT
    reasons[(parent_size != 0) & (parent_size != 8)] = Reason.PARENT_ID
    reasons[span_id == 0] = Reason.SPAN_ID
    reasons[(high | low) == 0] = Reason.TRACE_ID
    reasons[fields.malformed] = Reason.MALFORMED
    return spans.filter(pa.array(reasons == 0)) if reasons.any() else spans, reasons


def unusable(reasons: Vector) -> Counter[str]:
    counts = np.bincount(reasons).tolist()
    return Counter({REASONS[Reason(code)]: n for code, n in enumerate(counts) if code and n})
