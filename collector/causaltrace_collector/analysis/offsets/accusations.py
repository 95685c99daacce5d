"""Decides which offsets are proven well enough to show.

A host that seems to be off may be right, and its peer may have strayed unseen between two of its
own measurements. So suppose that the host is right. Then its hops happened when it says they did,
and they measure the peer. The host is accused only if two traces agree and that story fails.
"""

from dataclasses import dataclass

import numpy as np

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    greatest,
    least,
    middle,
    starts,
)
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.offsets.bounds import Placed, passed_on, recording_of
from causaltrace_collector.analysis.offsets.hops import Hops, Visits
from causaltrace_collector.analysis.offsets.intervals import SIDES, apart, beyond, time_to
from causaltrace_collector.analysis.offsets.median import Offsets
from causaltrace_collector.analysis.offsets.model import TUNING


@dataclass(frozen=True)
class Case:
    visits: Visits
    placed: Placed
    offsets: Offsets
    # The visits in the order of host and time.
    order: Ints
    hops: Hops
    ends: Ints
    # What each hop passes on to each end, and whether that end's other hops bear it out.
    gaps: Floats
    borne: Flags
    # For each visit: whether its clock is beyond doubt, and whether only such clocks may accuse it.
    trusted: Flags
    probed: Flags

    def extended(self, vouching: Flags) -> Floats:
        """The bounds, narrowed by what these visits' presumed offsets say through one hop."""
        bounds = self.offsets.bounds
        more = passed_on(np.where(vouching, self.offsets.presumed, np.inf), self.ends, self.gaps)
        return np.where(apart(more, bounds), bounds, np.minimum(more, bounds))


def _distinct(groups: Ints, values: Ints, size: int) -> Flags:
    """Whether each group has two different values."""
    one = np.zeros(size, np.int64)
    one[groups] = values
    return np.bincount(groups, values != one[groups], size) > 0


def _episodes(case: Case, seeming: Floats, side: int, level: float) -> Ints:
    """Numbers the runs of visits that are off by more than the level. Other visits get zero."""
    off, clear = seeming[side] < -level, case.offsets.bounds[1 - side] <= level
    rows = case.order[(off | clear)[case.order]]
    least_off, most_off = -seeming[side, rows], seeming[1 - side, rows]
    # An offset of quite another size has to be proven by itself.
    leap = (least_off > 2 * np.roll(most_off, 1)) | (2 * most_off < np.roll(least_off, 1))
    episode = np.zeros(len(off), np.int64)
    episode[rows] = np.cumsum(starts(case.visits.host[rows], off[rows]) | leap) * off[rows]
    return episode


def _impossible(case: Case, rows: Ints, supposed: Floats, right: Flags) -> Flags:
    """Whether these visits cannot have happened at the supposed times."""
    placed, arrived = case.placed, case.visits.arrived_ns
    recording = recording_of(placed.group, placed.at, right, placed.group.max() + 1)[rows]
    # A collector that gets spans promptly also knows roughly when they happened.
    lag = np.median((arrived - placed.at)[right]) if arrived[right].any() else np.nan
    prompt = np.abs(arrived - lag - placed.at)[rows] < TUNING.succession_ns
    far = np.abs(supposed - placed.at[rows]) > TUNING.horizon_ns
    return recording.excludes(supposed) | (prompt & far)


def _in_a_burst(case: Case, hops: Ints, side: int, level: float, proven: Flags) -> Flags:
    """Whether these hops are of many calls at once, by a host that was not right just before.

    The story then needs the peer to have moved just as the burst began, unless the peer is seen to
    be off that way at about the time.
    """
    mine, theirs, bounds = case.ends[side, hops], case.ends[1 - side, hops], case.offsets.bounds
    about = SECOND - case.hops.gap[hops].clip(max=0)
    series = case.visits.host, case.placed.at
    clear, off = (
        np.flatnonzero(bounds[1 - side] <= level),
        np.flatnonzero(bounds[1 - side] < -level),
    )
    was_right = time_to(*series, clear, mine) <= about
    peer_was_off = ~proven[theirs] & (time_to(*series, off, theirs) <= about)
    # A recording of a moment is all one burst.
    brief = (case.placed.ends - case.placed.begins)[mine] < 2 * SECOND
    many = (case.hops.calls[hops] > 3) | (brief & (bounds[side, mine] < -level))
    return np.asarray(many & ~was_right & ~peer_was_off)


