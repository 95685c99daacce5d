"""Each host's entry in the report."""

from typing import Literal

import numpy as np

from causaltrace_collector.analysis import shapes
from causaltrace_collector.analysis.arrays import Floats, Ints, greatest
from causaltrace_collector.analysis.causality.rules import Point
from causaltrace_collector.analysis.offsets import Fleet, intervals, moves
from causaltrace_collector.analysis.offsets.faults import Fault
from causaltrace_collector.analysis.offsets.fleet import interval
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND
from causaltrace_collector.analysis.report import proofs
from causaltrace_collector.analysis.report.reasons import Reasons
from causaltrace_collector.analysis.report.tallies import Tallies
from causaltrace_collector.analysis.shapes import Difference, Host, Reading, Status


def readings(fleet: Fleet, rows: Ints) -> list[Reading]:
    series, found = fleet.series[rows], []
    columns = series.time.tolist(), series.estimate.tolist(), series.bounds.T.tolist()
    for time, estimate, bounds in zip(*columns, strict=True):
        low, high = interval(bounds)
        offset_ns = round(estimate) if estimate == estimate else None
        found.append(
            Reading(at_ns=fleet.moment(time), offset_ns=offset_ns, low_ns=low, high_ns=high)
        )
    return found


def _status(low: int | None, high: int | None, limit: int) -> Status:
    if (low is not None and low > limit) or (high is not None and high < -limit):
        return "skewed"
    within = low is not None and high is not None and -limit <= low and high <= limit
    return "ok" if within else "unknown"


def _step(fleet: Fleet, step: moves.Step) -> shapes.Step:
    return shapes.Step(
        after_ns=fleet.moment(step.after),
        before_ns=fleet.moment(step.before),
        by_ns=round(step.by),
        least_ns=round(step.least),
        seen_by=step.seen_by,
        sudden=step.sudden,
        towards_fleet=None
        if np.isnan(step.left)
        else bool(abs(step.left + step.by) < abs(step.left)),
        seen_ns=str(step.arrived_ns) if step.arrived_ns else None,
    )


def _slew(fleet: Fleet, slew: moves.Slew) -> shapes.Slew:
    start, end = fleet.moment(slew.start), fleet.moment(slew.end)
    return shapes.Slew(from_ns=start, until_ns=end, ppm=round(slew.ppm, 1))


def _spell(fleet: Fleet, spell: moves.Spell) -> shapes.Spell:
    low, high = interval(fleet.series.bounds[:, spell.worst])
    return shapes.Spell(
        from_ns=fleet.moment(spell.start),
        until_ns=fleet.moment(spell.end),
        mended_ns=None if spell.mended is None else fleet.moment(spell.mended),
        low_ns=low,
        high_ns=high,
    )


def _from_collector(fleet: Fleet) -> Floats:
    """Each host's clock minus the collector's, at its verdict."""
    found, rows = intervals.unknown(fleet.roster.size), fleet.verdict[fleet.verdict >= 0]
    at = fleet.series[rows]
    collector = fleet.against_root(fleet.roster.collector, at.group, at.root_time)
    found[:, at.host] = at.relative + collector[::-1]
    return found


def _standing_faults(fleet: Fleet) -> dict[int, Fault]:
    """The faults of hosts that have had no believed hop since."""
    heard = greatest(fleet.series.host, fleet.series.arrived_ns, fleet.roster.size)
    of_hosts = (fault for fault in fleet.faults if len(fault.hosts) == 1)
    return {f.hosts[0]: f for f in of_hosts if heard[f.hosts[0]] <= f.until_ns}


