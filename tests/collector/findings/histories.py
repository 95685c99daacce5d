"""Seeded histories of real process clocks, with the truth about them kept by brute force."""

import dataclasses
import random

import pyarrow as pa

from causaltrace.clocks.encoding import decode_name
from causaltrace.clocks.hybrid import Timestamp
from causaltrace.clocks.process import ProcessClock
from causaltrace_collector.findings.writes import CLOSE_NS
from causaltrace_collector.store.memory import MemoryStore
from causaltrace_collector.table import SCHEMA, HostSource, Kind

MS = 10**6
SECOND = 10**9
EPOCH_NS = 1_700_000_000 * SECOND


def table(rows):
    def blank(field):
        if field.name.startswith("write_"):
            return None
        if pa.types.is_list(field.type):
            return []
        return {pa.string(): "", pa.binary(): b"", pa.bool_(): False}.get(field.type, 0)

    blanks = {field.name: blank(field) for field in SCHEMA}
    return pa.Table.from_pylist([blanks | row for row in rows], SCHEMA)


def stored(rows):
    store = MemoryStore()
    store.append(table(rows))
    return store


class KnownFleet:
    """A fleet whose offsets are proven to within `slack_ns`."""

    def __init__(self, offsets, slack_ns=MS):
        self.offsets, self.slack_ns = offsets, slack_ns

    def name(self, host):
        return host

    def believed(self, edges):
        return pa.array([True] * len(edges), pa.bool_())

    def difference(self, a, b, at_ns):
        if a == b:
            return 0, 0
        if a not in self.offsets or b not in self.offsets:
            return None, None
        true_ns = self.offsets[a] - self.offsets[b]
        return true_ns - self.slack_ns, true_ns + self.slack_ns


@dataclasses.dataclass(eq=False)
class Event:
    number: int
    process: "Process"
    real_ns: int
    # A bit for each event that happened before this one.
    past: int
    raw: tuple
    row: dict

    def before(self, other):
        return bool(other.past >> self.number & 1)

    @property
    def span_id(self):
        return f"{self.row['span_id']:016x}"

    @property
    def reference(self):
        return f"{self.row['trace_lo']:032x}/{self.span_id}"

    @property
    def time_ns(self):
        return self.row.get("write_at_ns") or self.row["send_wall_ns"]


@dataclasses.dataclass(eq=False)
class Process:
    host: str
    instance: str
    clock: ProcessClock
    past: int = 0


def _name(prefix, name):
    process, hlc = decode_name(name)
    wall, logical = Timestamp.unpack(hlc)
    return {
        f"{prefix}_process": int.from_bytes(process),
        f"{prefix}_hlc": wall,
        f"{prefix}_logical": logical,
    }


class History:
    """Without `truth` events do not know their past, which takes quadratic space."""

    def __init__(self, offsets, truth=True):
        self.offsets = offsets
        self.now_ns = EPOCH_NS
        self.events = []
        self._truth = truth
        self._started = 0

    def start(self, host):
        self._started += 1
        clock = ProcessClock(physical=lambda: self.now_ns + self.offsets[host])
        return Process(host, f"run-{self._started}", clock)

    def send(self, process):
        return self._record(process, process.clock.tick(), "send", Kind.PRODUCER)

    def receive(self, process, send):
        raw, _ = process.clock.receive(send.raw[0], send.raw[3])
        process.past |= send.past | self._truth << send.number
        cause = _name("cause", send.raw[0]) | {
            "trace_lo": send.row["trace_lo"],
            "parent_id": send.row["span_id"],
        }
        return self._record(process, raw, "recv", Kind.CONSUMER, **cause)

    def tell(self, sender, receiver, delay_ns=MS):
        send = self.send(sender)
        self.now_ns += delay_ns
        return self.receive(receiver, send)

    def write(self, process, key, at_ns=None):
        row = {"marked": True, "write_key": key, "write_at_ns": at_ns}
        return self._record(process, process.clock.tick(), "send", Kind.INTERNAL, **row)

    def rows(self):
        return [event.row for event in self.events]

    def writes(self):
        return [event for event in self.events if "write_key" in event.row]

    def _record(self, process, raw, prefix, kind, **columns):
        name, wall_ns, _, vector = raw
        number = len(self.events)
        row = _name(prefix, name) | {
            f"{prefix}_wall_ns": wall_ns,
            f"{prefix}_vector": vector.decode(),
            "trace_lo": number + 1,
            "span_id": number + 1,
            "name": prefix,
            "kind": int(kind),
            "start_ns": wall_ns,
            "end_ns": wall_ns,
            "service": process.host.partition("-")[0],
            "host": process.host,
            "host_source": int(HostSource.HOST_NAME),
            "instance": process.instance,
            "resolution_ns": 1,
        }
        event = Event(number, process, self.now_ns, process.past, raw, row | columns)
        process.past |= self._truth << number
        self.events.append(event)
        self.now_ns += 1_001
        return event


