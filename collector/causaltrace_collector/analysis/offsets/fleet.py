"""The solver's result, which the report, findings, alerts and corrections read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, column
from causaltrace_collector.analysis.causality.edges import bounds
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.faults import Fault, covered
from causaltrace_collector.analysis.offsets.hops import CAUSE, EFFECT, Hops
from causaltrace_collector.analysis.offsets.intervals import Timeline
from causaltrace_collector.analysis.offsets.model import Policy
from causaltrace_collector.analysis.offsets.moves import Slew, Spell, Step
from causaltrace_collector.analysis.offsets.roster import Roster
from causaltrace_collector.analysis.offsets.series import Series
from causaltrace_collector.analysis.offsets.splits import Split

Bounds = tuple[int | None, int | None]


def interval(sides: Sequence[float] | Floats) -> Bounds:
    """The least and the most, in whole nanoseconds, with None for unbounded."""
    behind, ahead = sides
    return (
        -round(behind) if behind < np.inf else None,
        round(ahead) if ahead < np.inf else None,
    )


@dataclass(frozen=True, eq=False)
class Fleet:
    """Hosts are numbers in the roster. Times are floats, in nanoseconds since `epoch_ns`."""

    evidence: Evidence
    policy: Policy
    roster: Roster
    epoch_ns: int
    series: Series
    # The hops that are believed, and the row of the series at each end of each.
    hops: Hops
    ends: Ints
    # The violations that no other trace bears out, and what else is not believed.
    odd: Hops
    faults: Sequence[Fault]
    # For each host: the row of the series that gives its verdict, or -1; the row that proves it
    # furthest off, or -1; and its rate in ppm, or NaN.
    verdict: Ints
    worst: Ints
    drift_ppm: Floats
    steps: Mapping[int, Sequence[Step]]
    slews: Mapping[int, Sequence[Slew]]
    spells: Mapping[int, Sequence[Spell]]
    splits: Sequence[Split]
    _timelines: dict[tuple[int, ...], Timeline] = field(default_factory=dict, repr=False)

    @property
    def reference(self) -> int | None:
        return self.roster.reference

    @property
    def live(self) -> bool:
        return any(host.seen_ns for host in self.roster.hosts)

    def name(self, key: str) -> str:
        """What the report calls the host of a span's `host` column."""
        return self.roster.names[self.roster.by_key[key]] if key in self.roster.by_key else key

    def keys(self, name: str) -> list[str]:
        number = self.roster.by_name.get(name)
        return [] if number is None else sorted(self.roster.hosts[number].keys)

    def moment(self, at: float) -> str:
        return str(self.epoch_ns + round(at))

    def furthest_ns(self) -> Floats:
        """For each host, the most that it was ever proven to be off."""
        return np.asarray(-np.append(self.series.bounds.min(0, initial=0), 0)[self.worst])

    def disbelieves(self, host: Ints, doubtful: Flags, arrived: tuple[Ints, Ints]) -> Flags:
        """Which edges are a faulty link's or tracer's. Two clocks in one name are no excuse."""
        faults = [fault for fault in self.faults if fault.kind != "several_clocks"]
        crossing: Flags = host[CAUSE] != host[EFFECT]
        return crossing & covered(faults, host, doubtful, arrived)

    def believed(self, edges: pa.Table) -> Flags:
        host = np.array([self.roster.numbers(edges[name]) for name in ("cause_host", "host")])
        arrived = column(edges, "arrived_ns")
        return ~self.disbelieves(host, column(edges, "doubtful"), (arrived, arrived))

    def violated(self, edges: pa.Table, host: str | None = None) -> Flags:
        """Which edges are violations; with `host`, those between that host and another."""
        flags = (bounds(edges) < 0) & self.believed(edges)
        if host is not None:
            number = self.roster.by_name.get(host, -2)
            on = [self.roster.numbers(edges[name]) == number for name in ("cause_host", "host")]
            flags &= on[CAUSE] != on[EFFECT]
        return flags

    def visit_at(self, host: int, reading: float) -> int | None:
        """The host's bounded visit that is nearest to a reading of its clock."""
        rows = self.series.rows_of(host)
        rows = rows[intervals.known(self.series.relative[:, rows])]
        return (
            int(rows[np.abs(self.series.reading[rows] - reading).argmin()]) if len(rows) else None
        )

    def against_root(self, host: int, group: Ints, root_time: Floats) -> Floats:
        if (host,) not in self._timelines:
            one = self.series[self.series.rows_of(host)]
            one = one[np.lexsort((one.root_time, one.group))]
            self._timelines[host,] = Timeline(one.group, one.root_time, one.relative)
        return self._timelines[host,].at(group, root_time)

    def direct(self, one: int, other: int, reading: float) -> Floats:
        """One clock minus another when the first read so, by the hops between the two alone."""
        if (one, other) not in self._timelines:
            at_ends = self.hops.host == one
            end, rows = np.nonzero(at_ends & (self.hops.host[::-1] == other))
            order = np.argsort(self.hops.reading[end, rows])
            end, rows = end[order], rows[order]
            sides = np.where(end == [[CAUSE], [EFFECT]], self.hops.gap[rows], np.inf)
            self._timelines[one, other] = Timeline(end * 0, self.hops.reading[end, rows], sides)
        return self._timelines[one, other].at(np.zeros(1, np.int64), np.array([reading]))[:, 0]

    def between(self, one: int, other: int, reading: float) -> Floats:
        """The same by every way there is."""
        found, series = self.direct(one, other, reading), self.series
        if (row := self.visit_at(one, reading)) is None:
            return found
        elapsed = reading - series.reading[row]
        # Nothing has measured a clock since its latest step, if that came after its last visit.
        for host in (one, other):
            last = series.time[series.rows_of(host)].max(initial=-np.inf)
            for step in self.steps.get(host, ())[-1:]:
                since = step.after < series.time[row] + elapsed or (elapsed < 0 and step.by < 0)
                if since and last < step.before:
                    return intervals.unknown(1)[:, 0]
        when = series.group[[row]], series.root_time[[row]] + elapsed
        by_root = self.against_root(one, *when) + self.against_root(other, *when)[::-1]
        return intervals.shown_by_either(found, by_root[:, 0])

    def difference(self, a: str, b: str, at_ns: int) -> Bounds:
        """Proven bounds on clock `a` minus clock `b`, when `a` read `at_ns`."""
        one, other = self.roster.by_name.get(a), self.roster.by_name.get(b)
        if a == b and not any(fault.hosts == (one,) for fault in self.faults):
            return 0, 0
        if one is None or other is None:
            return None, None
        return interval(self.between(one, other, at_ns - self.epoch_ns))
