"""Hops that cannot be believed: odd spans, late deliveries, faulty tracers, two clocks in one name.

Each costs only its own evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    codes,
    greatest,
    least,
    mixed,
    starts,
)
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets import intervals, roots
from causaltrace_collector.analysis.offsets.bounds import Placed
from causaltrace_collector.analysis.offsets.hops import CAUSE, EFFECT, Hops, Visits, is_violated
from causaltrace_collector.analysis.offsets.model import TUNING

FaultKind = Literal[
    # Of a link.
    "late_replies",
    "faulty_link",
    # Of a host.
    "wrong_unit",
    "faulty_tracer",
    "several_clocks",
]


@dataclass(frozen=True)
class Fault:
    """It covers the hops that arrived from `since_ns` to `until_ns`."""

    kind: FaultKind
    # A link's cause and effect, or one host.
    hosts: tuple[int, ...]
    since_ns: int
    until_ns: int
    # Only hops with a smaller gap are covered.
    below: float = np.inf


def covered(
    faults: Sequence[Fault], host: Ints, doubtful: Flags, gap: Floats, arrived: tuple[Ints, Ints]
) -> Flags:
    """Which hops the faults cover. `arrived` is the earliest and the latest arrival of each."""
    found = np.zeros(len(gap), bool)
    suspects = np.flatnonzero(np.isin(host, [f.hosts[0] for f in faults]).any(0))
    host = host[:, suspects]
    for fault in faults:
        on = host == np.array(fault.hosts)[:, None]
        rows = suspects[on.all(0) if len(fault.hosts) == 2 else on.any(0)]
        meant = (arrived[1][rows] >= fault.since_ns) & (arrived[0][rows] <= fault.until_ns)
        meant &= (gap[rows] < fault.below) & (doubtful[rows] | (fault.kind != "late_replies"))
        found[rows[meant]] = True
    return found


def without(hops: Hops, faults: Sequence[Fault]) -> Hops:
    return hops[~covered(faults, hops.host, hops.doubtful, hops.gap, (hops.arrived_ns,) * 2)]


def _named(
    kind: FaultKind, hosts: Ints, hops: Hops, below: Floats | None = None
) -> Iterator[Fault]:
    """One fault for each distinct column of `hosts`, which has a column for each of the hops."""
    if not len(hops.row):
        return
    distinct, which = np.unique(hosts, axis=1, return_inverse=True)
    first, last = (pick(which, hops.arrived_ns, len(distinct.T)) for pick in (least, greatest))
    limits = greatest(which, np.full(len(which), np.inf) if below is None else below, len(first))
    for key, since, until, limit in zip(distinct.T.tolist(), first, last, limits, strict=True):
        margin = TUNING.horizon_ns
        yield Fault(kind, tuple(key), round(since) - margin, round(until) + margin, limit)


def _erratic(key: Ints, at: Floats, bounds: Floats) -> Flags:
    """Rows among others that go to and fro, as no one clock does. They may come in any order."""
    order = np.lexsort((at, key))
    order = order[intervals.known(bounds)[order]]
    jumps = intervals.jumps(key[order], at[order], bounds[:, order])
    moves, turns = np.flatnonzero(jumps), np.zeros(len(order), bool)
    turns[moves] = starts(np.sign(jumps[moves])) & ~starts(key[order][moves])
    found = np.zeros(len(key), bool)
    found[order] = intervals.sum_near(key[order], turns, 2 * TUNING.memory) >= TUNING.erratic_turns
    return found


def of_tracers(hops: Hops, epoch_ns: int, threshold_ns: int) -> Iterator[Fault]:
    # Times in microseconds, milliseconds or seconds, written where nanoseconds belong.
    times = hops.reading + epoch_ns
    for end in (CAUSE, EFFECT):
        ratio = times[1 - end] / np.maximum(times[end], 1)
        scaled = np.any([np.abs(ratio / unit - 1) < 1e-5 for unit in (1e3, 1e6, 1e9)], 0)
        yield from _named("wrong_unit", hops.host[[end]][:, scaled], hops[scaled])

    # A step back makes violations within a host too, but only of the requests then under way, and
    # those differ in size by as much as in time.
    local = hops[np.equal(*hops.host) & (hops.gap < -threshold_ns)]
    local = local[np.lexsort((local.reading[CAUSE], local.host[CAUSE]))]
    alike = np.diff(local.reading[CAUSE], prepend=0) > 4 * np.abs(np.diff(local.gap, prepend=0))
    alike &= ~starts(local.host[CAUSE]) & starts(local.trace)
    recurring = intervals.sum_near(local.host[CAUSE], alike, TUNING.memory) >= TUNING.erratic_turns
    in_one = np.equal(*local.run)
    for part, kind in ((in_one, "faulty_tracer"), (~in_one, "several_clocks")):
        found = local[recurring & part]
        yield from _named(kind, found.host[:1], found)  # type: ignore[arg-type]


def of_links(hops: Hops) -> Iterator[Fault]:
    """Links between two processes whose calls no one offset explains, by either's clock."""
    link, trip = roots.round_trips(hops)
    hops = hops[trip[link] < 0]
    lower = hops.host.argmin(0)
    ends = np.array([lower, 1 - lower]), np.arange(len(lower))
    pair = codes(mixed(*hops.host[ends], *hops.run[ends]))
    bounds = np.where(lower == [[EFFECT], [CAUSE]], hops.gap, np.inf)
    first, second = hops.reading[ends]
    erratic = np.all([_erratic(pair, at, bounds + NOISE_NS / 4) for at in (first, second)], 0)
    # The replies that are no violation are spared, unless even they contradict the requests.
    before, after = intervals.unknown(len(pair)), intervals.unknown(len(pair))
    order = np.lexsort((first, pair))
    series = pair[order], first[order], bounds[:, order], ~hops.doubtful[order]
    before[:, order], after[:, order] = intervals.carried(*series), intervals.carried_back(*series)
    refuted = intervals.apart(bounds, before) & intervals.apart(bounds, after)
    late = hops[erratic & hops.doubtful & refuted]
    yield from _named("late_replies", late.host, late, np.where(late.gap < 0, 0, np.inf))


