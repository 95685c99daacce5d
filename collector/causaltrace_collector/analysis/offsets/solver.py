"""Solves the evidence. `model` states what this assumes; each step below has a file of its own."""

from dataclasses import dataclass, replace

import numpy as np

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    column,
    least,
    middle,
    places,
    starts,
)
from causaltrace_collector.analysis.causality.rules import Point
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.offsets import anchors, faults, intervals, moves, roots
from causaltrace_collector.analysis.offsets.accusations import upheld
from causaltrace_collector.analysis.offsets.bounds import Placed, gaps_passed, place
from causaltrace_collector.analysis.offsets.fleet import Fleet
from causaltrace_collector.analysis.offsets.hops import Hops, Visits, hops_of, visits_of
from causaltrace_collector.analysis.offsets.intervals import SIDES
from causaltrace_collector.analysis.offsets.median import against_fleet
from causaltrace_collector.analysis.offsets.model import TUNING, Policy
from causaltrace_collector.analysis.offsets.roster import Roster
from causaltrace_collector.analysis.offsets.series import Series, completed, overtaken, verdicts
from causaltrace_collector.analysis.offsets.splits import disputed, splits
from causaltrace_collector.analysis.offsets.trial import Case


@dataclass(frozen=True)
class _Attempt:
    """The hops that are believed so far, and what they give against the roots."""

    hops: Hops
    odd: Hops
    visits: Visits
    ends: Ints
    placed: Placed
    # Whether each visit's host was being probed, and whether so closely that no hop can outdo it.
    probed: Flags
    closely: Flags


def _probed(visits: Visits, at: Floats, probes: Ints) -> Flags:
    """Whether each visit's host was being probed at the time."""
    near = intervals.time_to(visits.host, at, probes, np.arange(len(at)))
    return np.asarray(near < TUNING.succession_ns)


def _not_from_the_future(placed: Placed, visits: Visits, epoch_ns: int) -> Placed:
    """A visit that is dated far further past its arrival than the latest ones is placed at it."""
    arrived_ns = visits.arrived_ns
    if not arrived_ns.any():
        return placed
    lead = placed.at - (arrived_ns - epoch_ns)

    def usual(key: Ints) -> Floats:
        order = np.lexsort((-placed.at, -arrived_ns, key))
        latest = order[places(starts(key[order])) < 2 * TUNING.memory]
        return middle(key[latest], lead[latest], key.max() + 1, upper=False)[key]

    # Several such traces make a group of their own, so the host's latest visits count too.
    excess = lead - np.minimum(usual(placed.group), usual(visits.host)).clip(0)
    misdated = (excess > TUNING.horizon_ns) & (arrived_ns > 0)
    return replace(placed, at=placed.at - np.where(misdated, excess, 0))


def _attempt(hops: Hops, roster: Roster, policy: Policy, epoch_ns: int, needed: int) -> _Attempt:
    # A reply that is only slightly early can accuse nobody, and is the best bound there is.
    # Nor is a probe set aside, since no tracer dated it.
    slight = hops.doubtful & (hops.gap > -policy.threshold_ns / 2)
    lone = ~(faults.borne_out(hops) | slight | roster.steady[hops.host].any(0)) & (needed > 1)
    odd = hops[lone]
    # A span that lies in one direction is loose in the other, and may be years out of place.
    kept = ~np.isin(hops.trace, hops.trace[lone]) | (~lone & (hops.gap < TUNING.visit_ns))
    hops = hops[kept]
    visits, ends = visits_of(hops)
    placed = place(visits, ends, hops, roster, _standard(roster, policy), policy.threshold_ns)
    placed = _not_from_the_future(placed, visits, epoch_ns)
    by_probe, (link, trip) = roster.steady[hops.host[::-1]], roots.round_trips(hops)
    close = by_probe & (trip[link] < policy.threshold_ns / 2)
    probed, closely = (_probed(visits, placed.at, ends[which]) for which in (by_probe, close))
    return _Attempt(hops, odd, visits, ends, placed, probed, closely)


def _standard(roster: Roster, policy: Policy) -> int | None:
    return roster.utc if policy.utc else roster.reference


