"""Each host's usual offset, roughly: enough to tell when its readings were taken."""

from collections import defaultdict

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, middle, starts

# Clocks that differ by less read the same, for this purpose.
ROUGH_NS = 30e6


def _extremes(link: Ints, gap: Floats, size: int) -> tuple[Floats, Floats]:
    """Each link's least and greatest gap, passing over one outlier at each end where it can."""
    order = np.lexsort((gap, link))
    first = np.flatnonzero(starts(link[order]))
    count = np.diff(first, append=len(link))
    skip = count > 3
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    low[link[order][first]] = gap[order][first + skip]
    high[link[order][first]] = gap[order][first + count - 1 - skip]
    return low, high


def _usual_differences(a: Ints, b: Ints, low: Floats, high: Floats) -> tuple[Floats, Ints, Ints]:
    """Each pair's usual `b` minus `a`, and how little to trust it.

    If the two were never seen so, also the one that had strayed; otherwise -1.
    """
    at_most, at_least = low[0::2], -low[1::2]
    two_way = np.isfinite(at_most) & np.isfinite(at_least)
    unsteady = two_way & (at_least - at_most > ROUGH_NS)
    with np.errstate(invalid="ignore"):
        halfway = (at_most + at_least) / 2
    # Of several levels, the one nearest to agreement: most clocks are right most of the time.
    one_way = np.where(np.isfinite(at_most), np.minimum(high[0::2], 0), -np.minimum(high[1::2], 0))
    usual = np.where(unsteady, np.clip(0, at_most, at_least), np.where(two_way, halfway, one_way))

    # A newcomer may have met a host only while it strayed. Its other peers know that level.
    levels, stray = defaultdict(list), np.full(len(a), -1)
    for pair in np.flatnonzero(unsteady & (np.abs(usual) <= ROUGH_NS)).tolist():
        for level in (at_most[pair], at_least[pair]):
            if abs(level) > ROUGH_NS:
                levels[a[pair]].append(level)
                levels[b[pair]].append(-level)
    for pair in np.flatnonzero(~unsteady & (np.abs(usual) > ROUGH_NS)).tolist():
        for host, seen in ((b[pair], -usual[pair]), (a[pair], usual[pair])):
            # Delay hides some of a level, and in a queue perhaps much.
            shares = seen / np.array(levels[host])
            if ((shares > (0.9 if two_way[pair] else 0.3)) & (shares < 1.1)).any():
                stray[pair] = host
    inferred = stray >= 0
    usual[inferred] = 0
    # Pairs that agree are the likeliest to have been seen as they usually are.
    return usual, (unsteady | inferred) + 2 * ~two_way + 2 * (np.abs(usual) > ROUGH_NS), stray


def _along_tree(a: Ints, b: Ints, difference: Floats, cost: Ints, voters: Flags) -> Floats:
    """Offsets that meet each `b` minus `a` difference on the cheapest spanning forest."""
    size = len(voters)
    tree = csgraph.minimum_spanning_tree(sparse.csr_array((cost + 1.0, (a, b)), (size, size)))
    count, group = csgraph.connected_components(tree, directed=False)
    roots = np.unique(group, return_index=True)[1]
    depth, parent, _ = csgraph.dijkstra(
        tree, directed=False, indices=roots, min_only=True, return_predecessors=True
    )
    known = dict(zip(zip(a.tolist(), b.tolist(), strict=True), difference.tolist(), strict=True))
    offset = np.zeros(size)
    for host in np.argsort(depth).tolist():
        if (up := int(parent[host])) >= 0:
            offset[host] = offset[up] + (known[up, host] if up < host else -known[host, up])
    centre = np.nan_to_num(middle(group[voters], offset[voters], count, upper=False))
    return np.asarray(offset - centre[group])


def usual_offsets(cause: Ints, effect: Ints, gap: Floats, voters: Flags) -> tuple[Floats, Ints]:
    """The offsets; and for each witness, the host that was straying whenever the two met, or -1."""
    size = len(voters)
    pairs, pair = np.unique(
        np.minimum(cause, effect) * size + np.maximum(cause, effect), return_inverse=True
    )
    a, b = np.divmod(pairs, size)
    low, high = _extremes(2 * pair + (cause > effect), gap, 2 * len(pairs))
    difference, cost, stray = _usual_differences(a, b, low, high)
    cost += 6 * ~(voters[a] & voters[b])
    apart = a != b
    return _along_tree(a[apart], b[apart], difference[apart], cost[apart], voters), stray[pair]
