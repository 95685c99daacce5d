"""The solver's input: hops between hosts, and the visits that they join.

A visit is one trace's events on one host within a moment. It is placed by its own host's reading,
so no common time axis is needed. Times are floats, in nanoseconds since the fleet's epoch.
"""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, codes, column, places, starts
from causaltrace_collector.analysis.causality.edges import bounds
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.evidence.tables import NOISE_NS, violation_size
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.roster import Roster

# The ends of a hop. A hop bounds how far its cause can be BEHIND and how far its effect can be
# AHEAD, so the sides of an interval have the same numbers.
CAUSE, EFFECT = 0, 1


@dataclass(frozen=True)
class Rows:
    """Arrays whose last axes are of one length."""

    def __getitem__(self, rows: Ints | Flags) -> Self:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return type(self)(*(getattr(self, f.name).take(rows, -1) for f in dataclasses.fields(self)))

    def __setitem__(self, rows: Ints, part: Self) -> None:
        for name, values in vars(part).items():
            getattr(self, name)[..., rows] = values


@dataclass(frozen=True)
class Hops(Rows):
    """Each says that its effect's clock was at most `gap` ahead of its cause's."""

    # Of the witness in the evidence.
    row: Ints
    trace: Ints
    gap: Floats
    # The likely value of the gap, by softer evidence.
    soft: Floats
    doubtful: Flags
    # How many of its link's violations each violated witness stands for.
    calls: Floats
    arrived_ns: Ints
    # These have a row for each end. A run is odd if it is known to be one process.
    host: Ints
    reading: Floats
    run: Ints

    @property
    def link(self) -> Ints:
        return np.asarray(self.host[CAUSE] << 32 | self.host[EFFECT])


@dataclass(frozen=True)
class Visits(Rows):
    """Sorted by host and reading."""

    host: Ints
    reading: Floats
    trace: Ints
    run: Ints
    arrived_ns: Ints


def _calls(links: pa.Table, roster: Roster, link: Ints, counted: Flags) -> Floats:
    cause, effect = (roster.numbers(links[name]) for name in ("cause_host", "host"))
    every, number = np.unique(np.append(link, cause << 32 | effect), return_inverse=True)
    mine, theirs = number[: len(link)], number[len(link) :]
    calls = np.bincount(theirs, column(links, "violations"), len(every))
    return np.asarray(calls / np.bincount(mine, counted, len(every)).clip(1)).clip(1)[mine]


def hops_of(evidence: Evidence, roster: Roster, epoch_ns: int) -> Hops:
    witnesses = evidence.witnesses

    def ends(*names: str) -> Ints:
        return np.array([column(witnesses, name).view(np.int64) for name in names])

    gap, doubtful = bounds(witnesses).astype(float), column(witnesses, "doubtful")
    host = np.array([roster.numbers(witnesses[name]) for name in ("cause_host", "host")])
    hops = Hops(
        row=np.arange(len(witnesses)),
        trace=np.bitwise_xor(*ends("trace_lo", "trace_hi")),
        # More than floating point can lose in sums of this size: 2 µs where a clock is in 1970.
        gap=gap + 1e-15 * np.abs(gap),
        soft=column(witnesses, "soft_ns").astype(float),
        doubtful=doubtful,
        calls=_calls(evidence.links, roster, host[CAUSE] << 32 | host[EFFECT], gap < 0),
        arrived_ns=column(witnesses, "arrived_ns"),
        host=host,
        reading=(ends("cause_ns", "effect_ns") - epoch_ns).astype(float),
        run=ends("cause_run", "run"),
    )
    return _sampled(hops[(hops.host >= 0).all(0) & ~roster.guests[hops.host].all(0)])


def _sampled(hops: Hops) -> Hops:
    """Sorts the hops by link and time, and keeps about as many as the limit allows.

    Each link keeps its latest hops and those around a change. The rest are sampled by whole traces.
    """
    link = hops.link
    hops = hops[np.lexsort((hops.row, hops.trace, hops.reading[CAUSE], hops.arrived_ns, link))]
    most = TUNING.most_live_hops if hops.arrived_ns.any() else TUNING.most_file_hops
    if len(link) <= most:
        return hops
    age = places(starts(hops.link[::-1]))[::-1]
    size = violation_size(hops.gap)
    # Sizes flicker at their borders, so only the first change to each size is sure to stay.
    changes = np.flatnonzero(starts(hops.link, size) & (size + np.roll(size, 1) > 0))
    firsts = changes[
        np.unique(codes(hops.link)[changes] * 64 + size[changes], return_index=True)[1]
    ]
    keep = age < max(most // 2 // int(np.count_nonzero(age == 0)), 3)
    keep[np.clip(firsts[:, None] + [-1, 0, 1], 0, len(keep) - 1)] = True
    lot = (hops.trace.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) / 2**64
    return hops[keep | (lot < (most - int(keep.sum())) / len(keep))]


def visits_of(hops: Hops) -> tuple[Visits, Ints]:
    """The visits, and which of them each end of each hop is in."""
    host, reading, trace = hops.host.ravel(), hops.reading.ravel(), np.tile(hops.trace, 2)
    by_reading = np.lexsort((reading, host))
    order = by_reading[np.argsort(codes(trace)[by_reading], kind="stable")]
    opens = starts(trace[order], host[order])
    opens[1:] |= np.diff(reading[order]) > TUNING.visit_ns
    since = reading[order] - reading[order][np.arange(len(order)) - places(opens)]
    opens |= starts(since // TUNING.visit_ns)
    # Each visit is named by its first event, and numbered in the order of those.
    is_first = np.zeros(len(order), bool)
    is_first[order[opens]] = True
    firsts, number = by_reading[is_first[by_reading]], np.empty(len(order), np.int64)
    number[firsts] = np.arange(len(firsts))
    number[order] = number[order[opens]][np.cumsum(opens) - 1]
    events = Visits(host, reading, trace, hops.run.ravel(), np.tile(hops.arrived_ns, 2))
    return events[firsts], number.reshape(2, -1)


def is_violated(hops: Hops) -> Flags:
    return hops.gap < -NOISE_NS
