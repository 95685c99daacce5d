"""Decides which offsets are proven well enough to show.

A host that seems to be off may be right, and its peer may have strayed unseen between two of its
own measurements. So suppose that the host is right. Then its hops happened when it says they did,
and they measure the peer. The host is accused only if two traces agree and that story fails:

- the peer is beyond doubt, as a collector's steady clock or the reference is; or
- two peers would have had to stray alike; or
- third hosts show that one peer would have had to stray twice alike, or three times.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    codes,
    greatest,
    least,
    starts,
    varied,
)
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.offsets.bounds import Placed, passed_on, recording_of
from causaltrace_collector.analysis.offsets.hops import Hops, Visits
from causaltrace_collector.analysis.offsets.intervals import SIDES, apart, beyond, jumps, time_to
from causaltrace_collector.analysis.offsets.median import Offsets
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.replies import credible, windows


@dataclass(frozen=True)
class Case:
    visits: Visits
    placed: Placed
    offsets: Offsets
    # The visits in the order of host and time.
    order: Ints
    hops: Hops
    ends: Ints
    # What each hop passes on to each end.
    gaps: Floats
    # For each visit: whether its clock is beyond doubt, and whether only such clocks may accuse it.
    trusted: Flags
    probed: Flags

    @cached_property
    def width(self) -> Floats:
        return windows(self.hops)

    @cached_property
    def readings(self) -> Floats:
        """When each visit was by the root's clock, if its own is right."""
        return self.visits.reading - self.offsets.centre

    def extended(self, vouching: Flags) -> Floats:
        """The bounds, narrowed by what these visits' presumed offsets say through one hop."""
        bounds = self.offsets.bounds
        more = passed_on(np.where(vouching, self.offsets.presumed, np.inf), self.ends, self.gaps)
        return np.where(apart(more, bounds), bounds, np.minimum(more, bounds))


def _episodes(case: Case, seeming: Floats, side: int, level: float) -> Ints:
    """Numbers the runs of visits that are off by more than the level. Other visits get zero."""
    off, clear = seeming[side] < -level, case.offsets.bounds[1 - side] <= level
    rows = case.order[(off | clear)[case.order]]
    episode = np.zeros(len(off), np.int64)
    episode[rows] = np.cumsum(starts(case.visits.host[rows], off[rows])) * off[rows]
    return episode


def _misdated(case: Case, hops: Ints, side: int, level: float, episode: Ints) -> Flags:
    """Whether these hops cannot well have happened when their host says."""
    placed, bounds, arrived = case.placed, case.offsets.bounds, case.visits.arrived_ns
    mine, theirs = case.ends[side, hops], case.ends[1 - side, hops]
    sound = placed.is_root | (np.isfinite(bounds.sum(0)) & ~beyond(bounds, level))
    recording = recording_of(placed.group, placed.at, sound, placed.group.max() + 1)[mine]
    # A collector that gets spans promptly also knows roughly when they happened.
    lag = np.median((arrived - placed.at)[sound]) if arrived[sound].any() else np.nan
    prompt = np.abs(arrived - lag - placed.at)[mine] < TUNING.succession_ns
    far = np.abs(case.readings - placed.at)[mine] > TUNING.horizon_ns

    # Many calls at once would need the peer to have moved just as they began. That is no surprise
    # if the host was right just before, or if the peer is seen to be off at about the time.
    about, series = SECOND - case.hops.gap[hops].clip(max=0), (case.visits.host, placed.at)
    was_right = time_to(*series, np.flatnonzero(bounds[1 - side] <= level), mine) <= about
    peer_was_off = time_to(*series, np.flatnonzero(bounds[1 - side] < -level), theirs) <= about
    brief = (placed.ends - placed.begins)[mine] < 2 * SECOND
    many = (case.hops.calls[hops] > 3) | (brief & (bounds[side, mine] < -level))
    first, last = (
        pick(episode, case.readings[mine], len(arrived) + 1) for pick in (least, greatest)
    )
    burst = ((last - first)[episode] < 2 * SECOND) & many & ~was_right & ~peer_was_off
    return np.asarray(recording.excludes(case.readings[mine]) | (prompt & far) | burst)


