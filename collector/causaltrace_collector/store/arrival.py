"""The collector's own clocks, which are no more to be trusted than anyone's."""

import sys
import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from causaltrace_collector.store.identity import kept

# A longer pause between readings is a sleep or a leap, and is not counted as time.
_LONGEST_TICK_NS = 60 * 10**9
# A smaller step ahead is followed at once, and made up for in under two minutes if it is undone.
_LEAP_NS = 10**9
# A time daemon that polls as seldom as usual, every 1,024 s, has put a false leap right by then.
DOUBT_NS = 1200 * 10**9


def _since_boot_ns() -> int:
    """Monotonic time that counts sleep where the system can, so that waking is no leap."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return time.monotonic_ns()


class ArrivalClock:
    """Two readings, neither of which goes back. The caller does the locking.

    `now_ns` is wall time. After the wall clock steps back it carries on at a slightly slower pace,
    until the wall clock catches up. So a leap ahead cannot be taken back, and it follows one only
    once that has lasted for `doubt_ns`. `uptime_ns` is how long collectors have run on this store,
    and no leap of the wall clock can add to it.
    """

    def __init__(
        self,
        wall: Callable[[], int] = time.time_ns,
        monotonic: Callable[[], int] = _since_boot_ns,
        doubt_ns: int = 0,
    ) -> None:
        self._wall, self._monotonic, self._doubt_ns = wall, monotonic, doubt_ns
        self._read_at = monotonic()
        self._latest_ns = wall()
        self._doubted_for_ns = 0
        self.uptime_ns = 0

    def resume(self, latest_ns: int, uptime_ns: int = 0) -> None:
        self._latest_ns = max(self._latest_ns, latest_ns)
        self.uptime_ns = max(self.uptime_ns, uptime_ns)

    def now_ns(self) -> int:
        earlier, self._read_at = self._read_at, self._monotonic()
        elapsed = max(self._read_at - earlier, 0)
        tick = min(elapsed, _LONGEST_TICK_NS)
        self.uptime_ns += tick
        wall_ns, expected_ns = self._wall(), self._latest_ns + elapsed
        if wall_ns - expected_ns <= _LEAP_NS:
            self._doubted_for_ns = 0
        elif self._doubted_for_ns < self._doubt_ns:
            self._doubted_for_ns += tick
            wall_ns = expected_ns
        self._latest_ns = max(wall_ns, self._latest_ns + 1 + tick * 99 // 100)
        return self._latest_ns


def arrived_at(spans: pa.Table, arrived_ns: int) -> pa.Table:
    column = pa.repeat(pa.scalar(arrived_ns, pa.int64()), len(spans))
    return spans.set_column(spans.schema.get_field_index("arrived_ns"), "arrived_ns", column)


def arrived_in(spans: pa.Table, after_ns: int | None, until_ns: int | None = None) -> pa.Table:
    arrivals = spans["arrived_ns"].to_numpy()
    mask = np.ones(len(spans), np.bool_)
    if after_ns is not None:
        mask &= arrivals > after_ns
    if until_ns is not None:
        mask &= arrivals <= until_ns
    return kept(spans, mask)
