"""The report on a solved fleet."""

import itertools

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.causality.edges import bounds
from causaltrace_collector.analysis.evidence.cells import SECOND
from causaltrace_collector.analysis.evidence.tables import largest
from causaltrace_collector.analysis.offsets.fleet import Fleet, interval
from causaltrace_collector.analysis.offsets.snapshot import Snapshot
from causaltrace_collector.analysis.report.notices import notices
from causaltrace_collector.analysis.report.verdicts import (
    Verdicts,
    edge_ids,
    edge_kind,
    proofs,
    reading,
    status_of,
)
from causaltrace_collector.analysis.shapes import (
    ClockReport,
    Difference,
    Host,
    HostDetail,
    Split,
    Violation,
    proven_ns,
)

# After a step, the rest of a group needs about this long to report and break a seeming tie.
_SETTLING_NS = 30 * SECOND


def violations(edges: pa.Table, fleet: Fleet) -> list[Violation]:
    """The violations among the edges, the largest first."""
    found = []
    # Some rows at a time, since a file may have millions.
    parts = largest(edges.filter(bounds(edges) < 0), None).to_batches(10_000)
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


def _split(verdicts: Verdicts, snapshot: Snapshot, edge: int) -> Split | None:
    """The two sides of a violated link, unless the rest of the group may yet pick one."""
    fleet, limit = verdicts.fleet, verdicts.fleet.policy.threshold_ns
    early, late = int(snapshot.cause[edge]), int(snapshot.effect[edge])
    low, high = snapshot.difference(early)
    behind, ahead = low > limit, snapshot.difference(late)[1] < -limit
    ahead &= ~behind
    group = (snapshot.group == snapshot.group[early]) & ~snapshot.guests
    settling = (snapshot.selection.cut_at[group] > snapshot.at - _SETTLING_NS).any()
    if settling and (ahead | behind).sum() < group.sum():
        return None
    sides = [[fleet.roster.names[h] for h in np.flatnonzero(side)] for side in (ahead, behind)]
    least, most = interval(low[late], high[late])
    return Split(
        group=verdicts.group(snapshot, early),
        ahead=sides[0],
        behind=sides[1],
        low_ns=round(low[late]),
        high_ns=most,
        proof=proofs(fleet, snapshot.selection.best[[edge]]),
        text=f"{wording.listed(sides[0])} {'runs' if len(sides[0]) == 1 else 'run'} "
        f"{wording.offset(least, most)} of {wording.listed(sides[1])}, and neither side has a "
        "majority. Name a clock that you trust with --reference.",
    )


def _splits(verdicts: Verdicts) -> list[Split]:
    fleet = verdicts.fleet
    undecided = np.zeros(fleet.size, bool)
    undecided[[h for h in fleet.final if status_of(fleet, h) == "unknown"]] = True
    splits = []
    for snapshot in sorted(set(fleet.final.values()), key=lambda s: -s.at):
        weight = snapshot.selection.weight
        beyond = snapshot.inner & (weight < -fleet.policy.threshold_ns)
        judged = undecided & [fleet.final.get(h) is snapshot for h in range(fleet.size)]
        beyond &= undecided[snapshot.cause] & undecided[snapshot.effect]
        beyond &= judged[snapshot.cause] | judged[snapshot.effect]
        for edge in np.flatnonzero(beyond)[np.argsort(weight[beyond])].tolist():
            host = snapshot.cause[edge]
            if undecided[host]:
                undecided[snapshot.group == snapshot.group[host]] = False
                splits.append(_split(verdicts, snapshot, edge))
    return [split for split in splits if split]


def _worst_first(host: Host) -> tuple[bool, bool, int, bool, str]:
    return (
        host["status"] != "skewed",
        not host["disagreeing"],
        -proven_ns(host),
        host["status"] == "ok" or not host["violations"],
        host["host"],
    )


def report(fleet: Fleet) -> ClockReport:
    verdicts = Verdicts(fleet)
    members, orphans = fleet.roster.hosts, max(verdicts.counts["", "orphans"], 0)
    return ClockReport(
        spans=sum(member.spans for member in members),
        traces=verdicts.counts["", "traces"],
        violation_count=verdicts.violation_count,
        orphans=orphans,
        threshold_ns=fleet.policy.threshold_ns,
        reference=None if fleet.reference is None else fleet.roster.names[fleet.reference],
        hosts=sorted(verdicts.hosts(list(range(len(members)))), key=_worst_first),
        violations=violations(fleet.evidence.violations, fleet),
        links=verdicts.links,
        splits=_splits(verdicts),
        notices=list(notices(fleet, orphans)),
    )


def host_detail(fleet: Fleet, whole: ClockReport, name: str) -> HostDetail | None:
    """`whole` is the fleet's report."""
    if (entry := next((one for one in whole["hosts"] if one["host"] == name), None)) is None:
        return None
    host = fleet.roster.by_name[name]
    readings = [
        reading(fleet, host, row) for row in np.flatnonzero(fleet.history.reading[:, host]).tolist()
    ]
    peers = []
    if snapshot := fleet.final.get(host):
        (lows, highs), (below, above) = snapshot.difference(host), snapshot.direct(host)
        for peer in np.flatnonzero((np.isfinite(below) | np.isfinite(above))[:-1]):
            low, high = interval(max(lows[peer], -above[peer]), min(highs[peer], -below[peer]))
            peers.append(Difference(host=fleet.roster.names[peer], low_ns=low, high_ns=high))
    return HostDetail(**entry, history=readings, peers=peers)
