"""What one report proves: the faults that it shows, and the recoveries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from causaltrace_collector.alerts import claims
from causaltrace_collector.alerts.settings import SECOND_NS, AlertSettings
from causaltrace_collector.alerts.shapes import Claim
from causaltrace_collector.analysis.shapes import ClockReport, Host, Moment, Step
from causaltrace_collector.analysis.wording import listed
from causaltrace_collector.findings.shapes import WriteFinding

# A recovery to within this share of the threshold is beyond doubt. One that is closer to the
# threshold must last a whole silence, or a clock that sits there would flap.
CLEAR_SHARE = 0.8
# A host reports its own step at once, but which way it went shows only when its peers export too.
PEERS_EXPORT_NS = 15 * SECOND_NS


@dataclass(frozen=True)
class Sighting:
    claim: Claim
    # When its evidence arrived.
    seen_ns: int
    # How long it must stand before it fires.
    wait_ns: int = 0


@dataclass(frozen=True)
class Recovery:
    text: str
    # How long it must stand before the alert resolves.
    wait_ns: int = 0


def pages(host: Host) -> bool:
    """A mere service name may cover many clocks, and a visitor's device is not ours to mend."""
    return host["source"] not in ("service", "device")


def evidence_seen_ns(hosts: Sequence[Host]) -> int:
    """When the latest evidence about any of these clocks arrived, or 0."""
    return max((int(host["evidence_seen_ns"] or 0) for host in hosts), default=0)