def _in_line(hops: Hops, width: Floats, key: Ints, at: Floats) -> tuple[Flags, Flags]:
    """Whether the calls around each agree too well for chance, and whether most do not agree.

    A call puts the offset in a window as wide as its client's span. A wrong clock, steady or
    slewing, draws a line through all the windows. A relay's delays vary by about their own size,
    and scatter them.
    """
    order = np.lexsort((at, key))
    key, at, hops, width = key[order], at[order], hops[order], width[order]
    low, high = -hops.gap - NOISE_NS / 4, np.abs(width) - hops.gap + NOISE_NS / 4
    follows = ~starts(key) & starts(hops.trace)
    inner = follows & ~np.roll(starts(key), -1)
    elapsed = at - np.roll(at, 1)
    share = elapsed / np.maximum(np.roll(at, -1) - np.roll(at, 1), 1)
    line = [np.roll(side, 1) * (1 - share) + np.roll(side, -1) * share for side in (low, high)]
    on_line = inner & (line[0] <= high) & (low <= line[1])
    drift = TUNING.drift * np.abs(elapsed)
    level = follows & (np.roll(low, 1) <= high + drift) & (low - drift <= np.roll(high, 1))

    def surprise(window: Floats) -> Floats:
        return np.asarray(-np.log(np.minimum(3 * window / -hops.gap, 0.5)))

    # The calls that a witness stands for agree with it, if the tightest of them do.
    unseen = (hops.calls - 1) * (width >= 0)
    odds = (unseen + on_line) * surprise(high - low) + (level & ~inner) * surprise(
        high - low + drift
    )
    odds, good, bad = (
        intervals.sum_near(key, values, TUNING.memory)
        for values in (odds, on_line, inner & ~on_line)
    )
    straight, scattered = np.empty((2, len(key)), bool)
    straight[order] = (odds > -np.log(TUNING.by_chance)) & (good >= 2 * bad)
    scattered[order] = (bad >= TUNING.erratic_turns) & (bad > good)
    return straight, scattered


def _widths(hops: Hops, replies: Hops) -> Floats:
    """The window of each reply's call, by the tightest request near it. Negative if they clash."""
    requests = hops[np.isin(hops.link, replies.host[EFFECT] << 32 | replies.host[CAUSE])]
    link = codes(np.append(requests.link, replies.host[EFFECT] << 32 | replies.host[CAUSE]))
    theirs, mine = link[: len(requests.gap)], link[len(requests.gap) :]
    order = np.lexsort((requests.reading[CAUSE], theirs))
    at, gap = (
        np.append(requests.reading[CAUSE, order], np.inf),
        np.append(requests.gap[order], 1e30),
    )
    before, after = intervals.neighbours(theirs[order], at[:-1], mine, replies.reading[EFFECT])
    earlier = np.where(
        (before > 0) & (np.append(theirs[order], -1)[before - 1] == mine), before - 1, -1
    )
    near = np.array([earlier, after])
    close = np.abs(at[near] - replies.reading[EFFECT]) < SECOND
    return np.asarray(
        replies.gap + np.minimum(gap[before], np.where(close, gap[near], 1e30).min(0))
    )


