"""Intervals on offsets, and how they are carried through time.

An array of intervals has two rows: how far each clock can be `BEHIND`, and how far `AHEAD`. Both
are upper bounds, so one line of code serves both sides. Infinity means unknown, and a negative
number proves that the clock is off the other way.

A series is sorted by a key, such as the host, and then by time.
"""

import numpy as np

from causaltrace_collector.analysis.arrays import Array, Flags, Floats, Ints, places, starts
from causaltrace_collector.analysis.offsets.model import TUNING

BEHIND, AHEAD = SIDES = 0, 1


def unknown(size: int) -> Floats:
    return np.full((2, size), np.inf)


def known(bounds: Floats) -> Flags:
    """Whether either side is bounded."""
    return np.asarray(np.minimum(*bounds) < np.inf)


def within(bounds: Floats, limit: float) -> Flags:
    return np.asarray(np.maximum(*bounds) <= limit)


def beyond(bounds: Floats, limit: float) -> Flags:
    """Whether the whole interval lies further from zero than the limit."""
    return np.asarray(np.minimum(*bounds) < -limit)


def apart(a: Floats, b: Floats) -> Flags:
    return np.asarray((a[BEHIND] + b[AHEAD] < 0) | (a[AHEAD] + b[BEHIND] < 0))


def aged(bounds: Floats, then: Floats, now: Floats) -> Floats:
    return np.asarray(bounds + TUNING.drift * np.abs(now - then))


def shown_by_both(before: Floats, after: Floats) -> Floats:
    """What holds between two measurements, even if the clock moved between them."""
    loose, tight = np.maximum(before, after), np.minimum(before, after)
    return np.where((loose < tight + TUNING.unseen_move_ns) & ~apart(before, after), tight, loose)


def shown_by_either(before: Floats, after: Floats) -> Floats:
    """What holds between two measurements, if the clock moved only where they contradict."""
    return np.where(apart(before, after), np.maximum(before, after), np.minimum(before, after))


def accumulated(key: Ints, at: Floats, bounds: Floats) -> Floats:
    """Each interval of a series, narrowed by those before it as far back as they agree with it."""
    bounds, unbroken, reach = bounds.copy(), np.ones(len(key), bool), 1
    # Each pass doubles how far back an interval has looked.
    while reach < min(TUNING.memory, len(key)):
        older, newer = aged(bounds[:, :-reach], at[:-reach], at[reach:]), bounds[:, reach:]
        joins = unbroken[reach:] & (key[reach:] == key[:-reach]) & ~apart(older, newer)
        np.minimum(older, newer, out=newer, where=joins)
        unbroken[reach:] = joins & unbroken[:-reach]
        reach *= 2
    return bounds


def carried(key: Ints, at: Floats, bounds: Floats, measured: Flags) -> Floats:
    """For each row of a series, what the measured rows before it say."""
    rows = np.flatnonzero(measured)
    if not len(rows):
        return unknown(len(key))
    so_far = accumulated(key[rows], at[rows], bounds.take(rows, 1))
    last = np.cumsum(measured) - measured - 1
    source = rows[last]
    age = np.where((last >= 0) & (key[source] == key), np.abs(at - at[source]), np.inf)
    return np.asarray(so_far.take(last, 1) + TUNING.drift * age)


def carried_back(key: Ints, at: Floats, bounds: Floats, measured: Flags) -> Floats:
    """For each row of a series, what the measured rows after it say."""
    return carried(key[::-1], at[::-1], bounds[:, ::-1], measured[::-1])[:, ::-1]


def jumps(key: Ints, at: Floats, bounds: Floats) -> Floats:
    """The least that each row of a series lies above those before it; negative for below."""
    before = carried(key, at, bounds, known(bounds))
    rise, fall = -bounds[BEHIND] - before[AHEAD], -bounds[AHEAD] - before[BEHIND]
    return np.asarray(np.maximum(rise, 0) - np.maximum(fall, 0))


def neighbours(key: Ints, at: Floats, asked_key: Ints, asked_at: Floats) -> tuple[Ints, Ints]:
    """The rows of a series that are just before and just after each moment, or -1."""
    after = np.searchsorted(key + 1j * at, asked_key + 1j * asked_at)
    keys = np.append(key, -1)
    before, after = (np.where(keys[row] == asked_key, row, -1) for row in (after - 1, after))
    return before, after


def time_to(key: Ints, at: Floats, others: Ints, rows: Ints) -> Floats:
    """How long it is from each of these rows to the nearest of the others that has its key."""
    others = others[np.lexsort((at[others], key[others]))]
    around = neighbours(key[others], at[others], key[rows], at[rows])
    return np.asarray(np.abs(np.append(at[others], np.inf)[[*around]] - at[rows]).min(0))


class Timeline:
    """A series that can be read at any moment, taking a clock to move only where that shows."""

    def __init__(self, key: Ints, at: Floats, bounds: Floats) -> None:
        rows = np.flatnonzero(known(bounds))
        self._key, self._at, bounds = key[rows], at[rows], bounds[:, rows]
        backward = accumulated(self._key[::-1], self._at[::-1], bounds[:, ::-1])[:, ::-1]
        self._sides = accumulated(self._key, self._at, bounds), backward

    def at(self, key: Ints, now: Floats) -> Floats:
        if not len(self._key):
            return np.full((2, *np.shape(now)), np.inf)
        before, after = (
            np.where(rows >= 0, aged(bounds[:, rows], self._at[rows], now), np.inf)
            for bounds, rows in zip(
                self._sides, neighbours(self._key, self._at, key, now), strict=True
            )
        )
        return shown_by_either(before, after)


def sum_near(key: Ints, values: Array, reach: int) -> Floats:
    """For each row of a series, the sum over its key's rows within `reach` rows."""
    rows, total = np.arange(len(key)), np.append(0, np.cumsum(values))
    first = rows - np.minimum(places(starts(key)), reach)
    end = rows + 1 + np.minimum(places(starts(key[::-1]))[::-1], reach)
    return np.asarray(total[end] - total[first])
