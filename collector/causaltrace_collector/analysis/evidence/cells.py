"""Of all the edges in a cell, two are kept as witnesses: the tightest, and the tightest of any
other trace. The second tells a wrong clock from one odd span.

A cell holds the edges from one host to another, in one second, whose gaps are of one order of size.
"""

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Array, Ints, codes, first_by
from causaltrace_collector.analysis.causality.edges import EDGES, bound_of, gap_of
from causaltrace_collector.analysis.causality.pairing import Columns, Pairing
from causaltrace_collector.analysis.causality.rules import Column, EdgeKind, Spans

SECOND = 1_000_000_000
# The fastest that one clock is assumed to drift from true time: 200 ppm.
DRIFT = 2e-4
# Gaps of different orders of size get cells of their own, so that when a clock goes back into a
# second that it has already lived, the evidence from before does not crowd out the new.
_BAND_NS = SECOND // 2

# The witnesses, violations and withdrawn edges of a fold. One row of each cell carries its
# tallies, `edges` and `calls`.
NOTABLE = pa.schema(
    [
        *EDGES,
        *pa.schema(
            dict.fromkeys(("soft_ns", "edges", "calls"), pa.int64())
            | dict.fromkeys(("cause_run", "run"), pa.uint64())
            | {"holds": pa.bool_(), "change": pa.int8()}
        ),
    ]
)


def moment_of(edges: Spans) -> Column:
    """What tells apart the cells between two hosts."""
    gap = gap_of(edges)
    band = np.sign(gap) * np.floor(np.log2(1 + np.abs(gap) / _BAND_NS))
    # Nor do violations, which may prove to be a faulty link's, crowd out the other edges.
    return edges.cause_ns // SECOND * 256 + 2 * band + np.where(bound_of(edges) < 0, 1, 0)


def looseness(edges: Spans) -> Column:
    """The least is the edge that binds hardest at its cell's end."""
    return bound_of(edges) - edges.cause_ns % SECOND * (2 * DRIFT)


def telling(edges: Spans) -> Column:
    """Whether an edge says anything about clocks. On one host only a violation does."""
    return (edges.cause_host != edges.host) | (bound_of(edges) < 0)


def counted(edges: Spans) -> Column:
    """Whether an edge belongs in a cell."""
    return (edges.holds | (edges.change < 0)) & telling(edges)


def always_notable(edges: Spans) -> Column:
    return (edges.change < 0) | (bound_of(edges) < 0)


def calls_added(edges: Spans) -> Column:
    return np.where(edges.kind == EdgeKind.RESPONSE, 0, edges.change)


def _cells(edges: Columns) -> Ints:
    links = codes(edges.cause_host.astype(np.int64) << 32 | edges.host)
    return codes(links << 32 | codes(moment_of(edges).astype(np.int64)))


def _witnesses(edges: Columns, cells: Ints, rows: Ints) -> Ints:
    keys = looseness(edges), edges.trace_lo, edges.span_id
    best = first_by(cells, rows, keys)
    best_trace = np.zeros(len(cells), np.uint64)
    best_trace[cells[best]] = edges.trace_lo[best]
    others = rows[edges.trace_lo[rows] != best_trace[cells[rows]]]
    return np.concatenate([best, first_by(cells, others, keys)])


def tightest(witnesses: pa.Table) -> pa.Table:
    """Each cell's witnesses."""
    edges = Columns.of(witnesses)
    return witnesses.take(_witnesses(edges, _cells(edges), np.arange(len(witnesses))))


def notable(spans: pa.Table, fresh_from: int) -> pa.Table:
    pairing = Pairing(spans, fresh_from)
    return pairing.table([_notable(edges) for edges in pairing.edges()], NOTABLE)


def _notable(edges: Columns) -> Columns:
    edges = edges.take(np.flatnonzero(counted(edges)))
    cells, keep = _cells(edges), always_notable(edges)
    keep[_witnesses(edges, cells, np.flatnonzero(edges.holds))] = True
    rows = np.flatnonzero(keep)
    carriers = first_by(cells, rows, ())

    def tally(changes: Array) -> Ints:
        carried = np.zeros(len(cells), np.int64)
        carried[carriers] = np.bincount(cells, changes)[cells[carriers]]
        return carried

    vars(edges).update(
        edges=tally(edges.change),
        calls=tally(calls_added(edges)),
    )
    return edges.only(rows, NOTABLE.names)
