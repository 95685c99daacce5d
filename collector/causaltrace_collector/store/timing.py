"""A trace's one duration, and a row for each trace that a search matches.

A trace is named and timed by its head: its root, or its longest span if no root is stored. One
clock measures that span, so no offset can distort it. The head has the highest `rank` in its trace,
so the rows of any parts of a trace merge into the row of the whole.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.arrays import Array, codes, column, lowest, mixed
from causaltrace_collector.analysis.causality.pairing import Columns
from causaltrace_collector.analysis.causality.rules import Column, Spans
from causaltrace_collector.sparse import joined
from causaltrace_collector.store.identity import kept
from causaltrace_collector.table import CORE, Flaw, Kind

# More than any sound span lasts. A rank's remainder by this is the span's duration.
RANK_UNIT = 2**56

TIMED = pa.schema(
    CORE.field(name)
    for name in (
        *("trace_hi", "trace_lo", "parent_id", "kind", "start_ns", "end_ns"),
        *("flaw", "error", "arrived_ns"),
    )
)
TRACES = pa.schema(
    {
        "trace_hi": pa.uint64(),
        "trace_lo": pa.uint64(),
        # Of the head.
        "rank": pa.int64(),
        "start_ns": pa.int64(),
        # Whether any span failed.
        "error": pa.bool_(),
        # Of the spans that match: how many, the longest, and the latest arrival.
        "matches": pa.int32(),
        "longest_ns": pa.int64(),
        "arrived_ns": pa.int64(),
    }
)
_OF_MATCHES = ("matches", "longest_ns", "arrived_ns")
# What merging and ranking take beside the rows themselves.
_WORKING_BYTES = 100


def numbers_of(spans: pa.Table) -> Columns:
    """The columns of numbers, with no copy of those that are in one piece."""
    return Columns(lambda name: spans[name].to_numpy())


def has_time(spans: Spans) -> Column:
    return (spans.flaw != Flaw.ABSURD_TIME) & (spans.flaw != Flaw.NO_TIME)


def lasted(spans: Spans) -> Column:
    """Zero for a span with no usable times."""
    return np.where(has_time(spans), np.maximum(spans.end_ns - spans.start_ns, 0), 0)


def rank(spans: Spans) -> Column:
    """Where a caller and its server share one id, both seem to be roots, and the caller is."""
    calls = (spans.kind == Kind.CLIENT) | (spans.kind == Kind.PRODUCER)
    standing = np.where(spans.parent_id == 0, np.where(calls, 2 * RANK_UNIT, RANK_UNIT), 0)
    return standing + lasted(spans)


def head_of(spans: pa.Table) -> int:
    """The row of one trace's head."""
    own = numbers_of(spans)
    return int(np.lexsort((own.span_id, own.start_ns, -rank(own)))[0])


def ends(spans: pa.Table) -> pa.Table:
    """The first and the last `start_ns` that is usable, or no row."""
    own = numbers_of(spans)
    starts = own.start_ns[has_time(own)]
    return pa.table({"start_ns": [starts.min(), starts.max()] if len(starts) else starts})


def by_trace(spans: pa.Table) -> pa.Table:
    """`TRACES`, from the `TIMED` columns of spans that all match."""
    ranks = rank(numbers_of(spans))
    ones = np.ones(len(spans), np.int32)
    made = {"rank": ranks, "matches": ones, "longest_ns": ranks & RANK_UNIT - 1}
    columns = [made[name] if name in made else spans[name] for name in TRACES.names]
    return _merged(pa.table(columns, schema=TRACES))


def whole_traces(matched: Sequence[pa.Table], others: Sequence[pa.Table] = ()) -> pa.Table:
    """Merge `TRACES` tables. The `others` say nothing of what matched, and add no trace."""
    matches, rest = joined(matched, TRACES), joined(others, TRACES)
    budget.charge(_WORKING_BYTES * (len(matches) + len(rest)))
    for name in _OF_MATCHES:
        zeros = pa.array(np.zeros_like(column(rest, name)))
        rest = rest.set_column(TRACES.get_field_index(name), name, zeros)
    traces = _merged(pa.concat_tables([matches, rest]))
    return kept(traces, column(traces, "matches") > 0)


def _merged(rows: pa.Table) -> pa.Table:
    own = numbers_of(rows)
    trace = codes(mixed(own.trace_hi, own.trace_lo))
    size = int(trace.max(initial=-1)) + 1

    def most(values: Array) -> Array:
        found = np.zeros(size, values.dtype)
        np.maximum.at(found, trace, values)
        return found

    best = most(own.rank)
    heads = np.flatnonzero(own.rank == best[trace])
    example = np.empty(size, np.intp)
    example[trace[heads]] = heads
    columns = {
        "trace_hi": own.trace_hi[example],
        "trace_lo": own.trace_lo[example],
        "rank": best,
        "start_ns": lowest(trace[heads], own.start_ns[heads]),
        "error": np.bincount(trace[own.error], minlength=size) > 0,
        "matches": np.bincount(trace, own.matches, size).astype(np.int32),
        "longest_ns": most(own.longest_ns),
        "arrived_ns": most(own.arrived_ns),
    }
    return pa.table(columns, schema=TRACES)