def _echoed(hops: Hops, host: Ints, vouching: Flags, within: Floats) -> Flags:
    """Whether another trace has a violation at the same host, of a size `within` this factor."""
    size, found = np.log(-hops.gap), np.zeros(len(host), bool)
    rows = np.flatnonzero(vouching)[np.lexsort((size[vouching], host[vouching]))]
    for nearest in intervals.neighbours(host[rows], size[rows], host, size) if len(rows) else ():
        for step in range(-2, 3):
            other = rows[(nearest + step).clip(0, len(rows) - 1)]
            alike = (host[other] == host) & (np.abs(size[other] - size) < np.log(within))
            found |= alike & (hops.trace[other] != hops.trace)
    return found


def borne_out(hops: Hops) -> tuple[Flags, list[Fault]]:
    """For each end of each hop, whether that host's other traces bear it out; and faulty links.

    Any one trace may lie. A stock reply needs more: a firm violation like it, or calls in a line.
    """
    borne, rows = np.ones(hops.host.shape, bool), np.flatnonzero(is_violated(hops))
    violated = hops[rows]
    doubtful, replies = violated.doubtful, violated[violated.doubtful]
    width = _widths(hops, replies)
    straight, scattered = _in_line(replies, width, replies.link, replies.reading[EFFECT])
    # A reply's call says more closely what offset a firm violation has to show.
    within = np.full(len(rows), 2.0)
    within[doubtful] = np.minimum(1 + TUNING.alike + np.abs(width / replies.gap), 2)
    for end in (CAUSE, EFFECT):
        host = violated.host[end]
        firm = _echoed(violated, host, ~doubtful, within)
        in_line = _in_line(replies, width, replies.host[end], replies.reading[1 - end])[0]
        borne[end, rows] = firm | (~doubtful & _echoed(violated, host, doubtful, within))
        borne[end, rows[doubtful]] |= straight | in_line
    late = replies[scattered & ~borne[:, rows[doubtful]].any(0)]
    return borne, list(_named("late_replies", late.host, late, np.zeros(len(late.row))))


def of_hosts(
    visits: Visits,
    placed: Placed,
    hops: Hops,
    ends: Ints,
    probed: Flags,
    direct: Flags,
    limit_ns: int,
) -> list[Fault]:
    """Hosts whose measurements go to and fro. A link is blamed if one can be, else the name."""
    at, own = placed.at, placed.own + limit_ns / 4
    # A clock that moves is misplaced in time now and then, so its peers' times must show it too.
    by_peers = least(ends.ravel(), at[ends[::-1]].ravel(), len(at))
    erratic = _erratic(visits.host, at, own)
    rows = np.flatnonzero(np.isin(visits.host, visits.host[erratic]))
    erratic[rows] &= _erratic(visits.host[rows], by_peers[rows], own[:, rows])
    rows, blamed = np.flatnonzero(erratic), erratic[ends] & is_violated(hops)
    if not blamed.any():
        return []
    in_one_run = np.zeros(len(at), bool)
    runs = codes(mixed(visits.host[rows], visits.run[rows]))
    in_one_run[rows] = _erratic(runs, at[rows], own[:, rows])
    # Probes outrank hops, and one process has one clock.
    outranked = (blamed & probed[ends]).any(0) & ~direct
    late = (blamed & (in_one_run | probed)[ends]).any(0) & hops.doubtful
    faulty = ~hops.doubtful & (outranked | (blamed & in_one_run[ends] & (hops.run % 2 == 1)).any(0))
    found = [
        *_named("late_replies", hops.host[:, late], hops[late], np.zeros(late.sum())),
        *_named("faulty_link", hops.host[:, faulty], hops[faulty]),
    ]
    if found:
        return found
    # Where no process ids tell two clocks apart, one peer must have met both.
    end, row = np.nonzero(erratic[ends])
    pair = codes(mixed(hops.host[end, row], hops.host[1 - end, row]))
    sides = np.where(end == [[CAUSE], [EFFECT]], hops.gap[row] + limit_ns / 4, np.inf)
    two = blamed[end, row] & (
        _erratic(pair, hops.reading[1 - end, row], sides) | ~in_one_run[ends[end, row]]
    )
    return list(_named("several_clocks", hops.host[None, end[two], row[two]], hops[row[two]]))