def _refuted(
    case: Case, seeming: Floats, side: int, level: float, episode: Ints, proven: Flags
) -> Flags:
    """For each episode, whether the story that its host is right fails."""
    visits, hops, offsets, size = case.visits, case.hops, case.offsets, episode.max() + 1
    mine, theirs = case.ends[side], case.ends[1 - side]
    # A peer that is not proven off is taken to be where it was last measured, if that is near zero.
    right = ~beyond(offsets.presumed, level)
    usable, off = (proven | right)[theirs], proven[theirs]
    standing = np.where(proven, seeming[side], offsets.presumed[side])[theirs]
    accusing = usable & (episode[mine] > 0) & (standing + hops.gap < -level / 2)
    accusing &= case.borne[side] & (case.trusted[theirs] | ~case.probed[mine])
    rows = np.flatnonzero(accusing)
    which, peer, gap, trace = (
        episode[mine[rows]],
        visits.host[theirs[rows]],
        hops.gap[rows],
        hops.trace[rows],
    )

    # The story fails if the peer is beyond doubt, or if two peers would have had to stray alike.
    trusted = case.trusted[theirs[rows]]
    fails = _distinct(which[trusted], trace[trusted], size)
    implied = np.minimum(gap + np.where(off, standing, 0)[rows], -1)
    order = np.lexsort((implied, which))
    alike = np.diff(np.log(-implied[order]), prepend=0) > -TUNING.alike
    alike &= ~starts(which[order]) & starts(peer[order]) & starts(trace[order])
    fails[which[order][alike]] = True

    # Otherwise it takes a third host's word on the peer, at that host's time.
    told = np.flatnonzero(usable & np.isin(hops.host[side], peer))
    readings = visits.reading - offsets.centre
    keys = hops.host[side, told] + 1j * np.where(proven, case.placed.at, readings)[theirs[told]]
    lean = np.nan_to_num(case.placed.guess - offsets.centre)[theirs] * (2 * side - 1)
    word = (hops.gap + np.where(off, standing, np.maximum(lean, 0)))[told[np.argsort(keys)]]
    keys, word = np.sort(keys), np.append(word, np.inf)
    pairs, pair = np.unique(which << 32 | peer, return_inverse=True)

    def contradict(among: Flags, at: Floats, margin: float) -> Ints:
        """The episodes in which that word contradicts two of these hops, between their times."""
        # The stronger half make the claim, or a peer that slews could contradict them.
        claim = middle(pair[among], gap[among], len(pairs), upper=True)
        among = among & (gap <= claim[pair])
        first, last = (pick(pair[among], at[among], len(pairs)) for pick in (least, greatest))
        two = np.flatnonzero(_distinct(pair[among], trace[among], len(pairs)))
        spans = keys.searchsorted(
            pairs[two] % 2**32 + 1j * np.array([first - margin, last + margin])[:, two]
        )
        strongest = np.minimum.reduceat(word, spans.T.ravel())[::2]
        return np.asarray(
            pairs[two][(strongest + claim[two] < -level) & (spans[0] < spans[1])] >> 32
        )

    supposed = readings[mine[rows]]
    fails[contradict(np.ones(len(rows), bool), supposed, 0)] = True
    # Hops that cannot well have happened when the host says are tried at the peer's time.
    impossible = _impossible(case, mine[rows], supposed, right & ~beyond(seeming, level))
    impossible |= _in_a_burst(case, rows, side, level, proven)
    fails[contradict(impossible, case.placed.at[theirs[rows]], SECOND)] = True
    return fails


def _proven(case: Case, seeming: Floats, level: float) -> Flags:
    """Which visits are proven off by more than the level."""
    episodes, proven = (
        [_episodes(case, seeming, side, level) for side in SIDES],
        case.trusted.copy(),
    )
    # A host that is proven off can then vouch for those that are off with it.
    count = -1
    while count < (count := int(proven.sum())):
        for side, episode in zip(SIDES, episodes, strict=True):
            if episode[~proven].any():
                proven |= _refuted(case, seeming, side, level, episode, proven)[episode]
    return proven & beyond(seeming, level)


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
