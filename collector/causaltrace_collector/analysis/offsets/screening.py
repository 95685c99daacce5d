"""Decides which witnesses can be believed together.

Bounds that cannot all hold have three explanations, told apart here by what the neighbouring
witnesses say. An odd span stands alone, and is set aside. A step divides time, so evidence from
before it is cut off from evidence after. Two clocks under one name contradict each other again
and again, and that host is left out.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from causaltrace_collector.analysis.arrays import Array, Flags, Floats, Ints, starts
from causaltrace_collector.analysis.evidence.cells import DRIFT, SECOND
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets.steps import Jump

# By this age, drift has made a bound wider than any useful threshold.
LOOK_BACK_NS = 300 * SECOND
_NEIGHBOURS = 6
# A bound that falls by less is taken for a quicker hop, unless it contradicts another.
DROP_NS = 8e6


@dataclass(frozen=True)
class Witnesses:
    """Each says: at time `at`, the effect's clock was at most `bound` ahead of the cause's."""

    # Of the witness in the evidence table.
    row: Ints
    cause: Ints
    effect: Ints
    at: Floats
    bound: Floats
    # The likely value of the bound, by softer evidence.
    soft: Floats
    trace: Array
    cause_run: Array
    effect_run: Array
    doubtful: Flags

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Ints | Flags) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in dataclasses.fields(self)))

    @property
    def link(self) -> Ints:
        return self.cause << 32 | self.effect


@dataclass(frozen=True)
class Screened:
    # Those believed, sorted by link and time.
    witnesses: Witnesses
    # For each: the hosts at its ends that stood for several clocks then.
    cause_mixed: Flags
    effect_mixed: Flags
    # For each: no other trace crossed its link about then.
    lone: Flags
    # Evidence on `cut_host` from before `cut_at` says nothing of the time after.
    cut_host: Ints
    cut_at: Floats
    odd: Witnesses


def _near(w: Witnesses, key: Ints, reach: int = _NEIGHBOURS) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Pairs of earlier and later witnesses that share a key, and the drift allowed between them."""
    order = np.lexsort((w.at, key))
    at, key = w.at[order], key[order]
    for distance in range(1, reach + 1):
        apart = at[distance:] - at[:-distance]
        close = np.flatnonzero((key[distance:] == key[:-distance]) & (apart < LOOK_BACK_NS))
        yield order[close], order[close + distance], 2 * DRIFT * apart[close]


def _closest(w: Witnesses) -> Floats:
    """The tightest bound that another trace gives nearby on the same link."""
    closest = np.full(len(w), np.inf)
    for earlier, later, drift in _near(w, w.link):
        drift[w.trace[earlier] == w.trace[later]] = -np.inf
        closest[earlier] = np.minimum(closest[earlier], w.bound[later] - drift)
        closest[later] = np.minimum(closest[later], w.bound[earlier] - drift)
    return closest


def _echoes(w: Witnesses) -> tuple[Ints, Ints]:
    """Earlier and later violations of about one size on one host, from different traces."""
    rows = np.flatnonzero(w.bound < 0)
    violated, found = w[rows], []
    for host in (violated.cause, violated.effect):
        for earlier, later, drift in _near(violated, host):
            first, second = violated.bound[earlier], violated.bound[later]
            alike = np.abs(first - second) <= NOISE_NS + drift - 0.02 * first
            alike &= violated.trace[earlier] != violated.trace[later]
            found.append((rows[earlier[alike]], rows[later[alike]]))
    return np.concatenate([e for e, _ in found]), np.concatenate([later for _, later in found])


def _echoed(w: Witnesses) -> Flags:
    return np.isin(np.arange(len(w)), _echoes(w))


