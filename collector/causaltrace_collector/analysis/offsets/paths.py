"""Offsets that meet a set of bounds.

An edge from a to b of weight w says that b's clock is at most w ahead of a's. Such bounds add
along a path, and they can all hold exactly when no cycle is negative.
"""

import numpy as np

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
