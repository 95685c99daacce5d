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
    extent,
    least,
    mixed,
    starts,
    varied,
)
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.bounds import Placed
from causaltrace_collector.analysis.offsets.hops import CAUSE, EFFECT, Hops, Visits, is_violated
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.replies import Clashes, credible, echoed, windows

FaultKind = Literal[
    # Of a link.
    "late_replies",
    "faulty_link",
    "stray_replies",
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


def covered(
    faults: Sequence[Fault], host: Ints, doubtful: Flags, arrived: tuple[Ints, Ints]
) -> Flags:
    """Which hops the faults cover. `arrived` is the earliest and the latest arrival of each."""
    found = np.zeros(len(doubtful), bool)
    suspects = np.flatnonzero(np.isin(host, [f.hosts[0] for f in faults]).any(0))
    host = host[:, suspects]
    for fault in faults:
        on = host == np.array(fault.hosts)[:, None]
        rows = suspects[on.all(0) if len(fault.hosts) == 2 else on.any(0)]
        meant = (arrived[1][rows] >= fault.since_ns) & (arrived[0][rows] <= fault.until_ns)
        meant &= doubtful[rows] | (not fault.kind.endswith("replies"))
        found[rows[meant]] = True
    return found


def without(hops: Hops, faults: Sequence[Fault]) -> Hops:
    return hops[~covered(faults, hops.host, hops.doubtful, (hops.arrived_ns,) * 2)]


def _named(kind: FaultKind, hosts: Ints, hops: Hops) -> Iterator[Fault]:
    """One fault for each distinct column of `hosts`, which has a column for each of the hops."""
    if not len(hops.row):
        return
    distinct, which = np.unique(hosts, axis=1, return_inverse=True)
    first, last = extent(which, hops.arrived_ns, len(distinct.T))
    for key, since, until in zip(distinct.T.tolist(), first, last, strict=True):
        margin = TUNING.horizon_ns
        yield Fault(kind, tuple(key), round(since) - margin, round(until) + margin)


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


def without_misdated(hops: Hops, by_arrival: Flags) -> Hops:
    """Without the arrivals from far in the future that prompt ones follow at once.

    No export is held up for so long, so those spans were misdated. Prompt arrivals say nothing
    else.
    """
    rows = np.flatnonzero(by_arrival)
    rows = rows[np.lexsort((hops.reading[EFFECT, rows], hops.link[rows]))]
    link, gap = hops.link[rows], hops.gap[rows]
    prompt = gap >= 0
    undone = [
        (np.roll(link, -ahead) == link) & np.append(prompt, [False] * 2)[ahead:][: len(rows)]
        for ahead in (1, 2)
    ]
    misdated = (gap < -TUNING.succession_ns) & np.any(undone, 0)
    idle = ~np.isin(link, link[~prompt & ~misdated])
    return hops[~np.isin(np.arange(len(by_arrival)), rows[misdated | idle])]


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
    clashes = Clashes(hops)
    erratic = [_erratic(clashes.pair, at, clashes.bounds + NOISE_NS / 4) for at in clashes.reading]
    late = hops[clashes.rows[np.all([*erratic, *clashes.late], 0)]]
    return _named("late_replies", late.host, late)


def borne_out(hops: Hops) -> Flags:
    """Whether other traces at either end bear each hop out, since any one trace may lie."""
    borne, rows = ~is_violated(hops), np.flatnonzero(is_violated(hops))
    violated, width = hops[rows], windows(hops)[rows]
    size, everything = -violated.gap, np.ones(len(rows), bool)
    for end, host in enumerate(violated.host):
        repeated = echoed(host, size, violated.trace, everything, 2)
        borne[rows] |= repeated & credible(violated, width, host, end, size)
    return borne


def of_replies(hops: Hops, suspect: Flags) -> Iterator[Fault]:
    """Links on which some stock replies are violations, but too few to tell what is to blame.

    `suspect` says which hosts are proven off, or in a split.
    """
    early = hops.doubtful & (hops.gap < 0)
    many = np.bincount(hops.host[:, early].ravel(), np.tile(hops.calls[early], 2), len(suspect))
    early &= ~(suspect | (many >= TUNING.erratic_turns))[hops.host].any(0)
    early &= np.isin(hops.link, hops.link[hops.doubtful & (hops.gap >= 0)])
    return _named("stray_replies", hops.host[:, early], hops[early])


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
    faulty = ~hops.doubtful & outranked
    found = [
        *_named("late_replies", hops.host[:, late], hops[late]),
        *_named("faulty_link", hops.host[:, faulty], hops[faulty]),
    ]
    if found:
        return found
    # Unless process ids tell two clocks apart, one peer must have met both.
    end, row = np.nonzero(erratic[ends])
    host, visit = hops.host[end, row], ends[end, row]
    pair = codes(mixed(host, hops.host[1 - end, row]))
    sides = np.where(end == [[CAUSE], [EFFECT]], hops.gap[row] + limit_ns / 4, np.inf)
    by_own, met = (_erratic(pair, hops.reading[by, row], sides) for by in (end, 1 - end))
    # A peer that was set back meets one clock at two offsets too, but both within the recording.
    met &= by_own | np.isin(host, visits.host[erratic & placed.excludes(visits.reading)])
    told_apart = varied(host, hops.run[end, row], host.max() + 1)[host] & ~in_one_run[visit]
    two = blamed[end, row] & (met | told_apart)
    one_process = in_one_run[visit] & (hops.run[end, row] % 2 == 1)
    misdating = hops[row[two & one_process]]
    two &= ~one_process
    return [
        *_named("faulty_link", misdating.host, misdating),
        *_named("several_clocks", host[None, two], hops[row[two]]),
    ]
