"""Corrected time: a second view of the spans, in which effects follow their causes.

Each span moves by its host's estimated offset at the time. Where that leaves a violation within
the estimates' doubt, or pushes a span out of a parent that held it, the trace's spans on one host
move together by the little that is missing. An edge that no such move can mend is set aside, and
stays a violation.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import (
    Flags,
    Floats,
    Ints,
    column,
    extent,
    greatest,
    middle,
)
from causaltrace_collector.analysis.causality.edges import bounds, rows_of
from causaltrace_collector.analysis.causality.pairing import matches
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.fleet import Fleet
from causaltrace_collector.analysis.offsets.moves import is_sudden
from causaltrace_collector.analysis.offsets.paths import relax
from causaltrace_collector.table import Flaw

# Within a trace shorter than this, one shift serves all of a host's spans.
_BRIEF_NS = 10 * SECOND


@dataclass(frozen=True)
class Era:
    """A stretch between steps. Neighbours overlap as far as the time of the step is in doubt."""

    start: float
    end: float
    reading: Floats
    shift: Floats

    def offset(self, reading: Floats) -> Floats:
        return np.asarray(np.interp(reading, self.reading, self.shift))


def _eras(fleet: Fleet, host: int) -> list[Era]:
    """None for a clock that is never shown to be off, which then stays as it is."""
    one = fleet.series[fleet.series.rows_of(host)]
    one = one[intervals.known(one.relative)]
    shift = np.clip(np.nan_to_num(one.estimate), -one.seeming[0], one.seeming[1])
    # Where no side has a majority nobody is proven off, yet both have to move.
    off = (one.seeming < 0).any(0) | (np.abs(shift) > np.abs(one.relative.sum(0)) + NOISE_NS)
    if not off.any():
        return []
    breaks = is_sudden(np.diff(shift), np.diff(one.reading))
    for step in fleet.steps.get(host, ()):
        during = np.flatnonzero((one.time[1:] > step.after) & (one.time[:-1] < step.before))
        breaks[during[np.abs(np.diff(shift))[during] > abs(step.least) / 2]] = True
    times, eras = np.concatenate([[-np.inf], one.time, [np.inf]]), []
    for rows in np.split(np.arange(len(shift)), np.flatnonzero(breaks) + 1):
        start, end = times[rows[0]], times[rows[-1] + 2]
        rows = rows[np.argsort(one.reading[rows])]
        eras.append(Era(start, end, one.reading[rows], shift[rows] * off[rows].any()))
    return eras


def _fleet_time(era: Era, local: Floats) -> Floats:
    return local - era.offset(local)


def _pick_eras(eras: list[Era], local: Floats, anchor: Floats) -> Ints:
    """Near a step, a reading fits two eras; the rest of its trace says which is meant."""
    costs = []
    for era in eras:
        at = _fleet_time(era, local)
        outside = np.maximum(np.maximum(era.start - at, at - era.end), 0)
        costs.append(outside + np.nan_to_num(np.abs(at - anchor)))
    return np.asarray(np.argmin(costs, axis=0))


def _width(fleet: Fleet, host: int) -> float:
    """How far the host's offset may usually be from its estimate. Infinite if nothing says."""
    widths = fleet.series.seeming[:, fleet.series.rows_of(host)].sum(0)
    return float(np.median(widths)) if len(widths) else np.inf


def _mend(cause: Ints, effect: Ints, room: Floats, firm: Flags, doubt: Floats) -> Floats:
    """Moves for each unit that leave no edge with negative room, the doubtful units first."""
    size, moves = len(doubt), np.zeros(len(doubt))
    pushed = doubt[effect] >= doubt[cause]
    for _ in range(2):
        short = np.maximum(moves[cause] - moves[effect] - room, 0)
        moves += np.maximum(greatest(effect[pushed], short[pushed], size), 0)
        moves -= np.maximum(greatest(cause[~pushed], short[~pushed], size), 0)
    while True:
        mirrored, cycles = relax(-moves, cause, effect, room)
        if not cycles:
            return -mirrored
        room = room.copy()
        for cycle in cycles:
            # Set aside: left as wrong as it was, and no more. A wish gives way before an edge.
            room[cycle[np.lexsort((room[cycle], firm[cycle]))[0]]] -= room[cycle].sum()


