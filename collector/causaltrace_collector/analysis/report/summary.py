"""The report on a solved fleet."""

import itertools
from collections import Counter

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.arrays import Ints, first_by
from causaltrace_collector.analysis.evidence import tables
from causaltrace_collector.analysis.offsets import Fleet, intervals, splits
from causaltrace_collector.analysis.offsets.fleet import interval
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.report import proofs
from causaltrace_collector.analysis.report.hosts import entries, readings
from causaltrace_collector.analysis.report.notices import notices
from causaltrace_collector.analysis.report.proofs import edge_ids, edge_kind
from causaltrace_collector.analysis.report.tallies import Tallies
from causaltrace_collector.analysis.shapes import (
    ClockReport,
    Difference,
    Host,
    HostDetail,
    Split,
    Violation,
    proven_ns,
)

# A host's history has at most about this many readings.
_READINGS = 400


def violations(edges: pa.Table, fleet: Fleet) -> list[Violation]:
    """The violations among the edges, the largest first."""
    found = []
    # Some rows at a time, since a file may have millions.
    parts = tables.largest(edges.filter(fleet.violated(edges)), None).to_batches(10_000)
    for row in itertools.chain.from_iterable(part.to_pylist() for part in parts):
        trace_id, span_id, cause_span_id = edge_ids(row)
        found.append(
            Violation(
                trace_id=trace_id,
                span_id=span_id,
                cause_span_id=cause_span_id,
                kind=edge_kind(row["kind"]),
                by_ns=row["cause_ns"] - row["effect_ns"],
                host=fleet.name(row["host"]),
                cause_host=fleet.name(row["cause_host"]),
            )
        )
    return found


def _largest_violations(fleet: Fleet) -> pa.Table:
    """Where a faulty link has crowded the others out of the list, their witnesses stand in."""
    listed, witnesses = fleet.evidence.violations, fleet.evidence.witnesses
    if len(listed) < tables.MAX_VIOLATIONS or fleet.believed(listed).all():
        return listed
    more = tables.without(witnesses.select(listed.column_names), listed)
    both = pa.concat_tables([listed, more])
    return tables.largest(both.filter(fleet.violated(both)))


def _split(fleet: Fleet, split: splits.Split) -> Split:
    series, names = fleet.series, fleet.roster.names
    first, second = split.visits
    ahead, behind = (sorted(names[host] for host in side) for side in (split.ahead, split.behind))
    most = fleet.between(series.host[first], series.host[second], series.reading[first])[AHEAD]
    low, high = interval((-split.low, most if most >= split.low else np.inf))
    if split.hop is None:
        hops = proofs.bounding(fleet)[[BEHIND, AHEAD], series.host[[first, second]]]
    else:
        hops = np.array([split.hop])
    if (
        np.isfinite(series.seeming[:, [first, second]]).all()
        and (series.seeming[:, [first, second]] >= 0).all()
    ):
        why = "neither side has a majority. Name a clock that you trust with --reference"
        why += ", or time servers with --ntp" * fleet.live
    else:
        why = "too little other traffic has measured them to say which is wrong"
    seen_ns = series.arrived_ns[[first, second]].min()
    return Split(
        group=int(series.group[first]),
        ahead=ahead,
        behind=behind,
        low_ns=low or 0,
        high_ns=high,
        proof=proofs.described(fleet, hops[hops >= 0]),
        text=f"{wording.listed(ahead)} {'runs' if len(ahead) == 1 else 'run'} "
        f"{wording.against(wording.offset(low, high), wording.listed(behind))}, and {why}.",
        seen_ns=str(seen_ns) if seen_ns else None,
    )


def _worst_first(host: Host) -> tuple[bool, bool, int, bool, int, str]:
    return (
        host["status"] != "skewed",
        not host["disagreeing"],
        -proven_ns(host),
        host["status"] == "ok" or not host["violations"],
        -abs(host["offset_ns"] or 0),
        host["host"],
    )


def report(fleet: Fleet) -> ClockReport:
    tallies, roster = Tallies(fleet), fleet.roster
    every, contested = entries(fleet, tallies), [_split(fleet, split) for split in fleet.splits]
    sides = {name for split in contested for name in split["ahead"] + split["behind"]}
    hosts = [
        entry
        for entry, member in zip(every, roster.hosts, strict=True)
        if member.spans or member.probed or entry["status"] == "skewed" or member.name in sides
    ]
    standards = Counter(entry["standard"] for entry in every if entry["as_of_ns"])
    return ClockReport(
        spans=sum(member.spans for member in roster.hosts),
        traces=tallies.traces,
        violation_count=tallies.violation_count,
        orphans=tallies.orphans,
        threshold_ns=fleet.policy.threshold_ns,
        reference=None if fleet.reference is None else roster.names[fleet.reference],
        standard=max(standards, key=standards.__getitem__, default="fleet time"),
        hosts=sorted(hosts, key=_worst_first),
        collectors=[entry for entry in every if entry["collector"]],
        violations=violations(_largest_violations(fleet), fleet),
        links=tallies.links,
        splits=contested,
        notices=list(notices(fleet, hosts, tallies.orphans)),
    )


def host_detail(fleet: Fleet, whole: ClockReport, name: str) -> HostDetail | None:
    """`whole` is the fleet's report."""
    listed = whole["hosts"] + whole["collectors"]
    if (entry := next((one for one in listed if one["host"] == name), None)) is None:
        return None
    host, series, peers = fleet.roster.by_name[name], fleet.series, []
    rows = series.rows_of(host)
    met = np.unique(fleet.hops.host[::-1][fleet.hops.host == host])
    for peer in met[met < len(fleet.roster.hosts)].tolist():
        # The narrowest that the last few visits with this peer give.
        visits = np.unique(fleet.ends[(fleet.hops.host == host) & (fleet.hops.host[::-1] == peer)])
        found = np.array(
            [fleet.direct(host, peer, at) for at in series.reading[visits[-3:]].tolist()]
        ).T
        found = found[:, ~intervals.apart(found, found[:, -1:])]
        low, high = interval(found[:, found.sum(0).argmin()])
        peers.append(Difference(host=fleet.roster.names[peer], low_ns=low, high_ns=high))
    return HostDetail(**entry, history=readings(fleet, _telling(fleet, rows)), peers=peers)


def _telling(fleet: Fleet, rows: Ints) -> Ints:
    """Few enough of a host's visits to draw: the narrowest of each stretch, and those at a move."""
    series = fleet.series
    rows = rows[intervals.known(series.bounds[:, rows])]
    bounds, places = series.bounds[:, rows], np.arange(len(rows))
    stretch = places * _READINGS // max(len(rows), _READINGS)
    narrowest = first_by(stretch, places, [np.minimum(bounds, 1e30).sum(0)])
    moved = np.flatnonzero(intervals.apart(bounds[:, 1:], bounds[:, :-1] + TUNING.unseen_move_ns))
    moved = moved if len(moved) < _READINGS / 4 else moved[:0]
    return rows[np.union1d(narrowest, np.append(moved, moved + 1))]
