"""Solves the evidence: every host's offset, at its latest evidence and through time."""

import bisect
from dataclasses import dataclass
from functools import cache

import numpy as np

from causaltrace_collector.analysis.arrays import Floats, column, greatest
from causaltrace_collector.analysis.causality.edges import bounds
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.evidence.cells import DRIFT, SECOND
from causaltrace_collector.analysis.offsets import timeline
from causaltrace_collector.analysis.offsets.history import Era, History
from causaltrace_collector.analysis.offsets.roster import Roster
from causaltrace_collector.analysis.offsets.screening import Screened, Witnesses, screen
from causaltrace_collector.analysis.offsets.selection import Selector
from causaltrace_collector.analysis.offsets.snapshot import Snapshot, take
from causaltrace_collector.analysis.offsets.steps import Jump, own_steps
from causaltrace_collector.table import HostSource

Bounds = tuple[int | None, int | None]


@dataclass(frozen=True)
class Policy:
    threshold_ns: int = 50_000_000
    # The host whose clock is the standard for its group, in place of the median.
    reference: str | None = None
    # Whether time servers were named, so that UTC is the standard while they answer.
    utc: bool = False


def interval(low: float, high: float) -> Bounds:
    """Whole nanoseconds, with None for unbounded."""
    return (
        round(low) if np.isfinite(low) else None,
        round(high) if np.isfinite(high) else None,
    )


def _last_of_each(times: Floats, keys: Floats) -> Floats:
    distinct, groups = np.unique(keys, return_inverse=True)
    return greatest(groups, times, len(distinct))


def _spread(times: Floats, most: int) -> Floats:
    return np.asarray(times[np.linspace(0, len(times) - 1, min(most, len(times)), dtype=int)])


