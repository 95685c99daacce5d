"""The table of edges between spans."""

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Ints, column
from causaltrace_collector.analysis.causality.pairing import Columns, Pairing, matches
from causaltrace_collector.analysis.causality.rules import Column, Spans

EDGES = pa.schema(
    {
        "trace_hi": pa.uint64(),
        "trace_lo": pa.uint64(),
        "span_id": pa.uint64(),
        "cause_trace_hi": pa.uint64(),
        "cause_trace_lo": pa.uint64(),
        "cause_span_id": pa.uint64(),
        "kind": pa.int8(),
        "cause_point": pa.int8(),
        "effect_point": pa.int8(),
        "cause_host": pa.string(),
        "host": pa.string(),
        "cause_ns": pa.int64(),
        "effect_ns": pa.int64(),
        # How far rounding alone can put the effect before its cause.
        "slack_ns": pa.int64(),
        "doubtful": pa.bool_(),
        "arrived_ns": pa.int64(),
    }
)


def edges_of(spans: pa.Table, only_violated: bool = False) -> pa.Table:
    """`spans` has each span once."""
    pairing, parts = Pairing(spans), []
    for edges in pairing.edges():
        wanted = edges.holds & (bound_of(edges) < 0) if only_violated else edges.holds
        parts.append(edges.only(np.flatnonzero(wanted), EDGES.names))
    return pairing.table(parts, EDGES)


def gap_of(edges: Spans) -> Column:
    """Each edge's recorded effect time minus its recorded cause time."""
    return edges.effect_ns - edges.cause_ns


def bound_of(edges: Spans) -> Column:
    """The most that each effect's clock can be ahead of its cause's. Negative is a violation."""
    return gap_of(edges) + edges.slack_ns


def gaps(table: pa.Table) -> Ints:
    return np.asarray(gap_of(Columns.of(table)))


def bounds(table: pa.Table) -> Ints:
    return np.asarray(bound_of(Columns.of(table)))


def rows_of(table: pa.Table, spans: pa.Table) -> tuple[Ints, Ints]:
    """The rows of `spans` that hold each edge's cause, and its effect."""
    key = ["trace_hi", "trace_lo", "span_id"]
    ends = [np.concatenate([column(table, f"cause_{name}"), column(table, name)]) for name in key]
    rows, _ = matches([column(spans, name) for name in key], ends)
    return rows[: len(table)], rows[len(table) :]
