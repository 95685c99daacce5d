"""Puts every witness on one time axis, although each clock that timed it is in doubt.

The axis only has to be roughly fleet time: an error of a second costs 0.4 ms of drift allowance.
Each host gets a usual offset. A witness that contradicts those shows that one of its two clocks
had strayed, and is timed by the other.
"""

from typing import NamedTuple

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
from causaltrace_collector.analysis.offsets.usual import ROUGH_NS, usual_offsets

_AROUND = np.arange(-3, 3)


class _Readings:
    """Values at moments on hosts, to be looked up by host and nearness in time."""

    def __init__(self, hosts: Ints, at: Floats, values: Floats) -> None:
        # Complex numbers sort by their real part first. One more row stands for "none".
        keys = np.append(hosts + 1j * at, np.inf)
        order = np.argsort(keys)
        self._keys, self._values = keys[order], np.append(values, 0)[order]

    def around(self, hosts: Ints, at: Floats, steps: Ints) -> tuple[Floats, Floats]:
        """Rows of distances and of values. Step -1 is the last before, and 0 the next."""
        rows = self._keys.searchsorted(hosts + 1j * at)[:, None] + steps
        found = self._keys.take(rows, mode="wrap")
        distance = np.where(found.real == hosts[:, None], np.abs(found.imag - at[:, None]), np.inf)
        return distance, self._values.take(rows, mode="wrap")


def _episodes(link: Ints, gap: Floats, at: Floats) -> Ints:
    """Numbers the unbroken runs of witnesses that show one link off by one amount."""
    order = np.lexsort((gap, link))
    level, episode = np.empty(len(link), np.int64), np.empty(len(link), np.int64)
    level[order] = np.cumsum(starts(link[order]) | (np.diff(gap[order], prepend=0) > ROUGH_NS))
    order = np.lexsort((at, level))
    level, pause = level[order], np.diff(at[order], prepend=0)
    opens = starts(level)
    pace = middle(level[~opens], pause[~opens], len(link) + 1, upper=True)[level]
    episode[order] = np.cumsum(opens | (pause > 8 * pace + 10 * SECOND))
    return episode


def _pair_key(one: Ints, other: Ints) -> Ints:
    """A number for two hosts together, which is no host's own."""
    return np.asarray((np.minimum(one, other) + 1) << 24 | np.maximum(one, other))


class _Case(NamedTuple):
    """For each witness, how its episode looks if one end is the stray and the other times it."""

    # How far it then lies from the pair's ordinary witnesses. It should continue them.
    far: Floats
    # How often it then lies among ordinary witnesses of the stray. It should fill a hole.
    crowded: Ints
    # How often the stray is off by the same amount with another peer.
    echoed: Ints
    # How often the steady end goes on agreeing with another peer.
    busy: Ints


def _cause_strayed(
    cause: Ints, effect: Ints, cause_at: Floats, effect_at: Floats, usual: _Readings, rank: Ints
) -> Flags:
    """For witnesses that contradict the usual offsets, whether the cause's clock is the stray."""
    gap, pair = effect_at - cause_at, _pair_key(cause, effect)
    episode = _episodes(cause << 32 | effect, gap, cause_at)
    size, amounts = episode.max(initial=0) + 1, np.append(-gap, gap)
    suspects = _Readings(
        np.append(cause, effect), np.append(cause_at, effect_at), np.arange(2.0 * len(gap))
    )

    def case(stray: Ints, stray_at: Floats, steady: Ints, at: Floats) -> _Case:
        of_pair, of_steady, of_stray = (
            usual.around(key, at, np.array([-1, 0]))[0] for key in (pair, steady, stray)
        )
        never = np.isinf(of_pair).all(axis=1, keepdims=True)
        nearest = np.where(never, np.minimum(of_steady, of_stray), of_pair).min(axis=1)
        rest = greatest(episode, at, size)[episode] - at - ROUGH_NS
        distance, found = suspects.around(stray, stray_at, _AROUND)
        rows = found.astype(int)
        alike = np.abs(amounts[rows] - (stray_at - at)[:, None]) < ROUGH_NS
        alike &= (distance < 5 * SECOND) & (np.tile(pair, 2)[rows] != pair[:, None])
        counted = (
            (of_stray.max(axis=1) < 1.5 * SECOND) | (of_pair[:, 1] < rest),
            alike.any(axis=1),
            of_steady[:, 1] < rest + 1.5 * SECOND,
        )
        counts = (np.bincount(episode[signs], minlength=size)[episode] for signs in counted)
        return _Case(least(episode, nearest, size)[episode], *counts)

    def beats(one: _Case, other: _Case) -> list[Flags]:
        """The surest sign first."""
        lasting = np.bincount(episode)[episode] >= 6
        return [
            other.far > 10 * one.far + 60 * SECOND,
            other.crowded >= one.crowded + 2,
            lasting & (one.far < 1.5 * SECOND) & (other.far > 10 * SECOND),
            one.echoed > other.echoed,
            one.busy >= other.busy + 2,
            other.far > 10 * one.far + 2 * SECOND,
        ]

    by_cause = case(cause, cause_at, effect, effect_at)
    by_effect = case(effect, effect_at, cause, cause_at)
    wins, losses = beats(by_cause, by_effect), beats(by_effect, by_cause)
    return np.select(list(np.logical_or(wins, losses)), wins, rank[cause] > rank[effect])


