"""Contradictions beyond the threshold for which no host can be named."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    codes,
    first_by,
    places,
    starts,
)
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.hops import CAUSE, EFFECT, Hops
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND, SIDES
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.replies import credible, windows
from causaltrace_collector.analysis.offsets.series import Series, traces_after


@dataclass(frozen=True)
class Split:
    ahead: frozenset[int]
    behind: frozenset[int]
    # The two visits that show it, and the least by which the first is ahead of the second.
    visits: tuple[int, int]
    low: float
    # The hop between them, unless probes show it.
    hop: int | None


def _by_hops(
    series: Series, hops: Hops, ends: Ints, verdict: Ints, threshold_ns: int, needed: int
) -> Iterator[Split]:
    """Links whose latest hops are violations that no proven offset explains."""
    link, bounds = hops.link, np.append(series.bounds, intervals.unknown(1), 1)
    order = np.lexsort((series.root_time[ends].min(0), link))
    rows = order[places(starts(link[order][::-1]))[::-1] < TUNING.recent_visits]
    rows = rows[hops.gap[rows] < -threshold_ns]
    if needed > 1 and hops.doubtful[rows].any():
        # Here no other link's violation can speak for a stock reply: it may be that link's fault.
        violated = np.flatnonzero(hops.gap < -threshold_ns)
        sure = credible(
            hops[violated],
            windows(hops)[violated],
            codes(link[violated]),
            CAUSE,
            -hops.gap[violated],
        )
        rows = rows[np.isin(rows, violated[sure])]
    visit, host = ends[:, rows], hops.host[:, rows]
    sides, now = np.array(SIDES)[:, None], verdict[host]
    named = (np.minimum(bounds[sides, visit], bounds[sides, now]) < -threshold_ns).any(0)
    # Two clocks can differ by more than the threshold though neither is beyond it.
    cleared = intervals.within(bounds[:, now], threshold_ns) & (now >= visit)
    within = intervals.within(bounds[:, visit], threshold_ns)
    settled = (cleared | within).all(0) & np.equal(*series.group[visit])
    rows = rows[~named & ~settled & ~series.closely_probed[visit].all(0)]
    which = codes(link[rows])
    enough = np.bincount(which, starts(link[rows], hops.trace[rows]))[which] >= needed
    for row in rows[enough & starts(link[rows][::-1])[::-1]].tolist():
        ahead, behind = (frozenset([host]) for host in hops.host[:, row].tolist())
        yield Split(ahead, behind, (ends[CAUSE, row], ends[EFFECT, row]), -hops.gap[row], row)


def _by_probes(series: Series, rows: Ints, standing: Floats, threshold_ns: int) -> Iterator[Split]:
    """The two probed hosts of each group that are furthest apart."""
    rows = rows[series.probed[rows]]
    firsts = (first_by(series.group, rows, [standing[side]]) for side in SIDES)
    for ahead, behind in zip(*(sorted(f, key=series.group.item) for f in firsts), strict=True):
        if (low := -standing[BEHIND, ahead] - standing[AHEAD, behind]) > threshold_ns:
            sides = (frozenset([int(series.host[row])]) for row in (ahead, behind))
            yield Split(next(sides), next(sides), (ahead, behind), low, None)


def splits(
    series: Series,
    hops: Hops,
    ends: Ints,
    usable: Ints,
    verdict: Ints,
    voters: Flags,
    threshold_ns: int,
    needed: int,
) -> tuple[list[Split], list[int]]:
    """The splits, the widest first, and every visit that has a part in one.

    `usable` are the rows of the hops that may show one, and `verdict` is each host's visit.
    """
    # Where each undecided host stands against the root, by the looser of its last two traces.
    decided = intervals.within(series.bounds, threshold_ns)
    decided = np.append(decided | intervals.beyond(series.bounds, threshold_ns), False)
    bounded = intervals.known(series.relative)
    before = intervals.carried(series.host, series.root_time, series.relative, bounded)
    standing = np.maximum(series.relative, before)
    standing[:, ~series.relative.any(0)] = 0
    rows = np.flatnonzero(bounded & (traces_after(series, bounded) == 0) & voters[series.host])
    fresh = series.arrived_ns > series.arrived_ns.max(initial=0) - TUNING.horizon_ns
    rows = rows[~decided[verdict[series.host[rows]]] & fresh[rows]]

    between = usable[fresh[ends[:, usable]].any(0)]
    seeds = [*_by_probes(series, rows, standing, threshold_ns)]
    for seed in _by_hops(series, hops[between], ends[:, between], verdict, threshold_ns, needed):
        seeds.append(Split(seed.ahead, seed.behind, seed.visits, seed.low, int(between[seed.hop])))

    found: list[Split] = []
    for seed in sorted(seeds, key=lambda seed: -seed.low):
        first, second = seed.visits
        # Only a tie is between sides. Otherwise the two hosts are all that is in question.
        tie = np.isfinite(pair := series.seeming[:, [first, second]]).all() and (pair >= 0).all()
        others = rows[tie & (series.group[rows] == series.group[first])]
        above = standing[BEHIND, others] + series.relative[AHEAD, second] < -threshold_ns
        below = standing[AHEAD, others] + series.relative[BEHIND, first] < -threshold_ns
        ahead = seed.ahead.union(series.host[others[above & ~below]].tolist()) - seed.behind
        behind = seed.behind.union(series.host[others[below & ~above]].tolist()) - seed.ahead
        for number, old in enumerate(found):
            if ahead & old.ahead or behind & old.behind:
                sides = old.ahead | ahead - old.behind, old.behind | behind - old.ahead
                found[number] = Split(*sides, old.visits, old.low, old.hop)
                break
        else:
            found.append(Split(ahead, behind, seed.visits, seed.low, seed.hop))
    return found, [visit for seed in seeds for visit in seed.visits]


def disputed(series: Series, verdict: Ints, visits: list[int], threshold_ns: int) -> Ints:
    """The verdicts, but a host whose last word is a contradiction is not "ok" for its past."""
    verdict, ok = verdict.copy(), intervals.within(series.bounds, threshold_ns)
    last_ok = series.latest(np.flatnonzero(ok), len(verdict))
    for row in sorted(visits, reverse=True):
        host = series.host[row]
        if row > last_ok[host] and (verdict[host] < 0 or ok[verdict[host]]):
            verdict[host] = row
    return verdict
