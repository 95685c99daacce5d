"""One host's entry in the report: its status, the sentence that explains it, and the proof."""

import functools
from collections import Counter
from typing import Any, cast

import numpy as np

from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.arrays import Ints, column, greatest
from causaltrace_collector.analysis.causality.rules import EdgeKind, Point
from causaltrace_collector.analysis.evidence.cells import DRIFT
from causaltrace_collector.analysis.evidence.tables import totalled
from causaltrace_collector.analysis.offsets.fleet import Fleet, interval
from causaltrace_collector.analysis.offsets.snapshot import Snapshot
from causaltrace_collector.analysis.offsets.steps import Jump
from causaltrace_collector.analysis.shapes import (
    Difference,
    Host,
    Link,
    Proof,
    Reading,
    Status,
    Step,
    ViolationKind,
)


@functools.cache
def edge_kind(number: int) -> ViolationKind:
    return cast(ViolationKind, EdgeKind(number).name.lower())


def edge_ids(row: dict[str, Any]) -> tuple[str, str, str]:
    """The ids of an edge's trace, its effect's span and its cause's."""
    trace_id = f"{row['trace_hi']:016x}{row['trace_lo']:016x}"
    return trace_id, f"{row['span_id']:016x}", f"{row['cause_span_id']:016x}"


def bounds_of(fleet: Fleet, host: int) -> tuple[int | None, int | None]:
    snapshot = fleet.final.get(host)
    if snapshot is None or not np.isfinite(snapshot.as_of[host]):
        return None, None
    return interval(snapshot.low[host], snapshot.high[host])


def status_of(fleet: Fleet, host: int) -> Status:
    (low, high), limit = bounds_of(fleet, host), fleet.policy.threshold_ns
    if (low is not None and low > limit) or (high is not None and high < -limit):
        return "skewed"
    within = low is not None and high is not None and -limit <= low and high <= limit
    return "ok" if within else "unknown"


def reading(fleet: Fleet, host: int, row: int) -> Reading:
    history = fleet.history
    low, high = interval(history.low[row, host], history.high[row, host])
    estimate = history.estimate[row, host]
    return Reading(
        at_ns=fleet.moment(history.as_of[row, host]),
        offset_ns=round(estimate) if np.isfinite(estimate) else None,
        low_ns=low,
        high_ns=high,
    )


def proofs(fleet: Fleet, witnesses: Ints) -> list[Proof]:
    w, found = fleet.screened.witnesses, []
    rows = fleet.evidence.witnesses.take(w.row[witnesses]).to_pylist()
    for at, row in zip(w.at[witnesses], rows, strict=True):
        trace_id, span_id, cause_span_id = edge_ids(row)
        cause, host = fleet.name(row["cause_host"]), fleet.name(row["host"])
        kind, gap_ns = edge_kind(row["kind"]), row["effect_ns"] - row["cause_ns"]
        found.append(
            Proof(
                # An export to the collector is in no trace.
                trace_id=trace_id if row["span_id"] else "",
                span_id=span_id,
                cause_span_id=cause_span_id,
                kind=kind,
                host=host,
                cause_host=cause,
                gap_ns=gap_ns,
                at_ns=fleet.moment(at),
                text=wording.edge(
                    kind, cause, host, gap_ns, stamped=row["cause_point"] == Point.SEND
                ),
            )
        )
    return found


