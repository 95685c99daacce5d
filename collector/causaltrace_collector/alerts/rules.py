"""The life of an alert: sighted, firing once that has stood long enough, then ended.

Each fault has one alert for as long as it lasts, however the evidence wavers meanwhile.
"""

import hashlib
from collections.abc import Iterator, Sequence

import msgspec

from causaltrace_collector.alerts import claims
from causaltrace_collector.alerts.conditions import Conditions, Sighting, evidence_seen_ns
from causaltrace_collector.alerts.shapes import Alert, AlertState, Claim
from causaltrace_collector.analysis.shapes import Step
from causaltrace_collector.findings.shapes import WriteFinding

HISTORY = 500


class Watch(msgspec.Struct):
    """One fault, from its first sighting until its alert ends."""

    first_sighted_ns: int
    # When the latest evidence of the fault arrived.
    proven_ns: int
    claim: Claim
    alert: Alert | None = None
    recovering_since_ns: int | None = None


class Ledger(msgspec.Struct):
    """All that the rules remember."""

    watches: dict[str, Watch] = {}
    # The oldest first.
    history: list[Alert] = []
    # The steps that have paged, for each host, while they are recent enough to page again.
    steps: dict[str, list[Step]] = {}
    evidence_seen_ns: int = 0

    def firing(self) -> list[Alert]:
        return [watch.alert for watch in self.watches.values() if watch.alert]


def advance(
    ledger: Ledger,
    conditions: Conditions,
    writes: Sequence[WriteFinding] = (),
    watching_since_ns: int = 0,
) -> list[Alert]:
    """Bring the ledger up to date, and return the alerts that fired or ended.

    Silence counts only from `watching_since_ns`: a collector that was down heard nothing either.
    """
    sightings = {
        _key(ledger, sighting.claim): sighting
        for found in (
            conditions.skews(),
            conditions.splits(),
            conditions.disagreements(),
            _new_steps(ledger, conditions),
            conditions.lost_writes(writes),
            _blindness(ledger, conditions, watching_since_ns),
        )
        for sighting in found
    }
    changes = []
    for key, watch in list(ledger.watches.items()):
        if key in sightings:
            continue
        if watch.alert is None:
            del ledger.watches[key]
        elif ending := _ending(watch, conditions, watching_since_ns):
            del ledger.watches[key]
            ended = watch.alert.copy()
            ended["state"], ended["ending"] = ending
            ended["ended_ns"] = str(max(conditions.now_ns, int(ended["fired_ns"])))
            ledger.history = [*ledger.history, ended][-HISTORY:]
            changes.append(ended)
    for key, sighting in sightings.items():
        if fired := _sighted(ledger, key, sighting, conditions.now_ns):
            changes.append(fired)
    return changes


def _key(ledger: Ledger, claim: Claim) -> str:
    if claim["name"] == "ClocksSplit":
        # Hosts join and leave the sides, and it is still the same split.
        for key, watch in ledger.watches.items():
            if watch.claim["name"] == claim["name"] and {*watch.claim["hosts"]} & {*claim["hosts"]}:
                return key
    return "/".join([claim["name"], *claim["hosts"][:1]])


def _sighted(ledger: Ledger, key: str, sighting: Sighting, now_ns: int) -> Alert | None:
    watch = ledger.watches.setdefault(key, Watch(now_ns, sighting.seen_ns, sighting.claim))
    claim = sighting.claim.copy()
    # The evidence of how it began may expire before the fault does.
    claim["since_ns"] = min(claim["since_ns"], watch.claim["since_ns"], key=int)
    watch.claim, watch.proven_ns, watch.recovering_since_ns = claim, sighting.seen_ns, None
    if watch.alert:
        watch.alert = {**watch.alert, **claim}
        return None
    if now_ns - watch.first_sighted_ns < sighting.wait_ns:
        return None
    watch.alert = {
        **claim,
        "id": hashlib.sha256(f"{key}@{now_ns}".encode()).hexdigest()[:16],
        "labels": claims.labels(claim),
        "state": "firing",
        "fired_ns": str(now_ns),
        "ended_ns": None,
        "ending": None,
    }
    return watch.alert


def _ending(
    watch: Watch, conditions: Conditions, watching_since_ns: int
) -> tuple[AlertState, str] | None:
    if recovery := conditions.recovery(watch.claim):
        if watch.recovering_since_ns is None:
            watch.recovering_since_ns = conditions.now_ns
        stood = conditions.now_ns - watch.recovering_since_ns >= recovery.wait_ns
        return ("resolved", recovery.text) if stood else None
    watch.recovering_since_ns = None
    if conditions.fresh(max(watch.proven_ns, watching_since_ns)):
        return None
    if conditions.still_off(watch.claim):
        watch.proven_ns = conditions.now_ns
        return None
    return "unproven", conditions.lapse(watch.claim)


def _new_steps(ledger: Ledger, conditions: Conditions) -> Iterator[Sighting]:
    recent = {
        host: [step for step in steps if conditions.fresh(step["seen_ns"])]
        for host, steps in ledger.steps.items()
    }
    ledger.steps = {host: steps for host, steps in recent.items() if steps}
    for step, sighting in conditions.steps():
        known = ledger.steps.setdefault(sighting.claim["hosts"][0], [])
        is_new = not any(_same_step(step, other) for other in known)
        known[:] = [*(other for other in known if not _same_step(step, other)), step]
        if is_new:
            yield sighting


def _same_step(a: Step, b: Step) -> bool:
    """Later evidence narrows when a step happened, and how far it went."""
    (a_from, a_to), (b_from, b_to) = (
        sorted([int(step["after_ns"]), int(step["before_ns"])]) for step in (a, b)
    )
    overlap = a_from <= b_to and b_from <= a_to
    return (a["by_ns"] > 0) == (b["by_ns"] > 0) and (overlap or a["seen_ns"] == b["seen_ns"])


def _blindness(
    ledger: Ledger, conditions: Conditions, watching_since_ns: int
) -> Iterator[Sighting]:
    hosts = conditions.senders
    seen_ns = ledger.evidence_seen_ns = max(ledger.evidence_seen_ns, evidence_seen_ns(hosts))
    # A collector that never had evidence has lost none.
    if seen_ns and not conditions.fresh(max(seen_ns, watching_since_ns)):
        spans_arrive = any(conditions.fresh(host["seen_ns"]) for host in hosts)
        yield Sighting(claims.blind(seen_ns, spans_arrive), conditions.now_ns)