def _prove(fleet: Fleet, found: list[Host]) -> None:
    """Adds each host's proof, violations first, and says what kind of evidence that is."""
    hops = proofs.bounding(fleet)[:, : len(found)]
    sides, hosts = np.nonzero(hops >= 0)
    order = np.argsort(fleet.hops.gap[hops[sides, hosts]], kind="stable")
    sides, hosts = sides[order], hosts[order]
    for host, proof in zip(
        hosts.tolist(), proofs.described(fleet, hops[sides, hosts]), strict=True
    ):
        found[host]["proof"].append(proof)
    accused: tuple[list[int], list[int]] = [], []
    points = fleet.evidence.witnesses["cause_point"].to_numpy()[fleet.hops.row]
    for host, entry in enumerate(found):
        if not entry["as_of_ns"]:
            continue
        times = [entry["as_of_ns"], *(proof["at_ns"] for proof in entry["proof"])]
        entry["evidence_from_ns"] = min(times, key=int)
        basis: Literal["probes", "hops", "arrivals"] = "hops"
        side = AHEAD if (entry["high_ns"] or 0) < 0 else BEHIND
        if any(not proof["trace_id"] for proof in entry["proof"]):
            basis = "probes"
        elif hops[side, host] >= 0 and points[hops[side, host]] == Point.END:
            basis = "arrivals"
        entry["basis"] = basis
        if entry["status"] == "skewed" and hops[side, host] >= 0:
            accused[side].append(host)
    for side, which in enumerate(accused):
        for host, second in zip(
            which, proofs.vouching(fleet, hops[side, which], side), strict=True
        ):
            found[host]["proof"] += [second] if second else []


def entries(fleet: Fleet, tallies: Tallies) -> list[Host]:
    """In the roster's order."""
    series, roster, limit = fleet.series, fleet.roster, fleet.policy.threshold_ns
    verdicts, worst = (
        dict(zip(np.flatnonzero(rows >= 0).tolist(), readings(fleet, rows[rows >= 0]), strict=True))
        for rows in (fleet.verdict, fleet.worst)
    )
    last = series.host.searchsorted(np.arange(roster.size), "right") - 1
    from_collector, faults, found = _from_collector(fleet).T.tolist(), _standing_faults(fleet), []
    standard = "UTC" if fleet.policy.utc else roster.names[fleet.reference or 0]
    for host, member in enumerate(roster.hosts):
        fault, spells, drift = faults.get(host), fleet.spells.get(host, ()), fleet.drift_ppm[host]
        row = fleet.verdict[host] if host in verdicts else last[host]
        met = row >= 0 and series.host[row] == host and not fault
        # A clock that nothing else votes with is not judged.
        compared = met and (
            series.voters[row] > 1 or series.standard[row] or not roster.voters[host]
        )
        now = verdicts.get(host) if compared else None
        low, high = (now["low_ns"], now["high_ns"]) if now else (None, None)
        status, apart = _status(low, high, limit), interval(from_collector[host])
        seen_ns = member.seen_ns if fault else series.arrived_ns[row] if compared else 0
        disagreeing = fault is not None and fault.kind != "wrong_unit"
        began = [spell.start for spell in spells if spell.start <= series.time[row]]
        found.append(
            Host(
                host=member.name,
                services=sorted(member.services),
                status=status,
                offset_ns=now["offset_ns"] if now else None,
                low_ns=low,
                high_ns=high,
                pods=sorted(member.pods),
                source=member.source.name.lower(),
                group=int(series.group[row]) if compared else None,
                disagreeing=disagreeing,
                collector=member.collector_ns > 0,
                standard=standard if met and series.standard[row] else "fleet time",
                basis=None,
                kernel=member.claim
                and {"synchronised": member.claim[0], "error_ns": member.claim[1]},
                text="",
                evidence_from_ns=None,
                as_of_ns=now["at_ns"] if now else None,
                since_ns=fleet.moment(began[-1]) if status == "skewed" and began else None,
                seen_ns=str(member.seen_ns) if member.seen_ns else None,
                evidence_seen_ns=str(seen_ns) if seen_ns else None,
                worst=worst.get(host),
                drift_ppm=None if np.isnan(drift) else round(float(drift), 1),
                steps=[_step(fleet, step) for step in fleet.steps.get(host, ())],
                slews=[_slew(fleet, slew) for slew in fleet.slews.get(host, ())],
                spells=[_spell(fleet, spell) for spell in spells],
                proof=proofs.of_disagreement(fleet, host) if disagreeing else [],
                spans=member.spans,
                edges=int(tallies.edges[host]),
                violations=int(tallies.violations[host]),
                distorted_traces=int(tallies.distorted[host]),
                from_collector=None
                if apart == (None, None) or host == roster.collector
                else Difference(host="collector", low_ns=apart[0], high_ns=apart[1]),
            )
        )
    _prove(fleet, found)
    reasons = Reasons(fleet)
    for host, entry in enumerate(found):
        entry["text"] = reasons.text(host, entry, faults.get(host))
    return found
