"""Each host's offset through time: its steps, its drift, and what to subtract from its spans."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causaltrace_collector.analysis.arrays import Floats, Ints
from causaltrace_collector.analysis.evidence.cells import DRIFT, SECOND
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets.selection import WINDOW_NS
from causaltrace_collector.analysis.offsets.snapshot import Snapshot
from causaltrace_collector.analysis.offsets.steps import Jump


@dataclass(frozen=True)
class Era:
    """A stretch between steps, in which the offset only drifts."""

    start: float
    end: float
    at: Floats
    shift: Floats

    def offset(self, at: Floats) -> Floats:
        return np.asarray(np.interp(at, self.at, self.shift))


class History:
    """Arrays have a row for each snapshot and a column for each host."""

    def __init__(
        self, snapshots: Sequence[Snapshot], size: int, own_steps: Mapping[int, list[Jump]]
    ) -> None:
        def stacked(name: str) -> Floats:
            return np.array([getattr(s, name) for s in snapshots], float).reshape(-1, size)

        self.low, self.high = stacked("low"), stacked("high")
        self.estimate, self.shift = stacked("estimate"), stacked("shift")
        self.as_of, self.evidence_from = stacked("as_of"), stacked("evidence_from")
        self._group = stacked("group")
        # A snapshot is a reading of the hosts that it has new evidence on.
        seen = np.maximum.accumulate(np.vstack([np.full(size, -np.inf), self.as_of]))
        self.reading = (self.as_of > seen[:-1]) & (np.isfinite(self.low) | np.isfinite(self.high))
        self._breaks: dict[int, list[int]] = defaultdict(list)
        self.jumps: dict[int, list[Jump]] = defaultdict(list)
        self._find_jumps(size)
        for host in self.jumps.keys() | own_steps.keys():
            own = own_steps.get(host, [])
            others = [jump for jump in self.jumps[host] if not any(map(jump.matches, own))]
            self.jumps[host] = self._placed(host, sorted(own + others, key=lambda j: j.before))

    def _placed(self, host: int, jumps: list[Jump]) -> list[Jump]:
        """Each with the offset that it left: by the last reading, the jump before, or the next."""
        rows = np.flatnonzero(self.reading[:, host])
        times, ends = self.as_of[rows, host], [*(jump.after for jump in jumps[1:]), np.inf]
        placed, left, since = [], np.nan, -np.inf
        for jump, until in zip(jumps, ends, strict=False):
            earlier = rows[(since <= times) & (times <= jump.after)]
            later = rows[(jump.before <= times) & (times <= until)]
            if not np.isnan(jump.left):
                left = jump.left
            elif len(earlier):
                left = self._against_peers(host, self._clearest(host, earlier[::-1]))
            if np.isnan(left) and len(later):
                left = self._against_peers(host, self._clearest(host, later)) - jump.by
            placed.append(replace(jump, left=left))
            left, since = left + jump.by, jump.before
        return placed

    def _against_peers(self, host: int, row: int) -> float:
        """In a tie fleet time is halfway between the sides, and the peers are twice as far."""
        tied = self.shift[row, host] and self.low[row, host] <= 0 <= self.high[row, host]
        return float(self.estimate[row, host] * (2 if tied else 1))

    def _find_jumps(self, size: int) -> None:
        """A reading that lies outside what earlier ones allow, after drift, shows a step."""
        low, high, then = np.full(size, -np.inf), np.full(size, np.inf), np.zeros(size)
        for now, fresh in enumerate(self.reading):
            drift = 2 * DRIFT * np.abs(np.where(fresh, self.as_of[now] - then, 0))
            low, high = low - drift, high + drift
            up, down = self.low[now] - high, low - self.high[now]
            for host in np.flatnonzero(fresh & (np.maximum(up, down) > NOISE_NS)).tolist():
                self._note_jump(host, now, up[host] if up[host] > down[host] else -down[host])
                low[host], high[host] = -np.inf, np.inf
            low = np.where(fresh, np.maximum(low, self.low[now]), low)
            high = np.where(fresh, np.minimum(high, self.high[now]), high)
            then = np.where(fresh, self.as_of[now], then)

    def _clearest(self, host: int, rows: Ints) -> int:
        """The narrowest of the first few readings that agree with the very first."""
        rows = rows[:3][np.abs(self.as_of[rows[:3], host] - self.as_of[rows[0], host]) < WINDOW_NS]
        low, high = self.low[rows, host], self.high[rows, host]
        agreeing = (low <= high[0] + NOISE_NS) & (high >= low[0] - NOISE_NS)
        return int(rows[np.where(agreeing, high - low, np.inf).argmin()])

    def _note_jump(self, host: int, now: int, least: float) -> None:
        apart = (
            self.high[:now, host] < self.low[now, host]
            if least > 0
            else self.low[:now, host] > self.high[now, host]
        )
        old = int(np.flatnonzero(self.reading[:now, host] & apart)[-1])
        self._breaks[host].append(now)
        moves = np.nan_to_num(self.shift[now] - self.shift[old])
        # If most of the group seems to have moved, it is the median that changed hands.
        together = (self._group[now] == self._group[now, host]) & (
            self._group[old] == self._group[old, host]
        )
        if together.sum() * 2 <= (self._group[now] == self._group[now, host]).sum():
            return
        if abs(np.median(moves[together])) > abs(least) / 2:
            return
        readings = np.flatnonzero(self.reading[:, host])
        left = self._clearest(host, readings[readings <= old][::-1])
        reached = self._clearest(host, readings[readings >= now])
        by = self.estimate[reached, host] - self.estimate[left, host]
        self.jumps[host].append(
            Jump(
                after=self.evidence_from[old, host],
                before=self.as_of[now, host],
                by=by if by / least > 1 else least,
                least=least,
                seen_by="peers",
                left=self._against_peers(host, left),
            )
        )

    def _stretches(self, host: int) -> list[Ints]:
        rows = np.flatnonzero(self.reading[:, host])
        return np.split(rows, rows.searchsorted(self._breaks.get(host, []))) if len(rows) else []

    def eras(self, host: int) -> list[Era]:
        """Neighbouring eras overlap as far as the time of the step between them is in doubt."""
        stretches = []
        for rows in self._stretches(host):
            # A reading that is unbounded on one side guesses worse than its neighbours do.
            width = self.high[rows, host] - self.low[rows, host]
            stretches.append(rows[width <= 4 * np.median(width) + NOISE_NS])
        eras = []
        for index, rows in enumerate(stretches):
            shift = self.shift[rows, host]
            if shift.any():
                shift = np.where(shift == 0, np.nan_to_num(self.estimate[rows, host]), shift)
            first, last = index == 0, index == len(stretches) - 1
            eras.append(
                Era(
                    start=-np.inf if first else self.evidence_from[stretches[index - 1][-1], host],
                    end=np.inf if last else self.as_of[stretches[index + 1][0], host],
                    at=self.as_of[rows, host],
                    shift=shift,
                )
            )
        return eras

    def drift_ppm(self, host: int) -> float | None:
        """The slope since the last step, where the readings pin it down."""
        rows = (self._stretches(host) or [np.array([], np.int64)])[-1]
        rows = rows[np.isfinite(self.high[rows, host] - self.low[rows, host])]
        rows = rows[np.isfinite(self.estimate[rows, host])]
        if len(rows) < 6:
            return None
        seconds = (self.as_of[rows, host] - self.as_of[rows[0], host]) / SECOND
        seconds -= seconds.mean()
        micros = (self.estimate[rows, host] - self.estimate[rows, host].mean()) / 1e3
        slope = seconds @ micros / (seconds @ seconds)
        # Neighbouring readings share witnesses, so the textbook error is taken three times over.
        error = 3 * np.std(micros - slope * seconds, ddof=2) / np.sqrt(seconds @ seconds)
        return round(float(slope), 1) if error < max(5, abs(slope) / 4) else None

    def worst(self, host: int) -> int | None:
        """The reading that proves the host furthest off."""
        proven = np.maximum(self.low[:, host], -self.high[:, host])
        rows = np.flatnonzero(self.reading[:, host] & (proven > 0))
        return int(rows[proven[rows].argmax()]) if len(rows) else None

    def skewed_since(self, host: int, threshold_ns: int) -> float:
        """The first reading beyond the threshold since the last that proved it was not."""
        rows = np.flatnonzero(self.reading[:, host])
        low, high = self.low[rows, host], self.high[rows, host]
        if high[-1] < 0:
            low, high = -high, -low
        cleared = np.flatnonzero(high <= threshold_ns).max(initial=-1)
        beyond = np.flatnonzero((low > threshold_ns) & (np.arange(len(rows)) > cleared))
        return float(self.evidence_from[rows[beyond[0] if len(beyond) else -1], host])