def _series(attempt: _Attempt, roster: Roster, policy: Policy, needed: int) -> tuple[Series, Ints]:
    """The visits against fleet time, and the row at each end of each hop."""
    hops, visits, ends, placed = attempt.hops, attempt.visits, attempt.ends, attempt.placed
    standard, size = _standard(roster, policy), len(visits.host)
    gaps = gaps_passed(visits, ends, hops, placed.group, roster)
    offsets = against_fleet(visits.host, placed, roster, standard, policy.threshold_ns)
    # The root's time orders a group's visits, since fleet time leaps when a majority does.
    usual = middle(placed.group, offsets.centre, placed.group.max(initial=0) + 1, upper=False)
    order = np.lexsort((placed.at + usual[placed.group], visits.host))
    trusted = roster.steady[visits.host] | (visits.host == standard)
    case = Case(visits, placed, offsets, order, hops, ends, gaps, trusted, attempt.closely)
    bounds = upheld(case, policy.threshold_ns) if needed > 1 else offsets.bounds
    seeming = np.minimum(offsets.bounds, bounds)
    # An offset that only the trial has shown also says when the visit was.
    placed_by = visits.reading - placed.at - offsets.centre
    offset = np.clip(placed_by, -seeming[0], seeming[1])
    root_time = placed.at - np.where(bounds.min(0) < -policy.threshold_ns, offset - placed_by, 0)
    order = np.lexsort((root_time + usual[placed.group], visits.host))
    series = Series(
        host=visits.host,
        trace=visits.trace,
        arrived_ns=visits.arrived_ns,
        reading=visits.reading,
        root_time=root_time,
        time=root_time + offsets.centre,
        group=placed.group,
        relative=placed.held,
        seeming=seeming,
        bounds=bounds,
        estimate=np.clip(placed.guess - offsets.centre, -seeming[0], seeming[1]),
        least_gap=np.array([least(ends[side], hops.gap, size) for side in SIDES]),
        voters=offsets.voters,
        standard=offsets.standard,
        probed=attempt.probed,
        closely_probed=attempt.closely,
    )
    series = series[order]
    return replace(series, bounds=completed(series)), np.argsort(order)[ends]


def _traces_needed(hops: Hops, roster: Roster) -> int:
    """Any one trace may lie, but it is believed where it is all there is.

    A collector's readings of its own clock do not count, since it always has those.
    """
    probes = roster.steady[hops.host].any(0)
    others = probes & ~roster.collectors[hops.host].any(0)
    return 1 if len(np.unique(hops.trace[~probes])) == 1 and not others.any() else 2


def solve(evidence: Evidence, policy: Policy) -> Fleet:
    roster, limit = Roster(evidence, policy.reference), policy.threshold_ns
    times = column(evidence.witnesses, "cause_ns")
    epoch_ns = int(np.median(times)) // SECOND * SECOND if len(times) else 0
    hops = hops_of(evidence, roster, epoch_ns)
    by_arrival = column(evidence.witnesses, "cause_point")[hops.row] == Point.END
    needed = _traces_needed(hops, roster)
    hops = faults.without_misdated(hops, by_arrival) if needed > 1 else hops[~by_arrival]

    found = list(faults.of_tracers(hops, epoch_ns, limit))
    hops = hops[np.not_equal(*hops.host)]
    found += faults.of_links(faults.without(hops, found))
    # A faulty link makes sound hosts look erratic too, so links are set aside before any host is.
    for tries_left in (2, 1, 0):
        now = _attempt(faults.without(hops, found), roster, policy, epoch_ns, needed)
        direct = np.logical_or(*roster.steady[now.hops.host])
        more = faults.of_hosts(
            now.visits, now.placed, now.hops, now.ends, now.probed, direct, limit
        )
        if not (more and tries_left):
            break
        found += more
    series, ends = _series(now, roster, policy, needed)

    anchored = roster.numbers(evidence.anchors["host"])
    own = anchors.own_steps(evidence.anchors, anchored, epoch_ns, series)
    # What was measured before a clock's own last step says nothing of it now.
    void = np.full(roster.size, -np.inf)
    void[list(own)] = [max(step.after for step in steps) for steps in own.values()]
    believed = moves.believed(series)
    current = series.time > void[series.host] + TUNING.unseen_move_ns
    verdict = verdicts(series, believed & current, roster.size, limit)
    probes = ends[roster.steady[now.hops.host[::-1]]]
    verdict[overtaken(series, verdict, now.odd, probes, limit)] = -1
    rows = np.flatnonzero(current[ends].all(0) & roster.voters[now.hops.host].all(0))
    contested, visits = splits(series, now.hops, ends, rows, verdict, roster.voters, limit, needed)

    worst = moves.worst(series, believed, roster.size, limit, needed)
    if needed > 1:
        suspect = (worst >= 0) | np.isin(np.arange(roster.size), series.host[visits])
        found += faults.of_replies(faults.without(hops, found), suspect)
    seen, slews = moves.moves(series[believed], limit)
    steps = anchors.joined(own, seen, series)
    return Fleet(
        *(evidence, policy, roster, epoch_ns, series, now.hops, ends, now.odd, found),
        verdict=disputed(series, verdict, visits, limit),
        worst=worst,
        drift_ppm=moves.rates(series[believed], steps, slews, roster.size),
        steps=steps,
        slews=slews,
        spells=moves.spells(series, limit),
        splits=contested,
    )
