"""Best guesses at offsets. Unlike intervals, these use soft evidence, and prove nothing."""

import numpy as np

from causaltrace_collector.analysis.arrays import Floats, middle
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.hops import Visits
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND
from causaltrace_collector.analysis.offsets.model import TUNING


def guess_offsets(visits: Visits, held: Floats, soft: Floats, limit_ns: int) -> Floats:
    """The middle of the soft bounds, from the nearest visits where those are as narrow as usual.

    It is NaN for a host that has no such visit.
    """
    soft = np.where(np.isfinite(soft.sum(0)), soft, held)
    width, size = soft.sum(0), visits.host.max(initial=0) + 1
    # Bounds that span a move have the truth at one end, and say nothing by their middle.
    bounded = np.flatnonzero(width < np.maximum(2 * limit_ns, -soft.min(0)))
    usual = middle(visits.host[bounded], width[bounded], size, upper=False)[visits.host[bounded]]
    sure = bounded[width[bounded] <= 2 * usual]
    if not len(sure):
        return np.full(len(width), np.nan)
    at = visits.reading[sure]
    rows = np.array(intervals.neighbours(visits.host[sure], at, visits.host, visits.reading))
    middles = np.where(rows >= 0, (soft[AHEAD, sure] - soft[BEHIND, sure])[rows] / 2, np.nan)
    distance = np.abs(at[rows] - visits.reading)
    fitted = np.clip(middles, -held[BEHIND], held[AHEAD])
    # Beside a step, only one of the two neighbours fits this visit's own bounds.
    cost = np.nan_to_num(TUNING.fastest_slew * distance + np.abs(fitted - middles), nan=np.inf)
    between = (middles * distance[::-1]).sum(0) / np.maximum(distance.sum(0), 1)
    gradual = np.abs(middles[1] - middles[0]) < TUNING.fastest_slew * distance.sum(0)
    guess = np.where(gradual, between, np.choose(cost.argmin(0), middles))
    return np.asarray(np.clip(guess, -held[BEHIND], held[AHEAD]))
