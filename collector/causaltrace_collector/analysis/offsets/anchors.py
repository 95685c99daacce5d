"""The steps that a host sees by itself.

Wall minus monotonic time, the anchor, stays the same in a process until the wall clock moves.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Floats, Ints, column, starts
from causaltrace_collector.analysis.evidence.tables import NOISE_NS, anchor_moves
from causaltrace_collector.analysis.offsets.moves import Step, is_sudden
from causaltrace_collector.analysis.offsets.series import Series


def _origin(level: Ints, monotonic: Floats, anchor: Floats, visits: Series) -> float:
    """The fleet time at which a run's monotonic clock read zero, by its host's visits."""
    guesses = []
    for rows in (level == number for number in np.unique(level)[-20:]):
        first, last = (monotonic + anchor)[rows][[0, -1]]
        during = (visits.reading >= first) & (visits.reading <= last)
        guesses.append(anchor[rows][0] - (visits.reading - visits.time)[during])
    found = np.concatenate(guesses)
    return float(np.median(found) if len(found) else anchor[0])


def own_steps(
    anchors: pa.Table, hosts: Ints, epoch_ns: int, series: Series
) -> dict[int, list[Step]]:
    order = np.lexsort((column(anchors, "monotonic_ns"), column(anchors, "instance"), hosts))
    new_run = starts(hosts[order], column(anchors, "instance")[order])
    new_level = new_run | anchor_moves(anchors, order)
    anchor = (column(anchors, "anchor_ns")[order] - epoch_ns).astype(float)
    by = np.diff(anchor, prepend=0)
    # One event that stands off from those on both sides of it is a glitch.
    glitch = ~new_run & new_level & np.roll(new_level & ~new_run, -1) & (by * np.roll(by, -1) < 0)
    sound = np.flatnonzero(~glitch & (hosts[order] >= 0))
    order, anchor, new_run = order[sound], anchor[sound], new_run[sound]
    monotonic, arrived, tick = (
        column(anchors, name)[order] for name in ("monotonic_ns", "arrived_ns", "resolution_ns")
    )
    moved, by = ~new_run & anchor_moves(anchors, order), np.diff(anchor, prepend=0)
    elapsed = np.diff(monotonic, prepend=0).astype(float)
    sudden = is_sudden(np.abs(by) - tick, elapsed)
    # On some systems a slew moves the anchor too, but then it keeps moving.
    run, level = np.cumsum(new_run), np.cumsum(moved | new_run, dtype=np.int64)
    rest = np.bincount(level, np.where(moved | new_run, 0, elapsed))
    stepped = moved & (sudden | (4 * np.minimum(rest[level - 1], rest[level]) > elapsed))

    found: dict[int, list[Step]] = defaultdict(list)
    for number in np.unique(run[stepped]):
        rows = np.arange(*run.searchsorted([number, number + 1]))
        host = int(hosts[order[rows[0]]])
        origin = _origin(level[rows], monotonic[rows], anchor[rows], series[series.rows_of(host)])
        steps = found[host]
        # Every process on the host sees the step.
        unmatched = list(range(len(steps)))
        for row in rows[stepped[rows]]:
            after, before = origin + monotonic[row - 1], origin + monotonic[row]
            least = by[row] - np.sign(by[row]) * (NOISE_NS / 2 + tick[row])
            step = Step(
                after, before, by[row], least, bool(sudden[row]), "monotonic", int(arrived[row])
            )
            same = next((n for n in unmatched if steps[n].matches(step)), None)
            if same is None:
                steps.append(step)
                continue
            unmatched.remove(same)
            closer = min(steps[same], step, key=lambda one: one.before - one.after)
            steps[same] = replace(closer, arrived_ns=min(step.arrived_ns, steps[same].arrived_ns))
    return found


def joined(
    own: dict[int, list[Step]], seen: dict[int, list[Step]], series: Series
) -> dict[int, list[Step]]:
    """Each host's steps in order, each once, with the offset that it left."""
    return {
        host: _joined(own.get(host, []), seen.get(host, []), series[series.rows_of(host)])
        for host in own.keys() | seen.keys()
    }


def _joined(own: list[Step], seen: list[Step], visits: Series) -> list[Step]:
    others = [step for step in seen if not any(map(step.matches, own))]
    steps = sorted(own + others, key=lambda step: step.before)
    visits = visits[np.isfinite(visits.estimate)]
    # Between two hosts fleet time is halfway, and the peer is twice as far.
    offsets = visits.estimate * np.where(visits.voters == 2, 2, 1)
    placed, left, since = [], np.nan, -np.inf
    for step, until in zip(steps, [*(step.after for step in steps[1:]), np.inf], strict=False):
        earlier = offsets[(since <= visits.time) & (visits.time <= step.after)]
        later = offsets[(step.before <= visits.time) & (visits.time <= until)]
        if len(earlier):
            left = earlier[-1]
        elif np.isnan(left) and len(later):
            left = later[0] - step.by
        placed.append(replace(step, left=left))
        left, since = left + step.by, step.before
    return placed
