"""A span as a row, and as the findings name it."""

from typing import Any

from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.findings.shapes import Place

# Columns of the span table, by name.
Row = dict[str, Any]
SpanKey = tuple[int, int]


def trace_of(span: Row) -> int:
    return int(span["trace_hi"] << 64 | span["trace_lo"])


def key_of(span: Row) -> SpanKey:
    return trace_of(span), span["span_id"]


def place_of(span: Row, fleet: Fleet) -> Place:
    return {
        "trace_id": f"{trace_of(span):032x}",
        "span_id": f"{span['span_id']:016x}",
        "service": span["service"],
        "host": fleet.name(span["host"]),
    }
