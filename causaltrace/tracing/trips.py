"""The arithmetic of a round trip to the collector. docs/probes.md has the wire format."""

import json
from typing import Any, NamedTuple

from causaltrace.tracing.machine import Instant

Trip = dict[str, Any]  # as it is sent

# How much faster or slower than the collector's steady clock a healthy one may run.
DRIFT = 200e-6
# A change in offset below this is not worth a burst of probes.
_NOTICEABLE_NS = 5_000_000
_FASTEST_PACE_S, _SLOWEST_PACE_S = 0.1, 3600.0


class Reply(NamedTuple):
    collector: str
    arrived_ns: int
    answered_ns: int
    next_s: float

    @classmethod
    def parse(cls, body: bytes) -> "Reply":
        """Raises ValueError if this is not what a collector of ours answers."""
        match json.loads(body):
            case {
                "collector": str(collector),
                "arrived_ns": int(arrived_ns),
                "answered_ns": int(answered_ns),
                "next_s": int(next_s) | float(next_s),
            }:
                pace_s = max(_FASTEST_PACE_S, min(next_s, _SLOWEST_PACE_S))
                return cls(collector, arrived_ns, answered_ns, pace_s)
        raise ValueError("not the answer to a probe")


class Reading(NamedTuple):
    """Another clock showed `wall_ns` at some moment between `before` and `after`."""

    wall_ns: int
    resolution_ns: int
    before: Instant
    after: Instant


def own(reply: Reply, sent_ns: int, received_ns: int) -> Trip:
    return {
        "collector": reply.collector,
        "sent_ns": sent_ns,
        "arrived_ns": reply.arrived_ns,
        "answered_ns": reply.answered_ns,
        "received_ns": received_ns,
    }


def other(name: str, reading: Reading, reply: Reply, sent: Instant, received: Instant) -> Trip:
    """Place an earlier reading on the collector's clock, by counting back from a probe."""
    least_ns = int(min(sent.since(reading.after)) * (1 - DRIFT))
    most_ns = int(max(received.since(reading.before)) * (1 + DRIFT)) + 1
    return {
        "collector": reply.collector,
        "sent_ns": reading.wall_ns,
        "arrived_ns": reply.arrived_ns - least_ns,
        "answered_ns": reply.answered_ns - most_ns,
        "received_ns": reading.wall_ns,
        "clock": name,
        "resolution_ns": reading.resolution_ns,
    }


def has_moved(earlier: Trip, later: Trip) -> bool:
    """Whether no one offset from the collector fits both trips."""
    if earlier["collector"] != later["collector"]:
        return False
    lowest = max(trip["sent_ns"] - trip["arrived_ns"] for trip in (earlier, later))
    highest = min(trip["received_ns"] - trip["answered_ns"] for trip in (earlier, later))
    drifted_ns = (later["arrived_ns"] - earlier["arrived_ns"]) * DRIFT
    return bool(lowest - highest > _NOTICEABLE_NS + drifted_ns)