def _by_strayings(
    cause: Ints, effect: Ints, cause_at: Floats, effect_at: Floats, strayings: _Readings
) -> Floats:
    """Times witnesses by whichever known strayings of their two clocks make their delay least."""

    def options(hosts: Ints, at: Floats) -> Floats:
        distance, by = strayings.around(hosts, at, _AROUND)
        return np.column_stack([np.zeros(len(at)), np.where(distance < 5 * SECOND, by, 0)])

    sent, received = options(cause, cause_at), options(effect, effect_at)
    at, best = cause_at.copy(), np.full(len(cause), np.inf)
    for one in sent.T:
        delay = (effect_at - cause_at + one)[:, None] - received
        # Two clocks that strayed together look ordinary, so that reading goes first.
        together = (one != 0)[:, None] & (received != 0)
        cost = np.where(delay < -ROUGH_NS, np.inf, np.maximum(delay, ROUGH_NS) - together)
        better = cost.min(axis=1) < best
        at[better], best[better] = (cause_at - one)[better], cost.min(axis=1)[better]
    return at


def _suspicion(cause: Ints, effect: Ints, off: Ints, size: int) -> Ints:
    """Ranks the hosts by how many of their pairs are off. The collector's clock is trusted."""
    pair = _pair_key(cause, effect)
    pairs, first = np.unique(pair, return_index=True)
    ends = np.append(cause[first], effect[first])
    troubled = np.bincount(ends, np.tile(np.isin(pairs, pair[off]), 2), size)
    troubled[-1] = 0
    return np.argsort(np.lexsort((troubled, troubled / np.bincount(ends, minlength=size).clip(1))))


def place(
    cause: Ints, effect: Ints, cause_at: Floats, effect_at: Floats, voters: Flags, devices: Flags
) -> Floats:
    """Each witness's time. The collector's clock is the last host."""
    within, pair = cause == effect, _pair_key(cause, effect)
    offset, known = usual_offsets(cause, effect, effect_at - cause_at, voters)
    cause_at, effect_at = cause_at - offset[cause], effect_at - offset[effect]

    gap, at = effect_at - cause_at, cause_at.copy()
    plain = (np.abs(gap) <= 4 * ROUGH_NS) & ~within
    keys = np.concatenate([cause[plain], effect[plain], pair[plain]])
    usual = _Readings(keys, np.tile(at[plain], 3), np.zeros(len(keys)))
    with_device = devices[cause] | devices[effect]
    off = np.flatnonzero((gap < -ROUGH_NS) & ~within & ~with_device)
    strayed, unknown = known[off] == cause[off], known[off] < 0
    rows = off[unknown]
    rank = _suspicion(cause, effect, rows, len(voters))
    ends = cause[rows], effect[rows], cause_at[rows], effect_at[rows]
    strayed[unknown] = _cause_strayed(*ends, usual, rank)
    strays = np.where(strayed, cause[off], effect[off])
    strayings = _Readings(
        strays,
        np.where(strayed, cause_at[off], effect_at[off]),
        np.where(strayed, -gap[off], gap[off]),
    )
    doubted = np.flatnonzero(np.isin(cause, strays))
    at[doubted] = _by_strayings(
        cause[doubted], effect[doubted], cause_at[doubted], effect_at[doubted], strayings
    )
    at[devices[cause]] = effect_at[devices[cause]]

    # Of two readings under one host's name, the one nearer to what its peers saw.
    rows = np.flatnonzero(within & (np.abs(gap) > ROUGH_NS))
    by_cause, by_effect = (
        usual.around(cause[rows], times[rows], _AROUND)[0].min(axis=1) for times in (at, effect_at)
    )
    at[rows] = np.where(by_effect < by_cause, effect_at[rows], at[rows])
    return at
