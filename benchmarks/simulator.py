"""Seeded fleets whose true clocks are known, seen through stock or stamped spans.

Links have lopsided delays with a heavy tail. Some are queues, polled or not; on some the client
stops at the response headers; on some an untraced relay answers, and delivers the call later. Calls
time out. Some tracers record whole milliseconds. Spans are lost and duplicated, and a few have a
nonsense start. Clocks drift, step both ways, and slew, some of them several times.
"""

import itertools
import random
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from causaltrace_collector.table import CORE, Flaw, HostSource, Kind

MS = 1_000_000
SECOND = 1_000 * MS
EPOCH = 1_800_000_000 * SECOND


@dataclass
class Clock:
    offset_ns: float = 0
    ppm: float = 0
    # Of (true time, size).
    steps: list[tuple[float, float]] = field(default_factory=list)
    resolution_ns: int = 1
    # Of (true start, true end, size).
    slews: list[tuple[float, float, float]] = field(default_factory=list)
    # Whether the host runs the middleware.
    stamps: bool = False

    def stepped(self, at: float) -> float:
        return sum(size for when, size in self.steps if when <= at)

    def offset(self, at: float) -> float:
        slewed = sum(size * min(max((at - a) / (b - a), 0), 1) for a, b, size in self.slews)
        return self.offset_ns + self.ppm * 1e-6 * at + self.stepped(at) + slewed

    def read(self, at: float) -> int:
        reading = EPOCH + round(at + self.offset(at))
        return reading - reading % self.resolution_ns


@dataclass
class Link:
    callee: int
    out_ns: float
    back_ns: float
    # For a queue, how long a message waits on average.
    lag_ns: float = 0
    polled: bool = False
    streams: bool = False
    # A relay answers this share of the calls with this status (0 for none), and delivers each of
    # them after one to two times the delay.
    late_share: float = 0
    late_status: int = 202
    late_ns: float = 0


@dataclass
class Faults:
    """The chance of each, for a call or a span."""

    timeout: float = 0.02
    lost: float = 0.02
    duplicated: float = 0.02
    lying: float = 0.0005


def host_name(number: int) -> str:
    return f"host-{number:04}"


def span_table(rows: list[dict[str, object]]) -> pa.Table:
    """The core columns, with whatever the rows leave out absent."""
    absent = {pa.string(): "", pa.bool_(): False, pa.list_(pa.uint64()): []}
    given = set().union(*rows)

    def values(column: pa.Field) -> pa.Array:
        blank = None if "write" in column.name else absent.get(column.type, 0)
        if column.name not in given:
            return pa.repeat(pa.scalar(blank, column.type), len(rows))
        return pa.array([row.get(column.name, blank) for row in rows], column.type)

    return pa.table([values(column) for column in CORE], schema=CORE)


