"""Telling that this machine stood still, as it does between a snapshot and its resumption.

From the inside that looks like a step of the wall clock, or like nothing at all. But the
collector's clock has run on, and our monotonic clocks have not. The process may then be one of
several clones, which must not pass for one run on one host.
"""

import time

from causaltrace.tracing.machine import Instant
from causaltrace.tracing.trips import DRIFT, Reply

_SHORTEST_STOP_NS = 10**9
_EPOCH_NS = 100_000_000  # well above the time that an answer takes


def _anchor_ns() -> int:
    return time.time_ns() - Instant.now().slewed_ns


class StopDetector:
    def __init__(self) -> None:
        self._anchor_ns = _anchor_ns()
        self._last: tuple[Reply, Instant] | None = None

    def has_jumped(self) -> bool:
        """Whether the wall clock has leapt ahead since the last probe, as one does on resuming."""
        return _anchor_ns() - self._anchor_ns > _SHORTEST_STOP_NS

    def new_epoch(self, reply: Reply, sent: Instant, received: Instant) -> str | None:
        """Take in a probe. If the machine has stood still since the last, name the time since.

        The name is when it booted by the collector's clock, had it never stopped. The processes of
        one machine agree on that, and clones that were resumed at different times do not.
        """
        if self._last and self._last[0].collector == reply.collector:
            passed_ns = (reply.arrived_ns - self._last[0].answered_ns) * (1 - DRIFT)
            has_stopped = passed_ns - max(received.since(self._last[1])) > _SHORTEST_STOP_NS
        else:  # this collector cannot tell, and taking two clocks for one is the worse mistake
            has_stopped = self.has_jumped()
        self._last, self._anchor_ns = (reply, sent), _anchor_ns()
        return str((reply.answered_ns - received.slewed_ns) // _EPOCH_NS) if has_stopped else None
