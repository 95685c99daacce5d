"""Bounds each visit's clock against its group's root, passing bounds outward in rounds."""

from dataclasses import dataclass

import numpy as np

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, greatest, least, middle
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets import intervals, roots
from causaltrace_collector.analysis.offsets.estimates import guess_offsets
from causaltrace_collector.analysis.offsets.hops import Hops, Rows, Visits
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND, SIDES
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.roster import Roster


@dataclass(frozen=True)
class Recording(Rows):
    """When each visit's group was first and last heard, and how long it pauses between visits."""

    begins: Floats
    ends: Floats
    pause: Floats

    def excludes(self, at: Floats, margin_ns: int = 0) -> Flags:
        """Hosts export at different times, so the recording's ends are not sharp."""
        margin = np.minimum((self.ends - self.begins) / 4, TUNING.recent_ns)
        margin = np.maximum(np.maximum(margin, margin_ns), TUNING.pauses * self.pause)
        return (at < self.begins - margin) | (at > self.ends + margin)


@dataclass(frozen=True)
class Placed(Recording):
    """Each visit against its root."""

    group: Ints
    is_root: Flags
    # What the visit's own hops say, and all that holds there.
    own: Floats
    held: Floats
    # The likeliest offset, or NaN; and the root's reading at the visit, as far as that is known.
    guess: Floats
    at: Floats


def recording_of(group: Ints, at: Floats, among: Flags, size: int) -> Recording:
    """From the second of these visits to the last but one, since any one may be misdated."""
    order = np.flatnonzero(among)[np.lexsort((at[among], group[among]))]
    key, times = group[order], at[order]
    pairs, single = np.flatnonzero(key[1:] == key[:-1]), greatest(key, times, size)
    key, earlier, later = key[pairs], times[pairs], times[pairs + 1]
    begins, ends = least(key, later, size), greatest(key, earlier, size)
    begins, ends = (np.where(np.isfinite(end), end, single) for end in (begins, ends))
    pause = np.nan_to_num(middle(key, later - earlier, size, upper=False))
    return Recording(begins, ends, pause)[group]


def _lived_twice(visits: Visits, own: Floats, before: Floats) -> Flags:
    """Whether each visit is near one that is earlier in truth than the one before it by reading.

    A clock that is set back shows some readings twice, and those say nothing about each other.
    """
    rise = -own[BEHIND] - before[AHEAD]
    backwards = rise > np.diff(visits.reading, prepend=-np.inf) + NOISE_NS
    return intervals.sum_near(visits.host, backwards, TUNING.recent_visits) > 0


def gaps_passed(visits: Visits, ends: Ints, hops: Hops, group: Ints, roster: Roster) -> Floats:
    """What each hop adds to a bound that it passes to its cause, and to its effect.

    That is infinite from a guest, which bounds nobody, and between groups.
    """
    stretch = TUNING.drift * np.abs(hops.reading - visits.reading[ends]).sum(0)
    closed = roster.guests[hops.host[::-1]] | np.not_equal(*group[ends])
    return np.where(closed, np.inf, hops.gap + stretch)


def passed_on(bounds: Floats, ends: Ints, gaps: Floats) -> Floats:
    """What each visit's hops say, given their other ends' bounds. Unknown if they contradict."""
    own = intervals.unknown(bounds.shape[1])
    for side in SIDES:
        np.minimum.at(own[side], ends[side], bounds[side].take(ends[1 - side]) + gaps[side])
    own[:, own[BEHIND] + own[AHEAD] < 0] = np.inf
    return own