class Verdicts:
    """What all hosts' entries draw on, worked out once."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        tallies = {name: Counter[tuple[str, str]]() for name in ("edges", "calls", "violations")}
        for row in totalled(fleet.evidence.links.drop_columns("period_ns")).to_pylist():
            for name, tally in tallies.items():
                tally[fleet.name(row["cause_host"]), fleet.name(row["host"])] += row[name]
        self.violation_count = tallies["violations"].total()
        self.links = [
            Link(
                cause_host=cause,
                host=host,
                edges=edges,
                calls=tallies["calls"][cause, host],
                violations=tallies["violations"][cause, host],
            )
            for (cause, host), edges in sorted(tallies["edges"].items())
            if cause != host and edges > 0
        ]
        self._edges, self._violations = Counter[str](), Counter[str]()
        for link in self.links:
            for end in (link["cause_host"], link["host"]):
                self._edges[end] += link["edges"]
                self._violations[end] += link["violations"]
        self.counts = Counter[tuple[str, str]]()
        for row in totalled(fleet.evidence.counts.drop_columns("period_ns")).to_pylist():
            self.counts[row["host"] and fleet.name(row["host"]), row["what"]] += row["count"]

        w = fleet.screened.witnesses
        self._arrived = column(fleet.evidence.witnesses, "arrived_ns")[w.row]
        standard = fleet.reference == fleet.roster.collector
        voting = (w.cause != w.effect) & (
            standard | (np.maximum(w.cause, w.effect) != fleet.roster.collector)
        )
        ends = np.concatenate([w.cause[voting], w.effect[voting]])
        self._evidence_seen = greatest(ends, np.tile(self._arrived[voting], 2), fleet.size)
        self._collector = {
            snapshot: snapshot.direct(fleet.roster.collector)
            for snapshot in set(fleet.final.values())
        }

    def group(self, snapshot: Snapshot, host: int) -> int:
        """Groups are numbered by their first member, which holds across nearby snapshots."""
        return int((snapshot.group == snapshot.group[host]).argmax())

    def _witnesses(self, snapshot: Snapshot, host: int) -> Ints:
        """The edges that bound the host hardest from above and from below, violations first."""
        chosen, w = snapshot.selection, self.fleet.screened.witnesses
        if chosen.disagreeing[host]:
            mixed = self.fleet.screened.cause_mixed & (w.cause == host)
            mixed |= self.fleet.screened.effect_mixed & (w.effect == host)
            return np.flatnonzero(mixed & (w.bound < 0))[-2:]
        found = []
        for near, far, sign in (
            (snapshot.effect, snapshot.cause, 1),
            (snapshot.cause, snapshot.effect, -1),
        ):
            rows = np.flatnonzero((near == host) & (snapshot.inner | snapshot.guests[host]))
            if len(rows):
                peers = snapshot.shift[far[rows]]
                # A peer that is off itself makes a poor yardstick.
                reach = chosen.weight[rows] + sign * peers + np.abs(peers) / 2
                found.append(chosen.best[rows[reach.argmin()]])
        return np.array(sorted(found, key=lambda row: w.bound[row]), np.int64)

    def _step(self, host: int, jump: Jump) -> Step:
        fleet, w = self.fleet, self.fleet.screened.witnesses
        arrived_ns = jump.arrived_ns
        if jump.seen_by == "peers":
            showing = ((w.cause == host) | (w.effect == host)) & (w.at >= jump.before)
            arrived_ns = int(self._arrived[showing].min())
        return Step(
            after_ns=fleet.moment(jump.after),
            before_ns=fleet.moment(jump.before),
            by_ns=round(jump.by),
            least_ns=round(jump.least),
            seen_by=jump.seen_by,
            towards_fleet=None
            if np.isnan(jump.left)
            else bool(abs(jump.left + jump.by) < abs(jump.left)),
            seen_ns=str(arrived_ns) if arrived_ns else None,
        )

    def _text(self, host: int, status: Status) -> str:
        fleet = self.fleet
        name, snapshot = fleet.roster.names[host], fleet.final.get(host)
        low, high = bounds_of(fleet, host)
        if snapshot is not None and snapshot.selection.disagreeing[host]:
            return (
                f"The processes on {name} disagree with each other, so several clocks answer to "
                "this name. Give each machine its own host.name, or pass --host-attribute."
            )
        if snapshot is None or not np.isfinite(snapshot.as_of[host]):
            if not self._edges[name]:
                return (
                    f"No call or message between {name} and another host was recorded at both ends."
                )
            if fleet.history.jumps.get(host):
                return f"{name}'s clock stepped, and no hop since then shows where it stands."
            return f"The latest evidence on {name} is not borne out by any other trace."
        if host == fleet.reference:
            return f"{name} is the reference: its clock is the standard."
        referred = fleet.reference is not None and (
            snapshot.group[host] == snapshot.group[fleet.reference]
        )
        standard = fleet.roster.names[fleet.reference or 0] if referred else "fleet time"
        bound = wording.offset(low, high)
        if bound.endswith(("ahead", "behind")):
            claim = f"{name} runs {bound}{' of' if bound.endswith('ahead') else ''} {standard}"
        else:
            claim = f"{name}'s offset from {standard} is {bound}"
        if status != "unknown":
            return f"{claim}."
        sends, receives = ((end == host).any() for end in (snapshot.cause, snapshot.effect))
        if not (sends and receives):
            way = "from" if sends else "to"
            return (
                f"{claim}. Only traffic {way} it was recorded; a reply would bound the other side."
            )
        if low is None or high is None:
            return f"{claim}. Too few of its group have two-way traffic with it to fix the median."
        age = snapshot.at - np.median(snapshot.as_of[snapshot.group == snapshot.group[host]])
        if np.isfinite(age) and 8 * DRIFT * age > fleet.policy.threshold_ns:
            return (
                f"{claim}. Half of its group was last heard from {wording.duration(age)} or more "
                "earlier, and may have drifted since; more frequent traffic would tell."
            )
        if not referred and snapshot.shift[host] and low <= 0 <= high:
            return f"{claim}. No majority says which clock is right; name one with --reference."
        return f"{claim}, which straddles the threshold. Quicker or more frequent hops would tell."

    def _measured(self, host: int, snapshot: Snapshot, entry: Host) -> None:
        fleet = self.fleet
        low, high = self._collector[snapshot]
        if np.isfinite(low[host]) or np.isfinite(high[host]):
            below, above = interval(low[host], high[host])
            entry["from_collector"] = Difference(host="collector", low_ns=below, high_ns=above)
        entry["disagreeing"] = bool(snapshot.selection.disagreeing[host])
        if not np.isfinite(snapshot.as_of[host]):
            return
        if np.isfinite(snapshot.estimate[host]):
            entry["offset_ns"] = round(snapshot.estimate[host])
        entry["group"] = self.group(snapshot, host)
        entry["evidence_from_ns"] = fleet.moment(snapshot.evidence_from[host])
        entry["as_of_ns"] = fleet.moment(snapshot.as_of[host])
        entry["drift_ppm"] = fleet.history.drift_ppm(host)
        if entry["status"] == "skewed":
            since = fleet.history.skewed_since(host, fleet.policy.threshold_ns)
            entry["since_ns"] = fleet.moment(since)

    def hosts(self, numbers: list[int]) -> list[Host]:
        fleet, entries, witnesses = self.fleet, [], []
        for host in numbers:
            member, status = fleet.roster.hosts[host], status_of(fleet, host)
            low, high = bounds_of(fleet, host)
            evidence_seen, worst = self._evidence_seen[host], fleet.history.worst(host)
            entry = Host(
                host=member.name,
                services=sorted(member.services),
                status=status,
                offset_ns=None,
                low_ns=low,
                high_ns=high,
                pods=sorted(member.pods),
                source=member.source.name.lower(),
                group=None,
                disagreeing=False,
                text=self._text(host, status),
                evidence_from_ns=None,
                as_of_ns=None,
                since_ns=None,
                seen_ns=str(member.seen_ns) if member.seen_ns else None,
                evidence_seen_ns=str(int(evidence_seen)) if evidence_seen > 0 else None,
                worst=None if worst is None else reading(fleet, host, worst),
                drift_ppm=None,
                steps=[self._step(host, jump) for jump in fleet.history.jumps.get(host, [])],
                proof=[],
                spans=member.spans,
                edges=self._edges[member.name],
                violations=self._violations[member.name],
                distorted_traces=self.counts[member.name, "distorted"],
                from_collector=None,
            )
            entries.append(entry)
            if snapshot := fleet.final.get(host):
                self._measured(host, snapshot, entry)
                witnesses += [(entry, row) for row in self._witnesses(snapshot, host)]
        rows = np.array([row for _, row in witnesses], np.int64)
        for (entry, _), proof in zip(witnesses, proofs(fleet, rows), strict=True):
            entry["proof"].append(proof)
        return entries
