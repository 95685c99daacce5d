"""Every host's offset from fleet time at one moment.

Fleet time is the median clock of a group, so a host's interval runs from the median of its lower
bounds against every member to the median of its upper bounds. Devices and the collector are
guests: measured against the members they talk to, they neither vote nor carry a bound between two.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, greatest, least, middle
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets.estimates import least_squares
from causaltrace_collector.analysis.offsets.paths import Paths, relax
from causaltrace_collector.analysis.offsets.screening import DROP_NS
from causaltrace_collector.analysis.offsets.selection import WINDOW_NS, Selection, Selector

# Comparing a host with every other costs two shortest-path searches. Past this many steps of
# search, hosts are compared through their group's best-connected one: sound, but wider.
_EXACT_WORK = 30_000_000
_CHUNK = 256
# Hops this close in time are taken to be of one request.
_AT_ONCE_NS = 50e6


class Snapshot:
    """Arrays have an entry for each host. Infinite bounds, and a NaN estimate, mean unknown."""

    def __init__(
        self, selector: Selector, at: float, reference: int | None, wanted: Flags, chosen: Selection
    ) -> None:
        """The `wanted` hosts get the tightest intervals that the evidence allows."""
        w, guests = selector.screened.witnesses, selector.guests
        size = len(guests)
        self.at, self.guests = at, guests
        self.selection = chosen
        self.cause, self.effect = w.cause[chosen.best], w.effect[chosen.best]
        self.inner = inner = ~guests[self.cause] & ~guests[self.effect]
        cause, effect, weight = self.cause[inner], self.effect[inner], chosen.weight[inner]
        self.paths = Paths(chosen.feasible, cause, effect, weight)

        # A member votes, as an unknown, even when its evidence cannot be used just now: leaving
        # it out could hand the majority to the wrong clocks.
        a, b = w.cause[chosen.talking], w.effect[chosen.talking]
        between = ~guests[a] & ~guests[b]
        talks = sparse.csr_array((np.ones(between.sum()), (a[between], b[between])), (size, size))
        self.group: Ints = csgraph.connected_components(talks, directed=False)[1].astype(np.int64)
        self.voters: Ints = np.bincount(self.group)[self.group]

        # A guest's witness times only the guest.
        ends = np.concatenate([self.cause, self.effect])
        timed = (np.tile(inner, 2) | guests[ends]) & np.tile(w.at[chosen.latest] <= at, 2)
        self.as_of = greatest(ends[timed], np.tile(w.at[chosen.latest], 2)[timed], size)
        self.evidence_from = least(ends[timed], np.tile(w.at[chosen.best], 2)[timed], size)

        rough = self._bound(cause, effect, reference, wanted)
        soft = w.soft[chosen.best]
        guess = least_squares(cause, effect, soft[inner], rough, ~guests, reference)
        self._admit_guests(guess, soft)
        self.estimate = np.clip(np.nan_to_num(guess), self.low, self.high)
        proven = (self.low > 0) | (self.high < 0)
        self.shift = np.where(proven, self.estimate, 0)
        self._settle_ties(cause, effect, weight, w.bound[chosen.best[inner]])
        self.estimate[np.isnan(guess) & (self.shift == 0)] = np.nan

    def _bound(self, cause: Ints, effect: Ints, reference: int | None, wanted: Flags) -> Floats:
        """Sets the members' intervals, and returns rough offsets."""
        size, group = len(self.group), self.group
        degree = np.bincount(cause, minlength=size) * np.bincount(effect, minlength=size)
        if reference is not None:
            degree[reference] = degree.max() + 1
        order = np.lexsort((-degree, group))
        root = order[np.searchsorted(group[order], group)]
        below, above = self.paths.against(root)
        with np.errstate(invalid="ignore"):
            rough = np.clip(np.nan_to_num((below + above) / 2, posinf=0, neginf=0), below, above)
        referred = root == reference
        self.low = below - np.where(referred, 0, middle(group, above, size, upper=True)[group])
        self.high = above - np.where(referred, 0, middle(group, below, size, upper=False)[group])

        exact = np.flatnonzero((wanted | (size <= 64)) & ~referred & np.isfinite(self.as_of))
        if len(exact) * (len(cause) + size) <= _EXACT_WORK:
            for start in range(0, len(exact), _CHUNK):
                hosts = exact[start : start + _CHUNK]
                self.low[hosts] = -self._upper_middle(hosts, self.paths.above(hosts))
                self.high[hosts] = self._upper_middle(hosts, self.paths.below(hosts))
        return np.asarray(rough)

    def _upper_middle(self, hosts: Ints, distances: Floats) -> Floats:
        # Hosts of other groups are infinitely far, so they sort past every member's place.
        distances.sort(axis=1)
        return distances[np.arange(len(hosts)), self.voters[hosts] // 2]

    def _admit_guests(self, guess: Floats, soft: Floats) -> None:
        guests, size, weight = self.guests, len(self.guests), self.selection.weight
        told = guests[self.effect] & ~guests[self.cause]
        heard = guests[self.cause] & ~guests[self.effect]
        teller, hearer = self.cause[told], self.effect[heard]
        high = least(self.effect[told], self.high[teller] + weight[told], size)
        low = greatest(self.cause[heard], self.low[hearer] - weight[heard], size)
        known = np.nan_to_num(guess)
        over = least(self.effect[told], known[teller] + soft[told], size)
        under = greatest(self.cause[heard], known[hearer] - soft[heard], size)
        both = guests & np.isfinite(over) & np.isfinite(under)
        guess[both] = (over[both] + under[both]) / 2
        sane = low <= high
        self.low[guests] = np.where(sane, low, -np.inf)[guests]
        self.high[guests] = np.where(sane, high, np.inf)[guests]
        guess[guests & ~sane] = np.nan
        self.group[self.effect[told]] = self.group[teller]
        self.group[self.cause[heard]] = self.group[hearer]

    def _settle_ties(self, cause: Ints, effect: Ints, weight: Floats, bound: Floats) -> None:
        """Where no side has a majority, nobody is proven wrong, yet someone has to move."""
        # Anything less is mended trace by trace.
        unmet = (bound < -NOISE_NS) & (self.shift[cause] == 0) & (self.shift[effect] == 0)
        if unmet.any():
            ends, size = np.append(cause[unmet], effect[unmet]), np.abs(self.estimate)
            # Those that seem about as far off as the violation's own ends; then whoever must.
            furthest = greatest(self.group[ends], size[ends], len(size))[self.group]
            moving = np.isfinite(furthest) & ~self.guests
            start = np.where(moving & (size > furthest / 2), self.estimate, self.shift)
            self.shift[moving] = relax(start, cause, effect, weight)[0][moving]

    def difference(self, host: int) -> tuple[Floats, Floats]:
        """Bounds on this host's clock minus each member's."""
        only = np.array([host])
        return -self.paths.above(only)[0], self.paths.below(only)[0]

    def direct(self, host: int) -> tuple[Floats, Floats]:
        """Bounds on each clock minus this host's, by the links between the two alone."""
        size, weight = len(self.guests), self.selection.weight
        told, heard = self.cause == host, self.effect == host
        return (
            -least(self.cause[heard], weight[heard], size),
            least(self.effect[told], weight[told], size),
        )


def take(selector: Selector, at: float, reference: int | None, wanted: Flags) -> Snapshot:
    """A wrong clock is apt to be set right unseen, so only its latest evidence may count.

    An old bound into it and a new one out of it would otherwise pass its error on to its peers.
    For the same reason, a link that it began after its last violation does not count yet.
    """
    w, never = selector.screened.witnesses, np.full(len(wanted), np.inf)
    first = Snapshot(selector, at, reference, wanted, chosen := selector.at(at, -never, never))
    off = np.maximum(first.low, -first.high)
    since = np.where(off > DROP_NS, first.as_of - WINDOW_NS, -np.inf)
    rows = np.tile(np.append(chosen.best, chosen.latest), 2)
    hosts = np.where(np.arange(len(rows)) < len(rows) // 2, w.cause[rows], w.effect[rows])
    shown = (off[hosts] > DROP_NS) & (w.bound[rows] < -off[hosts] / 2)
    last = greatest(hosts[shown], w.at[rows[shown]], len(wanted))
    until = np.where(np.isfinite(last), last + _AT_ONCE_NS, np.inf)
    new = chosen.begins > np.minimum(until[first.cause], until[first.effect])
    if new.any() or (first.evidence_from < since).any():
        return Snapshot(selector, at, reference, wanted, selector.at(at, since, until))
    return first
