"""The sentence that gives a host's verdict, or the true reason why there is none."""

import numpy as np

from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.offsets.faults import Fault
from causaltrace_collector.analysis.offsets.hops import CAUSE, EFFECT
from causaltrace_collector.analysis.report.notices import FAULTS
from causaltrace_collector.analysis.shapes import Host


class Reasons:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, size = fleet, fleet.roster.size
        self._sends, self._receives = (
            np.bincount(fleet.hops.host[end], minlength=size) > 0 for end in (CAUSE, EFFECT)
        )
        self._faulty = {
            h
            for fault in fleet.faults
            if len(fault.hosts) == 2 and fault.kind != "stray_replies"
            for h in fault.hosts
        }
        self._odd = set(fleet.odd.host.ravel().tolist())
        self._contested = {host for split in fleet.splits for host in split.ahead | split.behind}

    def text(self, host: int, entry: Host, fault: Fault | None) -> str:
        name, low, high = entry["host"], entry["low_ns"], entry["high_ns"]
        if fault:
            text, remedy = FAULTS[fault.kind]
            return f"{text.format(name)} {remedy}"
        if host == self._fleet.reference:
            return f"{name} is the reference: its clock is the standard."
        if low is None and high is None:
            return self._unbounded(host, entry)
        bound = wording.offset(low, high)
        if bound.endswith(("ahead", "behind")):
            who = f"{name}, the collector's machine," if entry["collector"] else name
            claim = f"{who} runs {wording.against(bound, entry['standard'])}."
        else:
            claim = f"{name}'s offset from {entry['standard']} is {bound}."
        if entry["status"] == "ok":
            return claim
        more = self._skewed(entry) if entry["status"] == "skewed" else [self._wide(host, entry)]
        return " ".join([claim, *more])

    @staticmethod
    def _skewed(entry: Host) -> list[str]:
        more = []
        if entry["collector"] and entry["standard"] == "fleet time":
            more.append("Either its clock is wrong or the whole fleet's is; --ntp would tell.")
        if kernel := entry["kernel"]:
            within = wording.duration(kernel["error_ns"])
            more.append(
                f"Its kernel claims to be within {within}."
                if kernel["synchronised"]
                else "Its time daemon is not synchronised."
            )
        return more

    def _unbounded(self, host: int, entry: Host) -> str:
        fleet, name, member = self._fleet, entry["host"], self._fleet.roster.hosts[host]
        series, row = fleet.series, fleet.verdict[host]
        if row >= 0 and series.voters[row] == 1:
            return f"No other clock has been compared with {name}'s."
        if not (self._sends[host] or self._receives[host]):
            if host in self._faulty:
                return f"The only links of {name} are not believed; the notes say why."
            if host in self._odd or entry["edges"]:
                return f"The hops of {name} are not borne out by enough other traces."
            return f"No call or message between {name} and another host was recorded at both ends."
        if row < 0 and host in self._odd:
            return f"The latest hops of {name} contradict its peers, but are too few to say more."
        if row < 0 and member.probed and not entry["steps"]:
            return f"The probes of {name} are too few to agree on where it stands."
        if row < 0 and entry["steps"]:
            return f"{name}'s clock stepped, and no hop since then shows where it stands."
        return f"{name}'s offset is unbounded. {self._wide(host, entry)}"

    def _wide(self, host: int, entry: Host) -> str:
        fleet, member = self._fleet, self._fleet.roster.hosts[host]
        kindless = member.lacks_kinds and entry["edges"] > 0
        series, row, limit = fleet.series, fleet.verdict[host], fleet.policy.threshold_ns
        if row >= 0 and (series.seeming[:, row] < -limit).any():
            return "It seems to be off, but too few traces rule out that its peer is the one."
        if not (self._sends[host] and self._receives[host]):
            if host in self._faulty:
                return "The replies on its link are not believed, so one side is open."
            if kindless:
                return "Its spans have no kinds, so no reply is known, and one side is open."
            way = "from" if self._sends[host] else "to"
            return f"Only traffic {way} it was recorded; a reply would bound the other side."
        if row < 0 or np.isinf(own := series.relative[:, row].sum()):
            if kindless:
                return "Its spans have no kinds, so no reply is known, and one side is open."
            return (
                "Its peers were not measured both ways, before and after its hops with them, so "
                "they cannot vouch for it."
            )
        whole = series.bounds[:, row].sum()
        if np.isinf(whole):
            return "Too few of its group have two-way traffic to fix the median."
        if host in self._contested:
            return "It is on one side of a split."
        if own > whole / 2:
            return "That straddles the threshold; quicker or more frequent hops would tell."
        if series.voters[row] == 2:
            return "It is one of two clocks, and neither is a majority."
        if whole < limit:
            return "That straddles the threshold."
        return (
            "The median is in doubt, since half of its group is seldom or loosely measured; more "
            "frequent traffic would tell."
        )