class _Trial:
    """Of the hosts that seem to be off on one side, by their hops with the `peers`' visits."""

    def __init__(self, case: Case, seeming: Floats, side: int, level: float, peers: Flags) -> None:
        self._case, self._side, self._level, self._peers = case, side, level, peers
        self._off, self._episode = -seeming[side], _episodes(case, seeming, side, level)
        mine, theirs = case.ends[side], case.ends[1 - side]
        presumed = case.offsets.presumed
        self._right = ~beyond(presumed, level)
        standing = np.where(self._right & ~case.trusted, presumed[side].clip(max=0), presumed[side])
        size = -standing[theirs] - case.hops.gap
        accusing = peers[theirs] & (self._episode[mine] > 0) & (size > level / 2)
        rows = np.flatnonzero(accusing & (case.trusted[theirs] | ~case.probed[mine]))
        rows = rows[
            credible(case.hops[rows], case.width[rows], self._episode[mine[rows]], side, size[rows])
        ]
        self._hops, self._size = case.hops[rows], size[rows]
        self._mine, self._theirs = mine[rows], theirs[rows]
        self._which, self._peer = self._episode[self._mine], self._hops.host[1 - side]
        # By the story, hops happened when the host says. If they cannot have, the peer's time
        # counts.
        self._misdated = _misdated(case, rows, side, level, self._which)
        self._at = np.where(self._misdated, case.placed.at[self._theirs], case.readings[self._mine])

    def _runs(self, key: Ints) -> tuple[Ints, Ints]:
        """The hops in order of key and time, and each one's run at one offset or one rate."""
        order = np.lexsort((self._at, key))
        follows, change = ~starts(key[order]), np.diff(self._hops.gap[order], prepend=0)
        rate = np.where(follows, change / np.diff(self._at[order], prepend=0).clip(1), np.nan)
        in_line = np.abs(rate - np.roll(rate, 1)) < TUNING.alike * np.abs(rate)
        alike = (np.abs(change) < TUNING.alike * self._size[order]) | in_line | np.roll(in_line, -1)
        return order, np.cumsum(~(follows & alike))[np.argsort(order)]

    def _words(self, rows: Ints, times: Floats) -> Floats:
        """The most that third hosts allow these hops' peers to be off, between two times."""
        case, side, level = self._case, self._side, self._level
        hops, (peer, third) = case.hops, case.ends[[side, 1 - side]]
        lean = (case.placed.guess - case.offsets.centre) * (2 * side - 1)
        bound = case.offsets.presumed[side]
        standing = np.where(case.trusted, bound, np.where(np.isnan(lean), bound, lean).clip(0))
        word = hops.gap + standing[third]
        usable = self._peers[peer] & (case.trusted | self._right & ~(np.abs(lean) > level))[third]
        # Where the two disagree and neither is proven off, the third host may be the one.
        usable &= (hops.gap > -level / 2) | ~self._right[peer] | case.trusted[third]
        told = np.flatnonzero(usable & np.isin(hops.host[side], self._peer))
        # A message may wait long in a queue, so a word is dated by the peer's end of it.
        keys = (
            hops.host[side, told]
            + 1j * np.where(self._right, case.readings, case.placed.at)[peer[told]]
        )
        told, keys = told[np.argsort(keys)], np.sort(keys)
        spans, found = keys.searchsorted(self._peer[rows] + 1j * times), np.full(len(rows), np.inf)
        hosts = np.where(spans[0] < spans[1], self._hops.host[side, rows], -1)
        for host in np.unique(hosts[hosts >= 0]):
            others = np.append(
                np.where(hops.host[1 - side, told] == host, np.inf, word[told]), np.inf
            )
            found[hosts == host] = np.minimum.reduceat(others, spans[:, hosts == host].T.ravel())[
                ::2
            ]
        return found

    def _strayed(self, order: Ints, run: Ints, link: Ints) -> Flags:
        """The hops for which the peer would have had to stray twice alike, or three times."""
        later = np.flatnonzero(~starts(link[order]) & starts(self._hops.trace[order]))
        two = order[np.array([later - 1, later])]
        gap, (small, large) = self._hops.gap[two].max(0), np.sort(self._size[two], 0)
        alike = np.equal(*run[two]) & (gap < -self._level / 2)
        margin = SECOND * (alike & self._misdated[two].all(0))
        word = self._words(two[0], self._at[two] + [-margin, margin])
        back = (word + gap < -np.maximum(self._level, small / 2)) & (large < 4 * small)
        again = np.bincount(link[two[0]], back)[link[two[0]]] > 1
        return np.isin(np.arange(len(run)), two[:, back & (alike | again)])

    def convicted(self) -> Flags:
        """The visits for which the story that their host is right fails."""
        hops, which, count = self._hops, self._which, len(self._episode) + 1
        trusted = self._case.trusted[self._theirs]
        telling = trusted & varied(which[trusted], hops.trace[trusted], count)[which]

        run, two = self._runs(which)[1], self._right[self._theirs] & (hops.gap < -self._level / 2)
        # One of them has to be well measured, and to show it by more than one stock reply.
        sure = two & (self._case.offsets.presumed[self._side, self._theirs] < self._size / 2)
        both = (varied(run[two], of[two], len(run) + 1) for of in (self._peer, hops.trace))
        telling |= np.all(list(both), 0)[run] & (
            np.bincount(run, sure * (2 - hops.doubtful))[run] > 1
        )

        link = codes(which << 32 | self._peer)
        order, run = self._runs(link)
        telling |= self._strayed(order, run, link)

        # The proof covers the whole run, and the visits between such hops that are no further off.
        shown, turn = np.bincount(run, telling)[run] > 0, np.argsort(self._case.order)
        first, last = (
            pick(which[shown], turn[self._mine[shown]], count) for pick in (least, greatest)
        )
        most = 2 * greatest(which[shown], self._size[shown], count) + self._level
        episode = self._episode
        return np.asarray(
            (first[episode] <= turn) & (turn <= last[episode]) & (self._off <= most[episode])
        )


