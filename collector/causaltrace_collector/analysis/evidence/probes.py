"""Direct measurements of a clock against a collector's steady clock."""

import enum
import sys
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from causaltrace_collector.analysis.causality.rules import EdgeKind, Point
from causaltrace_collector.analysis.evidence.tables import SCHEMAS, WITNESSES, conformed

# The host key of UTC, as time servers tell it. No host's key starts with a control character.
UTC = "\x01UTC"
# What the key of a collector's steady clock starts with.
STEADY = "\x02"
# The key of a collector's wall clock, against which a probe that names no collector was timed.
WALL = ""
_COLLECTOR_RESOLUTION_NS = 16_000_000 if sys.platform == "win32" else 1_000


class ProbeKind(enum.IntEnum):
    EXPORT = 0  # an export of spans, and the answer to the export before it
    ROUND_TRIP = 1  # of a process, a beacon, a measured database or a time server
    OWN = 2  # the collector reads the wall clock of its own machine
    ARRIVAL = 3  # a span ended at `sent_ns`, and came at `arrived_ns` on the collector's wall clock


class Probe(NamedTuple):
    """Two edges: `sent_ns` is not after `arrived_ns`, and `answered_ns` not after `received_ns`.

    The first and last of these are on the host's clock, and the others on the collector's steady
    clock. An edge with a time of zero is absent. Stores keep a probe as a JSON array, so a new
    field goes last and has a default.
    """

    host: str
    resolution_ns: int
    sent_ns: int
    arrived_ns: int
    answered_ns: int
    received_ns: int
    kind: ProbeKind = ProbeKind.EXPORT
    # Which steady clock, by a name that changes if it ever steps. For an arrival, the host key of
    # the collector's machine.
    collector: str = ""
    # When the collector learnt of it, on the store's clock. Zero means `arrived_ns`.
    seen_ns: int = 0
    # As in the span table, for a host that may send no spans.
    host_name: str = ""
    host_source: int = 0
    service: str = ""
    pod: str = ""
    # What the host's kernel claims, if it was asked.
    synchronised: bool | None = None
    claimed_error_ns: int | None = None
    # For an arrival, the span.
    trace_hi: int = 0
    trace_lo: int = 0
    span_id: int = 0


_EDGE_COLUMNS = (
    *("cause_host", "cause_ns", "host", "effect_ns", "kind", "cause_point"),
    *("trace_hi", "trace_lo", "span_id", "slack_ns", "arrived_ns", "soft_ns"),
)


def tabulated(probes: Sequence[Probe]) -> tuple[pa.Table, pa.Table]:
    """The probes' edges as witnesses, and a row of `probed` for each that names a host."""
    edges, hosts = [], []
    for p in probes:
        seen_ns, slack_ns = p.seen_ns or p.arrived_ns, p.resolution_ns + _COLLECTOR_RESOLUTION_NS
        if p.kind is ProbeKind.ARRIVAL:
            ids = p.trace_hi, p.trace_lo, p.span_id
            halves = [(p.host, p.sent_ns, p.collector, p.arrived_ns, EdgeKind.MESSAGE, Point.END)]
        else:
            # A probe is in no trace, but each is evidence of its own.
            ids, clock = (0, p.arrived_ns, 0), STEADY + p.collector if p.collector else WALL
            halves = [
                (p.host, p.sent_ns, clock, p.arrived_ns, EdgeKind.REQUEST, Point.SEND),
                (clock, p.answered_ns, p.host, p.received_ns, EdgeKind.RESPONSE, Point.SEND),
            ]
        edges += [
            (*half, *ids, slack_ns, seen_ns, half[3] - half[1])
            for half in halves
            if half[1] > 0 and half[3] > 0 and half[0] != half[2]
        ]
        if p.kind in (ProbeKind.ROUND_TRIP, ProbeKind.OWN) and p.host != UTC:
            names = p.host, p.host_name, p.service, p.pod, p.host_source, p.kind is ProbeKind.OWN
            hosts.append(
                (*names, p.synchronised, p.claimed_error_ns, p.sent_ns, p.sent_ns, seen_ns)
            )

    def table(rows: Sequence[tuple[object, ...]], fields: Sequence[pa.Field]) -> pa.Table:
        columns = zip(*rows, strict=True) if rows else [()] * len(fields)
        return pa.table(list(map(list, columns)), schema=pa.schema(fields))

    witnesses = table(edges, [WITNESSES.field(name) for name in _EDGE_COLUMNS])
    return conformed(witnesses, WITNESSES), table(hosts, SCHEMAS["probed"])
