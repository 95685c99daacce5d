"""Whether stock replies show a wrong clock, or a relay that answers first and delivers later.

A call puts the offset in a window as wide as its client's span. A wrong clock, steady or slewing,
draws a line through all the windows. A relay's delays vary by about their own size, and scatter
them.
"""

import numpy as np

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, codes, least, mixed, starts
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets import intervals, roots
from causaltrace_collector.analysis.offsets.hops import CAUSE, EFFECT, Hops
from causaltrace_collector.analysis.offsets.model import TUNING


def windows(hops: Hops) -> Floats:
    """The width of each stock reply's window, by the tightest request near it.

    If the two contradict each other it is negative, and by the call's own request, or else by the
    server's span. It is zero for other hops.
    """
    found, replies = np.zeros(len(hops.row)), hops[hops.doubtful]
    link = codes(np.append(hops.link, replies.host[EFFECT] << 32 | replies.host[CAUSE]))
    order = np.lexsort((hops.reading[CAUSE], link[: len(found)]))
    theirs, mine, at = link[order], link[len(found) :], hops.reading[CAUSE, order]
    before, after = intervals.neighbours(theirs, at, mine, replies.reading[EFFECT])
    near = np.array([before, np.where(theirs[before - 1] == mine, before - 1, -1), after])
    usable = (near >= 0) & (np.abs(at[near] - replies.reading[EFFECT]) < SECOND)
    usable[0] = before >= 0
    tightest = replies.gap + np.where(usable, hops.gap[order][near], 1e30).min(0)
    call = codes(mixed(link, np.append(hops.trace, replies.trace)))
    own = replies.gap + least(call[: len(found)], hops.gap, len(call))[call[len(found) :]]
    own = np.where(own < np.inf, own, replies.gap - replies.soft)
    found[hops.doubtful] = np.where(tightest < 0, -np.abs(own) - 1, tightest)
    return found


class Clashes:
    """The hops of each two processes whose calls no one offset fits, in the first one's time."""

    def __init__(self, hops: Hops) -> None:
        link, trip = roots.round_trips(hops)
        rows = np.flatnonzero(trip[link] < 0)
        first = hops.host[:, rows].argmin(0)
        ends = np.array([first, 1 - first]), rows
        pair, reading = codes(mixed(*hops.host[ends], *hops.run[ends])), hops.reading[ends]
        order = np.lexsort((reading[0], pair))
        self.rows, self.pair, self.reading = rows[order], pair[order], reading[:, order]
        # On the first one's clock, against the other's.
        self.bounds = np.where(first[order] == [[EFFECT], [CAUSE]], hops.gap[self.rows], np.inf)
        stock = hops.doubtful[self.rows]
        series = self.pair, self.reading[0], self.bounds, ~stock
        around = intervals.carried(*series), intervals.carried_back(*series)
        # Whether each is a stock reply that contradicts the requests before it, and those after.
        self.late = stock & np.array([intervals.apart(self.bounds, side) for side in around])


def unsteady(hops: Hops) -> Flags:
    """Whether each hop is a stock reply, near one that contradicts its link's other calls.

    One of a relay's deliveries may look prompt, but then others are later.
    """
    clashes, found = Clashes(hops), np.zeros(len(hops.row), bool)
    found[clashes.rows] = intervals.sum_near(clashes.pair, clashes.late.any(0), TUNING.memory) > 0
    return found & hops.doubtful


def _straight(replies: Hops, width: Floats, key: Ints, at: Floats, delay: Floats) -> Flags:
    """Whether each call agrees with those around it too well for chance.

    `delay` is how late a relay would have to deliver each call, to explain it away.
    """
    order = np.lexsort((at, key))
    key, at, hops, width, delay = key[order], at[order], replies[order], width[order], delay[order]
    low, high = -hops.gap - NOISE_NS / 4, np.abs(width) - hops.gap + NOISE_NS / 4
    follows = ~starts(key) & starts(hops.trace)
    inner = follows & ~np.roll(starts(key), -1)
    elapsed = at - np.roll(at, 1)
    share = elapsed / np.maximum(np.roll(at, -1) - np.roll(at, 1), 1)
    line = [np.roll(side, 1) * (1 - share) + np.roll(side, -1) * share for side in (low, high)]
    on_line = inner & (line[0] <= high) & (low <= line[1])
    drift = TUNING.drift * np.abs(elapsed)
    level = follows & (np.roll(low, 1) <= high + drift) & (low - drift <= np.roll(high, 1))

    # An end of the series has no line, and an outlier spoils its neighbours'.
    fits = on_line | level | np.roll(level | on_line, -1) | np.roll(on_line, 1)

    def surprise(window: Floats) -> Floats:
        return np.asarray(np.log1p(delay.clip(0) / (4 * window)))

    # The calls that a witness stands for agree with it, if the tightest of them do.
    unseen = (hops.calls - 1) * (fits & (width >= 0))
    odds = (unseen + on_line) * surprise(high - low) + (inner & ~on_line) * np.log(TUNING.alike)
    odds += (level & ~inner) * surprise(high - low + drift)
    straight = fits & (intervals.sum_near(key, odds, TUNING.memory) > -np.log(TUNING.by_chance))
    return np.asarray(straight[np.argsort(order)])


def echoed(key: Ints, size: Floats, trace: Ints, vouching: Flags, within: Floats | float) -> Flags:
    """Whether another trace has a vouching hop with the same key, `within` this factor in size."""
    size, found = np.log(size), np.zeros(len(key), bool)
    rows = np.flatnonzero(vouching)[np.lexsort((size[vouching], key[vouching]))]
    for nearest in intervals.neighbours(key[rows], size[rows], key, size) if len(rows) else ():
        for step in range(-2, 3):
            other = rows[(nearest + step).clip(0, len(rows) - 1)]
            alike = (key[other] == key) & (np.abs(size[other] - size) < np.log(within))
            found |= alike & (trace[other] != trace)
    return found


def credible(hops: Hops, width: Floats, key: Ints, end: int, delay: Floats) -> Flags:
    """Whether each hop is firm, or the others with its key show that no relay's delay explains it.

    Hops with one key have one host at this end.
    """
    stock, replies = hops.doubtful, hops[hops.doubtful]
    # A reply's window says how closely a firm hop has to agree with it.
    within = np.minimum(1 + TUNING.alike + np.abs(width / delay), 2)
    found = ~stock | echoed(key, delay, hops.trace, ~stock, within)
    for calls in (key[stock], key[stock] << 32 | replies.host[1 - end]):
        at = replies.reading[1 - end]
        found[stock] |= _straight(replies, width[stock], calls, at, delay[stock])
    return found