class Simulation:
    def __init__(
        self, rng: random.Random, clocks: list[Clock], links: list[list[Link]], faults: Faults
    ) -> None:
        self.rng, self.clocks, self.links, self.faults = rng, clocks, links, faults
        self.rows: list[dict[str, object]] = []
        # By span id: its true start and end, and whether its recorded start is nonsense.
        self.truth: dict[int, tuple[float, float]] = {}
        self.lying: set[int] = set()
        # The client spans that a relay answered.
        self.relayed: set[int] = set()
        # Of (true time, trace, client, server), for the calls that their server answered.
        self.calls: list[tuple[float, int, int, int]] = []
        self._events = itertools.count(1)

    def run(self, traces: int, seconds: float) -> pa.Table:
        callers = [host for host, links in enumerate(self.links) if links]
        for _ in range(traces):
            self._trace = self.rng.getrandbits(64)
            at = self.rng.uniform(0, seconds * SECOND)
            self._serve(self.rng.choice(callers), 0, Kind.SERVER, at, at, 3)
        self.rng.shuffle(self.rows)
        return span_table(self.rows)

    def _delay(self, least_ns: float) -> float:
        rng = self.rng
        tail = rng.expovariate(1 / (20 * MS)) if rng.random() < 0.03 else 0
        return least_ns + rng.expovariate(1 / (0.3 * MS)) + tail

    def _event(self, side: str, host: int, at: float, cause: dict | None = None) -> dict:
        """The columns of a stamped send or receive. As on Linux, only steps move the anchor."""
        clock = self.clocks[host]
        if not clock.stamps:
            return {}
        named = {f"cause_{part}": cause[f"send_{part}"] for part in ("process", "hlc") if cause}
        return named | {
            f"{side}_process": host + 1,
            f"{side}_hlc": next(self._events),
            f"{side}_wall_ns": clock.read(at),
            f"{side}_anchor_ns": EPOCH - 3_600 * SECOND + round(clock.stepped(at)),
            "instance": str(host),
        }

    def _record(
        self, host: int, ids: tuple[int, int], kind: Kind, start: float, end: float, **more: object
    ) -> None:
        rng, clock = self.rng, self.clocks[host]
        self.truth[ids[0]] = start, end
        start_ns, end_ns = clock.read(start), clock.read(end)
        if rng.random() < self.faults.lying:
            self.lying.add(ids[0])
            lie = round(rng.choice((-1, 1)) * 10 ** rng.uniform(8, 14))
            start_ns, end_ns = start_ns + lie, end_ns + rng.choice((0, lie))
        row = {
            "trace_lo": self._trace,
            "span_id": ids[0],
            "parent_id": ids[1],
            "name": kind.name.lower(),
            "kind": kind,
            "start_ns": start_ns,
            "end_ns": end_ns,
            "service": f"service-{host}",
            "host": host_name(host),
            "host_source": HostSource.HOST_NAME,
            "resolution_ns": clock.resolution_ns,
            "flaw": Flaw.ENDS_BEFORE_START if end_ns < start_ns else Flaw.NONE,
        }
        copies = (rng.random() >= self.faults.lost) * (1 + (rng.random() < self.faults.duplicated))
        self.rows += [row | more] * copies

    def _serve(
        self,
        host: int,
        parent: int,
        kind: Kind,
        start: float,
        at: float,
        depth: int,
        stamp: dict | None = None,
    ) -> tuple[float, dict]:
        """Work that has its input at `at`, in a span from `start`.

        Returns when it ends, and the stamp on its reply, which a sender with no stamp does not get.
        """
        rng = self.rng
        span, received = rng.getrandbits(64), self._event("recv", host, at, stamp)
        polling, at = start < at, at + rng.uniform(0.05, 0.5) * MS
        for link in rng.sample(self.links[host], min(len(self.links[host]), depth, 2)):
            at = self._call(host, span, link, at, depth - 1) + rng.uniform(0.02, 0.2) * MS
        at += rng.expovariate(1 / (2 * MS))
        sent = self._event("send", host, at)
        self._record(host, (span, parent), kind, start, at, polling=polling, **received | sent)
        return at, sent if stamp else {}

    def _call(self, host: int, parent: int, link: Link, at: float, depth: int) -> float:
        rng = self.rng
        span, arrives = rng.getrandbits(64), at + self._delay(link.out_ns)
        ids, sent = (span, parent), self._event("send", host, at)

        def serve(kind: Kind, start: float, at: float) -> tuple[float, dict]:
            return self._serve(link.callee, span, kind, start, at, depth, sent)

        def answered(end: float, status: int, reply: dict | None = None) -> float:
            more = sent | self._event("recv", host, end, reply) | {"response_status": status}
            self._record(host, ids, Kind.CLIENT, at, end, answered=True, **more)
            return end

        if link.lag_ns:
            arrives += rng.expovariate(1 / link.lag_ns)
            serve(Kind.CONSUMER, arrives - link.polled * rng.uniform(0, SECOND), arrives)
            self._record(host, ids, Kind.PRODUCER, at, at + 0.1 * MS, **sent)
            return at + 0.1 * MS
        if link.late_share and rng.random() < link.late_share:
            self.relayed.add(span)
            arrives += link.late_ns * rng.uniform(1, 2)
            serve(Kind.SERVER, arrives, arrives)
            return answered(at + bool(link.late_status) * rng.uniform(1, 10) * MS, link.late_status)
        if rng.random() < self.faults.timeout:
            arrives += rng.uniform(0, 40 * MS)
            serve(Kind.SERVER, arrives, arrives)
            self._record(host, ids, Kind.CLIENT, at, at + 20 * MS, error=True, **sent)
            return at + 20 * MS
        ends, reply = serve(Kind.SERVER, arrives, arrives)
        self.calls.append((at, self._trace, host, link.callee))
        replied = rng.uniform(arrives, ends) if link.streams and not reply else ends
        return answered(replied + self._delay(link.back_ns), 200, reply)


