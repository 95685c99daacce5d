"""Which processes answer at each address, and what became of them."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.findings.arrivals import Cursor
from causaltrace_collector.findings.places import Row
from causaltrace_collector.findings.shapes import Fate
from causaltrace_collector.store.protocol import Store
from causaltrace_collector.table import Kind

# A process this long quiet before a call was not its server; one this long after is no restart.
NEAR_NS = 300 * 10**9

# These mean a different server on each host.
_LOOPBACK = ("localhost:", "127.", "::1:", "[::1]:")
_IS_LOOPBACK = " OR ".join(f"peer LIKE '{prefix}%'" for prefix in _LOOPBACK)
_ROUTES = f"""SELECT peer, CASE WHEN {_IS_LOOPBACK} THEN host ELSE '' END AS caller, cause_process
    FROM spans WHERE kind = {Kind.CLIENT} AND cause_process <> 0
    GROUP BY peer, caller, cause_process"""
_PROCESSES = f"""SELECT send_process, host, service, min(start_ns) AS first_ns,
        max(send_wall_ns) AS last_ns,
        max(CASE WHEN kind = {Kind.SERVER} THEN start_ns ELSE 0 END) AS served_ns,
        max(arrived_ns) AS seen_ns, max(dropped) AS most_dropped,
        max(CASE WHEN partly_sampled THEN 1 ELSE 0 END) AS unsampled
    FROM spans WHERE send_process <> 0 GROUP BY send_process, host, service"""


@dataclass(frozen=True)
class Process:
    """Times are on its own clock, but for `seen_ns`, which is the collector's."""

    host: str
    service: str
    first_ns: int
    last_ns: int
    served_ns: int
    seen_ns: int
    most_dropped: int
    unsampled: int

    def merged(self, other: "Process") -> "Process":
        return Process(
            self.host,
            self.service,
            min(self.first_ns, other.first_ns),
            max(self.last_ns, other.last_ns),
            max(self.served_ns, other.served_ns),
            max(self.seen_ns, other.seen_ns),
            max(self.most_dropped, other.most_dropped),
            max(self.unsampled, other.unsampled),
        )


class Outcome(NamedTuple):
    fate: Fate
    processes: list[Process]


# Whether a reading of the named host's clock came after a moment of the call; None if unknown.
_After = Callable[[str, int, int], bool | None]


class Roster:
    """Known only from stamps: a stamped response names the process that sent it."""

    def __init__(self, store: Store) -> None:
        self._new_routes = Cursor(store, _ROUTES)
        self._new_processes = Cursor(store, _PROCESSES)
        self._routes: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._processes: dict[int, Process] = {}
        self._neighbours: dict[tuple[str, str], list[Process]] = {}

    def update(self, floor_ns: int | None) -> None:
        for route in self._new_routes.read(floor_ns).to_pylist():
            self._routes[route["peer"], route["caller"]].add(route["cause_process"])
        for row in self._new_processes.read(floor_ns).to_pylist():
            name = row.pop("send_process")
            process = Process(**row)
            self._processes[name] = self._processes.get(name, process).merged(process)
        if gone := {name for name, p in self._processes.items() if p.seen_ns < (floor_ns or 0)}:
            self._processes = {name: p for name, p in self._processes.items() if name not in gone}
            routes = {
                route: left for route, names in self._routes.items() if (left := names - gone)
            }
            self._routes = defaultdict(set, routes)
        self._neighbours = defaultdict(list)
        for process in self._processes.values():
            self._neighbours[process.host, process.service].append(process)

    def judge(self, fleet: Fleet) -> Callable[[Row], Outcome]:
        """Gives what became of the processes at the address that a call went to."""
        difference = functools.cache(fleet.difference)

        def outcome(call: Row) -> Outcome:
            def after(host: str, reading_ns: int, moment_ns: int) -> bool | None:
                low, high = difference(fleet.name(host), fleet.name(call["host"]), reading_ns)
                if high is not None and reading_ns - high > moment_ns:
                    return True
                return False if low is not None and reading_ns - low <= moment_ns else None

            return self._outcome(call, after)

        return outcome

    def _outcome(self, call: Row, after: _After) -> Outcome:
        caller = call["host"] if call["peer"].startswith(_LOOPBACK) else ""
        names = sorted(self._routes.get((call["peer"], caller), ()))
        known = [self._processes[name] for name in names if name in self._processes]
        began_ns, gave_up_ns = call["start_ns"], call["end_ns"]
        running = [p for p in known if not after(p.host, p.first_ns, began_ns)]
        if not running:
            return Outcome("unknown", [])
        # Those that had fallen quiet before the newest began, or long ago, had been replaced.
        latest_ns = max(p.last_ns for p in running)
        quiet_ns = max(*(p.first_ns for p in running), min(latest_ns, began_ns) - NEAR_NS)
        running = [p for p in running if p.last_ns >= min(quiet_ns, latest_ns)]
        if all(after(p.host, p.served_ns, gave_up_ns) for p in running):
            return Outcome("serving", running)
        if not all(after(p.host, p.last_ns, gave_up_ns) is False for p in running):
            return Outcome("unknown", running)
        restarted = any(
            after(p.host, p.first_ns, began_ns)
            and not after(p.host, p.first_ns, gave_up_ns + NEAR_NS)
            for p in (*known, *(n for p in running for n in self._neighbours[p.host, p.service]))
            if p not in running and p.first_ns > latest_ns
        )
        return Outcome("restarted" if restarted else "silent", running)