class Conditions:
    """A report at one moment of the collector's clock. With no report, nothing is proven."""

    def __init__(self, report: ClockReport | None, settings: AlertSettings, now_ns: int) -> None:
        self.settings = settings
        self.now_ns = now_ns
        # A collector that hears only itself hears nothing.
        self.senders = report["hosts"] if report else []
        collectors = report["collectors"] if report else []
        self.hosts = {host["host"]: host for host in [*self.senders, *collectors]}
        self._splits = report["splits"] if report else []
        self._threshold_ns = report["threshold_ns"] if report else 0

    def fresh(self, seen_ns: Moment | int | None) -> bool:
        return self.now_ns - int(seen_ns or 0) <= self.settings.silence_ns

    def skews(self) -> Iterator[Sighting]:
        for host in self.hosts.values():
            seen_ns = evidence_seen_ns([host])
            if host["status"] == "skewed" and pages(host) and self.fresh(seen_ns):
                yield Sighting(claims.skewed(host, seen_ns), seen_ns, self.settings.after_ns)

    def splits(self) -> Iterator[Sighting]:
        for split in self._splits:
            ahead, behind = self._named(split["ahead"]), self._named(split["behind"])
            seen_ns = int(split["seen_ns"] or 0)
            if self.fresh(seen_ns) and any(map(pages, ahead)) and any(map(pages, behind)):
                claim = claims.split(split, ahead + behind, seen_ns)
                yield Sighting(claim, seen_ns, self.settings.after_ns)

    def disagreements(self) -> Iterator[Sighting]:
        for host in filter(pages, self.hosts.values()):
            if host["disagreeing"] and self.fresh(seen_ns := evidence_seen_ns([host])):
                yield Sighting(claims.disagreeing(host, seen_ns), seen_ns, self.settings.after_ns)

    def steps(self) -> Iterator[tuple[Step, Sighting]]:
        """Recent steps that took a clock away from its fleet."""
        # A collector's step harms no span, and its skew is alert enough.
        for host in (h for h in self.senders if pages(h) and (h["spans"] or not h["collector"])):
            for step in self._outward_steps(host):
                if self.fresh(step["seen_ns"]) and self._is_to_blame(host, step):
                    yield step, Sighting(claims.stepped(host, step), int(step["seen_ns"] or 0))

    def still_off(self, claim: Claim) -> bool:
        """Whether fresh evidence shows that a clock has stayed where it stepped to."""
        if claim["name"] != "ClockStepped":
            return False
        sightings = (*self.skews(), *self.splits())
        return any(claim["hosts"][0] in sighting.claim["hosts"] for sighting in sightings)

    def lost_writes(self, writes: Sequence[WriteFinding]) -> Iterator[Sighting]:
        lost = [w for w in writes if w["kind"] != "conflict" and self.fresh(w["seen_ns"])]
        if lost:
            seen_ns = max(int(write["seen_ns"] or 0) for write in lost)
            yield Sighting(claims.lost_writes(lost), seen_ns)

    def recovery(self, claim: Claim) -> Recovery | None:
        hosts = self._named(claim["hosts"])
        match claim["name"]:
            case "ClockSkewed" | "HostDisagrees" if hosts:
                return self._back_in_line(hosts)
            case "ClockStepped" if hosts:
                return self._step_mended(hosts[0])
            case "ClocksSplit":
                return self._split_mended(hosts, len(hosts) == len(claim["hosts"]))
            case "ClockEvidenceLost" if self.fresh(evidence_seen_ns(self.senders)):
                return Recovery("Evidence about clocks is arriving again.")
        return None

    def lapse(self, claim: Claim) -> str:
        """Why the claim is no longer proven, though no recovery is either."""
        if claim["name"] == "WritesLost":
            return "No further write has been lost. That does not prove the cause mended."
        hosts = self._named(claim["hosts"])
        if not any(self.fresh(host["seen_ns"]) for host in hosts):
            return f"No more spans come from {listed(claim['hosts'])}. No recovery is proven."
        if claim["name"] == "ClockStepped":
            return "The clock has not stepped again, but it is not proven right."
        return "The proof has lapsed: the latest evidence shows neither the fault nor a recovery."

    def _named(self, names: Sequence[str]) -> list[Host]:
        return [self.hosts[name] for name in names if name in self.hosts]

    def _back_in_line(self, hosts: Sequence[Host]) -> Recovery | None:
        if not all(h["status"] == "ok" and self.fresh(h["evidence_seen_ns"]) for h in hosts):
            return None
        worst_ns = max(abs(bound or 0) for h in hosts for bound in (h["low_ns"], h["high_ns"]))
        clear = worst_ns <= self._threshold_ns * CLEAR_SHARE
        return Recovery(
            claims.recovered(hosts, worst_ns),
            self.settings.after_ns if clear else self.settings.silence_ns,
        )

    def _split_mended(self, hosts: Sequence[Host], all_there: bool) -> Recovery | None:
        heard = [host for host in hosts if self.fresh(host["evidence_seen_ns"])]
        if skewed := [host["host"] for host in heard if host["status"] == "skewed"]:
            text = f"A majority now shows which side is wrong: {listed(skewed)}."
            return Recovery(text, self.settings.after_ns)
        # One side that goes on alone agrees with itself, which proves nothing about the other.
        return self._back_in_line(hosts) if all_there else None

    def _step_mended(self, host: Host) -> Recovery | None:
        # A step fires at once. Held twice as long as others, it outlasts a receiver's grouping.
        wait_ns = 2 * self.settings.after_ns
        if not (steps := self._large_steps(host)):
            return None
        last = steps[-1]
        if self._ok_since(host, last) and (recovery := self._back_in_line([host])):
            return Recovery(recovery.text, max(wait_ns, recovery.wait_ns))
        if host["group"] is None and last not in self._outward_steps(host):
            return Recovery("The clock stepped back by as much.", wait_ns)
        return None

    def _large_steps(self, host: Host) -> list[Step]:
        """In the order of their arrival, since the clock that timed them went to and fro."""
        large = (step for step in host["steps"] if abs(step["least_ns"]) > self._threshold_ns)
        return sorted(large, key=lambda step: int(step["seen_ns"] or 0))

    def _outward_steps(self, host: Host) -> Iterator[Step]:
        """Where no peer says which way is back, a step that undoes the one before it is."""
        away_ns = 0
        for step in self._large_steps(host):
            back = step["towards_fleet"]
            if back is None:
                back = abs(away_ns + step["by_ns"]) <= self._threshold_ns
            away_ns = 0 if back else step["by_ns"]
            if not back:
                yield step

    def _is_to_blame(self, host: Host, step: Step) -> bool:
        age_ns = int(host["as_of_ns"] or 0) - int(step["before_ns"])
        if host["status"] == "ok" and age_ns > self.settings.silence_ns:
            # It came late, in a backlog or a recording, and was mended long before.
            return False
        if step["seen_by"] == "peers":
            # Peers see only that a difference changed. Either end could have moved, or slewed.
            return host["status"] == "skewed" and step.get("sudden", True)
        if step["towards_fleet"] is None and host["group"] is not None:
            waited = self.now_ns - int(step["seen_ns"] or 0) >= PEERS_EXPORT_NS
            return waited and not self._ok_since(host, step)
        return True

    @staticmethod
    def _ok_since(host: Host, step: Step) -> bool:
        return host["status"] == "ok" and int(host["as_of_ns"] or 0) > int(step["before_ns"])
