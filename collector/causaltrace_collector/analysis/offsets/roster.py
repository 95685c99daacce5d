"""The hosts: which keys are one clock, what to call it, and what runs there."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import Flags, Ints
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.evidence.probes import STEADY, UTC, WALL
from causaltrace_collector.analysis.evidence.tables import totalled
from causaltrace_collector.table import Flaw, HostSource

COLLECTOR_NAME = "collector"
# A key such as "node-1 [production]" holds the host's cluster and environment.
_SCOPED = re.compile(r"(.*) \[[^\[]*\]", re.DOTALL)


@dataclass
class Member:
    name: str
    source: HostSource
    keys: set[str] = field(default_factory=set)
    services: set[str] = field(default_factory=set)
    pods: set[str] = field(default_factory=set)
    spans: int = 0
    kindless: int = 0
    # When its latest span or probe came.
    seen_ns: int = 0
    # Whether a process on it probes, and when a collector on it last read its clock.
    probed: bool = False
    collector_ns: int = 0
    # What its kernel last claimed: whether it is synchronised, and to within how much.
    claim: tuple[bool, int] | None = None
    flaws: Counter[Flaw] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    # By run.
    dropped: dict[str, int] = field(default_factory=dict)

    @property
    def lacks_kinds(self) -> bool:
        return 0 < self.spans == self.kindless


def _boot_names(rows: list[dict[str, Any]]) -> dict[str, str]:
    """A boot goes by the first hostname seen on it.

    Boots of one hostname that follow each other are one machine, restarted. Boots that overlap
    are different machines, and the later is told apart by its hash.
    """
    boots = defaultdict(list)
    for row in rows:
        if row["host_source"] == HostSource.BOOT_ID:
            boots[row["host"]].append(row)
    lives = (
        (min((r["first_ns"], r["host_name"]) for r in seen), max(r["last_ns"] for r in seen), key)
        for key, seen in boots.items()
    )
    names, busy_until = {}, dict[str, int]()
    for (first_ns, hostname), last_ns, key in sorted(lives):
        if hostname and first_ns > busy_until.get(hostname, -1):
            names[key], busy_until[hostname] = hostname, last_ns
        else:
            names[key] = f"{hostname or 'machine'}-{key[:6]}"
    return names


def _plain_names(keys: set[str]) -> dict[str, str]:
    """A host goes without its cluster and environment while no other has its name."""
    scoped = defaultdict(list)
    for key in keys:
        if found := _SCOPED.fullmatch(key):
            scoped[found[1]].append(key)
    return {only: name for name, (only, *others) in scoped.items() if not others}


def _members(evidence: Evidence) -> list[Member]:
    spans = totalled(evidence.roster.drop_columns("period_ns")).to_pylist()
    rows = spans + evidence.probed.sort_by("arrived_ns").to_pylist()
    names = _plain_names({row["host"] for row in rows}) | _boot_names(rows)
    members: dict[str, Member] = {}
    for number, row in enumerate(rows):
        name, source = names.get(row["host"], row["host"]), HostSource(row["host_source"])
        member = members.get(name) or members.setdefault(name, Member(name, source))
        member.source = min(member.source, source)
        member.keys.add(row["host"])
        member.services.update(filter(None, [row["service"]]))
        member.pods.update(filter(None, [row["pod"]]))
        (_count_spans if number < len(spans) else _count_probes)(member, row)
    return [members[name] for name in sorted(members)]


def _count_spans(member: Member, row: dict[str, Any]) -> None:
    member.spans += row["span_count"]
    member.kindless += row["kindless"]
    member.seen_ns = max(member.seen_ns, row["arrived_ns"])
    if row["flaw"]:
        member.flaws[Flaw(row["flaw"])] += row["span_count"]
    if row["ignored"]:
        member.ignored[row["ignored"]] += row["span_count"]
    if row["most_dropped"]:
        run = row["dropping"]
        member.dropped[run] = max(member.dropped.get(run, 0), row["most_dropped"])


def _count_probes(member: Member, row: dict[str, Any]) -> None:
    member.seen_ns = max(member.seen_ns, row["arrived_ns"])
    if row["own"]:
        member.collector_ns = row["arrived_ns"]
    else:
        member.probed = True
    if row["synchronised"] is not None:
        member.claim = row["synchronised"], row["claimed_error_ns"] or 0


class Roster:
    """Hosts are numbered in the order of their names. Then come the clocks that are no host's.

    Those are each collector's steady clock, UTC, and the wall clock that old exports were timed on.
    """

    def __init__(self, evidence: Evidence, reference: str | None) -> None:
        self.hosts = hosts = _members(evidence)
        keys = {*pc.unique(evidence.witnesses["host"]).to_pylist()}
        others = [*sorted(key for key in keys if key.startswith(STEADY) or key == UTC), WALL]
        self.size = len(hosts) + len(others)
        self.names = [host.name for host in hosts]
        self.names += ["UTC" if key == UTC else COLLECTOR_NAME for key in others]
        self.by_name = {host.name: number for number, host in enumerate(hosts)}
        self.by_key = {key: n for n, host in enumerate(hosts) for key in host.keys}
        self.by_key |= {key: n for n, key in enumerate(others, len(hosts))}
        self.utc = self.by_key.get(UTC)

        def flags(of_hosts: list[bool], of_others: list[bool] | None = None) -> Flags:
            return np.array(of_hosts + (of_others or [False] * len(others)), bool)

        self.collectors = flags([host.collector_ns > 0 for host in hosts])
        # The wall clock of the collector that was heard from last.
        self.collector = max(
            np.flatnonzero(self.collectors).tolist(),
            key=lambda number: hosts[number].collector_ns,
            default=self.by_key[WALL],
        )
        self.reference = None if reference is None else self._find(reference)
        self.steady = flags([False] * len(hosts), [key.startswith(STEADY) for key in others])
        self.voters = flags([host.source is not HostSource.DEVICE for host in hosts])
        # A guest is measured, but neither votes nor carries a bound between two others.
        self.guests = ~self.voters & ~self.steady & (np.arange(self.size) != self.reference)

    def numbers(self, keys: pa.ChunkedArray) -> Ints:
        """Each key's host, or -1."""
        known = pa.array(list(self.by_key), pa.string())
        at = pc.index_in(keys, known).fill_null(-1).to_numpy()
        return np.asarray(np.array([*self.by_key.values(), -1])[at])

    def _find(self, name: str) -> int | None:
        """The host of that name, or else the collector, or else the one host of that service."""
        if name in self.by_name:
            return self.by_name[name]
        if name == COLLECTOR_NAME:
            return self.collector
        running = [n for n, host in enumerate(self.hosts) if name in host.services]
        return running[0] if len(running) == 1 else None