def _onsets(w: Witnesses) -> tuple[Ints, Floats]:
    """Violations on a link with no past, of a size that neither host had shown before.

    With each, how far back the hosts' other evidence still counts. A newcomer with a wrong clock
    is likelier than a step, unless a long silence came first or other links then show the same.
    """
    earlier, later = _echoes(w)
    new = (starts(w.link) | (np.diff(w.at, prepend=0) > LOOK_BACK_NS)) & (w.bound < -DROP_NS)
    new[later] = False
    rows = np.flatnonzero(new)
    spreading = np.isin(w.link[rows], w.link[earlier[w.link[earlier] != w.link[later]]])
    return rows, np.where(spreading, 2.0, 60.0) * SECOND


def _in_one_trace(w: Witnesses, size: int) -> Flags:
    """For each host, whether all its witnesses come from a single trace."""
    hosts, traces = np.concatenate([w.cause, w.effect]), np.tile(w.trace, 2)
    some = np.zeros(size, traces.dtype)
    some[hosts] = traces
    return np.asarray(np.bincount(hosts, traces != some[hosts], size) == 0)


def _odd(w: Witnesses, size: int) -> tuple[Flags, Flags]:
    """Which witnesses nothing else bears out, and which have nothing to be compared with."""
    closest, echoed = _closest(w), _echoed(w)
    lone, violated = np.isinf(closest), w.bound < 0
    # One trace is not odd if it is all that there is on both hosts, and a wrong clock explains it.
    sole = _in_one_trace(w, size)
    unsupported = violated & (w.doubtful | ~(sole[w.cause] & sole[w.effect]))
    odd = np.where(lone, unsupported, w.bound < closest - NOISE_NS) & ~echoed
    # A large lie bears out a smaller one beside it, so look again without the first.
    for _ in range(2):
        rest = np.flatnonzero(~odd & np.isin(w.link, w.link[odd & violated]))
        closest = _closest(w[rest])
        odd[rest] = violated[rest] & ~echoed[rest] & (2 * closest > w.bound[rest] + NOISE_NS)
    return odd, lone


def _drops(w: Witnesses) -> Ints:
    """Witnesses at which a link's bound fell by more than it had been varying."""
    low, high = np.full(len(w), np.inf), np.full(len(w), -np.inf)
    first = w.bound < 0
    for earlier, later, drift in _near(w, w.link):
        first[later] &= w.bound[earlier] > -DROP_NS
        low[later] = np.minimum(low[later], w.bound[earlier] - drift)
        high[later] = np.maximum(high[later], w.bound[earlier] - drift)
    later = np.flatnonzero(np.isfinite(low))
    # A first violation needs no such margin: it is about to accuse someone.
    margin = np.where(first[later], 0, high[later] - low[later])
    return np.asarray(later[w.bound[later] < low[later] - DROP_NS - margin])


def _contradictions(w: Witnesses, pair: Ints) -> tuple[Ints, Ints]:
    """Earlier and later witnesses, each way between two hosts, that cannot both hold."""
    found = []
    for earlier, later, drift in _near(w, pair, 2 * _NEIGHBOURS):
        clash = w.bound[earlier] + w.bound[later] + drift < 0
        clash &= (w.cause[earlier] == w.effect[later]) & (w.cause[earlier] != w.effect[earlier])
        found.append((earlier[clash], later[clash]))
    return np.concatenate([e for e, _ in found]), np.concatenate([later for _, later in found])