def random_links(rng: random.Random, hosts: int, queues: float = 0.12) -> list[list[Link]]:
    """Every host but the first has one to three callers among those before it."""
    links: list[list[Link]] = [[] for _ in range(hosts)]
    for callee in range(1, hosts):
        for caller in {int(callee * rng.random() ** 2) for _ in range(rng.randint(1, 3))}:
            link = Link(callee, *(rng.uniform(0.05, 0.4) * MS for _ in range(2)))
            if rng.random() < queues:
                link.lag_ns, link.polled = 10 ** rng.uniform(6, 9.6), rng.random() < 0.5
            link.streams = rng.random() < 0.08
            links[caller].append(link)
    return links


def random_clocks(
    rng: random.Random, hosts: int, seconds: float, *, drift: bool = True, steps: bool = True
) -> list[Clock]:
    """Fewer than half are wrong, except that of two hosts one may be."""
    clocks = [Clock(rng.gauss(0, 0.2 * MS)) for _ in range(hosts)]
    for clock in clocks:
        clock.resolution_ns = rng.choice((1, 1, 1_000, 1_000, MS))
        clock.ppm = drift * rng.choice((0, 0, 0, 1)) * rng.uniform(-200, 200)
    most = max(1, min((hosts - 1) // 2, 2 + hosts // 10))
    for clock in rng.sample(clocks, rng.randint(0, most)):
        size = rng.choice((-1, 1)) * 10 ** rng.uniform(6.5, rng.choice((9.7, 9.7, 12.5)))
        fault = rng.choice(("constant", "steps", "mended") if steps else ("constant",))
        clock.offset_ns += size * (fault != "steps")
        if fault != "constant":
            when = rng.uniform(0.05, 1) * seconds * SECOND
            clock.steps.append((when, size if fault == "steps" else -size))
    return clocks


def _move_again(rng: random.Random, clock: Clock, seconds: float) -> None:
    """Replace the clock's steps by one to four moves, away and home in turn: steps or slews."""
    clock.steps.clear()
    times = sorted(rng.uniform(0.05, 1) * seconds * SECOND for _ in range(rng.randint(1, 4)))
    for start, latest in zip(times, [*times[1:], np.inf], strict=True):
        away = clock.offset(start) - clock.ppm * 1e-6 * start
        fresh = rng.choice((-1, 1)) * 10 ** rng.uniform(7.5, 10.5)
        size = -away if abs(away) > 2 * MS else fresh
        if rate := rng.choice((0, 0, 500e-6, 0.01, 1 / 12)):
            end = min(start + abs(size) / rate, latest)
            clock.slews.append((start, end, np.sign(size) * rate * (end - start)))
        else:
            clock.steps.append((start, size))


def random_fleet(
    seed: int, most_hosts: int = 1_000, *, still: bool = False
) -> tuple[Simulation, pa.Table]:
    """Most fleets are small, as most real ones are. One small fleet in five runs for hours.

    With `still`, the fleet and its traffic are the same, but its clocks only drift.
    """
    rng = random.Random(seed)
    hosts = round(2 * (most_hosts / 2) ** (rng.random() ** 2))
    seconds = rng.choice((10, 60, 60, 300) * 2 + (3_600, 14_400))
    if seconds > 300 and hosts > 50:
        seconds = 60
    clocks, links = random_clocks(rng, hosts, seconds), random_links(rng, hosts)
    stamped, relayed = rng.choice((0, 0, 0.5, 1)), rng.choice((0, 0.05))
    for clock in clocks:
        # A right clock does not drift one way for hours.
        clock.ppm *= 1 if seconds <= 300 else 150 / seconds
        clock.stamps = rng.random() < stamped
        if (clock.steps or abs(clock.offset_ns) > 2 * MS) and rng.random() < 0.5:
            _move_again(rng, clock, seconds)
        if still:
            clock.steps, clock.slews = [], []
    for link in itertools.chain(*links):
        if rng.random() < relayed:
            link.late_share, link.late_status = rng.choice((0.2, 1)), rng.choice((202, 200, 0))
            link.late_ns = 10 ** rng.uniform(7, 9.5)
    simulation = Simulation(rng, clocks, links, Faults())
    return simulation, simulation.run(rng.choice((200, 600)) + 6 * hosts, seconds)
