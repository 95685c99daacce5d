"""Corrected time: a second view of the spans, in which effects follow their causes.

Each span moves by its host's estimated offset at the time. Where that leaves a violation within
the estimates' doubt, the trace's spans on one host move together by the little that is missing.
An edge that no such move can mend is set aside, and stays a violation.
"""

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Floats, Ints, column, greatest, least, middle
from causaltrace_collector.analysis.causality.edges import bounds, rows_of
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets.fleet import Fleet
from causaltrace_collector.analysis.offsets.history import Era
from causaltrace_collector.analysis.offsets.paths import relax
from causaltrace_collector.table import Flaw

# Within a trace shorter than this, one shift serves all of a host's spans.
_BRIEF_NS = 10 * SECOND


def _fleet_time(era: Era, local: Floats) -> Floats:
    return local - era.offset(local - era.shift[0])


def _pick_eras(eras: list[Era], local: Floats, anchor: Floats) -> Ints:
    """Near a step, a reading fits two eras; the rest of its trace says which is meant."""
    costs = []
    for era in eras:
        at = _fleet_time(era, local)
        outside = np.maximum(np.maximum(era.start - at, at - era.end), 0)
        costs.append(outside + np.nan_to_num(np.abs(at - anchor)))
    return np.asarray(np.argmin(costs, axis=0))


def _doubt(fleet: Fleet, host: int) -> float:
    """How far the host's offset may be from its estimate."""
    eras, history = fleet.eras(host), fleet.history
    if not any(era.shift.any() for era in eras):
        return NOISE_NS
    widths = (history.high[:, host] - history.low[:, host])[history.reading[:, host]]
    return float(np.median(widths) + np.ptp(np.concatenate([e.shift for e in eras])) + 2 * NOISE_NS)


def _mend(cause: Ints, effect: Ints, room: Floats, doubt: Floats) -> Floats:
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
            # Set aside: left as wrong as it was, and no more.
            room[cycle[room[cycle].argmin()]] -= room[cycle].sum()


def shifts(spans: pa.Table, edges: pa.Table, fleet: Fleet) -> Ints:
    """What to add to each span's times."""
    host = fleet.roster.numbers(spans["host"])
    order = np.argsort(host, kind="stable")
    present, first = np.unique(host[order], return_index=True)
    rows = dict(zip(present.tolist(), np.split(order, first[1:]), strict=False))
    eras = {h: fleet.eras(h) for h in rows if h >= 0}
    eras = {h: found for h, found in eras.items() if any(era.shift.any() for era in found)}
    believed = fleet.screened.witnesses
    if not eras and not ((believed.bound < 0) & (believed.cause != believed.effect)).any():
        return np.zeros(len(spans), np.int64)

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
    keys = (trace * (fleet.size + 1) + host + 1) * (era.max(initial=0) + 1) + era
    _, example, unit = np.unique(keys, return_index=True, return_inverse=True)
    began, ended = (pick(unit, local, len(example))[unit] for pick in (least, greatest))
    local = np.where(ended - began < _BRIEF_NS, began, local)
    shift, doubt = np.zeros(len(spans), np.int64), np.full(fleet.size, float(NOISE_NS))
    for h, found in eras.items():
        doubt[h] = _doubt(fleet, h)
        for index, one in enumerate(found):
            mine = rows[h][era[rows[h]] == index]
            shift[mine] = -one.offset(local[mine] - one.shift[0]).round()

    cause, effect = rows_of(edges, spans)
    room = (bounds(edges) + shift[effect] - shift[cause]).astype(float)
    apart = (host[cause] != host[effect]) | (era[cause] != era[effect])
    usable = apart & (room + doubt[host[cause]] + doubt[host[effect]] >= 0)
    if (room[usable] < 0).any():
        cause, effect = unit[cause[usable]], unit[effect[usable]]
        shift += _mend(cause, effect, room[usable], doubt[host[example]]).round().astype(int)[unit]
    return np.where(timed, shift, 0)
