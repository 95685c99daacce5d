"""Whatever we print to name a trace or a span, and what tracers print, can be pasted back."""

import re

import pyarrow as pa
from typing_extensions import TypedDict

from causaltrace_collector.analysis.causality import shared_ids
from causaltrace_collector.findings.places import trace_of
from causaltrace_collector.findings.references import NotStored, resolve
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.store.protocol import Store
from causaltrace_collector.table import CORE

NAMING = "Give a trace's id or its first 8 digits, TRACE/SPAN, SPAN, a traceparent or a stamp."

_IDS = pa.schema(CORE.field(name) for name in shared_ids.READ)
_TRACEPARENT = re.compile(
    r"(?:traceparent\W+)?[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}"
)
_ADDRESS = re.compile(r"\S*/traces?/([0-9a-f]{1,32})(?:\?(?:\S*&)?span=([0-9a-f]{16})\S*|\?\S*)?")
_NAMED = re.compile(r"(?:0x)?([0-9a-f]{1,32})…?(?:/(?:0x)?([0-9a-f]{1,16})(:[a-z]+)?)?")
_LEAST_DIGITS, _SPAN_DIGITS = 6, 16


class Located(TypedDict):
    trace_id: str
    span_id: str | None


def reference(store: Store, text: str) -> str:
    """The same span or event, as `references.resolve` reads it."""
    trace, span, kind = _parts(text)
    if trace is None or span is None:
        return trace or text.strip()
    return f"{_trace_id(store, trace) or trace}/{span}{kind}"


def locate(store: Store, text: str) -> Located:
    """Raises `BadInput` for a text that names nothing, and `NotStored` if that is not here."""
    trace, span, _ = _parts(text)
    if trace and (trace_id := _trace_id(store, trace)):
        return Located(trace_id=trace_id, span_id=span and span.zfill(_SPAN_DIGITS))
    unknown = NotStored(f"No span of trace {trace} is stored. It may have expired.")
    if trace and (span or len(trace) != _SPAN_DIGITS):
        raise unknown
    try:
        found = resolve(store, trace or text.strip())
    except NotStored as error:
        raise unknown if trace else error from None
    except BadInput:
        if trace:
            raise
        raise BadInput(f"{text[:80]!r} names no trace. {NAMING}") from None
    return Located(trace_id=f"{found.trace_id:032x}", span_id=f"{found.span_id:016x}")


def _parts(text: str) -> tuple[str | None, str | None, str]:
    """The trace, the span and the kind of event, as far as the text has them."""
    text = text.strip(" \t\r\n\"'").lower()
    if match := _TRACEPARENT.fullmatch(text) or _ADDRESS.fullmatch(text):
        return match[1], match[2], ""
    if match := _NAMED.fullmatch(text):
        return match[1], match[2], match[3] or ""
    return None, None, ""


def _trace_id(store: Store, digits: str) -> str | None:
    """The whole id of the stored trace that has these digits, or whose id begins with them."""
    value = int(digits, 16)
    if len(store.traces([value], _IDS)):
        return f"{value:032x}"
    if not _LEAST_DIGITS <= len(digits) < _SPAN_DIGITS:
        return None
    # A short id leaves out leading zeros, and a 64-bit id has sixteen more of them.
    bits = range(64 - 4 * len(digits), -1, -4)
    ranges = [f"BETWEEN {value << shift} AND {((value + 1) << shift) - 1}" for shift in bits]
    half = "(CASE WHEN trace_hi = 0 THEN trace_lo ELSE trace_hi END)"
    begins = " OR ".join(f"{half} {within}" for within in ranges)
    found = store.select(f"SELECT DISTINCT trace_hi, trace_lo FROM spans WHERE {begins} LIMIT 2")
    ids = [f"{trace_of(row):032x}" for row in found.to_pylist()]
    if len(ids) > 1:
        raise BadInput(f"Several traces begin with {digits}, such as {ids[0]} and {ids[1]}.")
    return ids[0] if ids else None
