"""From offsets against the root to offsets against fleet time: the median clock of each group."""

from dataclasses import dataclass

import numpy as np

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, starts
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.bounds import Placed
from causaltrace_collector.analysis.offsets.hops import Rows
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.roster import Roster


@dataclass(frozen=True)
class Offsets(Rows):
    """Each visit against fleet time."""

    bounds: Floats
    # The same if its clock has moved only where that shows.
    presumed: Floats
    # The likeliest offset of fleet time from the root.
    centre: Floats
    # How many clocks voted, and whether the standard voted alone.
    voters: Ints
    standard: Flags


def _moments(at: Floats, hosts: int) -> Floats:
    """When to take the median: at as many visits as the limit allows, the latest most often."""
    times, most = np.unique(at), max(TUNING.most_votes // hosts, 16)
    if len(times) <= most:
        return times
    ages = np.linspace(0, 1, most) ** 2 * (len(times) - 1)
    return np.asarray(times[np.unique(len(times) - 1 - ages.astype(np.int64))])


def _votes(
    member: Ints, placed: Placed, timeline: intervals.Timeline, moments: Floats
) -> tuple[Floats, Floats]:
    """Each member's interval and guess at each moment. NaN is no vote, long after it was heard."""
    at = placed.at
    who, when = np.broadcast_arrays(np.arange(member[-1] + 1)[:, None], moments)
    before, after = intervals.neighbours(member, at, who, when)
    votes = timeline.at(who, when)
    votes[:, member[placed.is_root][:1]] = 0
    since, until = (
        np.where(rows >= 0, np.abs(at[rows] - when), np.inf) for rows in (before, after)
    )
    silent = np.minimum(since, until) > max(TUNING.horizon_ns, 2 * TUNING.pauses * placed.pause[0])
    guesses = placed.guess[np.where(since < until, before, after)]
    return np.where(silent, np.nan, votes), np.where(silent, np.nan, guesses)


def _electorate(
    hosts: Ints, votes: Floats, roster: Roster, standard: int | None, limit_ns: int
) -> Flags:
    """Who votes at each moment. The standard votes alone wherever it is measured."""
    voting = roster.voters[hosts, None] & ~np.isnan(votes[AHEAD])
    # A loosely measured clock abstains unless it contradicts the others: in a large group, and if
    # it is a collector's that only arrivals bound.
    width = np.where(voting, votes.sum(0), np.inf)
    close = voting & ~(roster.collectors[hosts, None] & np.isinf(width))
    if len(hosts) > TUNING.quorum:
        quorum = np.partition(width, TUNING.quorum, 0)[TUNING.quorum - 1]
        close &= width <= np.maximum(quorum, limit_ns / 2)
    ranked = np.sort(np.where(close, votes, np.inf), 1)
    theirs = ranked[:, close.sum(0) // 2, np.arange(close.shape[1])]
    voting &= close | intervals.apart(votes, theirs)
    is_standard = hosts == standard
    alone = np.isfinite(votes[:, is_standard].sum(0)).any(0)
    return np.asarray(np.where(alone, is_standard[:, None], voting))


def _in_group(
    host: Ints, placed: Placed, roster: Roster, standard: int | None, limit_ns: int
) -> Offsets:
    member, hosts = np.cumsum(starts(host)) - 1, host[starts(host)]
    moments = _moments(placed.at, len(hosts))
    timeline = intervals.Timeline(member, placed.at, placed.held)
    votes, guesses = _votes(member, placed, timeline, moments)
    voting = _electorate(hosts, votes, roster, standard, limit_ns)
    count, each = voting.sum(0), np.arange(len(moments))
    votes, guesses = np.where(voting, votes, np.nan), np.where(voting, guesses, np.nan)
    # The collector's machine breaks a tie between two sides that are more than one host each.
    casting = np.flatnonzero(roster.collectors[hosts])[:1]
    tied = (count % 2 == 0) & (count > 2) & voting[casting].any(0)
    ranked = np.sort(np.append(votes, np.where(tied, votes[:, casting], np.nan), 1), 1)
    ranked = np.pad(ranked, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    below, mid, above = (ranked[:, (count + tied) // 2 + d, each] for d in (-1, 0, 1))
    guesses = np.sort(np.append(guesses, np.where(tied, guesses[casting], np.nan), 0), 0)
    guessed = np.isfinite(guesses).sum(0)
    centre = np.nan_to_num((guesses[(guessed - 1) // 2, each] + guesses[guessed // 2, each]) / 2)

    def by_the_votes_at(moment: Ints, relative: Floats) -> Floats:
        # A host differs from its own vote by nothing, so its interval is zero unless the others'
        # middle votes say otherwise. Its one side meets their other side.
        mine, centres = votes[::-1, member, moment], mid[::-1, moment]
        nearest = np.where(mine > below[::-1, moment], below[::-1, moment], centres)
        furthest = np.where(mine <= centres, above[::-1, moment], centres)
        own = intervals.aged(relative, placed.at, moments[moment])
        bounds = np.maximum(own + nearest, np.fmin(own + furthest, 0))
        alone = (count[moment] == 1) & voting[member, moment]
        bounds = np.where(alone, np.where(host == standard, 0, np.inf), bounds)
        return np.where(np.isnan(bounds), np.inf, bounds)

    after = moments.searchsorted(placed.at).clip(max=len(moments) - 1)
    before = (moments.searchsorted(placed.at, "right") - 1).clip(0)
    found = []
    for relative in (placed.held, timeline.at(member, placed.at)):
        bounds = intervals.shown_by_either(*(by_the_votes_at(m, relative) for m in (before, after)))
        found.append(np.where(bounds[BEHIND] + bounds[AHEAD] < 0, np.inf, bounds))
    led = (count == 1) & voting[hosts == standard].any(0)
    return Offsets(
        found[0], found[1], np.interp(placed.at, moments, centre), count[after], led[after]
    )


def against_fleet(
    host: Ints, placed: Placed, roster: Roster, standard: int | None, limit_ns: int
) -> Offsets:
    size, order = len(host), np.lexsort((placed.at, host, placed.group))
    whole = Offsets(
        intervals.unknown(size),
        intervals.unknown(size),
        np.zeros(size),
        np.zeros(size, np.int64),
        np.zeros(size, bool),
    )
    for rows in np.split(order, np.flatnonzero(starts(placed.group[order])))[1:]:
        whole[rows] = _in_group(host[rows], placed[rows], roster, standard, limit_ns)
    return whole
