"""Span tables for the stores' tests, and ways to compare what stores make of them."""

import json
import random

import pyarrow as pa

from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.store.arrival import DOUBT_NS, ArrivalClock
from causaltrace_collector.store.memory import MemoryStore
from causaltrace_collector.table import SCHEMA, WRITE, HostSource, Kind, attribute_term

MS, SECOND, DAY = 10**6, 10**9, 86_400 * 10**9
START_NS = 1_800_000_000 * SECOND
OFFSETS = {"web-1": 0, "api-1": 0, "api-2": 0, "db-1": -100 * MS, "queue-1": 3 * MS}


def _absent(field):
    if field in WRITE:
        return None
    if pa.types.is_list(field.type):
        return []
    return {pa.string(): "", pa.binary(): b"", pa.bool_(): False}.get(field.type, 0)


_ABSENT = {field.name: _absent(field) for field in SCHEMA}


def span(trace, span_id, host="web-1", at_ns=0, lasts_ns=MS, attributes=None, **columns):
    start_ns = START_NS + at_ns + OFFSETS.get(host, 0)
    attributes = attributes or {}
    return (
        _ABSENT
        | {
            "trace_hi": trace >> 64,
            "trace_lo": trace % 2**64,
            "span_id": span_id,
            "name": "work",
            "service": host.split("-")[0],
            "host": host,
            "host_name": host,
            "host_source": HostSource.HOST_NAME,
            "resolution_ns": 1,
            "start_ns": start_ns,
            "end_ns": start_ns + lasts_ns,
            "attributes": [attribute_term(*pair) for pair in attributes.items()],
            "attribute_types": "s" * len(attributes),
            "resource": json.dumps(
                {"attributes": [attribute_term("host.name", host)], "types": "s"}
            ),
        }
        | columns
    )


def table(rows):
    return pa.Table.from_pylist(list(rows), SCHEMA)


def trace_id(row):
    return row["trace_hi"] << 64 | row["trace_lo"]


def traffic(seed, traces=60):
    """Calls between hosts with wrong clocks, some retried, and consumers that link to them."""
    chance, rows = random.Random(seed), []
    for number in range(traces):
        trace, at_ns = chance.getrandbits(128), number * 50 * MS
        root = span(trace, chance.getrandbits(64), "web-1", at_ns, 30 * MS, kind=Kind.SERVER)
        rows.append(root | {"name": f"GET /{number % 3}"})
        for call in range(chance.randint(1, 3)):
            sent_ns = at_ns + (1 + 5 * call) * MS
            client = span(trace, chance.getrandbits(64), "web-1", sent_ns, 3 * MS, kind=Kind.CLIENT)
            rows.append(client | {"parent_id": root["span_id"], "answered": True})
            for _ in range(2 if chance.random() < 0.1 else 1):
                host = chance.choice(["api-1", "api-2", "db-1"])
                served = span(
                    trace,
                    chance.getrandbits(64),
                    host,
                    sent_ns + chance.randrange(MS),
                    attributes={"user": str(number % 7), "order": str(number)},
                    kind=Kind.SERVER,
                    parent_id=client["span_id"],
                    error=chance.random() < 0.1,
                    extra=b"\xff\x00" if call else b"",
                )
                rows.append(served)
        if chance.random() < 0.3:
            links = {f"link_{name}": [root[name]] for name in ("trace_hi", "trace_lo", "span_id")}
            ids = chance.getrandbits(128), chance.getrandbits(64)
            rows.append(span(*ids, "queue-1", at_ns + 40 * MS, kind=Kind.CONSUMER, **links))
    return rows


def scattered(rows, seed, batches):
    """In any order, a fifth of them twice."""
    chance = random.Random(seed)
    rows = rows + chance.sample(rows, len(rows) // 5)
    chance.shuffle(rows)
    return [table(rows[start::batches]) for start in range(batches)]


def in_memory(rows):
    store = MemoryStore()
    store.append(table(rows))
    return store


def verdict(store):
    """What the store's evidence proves, apart from when it arrived."""
    found = report(solve(store.evidence(), Policy(threshold_ns=50 * MS, reference=None)))
    facts = "status", "low_ns", "high_ns", "spans", "edges", "violations", "distorted_traces"
    return {
        **{key: found[key] for key in ("spans", "traces", "violation_count", "orphans")},
        "hosts": {host["host"]: [host[fact] for fact in facts] for host in found["hosts"]},
        "violations": sorted(sorted(one.items()) for one in found["violations"]),
    }


def rows_of(spans):
    """In one order, and without their arrival times."""
    rows = [row | {"arrived_ns": 0} for row in spans.to_pylist()]
    return sorted(rows, key=lambda row: (trace_id(row), row["span_id"]))


def everything(store):
    parts = list(store.arrived_between(-1, store.now_ns()))
    return rows_of(pa.concat_tables(parts)) if parts else []


class Time:
    """The collector's two clocks, moved by hand."""

    def __init__(self):
        self.wall_ns, self.monotonic_ns = START_NS, 0

    def clock(self):
        return ArrivalClock(lambda: self.wall_ns, lambda: self.monotonic_ns, DOUBT_NS)

    def run(self, store, duration_ns, step_ns=30 * SECOND):
        """Let the collector run for so long, and then do its upkeep."""
        for _ in range(duration_ns // step_ns):
            self.wall_ns += step_ns
            self.monotonic_ns += step_ns
            store.now_ns()
        store.maintain()
