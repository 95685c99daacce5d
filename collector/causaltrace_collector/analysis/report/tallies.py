"""The evidence's counts by host and link, without the violations of links that are not believed."""

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Flags, Ints, column
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.shapes import Link


def _believed(fleet: Fleet, table: pa.Table, ends: Ints) -> Flags:
    """For rows that count violations from the first end to the second."""
    arrived = column(table, "period_ns"), column(table, "arrived_ns")
    return ~fleet.disbelieves(ends, column(table, "doubtful"), arrived)


class Tallies:
    """Arrays have an entry for each host."""

    def __init__(self, fleet: Fleet) -> None:
        table, roster = fleet.evidence.links, fleet.roster
        ends = np.array([roster.numbers(table[name]) for name in ("cause_host", "host")])
        violations = column(table, "violations") * _believed(fleet, table, ends)
        self.violation_count = int(violations.sum())

        crossing = (ends >= 0).all(0) & np.not_equal(*ends)
        links, link = np.unique((ends[0] << 32 | ends[1])[crossing], return_inverse=True)
        edges, calls, violations = (
            np.bincount(link, values[crossing], len(links)).astype(np.int64)
            for values in (column(table, "edges"), column(table, "calls"), violations)
        )
        ends = np.array([links >> 32, links % 2**32])
        rows = zip(*ends.tolist(), edges.tolist(), calls.tolist(), violations.tolist(), strict=True)
        self.links = [
            Link(cause_host=roster.names[c], host=roster.names[e], edges=n, calls=k, violations=v)
            for c, e, n, k, v in rows
            if n > 0
        ]

        def by_host(values: Ints) -> Ints:
            both = np.broadcast_to(values, ends.shape).ravel()
            return np.bincount(ends.ravel(), both, roster.size).astype(np.int64)

        self.edges, self.violations = by_host(edges), by_host(violations)
        # A link's violations are the fault of the end that is proven further off.
        furthest = fleet.furthest_ns()
        blamed = by_host(violations * (furthest[ends] > furthest[ends[::-1]]))
        at_fault = (2 * blamed > self.violations) | (furthest > fleet.policy.threshold_ns)

        table = fleet.evidence.counts
        ends = np.array([roster.numbers(table[name]) for name in ("host", "peer")])
        counts, what = column(table, "count"), np.array(table["what"].to_pylist(), str)
        mine = (what == "distorted") & (ends[0] >= 0)
        mine &= _believed(fleet, table, ends) & _believed(fleet, table, ends[::-1])
        self.distorted = (
            np.bincount(ends[0, mine], counts[mine], roster.size).astype(int) * at_fault
        )
        self.traces = int(counts[what == "traces"].sum())
        self.orphans = max(int(counts[what == "orphans"].sum()), 0)