def _held(spans: pa.Table) -> tuple[Ints, Ints, Ints]:
    """Spans that end within their parents, those parents, and by how much."""
    trace = [column(spans, name) for name in ("trace_hi", "trace_lo")]
    parent, child = matches(
        [*trace, column(spans, "span_id")], [*trace, column(spans, "parent_id")]
    )
    start, end = column(spans, "start_ns"), column(spans, "end_ns")
    inside = (start[child] >= start[parent]) & (end[child] <= end[parent])
    return child[inside], parent[inside], (end[parent] - end[child])[inside]


def _largest_believed(fleet: Fleet, cause: Ints, effect: Ints) -> Floats:
    """The largest violation that the solver believes, on the link between each pair of hosts."""
    violated = fleet.hops[fleet.hops.gap < 0]
    _, link = np.unique(np.append(violated.link, cause << 32 | effect), return_inverse=True)
    known, asked = link[: len(violated.gap)], link[len(violated.gap) :]
    return np.maximum(greatest(known, -violated.gap, len(link))[asked], 0)


def shifts(spans: pa.Table, edges: pa.Table, fleet: Fleet) -> Ints:
    """What to add to each span's times."""
    between_hosts = fleet.hops.host.max(0, initial=0) < len(fleet.roster.hosts)
    if not (fleet.spells or (fleet.hops.gap[between_hosts] < 0).any()):
        return np.zeros(len(spans), np.int64)
    host, size = fleet.roster.numbers(spans["host"]), fleet.roster.size
    order = np.argsort(host, kind="stable")
    present, first = np.unique(host[order], return_index=True)
    rows = dict(zip(present.tolist(), np.split(order, first[1:]), strict=False))
    eras = {h: found for h in rows if (found := _eras(fleet, h))}

    local = (column(spans, "start_ns") - fleet.epoch_ns).astype(float)
    timed = np.isin(column(spans, "flaw"), (Flaw.NONE, Flaw.ENDS_BEFORE_START))
    ids = column(spans, "trace_lo") ^ column(spans, "trace_hi")
    trace = np.unique(ids, return_inverse=True)[1]
    at, steady = local.copy(), timed.copy()
    for h, found in eras.items():
        at[rows[h]] = _fleet_time(found[0], local[rows[h]])
        steady[rows[h]] &= len(found) == 1
    anchor = middle(trace[steady], at[steady], len(spans), upper=False)[trace]
    era = np.zeros(len(spans), np.int64)
    for h, found in eras.items():
        era[rows[h]] = _pick_eras(found, local[rows[h]], anchor[rows[h]])

    # A unit is a trace's spans on one host, between two steps.
    keys = (trace * (size + 1) + host + 1) * (era.max(initial=0) + 1) + era
    _, example, unit = np.unique(keys, return_index=True, return_inverse=True)
    began, ended = extent(unit, local, len(example))[:, unit]
    local = np.where(ended - began < _BRIEF_NS, began, local)
    shift, doubt, width = (
        np.zeros(len(spans), np.int64),
        np.full(size, 1.0 * NOISE_NS),
        np.zeros(size),
    )
    width[present] = [_width(fleet, h) for h in rows]
    for h, found in eras.items():
        doubt[h] = width[h] + np.ptp(np.concatenate([e.shift for e in found])) + 2 * NOISE_NS
        for index, one in enumerate(found):
            mine = rows[h][era[rows[h]] == index]
            shift[mine] = -one.offset(local[mine]).round()

    edges = edges.filter(fleet.believed(edges))
    (cause, effect), (child, parent, spare) = rows_of(edges, spans), _held(spans)
    leeway = np.append(
        2 * _largest_believed(fleet, host[cause], host[effect]),
        (width[host[child]] + width[host[parent]]),
    )
    firm = np.arange(len(leeway)) < len(cause)
    cause, effect = np.append(cause, child), np.append(effect, parent)
    room = (np.append(bounds(edges), spare) + shift[effect] - shift[cause]).astype(float)
    apart = (unit[cause] != unit[effect]) & (
        (host[cause] != host[effect]) | (era[cause] != era[effect])
    )
    usable = apart & (room + leeway + doubt[host[cause]] + doubt[host[effect]] >= 0)
    usable &= firm | (timed[cause] & timed[effect])
    if (room[usable] < 0).any():
        ends = unit[cause[usable]], unit[effect[usable]]
        moves = _mend(*ends, room[usable], firm[usable], np.maximum(doubt, width)[host[example]])
        shift += moves.round().astype(int)[unit]
    return np.where(timed, shift, 0)
