"""Tries the hosts that seem to be off.

Such a host may be right, and its peer may have strayed unseen between two of its own measurements.
So suppose that the host is right. Then its hops happened when it says they did, and they measure
the peer. The host is convicted only if two traces agree and that story fails, because:

- the peer is beyond doubt, as a collector's steady clock or the reference is; or
- two peers would have had to stray alike; or
- third hosts show that one peer would have had to stray twice alike, or three times.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, codes, extent, starts, varied
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.offsets.bounds import Placed, recording_of
from causaltrace_collector.analysis.offsets.hops import Hops, Visits
from causaltrace_collector.analysis.offsets.intervals import beyond, time_to
from causaltrace_collector.analysis.offsets.median import Offsets
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.replies import credible, unsteady, windows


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
    def unsteady(self) -> Flags:
        return unsteady(self.hops)

    @cached_property
    def readings(self) -> Floats:
        """When each visit was by the root's clock, if its own is right."""
        return self.visits.reading - self.offsets.centre


def _episodes(case: Case, seeming: Floats, side: int, level: float) -> Ints:
    """Numbers the runs of visits that are off by more than the level. Other visits get zero."""
    off, clear = seeming[side] < -level, case.offsets.bounds[1 - side] <= level
    rows = case.order[(off | clear)[case.order]]
    episode = np.zeros(len(off), np.int64)
    episode[rows] = np.cumsum(starts(case.visits.host[rows], off[rows])) * off[rows]
    return episode


def _misdated(case: Case, hops: Ints, side: int, level: float, episode: Ints) -> Flags:
    """Whether these hops cannot well have happened when their host says."""
    if not len(hops):
        return np.zeros(0, bool)
    placed, bounds, arrived = case.placed, case.offsets.bounds, case.visits.arrived_ns
    mine, theirs = case.ends[side, hops], case.ends[1 - side, hops]
    sound = placed.is_root | (np.isfinite(bounds.sum(0)) & ~beyond(bounds, level))
    recording = recording_of(placed.group, placed.at, sound, placed.group.max() + 1)[mine]
    # A collector that gets spans promptly also knows roughly when they happened.
    lag = np.median((arrived - placed.at)[sound]) if arrived[sound].any() else np.nan
    prompt = np.abs(arrived - lag - placed.at)[mine] < TUNING.succession_ns
    far = np.abs(case.readings - placed.at)[mine] > TUNING.horizon_ns

    # Many calls at once would need the peer to have moved just as they began. That is no surprise
    # if the host agreed with a peer just before, or if the peer is seen to be off at about the
    # time.
    about, series = SECOND - case.hops.gap[hops].clip(max=0), (case.visits.host, placed.at)
    agreed = case.ends[1 - side, np.abs(case.hops.gap) < level]
    was_right = (
        time_to(*series, np.append(np.flatnonzero(bounds[1 - side] <= level), agreed), mine)
        <= about
    )
    peer_was_off = time_to(*series, np.flatnonzero(bounds[1 - side] < -level), theirs) <= about
    brief = (placed.ends - placed.begins)[mine] < 2 * SECOND
    many = (case.hops.calls[hops] > 3) | (brief & (bounds[side, mine] < -level))
    first, last = extent(episode, case.readings[mine], len(arrived) + 1)[:, episode]
    burst = (last - first < 2 * SECOND) & many & ~was_right & ~peer_was_off
    return np.asarray(recording.excludes(case.readings[mine]) | (prompt & far) | burst)


