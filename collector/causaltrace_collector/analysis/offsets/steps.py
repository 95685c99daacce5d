"""Steps of a clock, and those that a host sees by itself.

Wall minus monotonic time, the anchor, stays the same in a process until the wall clock steps.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Floats, Ints, column, starts
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.evidence.tables import NOISE_NS


@dataclass(frozen=True)
class Jump:
    """A step of about `by`, and at least `least`, between two moments."""

    after: float
    before: float
    by: float
    least: float
    seen_by: Literal["monotonic", "peers"]
    arrived_ns: int = 0
    # The offset from its peers that it left, if they show it.
    left: float = np.nan

    def matches(self, other: "Jump") -> bool:
        overlap = self.after - SECOND <= other.before and other.after <= self.before + SECOND
        return overlap and (self.by > 0) == (other.by > 0)


def _origin(level: Ints, wall: Floats, anchor: Floats, local: Floats, at: Floats) -> float:
    """The fleet time at which a run's monotonic clock read zero, by its host's witnesses."""
    guesses = [
        anchor[rows][0] - (local - at)[(local >= wall[rows][0]) & (local <= wall[rows][-1])]
        for rows in (level == number for number in np.unique(level)[-20:])
    ]
    found = np.sort(np.concatenate(guesses))
    if not len(found):
        return float(anchor[0])
    # A clock that was set back lives some readings twice; the wrong guesses scatter.
    agreeing = found.searchsorted(found + SECOND / 20) - np.arange(len(found))
    return float(found[agreeing.argmax() + agreeing.max() // 2])


def own_steps(
    anchors: pa.Table, hosts: Ints, epoch_ns: int, witnessed: tuple[Ints, Floats, Floats]
) -> dict[int, list[Jump]]:
    """`witnessed` holds hosts, readings of their clocks, and the fleet time of each."""
    order = np.lexsort((column(anchors, "monotonic_ns"), column(anchors, "instance"), hosts))
    host, anchor = hosts[order], (column(anchors, "anchor_ns")[order] - epoch_ns).astype(float)
    monotonic, arrived = (column(anchors, name)[order] for name in ("monotonic_ns", "arrived_ns"))
    new_run = starts(host, column(anchors, "instance")[order])
    new_level = new_run | (np.abs(np.diff(anchor, prepend=0)) > NOISE_NS)
    # One event that stands off from those on both sides of it is a glitch.
    sound = np.flatnonzero((new_run | ~new_level | ~np.roll(new_level, -1)) & (host >= 0))
    host, monotonic, arrived = host[sound], monotonic[sound], arrived[sound]
    anchor = anchor[sound]
    run, by = np.cumsum(new_run[sound]), np.diff(anchor, prepend=0)
    moved = ~new_run[sound] & (np.abs(by) > NOISE_NS)
    level: Ints = np.cumsum(moved, dtype=np.int64)

    found: dict[int, list[Jump]] = defaultdict(list)
    for number in np.unique(run[moved]):
        rows = np.arange(*run.searchsorted([number, number + 1]))
        own = witnessed[0] == host[rows[0]]
        wall = anchor[rows] + monotonic[rows]
        origin = _origin(level[rows], wall, anchor[rows], witnessed[1][own], witnessed[2][own])
        jumps = found[int(host[rows[0]])]
        # Every process on the host sees the step.
        unmatched = list(range(len(jumps)))
        for row in rows[moved[rows]]:
            after, before = origin + monotonic[row - 1], origin + monotonic[row]
            least = by[row] - np.sign(by[row]) * NOISE_NS / 2
            jump = Jump(after, before, by[row], least, "monotonic", int(arrived[row]))
            same = next((n for n in unmatched if jumps[n].matches(jump)), None)
            if same is None:
                jumps.append(jump)
                continue
            unmatched.remove(same)
            closer = min(jumps[same], jump, key=lambda one: one.before - one.after)
            jumps[same] = replace(closer, arrived_ns=min(jump.arrived_ns, jumps[same].arrived_ns))
    return found
