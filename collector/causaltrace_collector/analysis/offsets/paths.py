"""Bounds between pairs of clocks, closed under shortest paths.

An edge from a to b of weight w says that b's clock is at most w ahead of a's. Such bounds add
along a path, and they can all hold exactly when no cycle is negative.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from causaltrace_collector.analysis.arrays import Floats, Ints


def _rounding(values: Floats) -> float:
    """More than floating point can lose in a sum of this size: 2 µs where a clock is in 1970."""
    return 1e-3 + 1e-15 * float(np.abs(values).max(initial=0))


def _cycles(via: Ints, cause: Ints) -> list[Ints]:
    """The cycles among the edges by which each host was last reached."""
    size = len(via)
    ancestor = np.append(np.where(via >= 0, cause[via], size), size)
    for _ in range(size.bit_length()):
        ancestor = ancestor[ancestor]
    cycles, seen = [], {size}
    for host in np.unique(ancestor).tolist():
        cycle = []
        while host not in seen:
            seen.add(host)
            cycle.append(via[host])
            host = int(cause[via[host]])
        if cycle:
            cycles.append(np.array(cycle))
    return cycles


def relax(start: Floats, cause: Ints, effect: Ints, weight: Floats) -> tuple[Floats, list[Ints]]:
    """Bellman-Ford: the highest offsets up to `start` that meet every bound, or negative cycles."""
    offset, via = start.copy(), np.full(len(start), -1)
    rounding, rounds = _rounding(weight), 0
    while len(better := np.flatnonzero(offset[cause] + weight < offset[effect] - rounding)):
        reached = offset[cause[better]] + weight[better]
        np.minimum.at(offset, effect[better], reached)
        best = better[reached == offset[effect[better]]]
        via[effect[best]] = best
        rounds += 1
        if rounds % 4 == 0 and (cycles := _cycles(via, cause)):
            return offset, cycles
    return offset, []


class Paths:
    """Johnson's method: offsets that meet every bound make all weights fit for Dijkstra."""

    def __init__(self, feasible: Floats, cause: Ints, effect: Ints, weight: Floats) -> None:
        self._feasible = feasible
        lifted = np.maximum(weight + feasible[cause] - feasible[effect], 0) + _rounding(feasible)
        self._forward = sparse.csr_array((lifted, (cause, effect)), (len(feasible),) * 2)

    @cached_property
    def _backward(self) -> sparse.csr_array:
        return self._forward.T.tocsr()

    def above(self, hosts: Ints) -> Floats:
        """A row for each of the hosts: the most that every clock can be ahead of it."""
        distance = csgraph.dijkstra(self._forward, indices=hosts)
        return np.asarray(distance - self._feasible[hosts, None] + self._feasible)

    def below(self, hosts: Ints) -> Floats:
        """A row for each of the hosts: the most that every clock can be behind it."""
        distance = csgraph.dijkstra(self._backward, indices=hosts)
        return np.asarray(distance + self._feasible[hosts, None] - self._feasible)

    def against(self, root: Ints) -> tuple[Floats, Floats]:
        """Bounds on each clock minus its root's, where no path joins two roots."""
        roots, lift = np.unique(root), self._feasible - self._feasible[root]
        below = csgraph.dijkstra(self._backward, indices=roots, min_only=True)
        above = csgraph.dijkstra(self._forward, indices=roots, min_only=True)
        return lift - below, lift + above