def _proven(case: Case, seeming: Floats, level: float) -> Flags:
    """Which visits are proven off by more than the level."""
    off, host, order = seeming < -level, case.visits.host, case.order

    def by(peers: Flags, open_: Flags) -> Flags:
        sides = [side for side in SIDES if (off[side] & open_).any() and peers.any()]
        trials = (_Trial(case, seeming, side, level, peers).convicted() for side in sides)
        return np.asarray(np.any([~open_, *trials], 0) & off.any(0))

    proven = by(case.trusted | ~beyond(case.offsets.presumed, level), ~case.trusted)
    # A clock that is proven off, and has never moved, can then convict others too.
    moved = host[order][jumps(host[order], case.placed.at[order], seeming[:, order]) != 0]
    return by(proven & ~np.isin(host, moved), ~proven)


def upheld(case: Case, threshold_ns: int) -> Floats:
    """The bounds, widened to hold zero where an offset is not proven.

    Offsets beyond the threshold are tried apart from smaller ones, or a clock that is proven a
    little off could be accused of anything. Since the trial does not trust the peer, it can also
    use a peer that has not been measured since the hop.
    """
    bounds, small = case.offsets.bounds, min(TUNING.unseen_move_ns, threshold_ns)
    right = ~beyond(case.offsets.presumed, threshold_ns)
    skewed = _proven(case, case.extended(right), threshold_ns)
    # Two hosts that are both proven off cannot each take the other to be right.
    seeming = case.extended(right & ~skewed)
    skewed &= beyond(seeming, threshold_ns)
    slightly = _proven(case, bounds, small) & ~beyond(bounds, threshold_ns)
    return np.where(skewed, seeming, np.where((bounds < -small) & ~slightly, 0, bounds))
