"""Each host's offset through time, and the verdict that its latest visits give."""

from dataclasses import dataclass

import numpy as np

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    first_by,
    greatest,
    starts,
    varied,
)
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.hops import Hops, Rows
from causaltrace_collector.analysis.offsets.intervals import SIDES
from causaltrace_collector.analysis.offsets.model import TUNING


@dataclass(frozen=True)
class Series(Rows):
    """Every visit, sorted by host and time."""

    host: Ints
    trace: Ints
    arrived_ns: Ints
    # When it was: by the host's own clock, by the root's, and in fleet time.
    reading: Floats
    root_time: Floats
    time: Floats
    group: Ints
    # Against the root; against fleet time; and that again, widened to zero unless it is proven off.
    relative: Floats
    seeming: Floats
    bounds: Floats
    # The likeliest offset from fleet time, or NaN.
    estimate: Floats
    # The most violated hop at each end.
    least_gap: Floats
    voters: Ints
    # Whether fleet time is the reference's or UTC's, and whether the host is being probed.
    standard: Flags
    probed: Flags
    closely_probed: Flags

    def shows_itself(self) -> Flags:
        """Whether a visit has a violation of its own on the side where it is proven off."""
        return np.asarray(((self.bounds < 0) & (self.least_gap < self.bounds / 2)).any(0))

    def latest(self, rows: Ints, size: int) -> Floats:
        """Each host's latest among these rows, or minus infinity."""
        return greatest(self.host[rows], rows, size)

    def rows_of(self, host: int) -> Ints:
        return np.arange(*self.host.searchsorted([host, host + 1]))


def completed(series: Series) -> Floats:
    """A visit with one open side takes that side from a visit beside it, within the same second.

    A second's quickest request and its quickest reply are seldom in one trace.
    """
    bounds = series.bounds.copy()
    for step in (1, -1):
        elapsed = np.roll(series.root_time, step) - series.root_time
        beside = intervals.aged(np.roll(bounds, step, 1), elapsed, 0 * elapsed)
        near = (np.abs(elapsed) < SECOND) & (np.roll(series.host, step) == series.host)
        near &= intervals.known(bounds) & ~intervals.apart(series.seeming, beside)
        # The side that proves a clock off has to be its own.
        np.copyto(bounds, beside, where=near & np.isinf(bounds) & ~(beside < 0))
    return bounds


def traces_after(series: Series, flags: Flags) -> Ints:
    """For each visit, how many later traces of its host have a flagged visit."""
    rows = np.flatnonzero(flags)
    counted = np.zeros(len(flags), np.int64)
    counted[rows] = starts(series.host[rows], series.trace[rows])
    total = counted.cumsum()
    return np.asarray(total[series.host.searchsorted(series.host, "right") - 1] - total)


def recent(series: Series, among: Flags, size: int) -> Flags:
    latest = greatest(series.host[among], series.root_time[among], size)[series.host]
    lately = np.abs(latest - series.root_time) < TUNING.recent_ns
    return among & (lately | (traces_after(series, among) < TUNING.recent_visits))


def verdicts(series: Series, standing: Flags, size: int, threshold_ns: int) -> Ints:
    """For each host, the visit that gives its verdict, or -1. Only `standing` visits can.

    Any one trace may lie, so it takes two later ones to overturn a verdict.
    """
    bounds = series.bounds
    bounded = np.isfinite(np.minimum(series.relative, bounds))
    skewed = np.zeros(len(standing), bool)
    candidates = recent(series, bounded[0] & bounded[1], size)
    ok = intervals.within(bounds, threshold_ns) & candidates
    for side in SIDES:
        off, clear = series.seeming[side] < -threshold_ns, bounds[1 - side] <= threshold_ns
        # Hops that agree with a peer make a skew old news, even where nobody vouches for the peer.
        agreeing = np.abs(series.least_gap[1 - side]) < threshold_ns
        lately = recent(series, bounded[side] | agreeing, size)
        skewed |= lately & (bounds[side] < -threshold_ns) & (traces_after(series, clear) < 2)
        ok &= traces_after(series, off) < 2
    undecided = (bounds > threshold_ns).any(0) & (bounds >= -threshold_ns).all(0)
    undecided &= candidates | recent(series, bounded[0] | bounded[1], size)
    candidates = standing & (skewed | ok | undecided)

    # The gravest status counts. Of the visits that agree with its latest, the narrowest speaks.
    rank, rows = np.where(skewed, 0, np.where(ok, 1, 2)), np.flatnonzero(candidates)
    latest, chosen = np.zeros(size, np.int64), np.full(size, -1)
    newest = first_by(series.host, rows, (rank, -np.arange(len(rank))))
    latest[series.host[newest]] = newest
    newest = latest[series.host]
    aged = intervals.aged(bounds, series.root_time, series.root_time[newest])
    rows = rows[((rank == rank[newest]) & ~intervals.apart(aged, bounds[:, newest]))[rows]]
    width = np.minimum(aged, 1e30).sum(0)
    best = first_by(
        series.host, rows, (skewed & ~series.shows_itself(), width, -np.arange(len(rank)))
    )
    chosen[series.host[best]] = best
    return chosen


def overtaken(series: Series, verdict: Ints, odd: Hops, probes: Ints, threshold_ns: int) -> Flags:
    """Whether each host is "ok", but has been contradicted since by too little to show an offset.

    That takes two traces that were set aside, or one of the visits that are `probes`.
    """
    ok, odd = intervals.within(series.bounds, threshold_ns), odd[odd.gap < -threshold_ns]
    last = greatest(series.host[ok], series.reading[ok], len(verdict))
    end, row = np.nonzero(odd.reading.min(0, initial=np.inf) > last[odd.host])
    twice = varied(odd.host[end, row], odd.trace[row], len(verdict))
    off = probes[intervals.beyond(series.seeming[:, probes], threshold_ns)]
    probed = series.latest(off, len(verdict)) > series.latest(np.flatnonzero(ok), len(verdict))
    return np.asarray((twice | probed) & np.append(ok, False)[verdict])
