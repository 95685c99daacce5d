"""Picks the evidence that speaks for one moment: recent, on its side of every step, consistent."""

from dataclasses import dataclass

import numpy as np

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, greatest, least, starts
from causaltrace_collector.analysis.evidence.cells import DRIFT, SECOND
from causaltrace_collector.analysis.offsets.paths import relax
from causaltrace_collector.analysis.offsets.screening import DROP_NS, LOOK_BACK_NS, Screened

# A link is judged by its latest window, or a mended clock would stay accused by its past: its
# last five seconds, or its last three witnesses where traffic is thin.
WINDOW_NS = 5 * SECOND
_AT_LEAST = 3
_AT_MOST = 12
_PATIENCE = 12


@dataclass(frozen=True)
class Selection:
    # Each link's nearest witness, believed or not. These say who talks to whom.
    talking: Ints
    # For each usable link: its best witness, that one's bound with drift allowed for, and its
    # latest witness; and when its recent traffic may have begun.
    best: Ints
    weight: Floats
    latest: Ints
    begins: Floats
    # For each host.
    disagreeing: Flags
    contradicted: Flags
    cut_at: Floats
    # Offsets that meet every bound between members.
    feasible: Floats


class Selector:
    def __init__(self, screened: Screened, guests: Flags) -> None:
        self.screened, self.guests = screened, guests
        w = screened.witnesses
        opens = starts(w.link)
        self._first = np.flatnonzero(opens)
        self._end = np.append(self._first[1:], len(w))
        self.links = len(self._first)
        self._times = np.unique(w.at)
        self._stride = len(self._times) + 1
        self._keys = (np.cumsum(opens) - 1) * self._stride + np.searchsorted(self._times, w.at)

    def _windows(self, at: float) -> tuple[Ints, Flags]:
        """A row for each link in use: its witnesses, nearest first, and which of them count.

        A link with no recent past is spoken for by its first witnesses to come, so that a host
        which fell silent early is still judged against the whole fleet.
        """
        w = self.screened.witnesses
        until = np.arange(self.links) * self._stride + self._times.searchsorted(at, "right")
        last = self._keys.searchsorted(until) - 1
        recent = (last >= self._first) & (w.at[last] > at - LOOK_BACK_NS)
        away = np.arange(_AT_MOST)
        rows = np.where(recent[:, None], last[:, None] - away, last[:, None] + 1 + away)
        counts = (rows >= self._first[:, None]) & (rows < self._end[:, None])
        rows = np.where(counts, rows, 0)
        times = w.at[rows]
        counts &= (away < _AT_LEAST) | (np.abs(times - times[:, :1]) < WINDOW_NS)
        counts &= np.abs(times - at) < LOOK_BACK_NS
        return rows[counts[:, 0]], counts[counts[:, 0]]

    def at(self, at: float, since: Floats, until: Floats) -> Selection:
        """Leaves out a host's evidence from before `since`, and its links begun after `until`."""
        screened, size = self.screened, len(self.guests)
        w = screened.witnesses
        rows, counts = self._windows(at)
        cause, effect, times = w.cause[rows[:, 0]], w.effect[rows[:, 0]], w.at[rows]

        disagreeing = np.zeros(size, bool)
        disagreeing[cause[(screened.cause_mixed[rows] & counts).any(axis=1)]] = True
        disagreeing[effect[(screened.effect_mixed[rows] & counts).any(axis=1)]] = True
        counts &= ((cause != effect) & ~disagreeing[cause] & ~disagreeing[effect])[:, None]
        # Where several traces cross a link, its witnesses are only some of each second's edges.
        earliest = times - np.where(screened.lone[rows], 0, 2 * SECOND)
        begins = np.where(counts, earliest, np.inf).min(axis=1)
        counts &= (begins <= np.minimum(until[cause], until[effect]))[:, None]
        past = screened.cut_at <= at
        cut_at = greatest(screened.cut_host[past], screened.cut_at[past], size)
        next_cut = least(screened.cut_host[~past], screened.cut_at[~past], size)
        counts &= times >= np.maximum(since[cause], since[effect])[:, None]
        counts &= times < np.minimum(next_cut[cause], next_cut[effect])[:, None]
        # A host at odds with several peers is the wrong one, and may be right by its next link.
        at_odds = (times[:, 0] <= at) & (w.bound[rows[:, 0]] < -DROP_NS)
        wrong = (
            np.maximum(*(np.bincount(end[at_odds], minlength=size) for end in (cause, effect))) > 1
        )
        counts &= (times <= at) | ~(wrong[cause] | wrong[effect])[:, None]
        weights = w.bound[rows] + 2 * DRIFT * np.abs(at - times)
        members = ~self.guests[cause] & ~self.guests[effect]
        contradicted = np.zeros(size, bool)
        # A clock that is set back lives some moments twice, so a violation from before the step
        # can seem to follow it by as much as its own size. Its link's latest witness tells.
        bounds = w.bound[rows]
        outlived = (bounds < -DROP_NS) & (bounds[:, :1] > bounds / 2) & (times < times[:, :1])
        counts &= ~outlived | (times + bounds >= np.maximum(cut_at[cause], cut_at[effect])[:, None])

        rounds = 0
        while True:
            counts &= times >= np.maximum(cut_at[cause], cut_at[effect])[:, None]
            usable = np.flatnonzero(counts.any(axis=1))
            pick = np.where(counts[usable], weights[usable], np.inf).argmin(axis=1)
            best, weight = rows[usable, pick], weights[usable, pick]
            inner = np.flatnonzero(members[usable])
            links = usable[inner]
            feasible, cycles = relax(np.zeros(size), cause[links], effect[links], weight[inner])
            if not cycles:
                break
            rounds += 1
            for cycle in (inner[cycle] for cycle in cycles):
                hosts = cause[usable[cycle]]
                contradicted[hosts] = True
                lone = cycle[screened.lone[best[cycle]] & (w.bound[best[cycle]] < 0)]
                if len(early := cycle[w.at[best[cycle]] > at]):
                    counts[usable[early]] = False
                elif len(lone):
                    counts[usable[lone], pick[lone]] = False
                else:
                    # Any host on the cycle may have stepped since its oldest witness.
                    oldest = w.at[best[cycle]].min() if rounds < _PATIENCE else at
                    cut_at[hosts] = np.maximum(cut_at[hosts], np.nextafter(oldest, np.inf))
        latest = rows[usable, counts[usable].argmax(axis=1)]
        talking, begins = rows[:, 0], begins[usable]
        return Selection(
            talking, best, weight, latest, begins, disagreeing, contradicted, cut_at, feasible
        )