def _blame(w: Witnesses, pair: Ints, earlier: Ints, later: Ints, size: int) -> tuple[Flags, Flags]:
    """For each contradiction, whether several clocks answer to the earlier's cause, or effect."""
    one, other, pairs = w.cause[earlier], w.effect[earlier], pair[earlier]
    one_varies = w.cause_run[earlier] != w.effect_run[later]
    other_varies = w.effect_run[earlier] != w.cause_run[later]
    # A step contradicts only what came before it, and sets even one pair of runs against itself.
    both_ways = np.intersect1d(earlier, later)
    witnesses = np.bincount(pair)
    enough = np.clip(witnesses // 4, 2, 9)
    recurring = (np.bincount(pair[both_ways], minlength=len(witnesses)) >= enough)[pairs]
    recurring &= np.isin(earlier, both_ways) | np.isin(later, both_ways)
    by_run = (one_varies != other_varies) & ~np.isin(pairs, pairs[~one_varies & ~other_varies])

    # Otherwise the likelier culprit is the host that gets on with fewer of its peers.
    peers = np.unique(pair, return_index=True)[1]
    ends = np.concatenate([w.cause[peers], w.effect[peers]])
    quarrels = np.bincount(ends, np.tile(np.isin(pair[peers], pairs[recurring]), 2), size)
    suspicion = quarrels / np.maximum(np.bincount(ends, minlength=size), 1) + quarrels * 1e-6
    return (
        np.where(by_run, one_varies, recurring & (suspicion[one] >= suspicion[other])),
        np.where(by_run, other_varies, recurring & (suspicion[other] >= suspicion[one])),
    )


def _cuts(
    w: Witnesses, pair: Ints, earlier: Ints, later: Ints, mixed: Flags
) -> tuple[Ints, Ints, Floats]:
    """Hosts that may have stepped, the peer that suggests it, and when."""
    # The first witness that contradicts the past, and the last of that past.
    stepped = np.flatnonzero(~(mixed[earlier] | mixed[later]))
    last = np.full(len(w), -1)
    for row in stepped[np.argsort(w.at[earlier[stepped]])].tolist():
        last[later[row]] = earlier[row]
    after = np.flatnonzero(last >= 0)
    after = after[np.argsort(w.at[after], kind="stable")]
    after = after[np.unique(last[after], return_index=True)[1]]
    clean = ~np.isin(pair, pair[mixed])
    drops, (onsets, grace) = _drops(w), _onsets(w)
    drops, onsets, grace = drops[clean[drops]], onsets[clean[onsets]], grace[clean[onsets]]
    before, after = np.append(last[after], drops - 1), np.append(after, drops)
    # Either end may have stepped, at any time between the two.
    rows = np.concatenate([after, after, onsets])
    times = [np.nextafter(w.at[before], np.inf), w.at[after], w.at[onsets] - grace]
    cause, effect = w.cause[rows], w.effect[rows]
    return np.append(cause, effect), np.append(effect, cause), np.tile(np.concatenate(times), 2)


def screen(w: Witnesses, guests: Flags, steps: dict[int, list[Jump]]) -> Screened:
    """Guests are measured against the fleet, but nothing that they do counts against a peer."""
    size = len(guests)
    w = w[np.lexsort((w.trace, w.bound, w.at, w.link))]
    is_odd, lone = _odd(w, size)
    odd = w[is_odd & (w.bound < 0)]
    # A span that lies in one direction is loose in the other, and may be years out of place.
    believed = ~is_odd & ~(np.isin(w.trace, odd.trace) & ~_echoed(w) & (w.bound > NOISE_NS))
    w, lone = w[believed], lone[believed]

    ends = np.minimum(w.cause, w.effect) << 32 | np.maximum(w.cause, w.effect)
    pair = np.unique(ends, return_inverse=True)[1]
    earlier, later = _contradictions(w, pair)
    one, other = _blame(w, pair, earlier, later, size)
    # Two processes of one host that contradict each other need no third to show it.
    cause_mixed = (w.cause == w.effect) & (w.bound < -NOISE_NS)
    effect_mixed = cause_mixed.copy()
    cause_mixed[earlier[one]] = effect_mixed[later[one]] = True
    effect_mixed[earlier[other]] = cause_mixed[later[other]] = True

    hosts, peers, times = _cuts(w, pair, earlier, later, cause_mixed | effect_mixed)
    counts = (guests[hosts] | ~guests[peers]) & (hosts != peers)
    own = [
        (host, at)
        for host, jumps in steps.items()
        for jump in jumps
        for at in (np.nextafter(jump.after, np.inf), jump.before)
    ]
    hosts = np.append(hosts[counts], np.array([host for host, _ in own], np.int64))
    times = np.append(times[counts], [at for _, at in own])
    return Screened(w, cause_mixed, effect_mixed, lone, hosts, times, odd)
