"""Groups of hosts that talk, and the root of each: the clock that all its others are bounded by."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    codes,
    greatest,
    least,
    starts,
)
from causaltrace_collector.analysis.offsets.hops import CAUSE, Hops
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.roster import Roster


def _groups(ends: Ints, roster: Roster) -> tuple[Ints, Floats]:
    """Each host's group, and how many voters it has two-way traffic with, directly or not.

    Hosts with such traffic are a group if they can have a majority, or are probed. Traffic that
    goes one way would bound one of two such groups on one side only. Other hosts join the nearest.
    """
    graph = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (roster.size,) * 2)
    joined, core = (
        csgraph.connected_components(graph, connection=way)[1] for way in ("weak", "strong")
    )
    voters = np.bincount(core, roster.voters)[core]
    centres = np.flatnonzero(voters + np.isin(core, core[roster.steady]) > 2)
    if not len(centres):
        return joined.astype(np.int64), voters
    nearest = csgraph.dijkstra(
        graph, False, centres, return_predecessors=True, unweighted=True, min_only=True
    )[2]
    return codes(np.where(nearest >= 0, core[nearest.clip(0)], -1 - joined)), voters


def round_trips(hops: Hops) -> tuple[Ints, Floats]:
    """Each hop's link, numbered, and the link's quickest way there and back.

    That is infinite if traffic goes one way, and negative if no one offset fits all of its hops.
    """
    links, link = np.unique(hops.link, return_inverse=True)
    quickest, reverse = least(link, hops.gap, len(links)), links << 32 | links >> 32
    back = links.searchsorted(reverse).clip(max=len(links) - 1)
    return link, np.where(links[back] == reverse, quickest + quickest[back], np.inf)


def _disorder(hops: Hops, size: int) -> Floats:
    """Of two clocks that parted, the one that held still tells the shorter and simpler story."""
    hops = hops[np.lexsort((hops.reading[CAUSE], hops.link))]
    changes = np.abs(np.diff(hops.gap, prepend=0)) + np.diff(hops.reading[CAUSE], prepend=0)
    return np.asarray(np.bincount(hops.host[CAUSE], changes * ~starts(hops.link), size))


def choose(hops: Hops, roster: Roster, standard: int | None, limit_ns: int) -> tuple[Ints, Flags]:
    """Each host's group, and whether it is the root.

    The best root is a collector's steady clock, if the collector is near. Next is the reference,
    and then the host that has most traffic on links that one offset fits.
    """
    size, inner = roster.size, hops[~roster.guests[hops.host].any(0)]
    cause = inner.host[CAUSE]
    group, voters = _groups(inner.host, roster)

    link, trip = round_trips(inner)
    trip, lately = (
        trip[link],
        inner.arrived_ns > inner.arrived_ns.max(initial=0) - TUNING.horizon_ns,
    )
    moved = trip < -TUNING.unseen_move_ns - TUNING.drift * min(_lasting(inner), TUNING.horizon_ns)
    good = np.bincount(cause, (lately & ~moved & (trip < limit_ns / 2)) + 1e-6, size)
    bad, two_way = (
        np.bincount(cause, links & starts(link), size) for links in (moved, trip < np.inf)
    )
    steady = (2 * bad < two_way) | (bad == 0)
    score = np.where(steady, good * (two_way > 0), -bad)
    near = roster.steady & (voters > 1) & (2 * good > np.bincount(cause, lately, size))
    heard = np.where(near, greatest(cause, inner.arrived_ns // TUNING.recent_ns, size), 0)
    preferred = (np.arange(size) == standard) & steady
    traffic, disorder = (
        np.bincount(inner.host.ravel(), minlength=size),
        _disorder(inner[moved], size),
    )
    order = np.lexsort((-traffic, disorder, -score, -voters, ~preferred, -heard, group))
    root = np.zeros(size, bool)
    root[order[starts(group[order])]] = True
    return group, root & ~roster.guests


def _lasting(hops: Hops) -> float:
    return float(np.subtract(*np.percentile(hops.reading, [90, 10]))) if len(hops.row) else 0
