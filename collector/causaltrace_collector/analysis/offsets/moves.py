"""Steps, slews, rates and spells of skew, which are read off the finished series."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, first_by, greatest, starts
from causaltrace_collector.analysis.arrays import least as least_of
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND, SIDES
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.series import Series, recent


@dataclass(frozen=True)
class Step:
    """A jump of about `by`, and at least `least`, between two moments."""

    after: float
    before: float
    by: float
    least: float
    # Whether it was faster than any slew.
    sudden: bool
    seen_by: Literal["monotonic", "peers"]
    arrived_ns: int
    # The offset from its peers that it left, if they show it.
    left: float = np.nan

    def matches(self, other: "Step") -> bool:
        overlap = self.after - SECOND <= other.before and other.after <= self.before + SECOND
        return overlap and (self.by > 0) == (other.by > 0)


@dataclass(frozen=True)
class Slew:
    start: float
    end: float
    ppm: float


@dataclass(frozen=True)
class Spell:
    """The clock was beyond the threshold from `start` to `end`, and back by `mended`."""

    start: float
    end: float
    mended: float | None
    # The visit that proves it furthest off.
    worst: int


def is_sudden(size: Floats | float, elapsed: Floats | float) -> Flags:
    """`elapsed` may be on the clock that moved."""
    most = TUNING.fastest_slew * (np.abs(elapsed) + TUNING.visit_ns) + TUNING.unseen_move_ns
    return np.asarray(np.abs(size) > most)


def believed(series: Series) -> Flags:
    """False for a visit that lies beyond all its neighbours, since any one trace may lie."""
    arguments = series.host, series.root_time, series.bounds, intervals.known(series.bounds)
    around = np.array([intervals.carried(*arguments), intervals.carried_back(*arguments)])[:, ::-1]
    beyond = series.bounds + around < -TUNING.unseen_move_ns
    return ~np.asarray((beyond.any(0) & (beyond | np.isinf(around)).all(0)).any(0))


def _moves_of(one: Series, jumps: Floats, threshold_ns: int) -> tuple[list[Step], list[Slew]]:
    """Sorts one host's jumps into steps, and runs of small ones that make a slew."""
    time, offset = one.time, np.clip(np.nan_to_num(one.estimate), -one.bounds[0], one.bounds[1])
    steps: list[Step] = []
    runs: list[list[int]] = []

    def rate(a: int, b: int) -> float:
        return float((offset[b] - offset[a]) / max(time[b] - time[a], 1))

    for new in np.flatnonzero(jumps).tolist():
        way, side = np.sign(jumps[new]), BEHIND if jumps[new] > 0 else AHEAD
        # The jump is from the last visit that clearly contradicts this one.
        past = np.arange(max(new - 4 * TUNING.memory, 0), new)
        then = intervals.aged(one.bounds[1 - side, past], time[past], time[new])
        apart = np.maximum(-one.bounds[side, new] - then, 0)
        old = past[apart >= apart.max() / 2][-1]
        least = apart[old - past[0]]
        # Hops can mimic a small move, by a late delivery or a peer's own. And if the median changes
        # hands, a steady clock moves against it, but not against the root.
        level = TUNING.unseen_move_ns if one.closely_probed[new] else threshold_ns
        later, earlier = one.relative[side, new:][: TUNING.memory], one.relative[1 - side, past]
        real = later.min() + earlier.min() < -least / 2 if one.relative.any() else least > level
        told = steps and steps[-1].before > time[old] and steps[-1].by * way > 0
        if told or not (real and intervals.beyond(one.bounds[:, [old, new]], level).any()):
            continue
        # A slew goes on at about the same rate on at least one side.
        reach = time[new] - time[old]
        first, last = time.searchsorted([time[old] - reach, time[new] + reach]) - [1, 0]
        beside = max(way * rate(max(first, 0), old), way * rate(new, min(last, len(time) - 1)))
        rest = TUNING.recent_ns + 4 * reach
        sudden = bool(is_sudden(least, one.reading[new] - one.reading[old]))
        # Nor do hops show a step that is small beside the offset on both sides of it.
        small = 0 if one.closely_probed[new] else np.abs(offset[[old, new]]).min() * TUNING.alike
        if least > max(level / 2, small) and (sudden or 4 * beside < way * rate(old, new)):
            # The visits next to a step are the least well bounded.
            left, reached = np.median(offset[: old + 1][-5:]), np.median(offset[new:][:5])
            by = way * max(way * float(reached - left), least)
            seen = int(one.arrived_ns[new])
            steps.append(Step(time[old], time[new], by, way * least, sudden, "peers", seen))
        elif runs and jumps[runs[-1][-1]] * way > 0 and time[old] - time[runs[-1][-1]] < rest:
            runs[-1].append(new)
        else:
            runs.append([old, new])
    # The first and the last stretch of a slew may hold some time at rest.
    rates = (rate(run[1], run[-2]) if len(run) > 4 else rate(run[0], run[-1]) for run in runs)
    found = zip(runs, rates, strict=True)
    return steps, [Slew(time[run[0]], time[run[-1]], 1e6 * r) for run, r in found if len(run) > 2]


