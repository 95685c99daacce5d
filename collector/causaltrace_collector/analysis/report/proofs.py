"""The hops that prove a verdict: those that bound the host, and one that vouches for its peer."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.arrays import Floats, Ints, column, first_by
from causaltrace_collector.analysis.causality.edges import bounds
from causaltrace_collector.analysis.causality.rules import EdgeKind, Point
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.offsets.hops import CAUSE
from causaltrace_collector.analysis.offsets.intervals import SIDES
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.shapes import Proof, ViolationKind

_SHOWN = (
    *("trace_hi", "trace_lo", "span_id", "cause_span_id"),
    *("kind", "cause_point", "cause_ns", "effect_ns"),
)
# How many hops before and after a proof are searched for one that vouches for it.
_NEARBY = 64
_TIMES = "effect_ns", "cause_ns"


@functools.cache
def edge_kind(number: int) -> ViolationKind:
    return cast(ViolationKind, EdgeKind(number).name.lower())


def edge_ids(row: dict[str, Any]) -> tuple[str, str, str]:
    """The ids of an edge's trace, its effect's span and its cause's."""
    trace_id = f"{row['trace_hi']:016x}{row['trace_lo']:016x}"
    return trace_id, f"{row['span_id']:016x}", f"{row['cause_span_id']:016x}"


def described(fleet: Fleet, hops: Sequence[int] | Ints) -> list[Proof]:
    hops = np.asarray(hops, np.int64)
    times = fleet.series.time[fleet.ends[CAUSE, hops]]
    return _described(fleet, fleet.hops.row[hops], fleet.hops.host[:, hops], times)


def _described(fleet: Fleet, witnesses: Ints, hosts: Ints, times: Floats) -> list[Proof]:
    rows = fleet.evidence.witnesses.select(_SHOWN).take(witnesses).to_pylist()
    names, found = fleet.roster.names, []
    for row, (cause, effect), at in zip(rows, hosts.T.tolist(), times.tolist(), strict=True):
        trace_id, span_id, cause_span_id = edge_ids(row)
        kind, gap_ns = edge_kind(row["kind"]), row["effect_ns"] - row["cause_ns"]
        if not row["span_id"]:
            outward = kind == "request"
            text = wording.probe(names[cause if outward else effect], gap_ns, outward=outward)
        elif row["cause_point"] == Point.END:
            text = wording.arrival(names[cause], gap_ns)
        else:
            stamped = row["cause_point"] == Point.SEND
            text = wording.edge(kind, names[cause], names[effect], gap_ns, stamped=stamped)
        found.append(
            Proof(
                # A probe is in no trace.
                trace_id=trace_id if row["span_id"] else "",
                span_id=span_id,
                cause_span_id=cause_span_id,
                kind=kind,
                host=names[effect],
                cause_host=names[cause],
                gap_ns=gap_ns,
                at_ns=fleet.moment(at),
                text=text,
            )
        )
    return found


def bounding(fleet: Fleet) -> Ints:
    """For each side and host, the hop near its verdict that bounds it hardest, or -1."""
    series, hops, found = fleet.series, fleet.hops, np.full((2, fleet.roster.size), -1)
    for side in SIDES:
        host, mine, theirs = hops.host[side], fleet.ends[side], fleet.ends[1 - side]
        verdict, by_probe = fleet.verdict[host], fleet.roster.steady[hops.host[1 - side]]
        reach = series.seeming[side, theirs] + hops.gap
        elapsed = np.abs(series.root_time[mine] - series.root_time[verdict])
        # A hop that contradicts the verdict is from before the clock moved.
        fits = (verdict >= 0) & ~(
            reach + series.seeming[1 - side, verdict] + TUNING.drift * elapsed < 0
        )
        # A peer that is off itself makes a poor yardstick, and one that is not measured a worse.
        poor = np.where(by_probe, 0, np.minimum(series.bounds[:, theirs].min(0), 0) / -2)
        cost = np.where(np.isinf(reach), hops.gap + TUNING.visit_ns, reach) + poor
        keys = series.closely_probed[verdict] & ~by_probe, cost + TUNING.fastest_slew / 10 * elapsed
        rows = first_by(host, np.flatnonzero(fits), keys)
        found[side, host[rows]] = rows
    return found


def vouching(fleet: Fleet, hops: Ints, side: int) -> list[Proof | None]:
    """For each hop, why its other end is believed rather than the host at this side's end.

    Either a third host has measured the peer, or a second peer has measured the host.
    """
    if not len(hops):
        return []
    series, names, steady = fleet.series, fleet.roster.names, fleet.roster.steady
    measured, third, there = fleet.hops.host[side], fleet.hops.host[1 - side], fleet.ends[1 - side]
    host, peer, when = measured[hops], third[hops], series.root_time[fleet.ends[side, hops]]
    order = np.lexsort((series.root_time[there], measured))
    keys = measured[order] + 1j * series.root_time[there[order]]
    off = (series.bounds[:, there] < -fleet.policy.threshold_ns).any(0)
    strength = series.bounds[side, there] + fleet.hops.gap + off * 1e30
    found: list[Proof | None] = [None] * len(hops)
    for whom, why in (
        (host, "{third}, a second peer, shows the same"),
        (peer, "{peer} is believed because {third} measured it too"),
    ):
        nearby = keys.searchsorted(whom + 1j * when)[:, None] + np.arange(-_NEARBY, _NEARBY)
        rows = order[nearby.clip(0, len(order) - 1)]
        elapsed = np.abs(series.root_time[there[rows]] - when[:, None])
        other = (measured[rows] == whom[:, None]) & (third[rows] != host[:, None])
        other &= third[rows] != peer[:, None]
        cost = np.where(other, strength[rows] + TUNING.drift * elapsed, np.inf)
        # Nothing need vouch for the standard.
        shown = np.isfinite(cost.min(1)) & ~series.standard[fleet.ends[side, hops]]
        best = rows[np.arange(len(rows)), cost.argmin(1)][shown]
        for n, row, proof in zip(np.flatnonzero(shown), best, described(fleet, best), strict=True):
            reason = (
                "the same clock measured {third}, which is with the majority"
                if steady[whom[n]]
                else why
            )
            proof["text"] = (
                f"{reason.format(peer=names[peer[n]], third=names[third[row]])}: {proof['text']}"
            )
            found[n] = proof
    return found


def of_disagreement(fleet: Fleet, host: int) -> list[Proof]:
    """The last violations that a host which is left out had a part in."""
    witnesses, roster = fleet.evidence.witnesses, fleet.roster
    ends = np.array([roster.numbers(witnesses[name]) for name in ("cause_host", "host")])
    rows = np.flatnonzero((ends == host).any(0) & (bounds(witnesses) < -fleet.policy.threshold_ns))
    rows = rows[np.argsort(column(witnesses, "arrived_ns")[rows], kind="stable")[-2:]]
    readings = np.where(ends[CAUSE, rows] == host, *(column(witnesses, n)[rows] for n in _TIMES))
    return _described(fleet, rows, ends[:, rows], (readings - fleet.epoch_ns).astype(float))
