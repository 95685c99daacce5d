"""The hosts: which keys are one clock, what to call it, and what runs there."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import Ints
from causaltrace_collector.analysis.evidence.tables import COLLECTOR, totalled
from causaltrace_collector.table import Flaw, HostSource

COLLECTOR_NAME = "collector"


@dataclass
class Member:
    name: str
    source: HostSource
    keys: set[str] = field(default_factory=set)
    services: set[str] = field(default_factory=set)
    pods: set[str] = field(default_factory=set)
    spans: int = 0
    seen_ns: int = 0
    flaws: Counter[Flaw] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    # By run.
    dropped: dict[str, int] = field(default_factory=dict)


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


class Roster:
    """Hosts are numbered in the order of their names. The collector's own clock comes last."""

    def __init__(self, table: pa.Table) -> None:
        rows = totalled(table.drop_columns("period_ns")).to_pylist()
        boots = _boot_names(rows)
        members: dict[str, Member] = {}
        for row in rows:
            name, source = boots.get(row["host"], row["host"]), HostSource(row["host_source"])
            member = members.setdefault(name, Member(name, source))
            member.source = min(member.source, source)
            member.keys.add(row["host"])
            member.services.add(row["service"])
            member.pods.update(filter(None, [row["pod"]]))
            member.spans += row["span_count"]
            member.seen_ns = max(member.seen_ns, row["arrived_ns"])
            if row["flaw"]:
                member.flaws[Flaw(row["flaw"])] += row["span_count"]
            if row["ignored"]:
                member.ignored[row["ignored"]] += row["span_count"]
            if row["most_dropped"]:
                run = row["dropping"]
                member.dropped[run] = max(member.dropped.get(run, 0), row["most_dropped"])
        self.hosts = [members[name] for name in sorted(members)]
        self.collector = len(self.hosts)
        self.names = [*sorted(members), COLLECTOR_NAME]
        self.by_name = {host.name: number for number, host in enumerate(self.hosts)}
        self.by_key = {key: n for n, host in enumerate(self.hosts) for key in host.keys}
        self.by_key[COLLECTOR] = self.collector

    def numbers(self, keys: pa.ChunkedArray) -> Ints:
        """Each key's host, or -1."""
        known = pa.array(list(self.by_key), pa.string())
        at = pc.index_in(keys, known).fill_null(-1).to_numpy()
        return np.asarray(np.array([*self.by_key.values(), -1])[at])

    def find(self, name: str) -> int | None:
        """The host of that name, or else the collector, or else the one host of that service."""
        if name in self.by_name:
            return self.by_name[name]
        if name == COLLECTOR_NAME:
            return self.collector
        running = [n for n, host in enumerate(self.hosts) if name in host.services]
        return running[0] if len(running) == 1 else None