def random_history(seed, processes, events, *, wild=False, seconds=None):
    """With `wild`, one host is so far ahead that its stamps are refused."""
    chance = random.Random(seed)
    skews = [0, 0, 0, 0, -3 * MS, -100 * MS, 2 * SECOND]
    offsets = {f"host-{n}": chance.choice(skews) for n in range(max(3, processes // 4))}
    if wild:
        offsets["host-0"] = 3600 * SECOND
    history = History(offsets)
    hosts = list(offsets)
    running = [history.start(hosts[n % len(hosts)]) for n in range(processes)]
    step_ns = 2 * (seconds or chance.choice([1, 3, 10])) * SECOND // events
    keys, writes = chance.choice([2, 20, 100]), min(0.1, 400 / events)
    in_flight = []
    while len(history.events) < events:
        history.now_ns += chance.randrange(step_ns)
        number = chance.randrange(processes)
        process, roll = running[number], chance.random()
        if roll < writes:
            late_ns = history.now_ns + offsets[process.host] - chance.randrange(300 * MS)
            at_ns = late_ns // (10 * MS) * (10 * MS) if chance.random() < 0.2 else None
            history.write(process, f"key-{chance.randrange(keys)}", at_ns)
        elif roll < writes + 0.005:
            running[number] = history.start(process.host)
        elif in_flight and chance.random() < 0.52:
            # Most messages arrive once; some never do, and some twice.
            send = in_flight.pop(chance.randrange(len(in_flight)))
            if chance.random() < 0.05:
                in_flight.append(send)
            if chance.random() > 0.02:
                history.receive(process, send)
        else:
            in_flight.append(history.send(process))
    return history


def true_findings(history, fleet):
    """For each write's span id, its kind of finding and every rival that would justify it."""
    writes, findings = history.writes(), {}
    for write in writes:
        rivals = [
            rival
            for rival in writes
            if rival is not write
            and rival.row["write_key"] == write.row["write_key"]
            and rival.time_ns >= write.time_ns
        ]
        unlinked = [r for r in rivals if not r.before(write) and not write.before(r)]
        kinds = {
            "lost": [r for r in rivals if r.before(write)],
            "inverted": [r for r in unlinked if _provably_first(r, write, fleet)],
            "conflict": [
                r
                for r in unlinked
                if r.time_ns - write.time_ns <= CLOSE_NS
                and _ranks_above(r, write)
                and not _provably_first(write, r, fleet)
            ],
        }
        for kind, justified in kinds.items():
            if justified:
                findings[write.span_id] = kind, {rival.span_id for rival in justified}
                break
    return findings


def settled_by_others(history, fleet, span_id, rivals):
    """Whether each rival follows the write by way of others, by messages or by clocks."""
    (first,) = [write for write in history.writes() if write.span_id == span_id]
    left = [write for write in history.writes() if write.row["write_key"] == first.row["write_key"]]
    reached = [first]
    for one in reached:
        found = [other for other in left if one.before(other) or _provably_first(one, other, fleet)]
        reached += found
        left = [other for other in left if other not in found]
    return rivals <= {write.span_id for write in reached}


def _provably_first(first, second, fleet):
    first_ns, second_ns = first.row["send_wall_ns"], second.row["send_wall_ns"]
    _, high = fleet.difference(second.process.host, first.process.host, second_ns)
    low, _ = fleet.difference(first.process.host, second.process.host, first_ns)
    return None not in (low, high) and second_ns - first_ns > max(high, -low) + 1


def _ranks_above(rival, write):
    def rank(event):
        return event.time_ns, *(event.row[f"send_{part}"] for part in ("hlc", "logical", "process"))

    return rank(rival) > rank(write)