def moves(series: Series, threshold_ns: int) -> tuple[dict[int, list[Step]], dict[int, list[Slew]]]:
    """`series` has only the believed visits."""
    jumps = intervals.jumps(series.host, series.root_time, series.bounds)
    steps, slews = {}, {}
    for host in np.unique(series.host[jumps != 0]).tolist():
        rows = series.rows_of(host)
        steps[host], slews[host] = _moves_of(series[rows], jumps[rows], threshold_ns)
    return steps, slews


def rates(
    series: Series, steps: dict[int, list[Step]], slews: dict[int, list[Slew]], size: int
) -> Floats:
    """Each host's rate in ppm: that of a slew under way, or else its slope since it last moved."""
    settled = np.full(size, -np.inf)
    for host in steps:
        ends = [*(step.before for step in steps[host]), *(slew.end for slew in slews.get(host, ()))]
        settled[host] = max(ends, default=-np.inf)
    found, lately = _slopes(series, settled), recent(series, np.ones(len(series.host), bool), size)
    since = np.maximum(least_of(series.host[lately], series.time[lately], size), settled)
    for host, seen in slews.items():
        if seen and seen[-1].end >= since[host]:
            found[host] = seen[-1].ppm
    return found


def _slopes(series: Series, settled: Floats) -> Floats:
    """NaN unless the visits pin the slope down."""
    size = len(settled)
    among = np.isfinite(series.estimate + series.bounds.sum(0)) & (
        series.time >= settled[series.host]
    )
    latest = greatest(series.host[among], series.time[among], size)[series.host]
    part = series[recent(series, among, size) | among & (series.time > latest - TUNING.horizon_ns)]
    count = np.bincount(part.host, minlength=size)

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(part.host, values, size))

    with np.errstate(divide="ignore", invalid="ignore"):
        time, offset = (v - (total(v) / count)[part.host] for v in (part.time, part.estimate))
        spread = total(time * time)
        slope = total(time * offset) / spread
        scatter = total((offset - slope[part.host] * time) ** 2) / (count - 2)
        # Neighbouring visits share bounds, so the textbook error is taken three times over.
        error = 3 * np.sqrt(scatter / spread)
    sure = (count >= TUNING.recent_visits) & (error < np.maximum(5e-6, np.abs(slope) / 4))
    return np.where(sure, 1e6 * slope, np.nan)


def worst(series: Series, believed: Flags, size: int, threshold_ns: int, needed: int) -> Ints:
    """For each host, the visit that proves it furthest off, or -1 unless `needed` prove it off."""
    off, found = believed & intervals.beyond(series.bounds, 0), np.full(size, -1)
    off &= np.bincount(series.host[off], minlength=size)[series.host] >= needed
    shown = series.shows_itself() & intervals.beyond(series.bounds, threshold_ns)
    rows = first_by(series.host, np.flatnonzero(off), [~shown, np.minimum(*series.bounds)])
    found[series.host[rows]] = rows
    return found


def spells(series: Series, threshold_ns: int) -> dict[int, list[Spell]]:
    hosts = np.unique(series.host[intervals.beyond(series.bounds, threshold_ns)]).tolist()
    found = {host: _spells_of(series, series.rows_of(host), threshold_ns) for host in hosts}
    return {host: sorted(each, key=lambda spell: spell.start) for host, each in found.items()}


def _spells_of(series: Series, rows: Ints, threshold_ns: int) -> Iterator[Spell]:
    for side in SIDES:
        off = series.bounds[side, rows] < -threshold_ns
        places = np.flatnonzero(off | (series.bounds[1 - side, rows] <= threshold_ns))
        # One trace does not end a spell.
        lone = starts(off[places]) & starts(off[places][::-1])[::-1] & (places != places[:1])
        places = places[off[places] | ~lone]
        runs = np.split(places, np.flatnonzero(starts(off[places]))[1:]) if off.any() else []
        for number, run in enumerate(runs):
            if not off[run[0]]:
                continue
            # Thinning leaves old hops without bounds, but keeps the first violation of each size.
            lead = rows[runs[number - 1][-1] + 1 if number else 0 : run[0]]
            size = min(series.bounds[side, rows[run[0]]] / 2, -threshold_ns)
            first = np.append(lead[series.least_gap[side, lead] < size], rows[run[0]])[0]
            mended = series.time[rows[runs[number + 1][0]]] if number + 1 < len(runs) else None
            furthest = rows[run[series.bounds[side, rows[run]].argmin()]]
            yield Spell(series.time[first], series.time[rows[run[-1]]], mended, int(furthest))
