"""The hybrid logical clock (HLC).

Guarantee: a clock's timestamps rise strictly, whatever physical time does, and the timestamp of a
receive is above that of its send, unless the send is more than `max_offset_ns` ahead of the
receiver's physical time. A bad clock never raises an error.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from causaltrace.clocks.locked import Locked

DEFAULT_MAX_OFFSET_NS = 60 * 10**9
LOGICAL_BITS = 32
LOGICAL_MASK = (1 << LOGICAL_BITS) - 1

Hlc = tuple[int, int]  # a Timestamp as a plain tuple, which costs less to make

NOTHING: Hlc = (-1, LOGICAL_MASK)  # just below the first timestamp


class Timestamp(NamedTuple):
    """An HLC reading. Timestamps order by wall nanoseconds, then by the logical counter."""

    wall: int
    logical: int = 0

    @classmethod
    def unpack(cls, packed: int) -> "Timestamp":
        return cls(packed >> LOGICAL_BITS, packed & LOGICAL_MASK)

    def pack(self) -> int:
        """One integer with the same order, in which logical overflow carries into wall."""
        return (self.wall << LOGICAL_BITS) + self.logical


def advance(last: Hlc, physical_ns: int, remote: Hlc, max_offset_ns: int) -> Hlc:
    """The timestamp after `last`, and after `remote` unless that is too far ahead."""
    wall, logical = remote if remote > last and remote[0] - physical_ns <= max_offset_ns else last
    if physical_ns > wall:
        return physical_ns, 0
    return (wall, logical + 1) if logical < LOGICAL_MASK else (wall + 1, 0)


class HybridClock(Locked):
    """An HLC over `physical`, a function that returns nanoseconds."""

    def __init__(
        self, physical: Callable[[], int] = time.time_ns, max_offset_ns: int = DEFAULT_MAX_OFFSET_NS
    ) -> None:
        super().__init__()
        self._physical = physical
        self._max_offset_ns = max_offset_ns
        self._last = NOTHING

    def now(self) -> Timestamp:
        """The timestamp of a local or send event."""
        return self._advance(NOTHING)

    def update(self, remote: Timestamp) -> Timestamp:
        """The timestamp of receiving a message that was sent at `remote`."""
        return self._advance(Timestamp.unpack(remote.pack()))

    def _advance(self, remote: Hlc) -> Timestamp:
        with self._lock:
            self._last = advance(self._last, self._physical(), remote, self._max_offset_ns)
            return Timestamp(*self._last)