class Trial:
    """Of the hosts that seem to be beyond a level on one side, by their hops with some visits.

    The accusing hops are chosen first. Each way in which the story can fail then flags some.
    """

    def __init__(self, case: Case, seeming: Floats, side: int, level: float, peers: Flags) -> None:
        self._case, self._side, self._level, self._peers = case, side, level, peers
        self._off, self._episodes = -seeming[side], _episodes(case, seeming, side, level)
        self._right = ~beyond(case.offsets.presumed, level)
        mine, theirs, bound = case.ends[side], case.ends[1 - side], case.offsets.presumed[side]
        # How far off each hop puts its host, if a peer that is not shown off is right.
        size = -np.where(self._right & ~case.trusted, bound.clip(max=0), bound)[theirs]
        size, episode = size - case.hops.gap, self._episodes[mine]
        accusing = peers[theirs] & (episode > 0) & (size > level / 2)
        rows = np.flatnonzero(accusing & (case.trusted[theirs] | ~case.probed[mine]))
        rows = rows[credible(case.hops[rows], case.width[rows], episode[rows], side, size[rows])]

        self._hops, self._size, self._episode = case.hops[rows], size[rows], episode[rows]
        self._mine, self._theirs = mine[rows], theirs[rows]
        self._peer = self._hops.host[1 - side]
        # Where the host's time cannot be right, the story takes the peer's.
        self._misdated = _misdated(case, rows, side, level, self._episode)
        self._at = np.where(self._misdated, case.placed.at[self._theirs], case.readings[self._mine])

    def convicted(self) -> Flags:
        """The visits for which the story that their host is right fails."""
        if not len(self._size):
            return np.zeros(len(self._episodes), bool)
        link = codes(self._episode << 32 | self._peer)
        order, run = self._runs(link)
        telling = self._by_trusted_peer() | self._by_two_peers() | self._by_others(order, run, link)
        # The proof covers the whole run, and the visits between such hops that are no further off.
        shown, turn = np.bincount(run, telling)[run] > 0, np.argsort(self._case.order)
        (first, last), (_, most) = (
            extent(self._episode[shown], values[shown], len(turn) + 1)[:, self._episodes]
            for values in (turn[self._mine], self._size)
        )
        return np.asarray((first <= turn) & (turn <= last) & (self._off <= 2 * most + self._level))

    def _by_trusted_peer(self) -> Flags:
        trusted, episode = self._case.trusted[self._theirs], self._episode
        twice = varied(episode[trusted], self._hops.trace[trusted], len(self._episodes) + 1)
        return np.asarray(trusted & twice[episode])

    def _by_two_peers(self) -> Flags:
        hops, run = self._hops, self._runs(self._episode)[1]
        among = self._right[self._theirs] & (hops.gap < -self._level / 2)
        peers, traces = (
            varied(run[among], of[among], len(run) + 1) for of in (self._peer, hops.trace)
        )
        # One of them has to be well measured, and to show it by more than one stock reply.
        sure = among & (self._case.offsets.presumed[self._side, self._theirs] < self._size / 2)
        enough = np.bincount(run, sure * (2 - hops.doubtful), len(run) + 1) > 1
        return np.asarray((peers & traces & enough)[run])

    def _by_others(self, order: Ints, run: Ints, link: Ints) -> Flags:
        """Looks for a third host's word that the peer was back, between each two hops in turn."""
        later = np.flatnonzero(~starts(link[order]) & starts(self._hops.trace[order]))
        two = order[np.array([later - 1, later])]
        gap, (small, large) = self._hops.gap[two].max(0), np.sort(self._size[two], 0)
        alike = np.equal(*run[two]) & (gap < -self._level / 2)
        margin = SECOND * (alike & self._misdated[two].all(0))
        word = self._words(two[0], self._at[two] + [-margin, margin])
        back = (word + gap < -np.maximum(self._level, small / 2)) & (large < 4 * small)
        again = np.bincount(link[two[0]], back)[link[two[0]]] > 1
        return np.isin(np.arange(len(run)), two[:, back & (alike | again)])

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
        case, side, level, right = self._case, self._side, self._level, self._right
        hops, (peer, third) = case.hops, case.ends[[side, 1 - side]]
        lean = (case.placed.guess - case.offsets.centre) * (2 * side - 1)
        usable = self._peers[peer] & (case.trusted | right & ~(np.abs(lean) > level))[third]
        # Where the two disagree and neither is proven off, the third host may be the one.
        usable &= (hops.gap > -level / 2) | ~right[peer] | case.trusted[third]
        told = np.flatnonzero(usable & ~case.unsteady & np.isin(hops.host[side], self._peer))
        # A message may wait long in a queue, so a word is dated by the peer's end of it.
        at = np.where(right, case.readings, case.placed.at)
        keys = hops.host[side, told] + 1j * at[peer[told]]
        told, keys = told[np.argsort(keys)], np.sort(keys)
        bound = case.offsets.presumed[side]
        standing = np.where(case.trusted, bound, np.where(np.isnan(lean), bound, lean).clip(0))
        word, teller = hops.gap[told] + standing[third[told]], hops.host[1 - side, told]

        spans, found = keys.searchsorted(self._peer[rows] + 1j * times), np.full(len(rows), np.inf)
        accused = np.where(spans[0] < spans[1], self._hops.host[side, rows], -1)
        for host in np.unique(accused[accused >= 0]):
            others, mine = (
                np.append(np.where(teller == host, np.inf, word), np.inf),
                accused == host,
            )
            found[mine] = np.minimum.reduceat(others, spans[:, mine].T.ravel())[::2]
        return found