def _propagate(visits: Visits, ends: Ints, gaps: Floats, is_root: Flags) -> tuple[Floats, Floats]:
    """What each visit's own hops say, and all that holds there."""
    held = own = best = np.where(is_root, 0, intervals.unknown(len(is_root)))
    loosest, series = intervals.unknown(len(is_root)), (visits.host, visits.reading)
    for _ in range(TUNING.most_rounds):
        own_before, held_before, own = own, held, passed_on(held, ends, gaps)
        # A bound comes back looser from every peer that it was passed to, and that is no news.
        measured = ((own[BEHIND] < loosest[BEHIND]) | (own[AHEAD] < loosest[AHEAD])) & ~is_root
        before = intervals.carried(*series, own, measured)
        after = intervals.carried_back(*series, own, measured)
        shown, loosest = intervals.shown_by_both(before, after), np.maximum(before, after)
        alone = intervals.apart(own, shown) | _lived_twice(visits, own, before)
        held = np.where(alone, own, np.minimum(own, shown))
        held[:, is_root] = own[:, is_root] = 0
        # Contradictions can keep a few bounds changing for ever, so stop once few get narrower.
        narrowed = held + NOISE_NS / 20 < best
        reached = np.count_nonzero(narrowed & np.isinf(best))
        if 2_000 * reached <= held.size and 50 * np.count_nonzero(narrowed) <= held.size:
            break
        best = np.minimum(best, held)
    # A hop between two clocks that are both measured otherwise accuses each in alternate rounds.
    own = np.where(intervals.apart(own_before, shown) & ~is_root, own_before, own)
    return own, np.where(intervals.apart(held, held_before), np.maximum(held, held_before), held)


def _reach_the_rest(
    visits: Visits, ends: Ints, gaps: Floats, held: Floats, recording: Recording
) -> Floats:
    """Bounds the hosts that no vouching reaches, by peers taken not to have moved since measured.

    Where no two hosts meet twice, nobody is measured both before and after a hop. A host that
    agrees with such a peer is right but for a coincidence, and one that does not still has to stand
    trial. What lies before or after the root's life is left for another root.
    """
    series, held = (visits.host, visits.reading), held.copy()
    for _ in range(TUNING.most_rounds):
        bounded = np.isfinite(held.sum(0))
        reached = np.bincount(visits.host, bounded)[visits.host] > 0
        rows = np.flatnonzero(~reached[ends].all(0))
        presumed = intervals.unknown(len(reached))
        asked = np.unique(ends[:, rows])
        timeline = intervals.Timeline(*series, np.where(bounded, held, np.inf))
        presumed[:, asked] = timeline.at(visits.host[asked], visits.reading[asked])
        at = visits.reading - np.clip(0, -presumed[BEHIND], presumed[AHEAD])
        presumed[:, recording.excludes(at, TUNING.succession_ns)] = np.inf
        own = passed_on(presumed, ends[:, rows], gaps[:, rows])
        new = ~reached & np.isfinite(own.sum(0))
        if not new.any():
            break
        held[:, new] = own[:, new]
    return held


def _place(
    visits: Visits, ends: Ints, hops: Hops, roster: Roster, standard: int | None, limit_ns: int
) -> Placed:
    groups, root = roots.choose(hops, roster, standard, limit_ns)
    # A guest belongs with the host that it talks to.
    guest, group = roster.guests[hops.host], groups[visits.host]
    group[ends[guest]] = group[ends[::-1][guest]]
    is_root, gaps = root[visits.host], gaps_passed(visits, ends, hops, group, roster)
    recording = recording_of(group, visits.reading, is_root, roster.size)
    own, held = _propagate(visits, ends, gaps, is_root)
    held = _reach_the_rest(visits, ends, gaps, held, recording)
    # The padding keeps soft bounds, which may be a little wrong, from contradicting each other.
    soft = _propagate(visits, ends, gaps + (hops.soft - hops.gap + NOISE_NS), is_root)[1]
    guess = guess_offsets(visits, held, soft, limit_ns)
    guessed = np.isfinite(guess)
    usual = np.nan_to_num(middle(group[guessed], guess[guessed], roster.size, upper=False))[group]
    at = visits.reading - np.where(guessed, guess, np.clip(usual, -held[BEHIND], held[AHEAD]))
    return Placed(
        recording.begins, recording.ends, recording.pause, group, is_root, own, held, guess, at
    )


def place(
    visits: Visits, ends: Ints, hops: Hops, roster: Roster, standard: int | None, limit_ns: int
) -> Placed:
    """Hosts come and go, so what lies before or after a root's life gets a root of its own."""
    whole = _place(visits, ends, hops, roster, standard, limit_ns)
    for generation in range(1, TUNING.most_rounds):
        lost = ~intervals.known(whole.held) & whole.excludes(whole.at, TUNING.succession_ns)
        left = lost[ends[0]] & lost[ends[1]]
        if len(np.unique(hops.trace[left])) < 2:
            break
        rows, local = np.unique(ends[:, left], return_inverse=True)
        part = _place(visits[rows], local, hops[left], roster, standard, limit_ns)
        part.group[:] += generation * roster.size
        whole[rows] = part
    return whole