def _closing_times(latest: Floats, most: int) -> Floats:
    """Moments shortly after each host's latest evidence; hosts long silent share one."""
    age = latest.max(initial=-np.inf) - latest
    grain = SECOND * 2 ** np.clip(np.floor(np.log2(age / SECOND / 4 + 1e-9)), 0, 6)
    return _last_of_each(latest, age // grain * grain)[:most]


def _sample_times(screened: Screened, most: int) -> Floats:
    """Moments spread over the evidence, and on each side of a suspected step."""
    at = screened.witnesses.at
    if not len(seconds := _last_of_each(at, at // SECOND)):
        return seconds
    # The latest cuts come first: those are the steps that someone is being paged about.
    cuts = np.unique(screened.cut_at // SECOND)[-most // 3 :] * SECOND
    beside = seconds.searchsorted(cuts)[:, None] + [-1, 1]
    return np.append(_spread(seconds, most), seconds[np.clip(beside, 0, len(seconds) - 1)])


class Fleet:
    """Times are floats, in nanoseconds of fleet time since `epoch_ns`."""

    def __init__(self, evidence: Evidence, policy: Policy) -> None:
        self.evidence, self.policy = evidence, policy
        self.roster = roster = Roster(evidence.roster)
        self.reference = None if policy.reference is None else roster.find(policy.reference)
        self.size = len(roster.names)
        measured = np.arange(self.size) != self.reference
        devices = measured & [*(host.source is HostSource.DEVICE for host in roster.hosts), False]
        guests = devices | (measured & (np.arange(self.size) == roster.collector))
        self.live = any(host.seen_ns for host in roster.hosts)

        table = evidence.witnesses
        cause, effect = roster.numbers(table["cause_host"]), roster.numbers(table["host"])
        rows = np.flatnonzero((cause >= 0) & (effect >= 0) & ~(guests[cause] & guests[effect]))
        table, cause, effect = table.take(rows), cause[rows], effect[rows]
        cause_ns, effect_ns = column(table, "cause_ns"), column(table, "effect_ns")
        self.epoch_ns = int(np.median(cause_ns)) // SECOND * SECOND if len(rows) else 0
        sent, received = ((ns - self.epoch_ns).astype(float) for ns in (cause_ns, effect_ns))
        at = timeline.place(cause, effect, sent, received, ~guests, devices)
        witnesses = Witnesses(
            rows,
            cause,
            effect,
            at,
            bounds(table).astype(float),
            column(table, "soft_ns").astype(float),
            column(table, "trace_lo") ^ column(table, "trace_hi"),
            column(table, "cause_run"),
            column(table, "run"),
            column(table, "doubtful"),
        )
        witnessed = np.append(cause, effect), np.append(sent, received), np.tile(at, 2)
        anchored = roster.numbers(evidence.anchors["host"])
        steps = own_steps(evidence.anchors, anchored, self.epoch_ns, witnessed)
        self.screened = screen(witnesses, guests, steps)
        self.snapshots, self.final = self._take_snapshots(Selector(self.screened, guests), steps)
        self.history = History(self.snapshots, self.size, steps)
        self.eras = cache(self.history.eras)
        self._times = [snapshot.at for snapshot in self.snapshots]
        self._between = cache(self._between_at)

    def _take_snapshots(
        self, selector: Selector, steps: dict[int, list[Jump]]
    ) -> tuple[list[Snapshot], dict[int, Snapshot]]:
        """All of them in order of time, and the one that gives each host's verdict."""
        w, guests = self.screened.witnesses, selector.guests
        # A guest's evidence is no news of a member, unless the member has no other.
        ends, peers = np.concatenate([w.cause, w.effect]), np.concatenate([w.effect, w.cause])
        at, voting = np.tile(w.at, 2), ~guests[peers] & (ends != peers)
        latest = greatest(ends[voting], at[voting], self.size)
        latest = np.where(np.isfinite(latest), latest, greatest(ends, at, self.size))
        known = np.flatnonzero(np.isfinite(latest))
        for host, jumps in steps.items():
            latest[host] = max(latest[host], *(jump.before for jump in jumps))

        # Files are solved once; a live collector solves again every few seconds.
        most = int(np.clip(150_000 / (selector.links + self.size), 8, 32 if self.live else 240))
        closing = np.sort(_closing_times(latest[known], 6 * most))
        times = np.unique(np.append(closing, _sample_times(self.screened, most)))
        verdict_at = np.full(self.size, np.nan)
        verdict_at[known] = closing[
            np.minimum(closing.searchsorted(latest[known]), len(closing) - 1)
        ]
        snapshots = {t: take(selector, t, self.reference, verdict_at == t) for t in times}
        return list(snapshots.values()), {h: snapshots[verdict_at[h]] for h in known.tolist()}

    def name(self, key: str) -> str:
        """What the report calls the host of a span's `host` column."""
        return self.roster.names[self.roster.by_key[key]] if key in self.roster.by_key else key

    def keys(self, name: str) -> list[str]:
        number = self.roster.by_name.get(name)
        return [] if number is None else sorted(self.roster.hosts[number].keys)

    def moment(self, at: float) -> str:
        return str(self.epoch_ns + round(at))

    def _between_at(self, index: int, host: int) -> tuple[Floats, Floats]:
        """Bounds on the host's clock minus every other, by hops or by way of the collector."""
        snapshot = self.snapshots[index]
        low, high = snapshot.difference(host)
        below, above = snapshot.direct(self.roster.collector)
        if snapshot.guests[self.roster.collector]:
            apart = np.isinf(low) & np.isinf(high)
            low = np.where(apart, below[host] - above, low)
            high = np.where(apart, above[host] - below, high)
        if snapshot.selection.disagreeing[host]:
            low[host], high[host] = -np.inf, np.inf
        return low, high

    def _fleet_times(self, host: int, local: float) -> list[float]:
        """When the host's clock read `local`: more than once, if it was set back."""
        eras: list[Era] = self.eras(host)
        times = [local - float(era.offset(np.array(local - era.shift[0]))) for era in eras]
        fitting = [t for t, era in zip(times, eras, strict=True) if era.start <= t <= era.end]
        return fitting or times or [local]

    def bounds_at(self, name: str, at_ns: int) -> Bounds:
        """The host's interval at the reading nearest to when its clock read `at_ns`."""
        host, history = self.roster.by_name.get(name), self.history
        if host is None or not len(rows := np.flatnonzero(history.reading[:, host])):
            return None, None
        at = self._fleet_times(host, at_ns - self.epoch_ns)[0]
        row = rows[np.abs(history.as_of[rows, host] - at).argmin()]
        return interval(history.low[row, host], history.high[row, host])

    def difference(self, a: str, b: str, at_ns: int) -> Bounds:
        """Proven bounds on clock `a` minus clock `b`, when `a` read `at_ns`."""
        one, other = self.roster.by_name.get(a), self.roster.by_name.get(b)
        if one is None or other is None or not self.snapshots:
            return (0, 0) if a == b else (None, None)
        low, high = np.inf, -np.inf
        jumps = self.history.jumps.get(one, []) + self.history.jumps.get(other, [])
        for at in self._fleet_times(one, at_ns - self.epoch_ns):
            after = bisect.bisect_left(self._times, at)
            around = sorted({max(after - 1, 0), min(after, len(self._times) - 1)})
            found = []
            for index in around:
                lows, highs = self._between(index, one)
                drift = 0 if one == other else 2 * DRIFT * abs(at - self._times[index])
                span = sorted((at, self._times[index]))
                if not any(jump.after <= span[1] and span[0] <= jump.before for jump in jumps):
                    found.append((lows[other] - drift, highs[other] + drift))
            if not found:
                return None, None
            tightest = max(lo for lo, _ in found), min(hi for _, hi in found)
            # Snapshots that contradict each other have a step between them, on a side unknown.
            if tightest[0] > tightest[1]:
                tightest = min(lo for lo, _ in found), max(hi for _, hi in found)
            low, high = min(low, tightest[0]), max(high, tightest[1])
        return interval(low, high)


def solve(evidence: Evidence, policy: Policy) -> Fleet:
    return Fleet(evidence, policy)
