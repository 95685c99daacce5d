"""The clock that every probe is measured against.

It is the machine's raw monotonic time plus an origin. It starts at about the wall time, and no step
or slew of the wall clock moves it, so a fault of the collector's clock moves no other host. Nothing
disciplines it either: it drifts from UTC as the crystal does, often by a second a day.
"""

import contextlib
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from opentelemetry.sdk.resources import Resource

from causaltrace.tracing.machine import describe_clock
from causaltrace_collector.formats import hosts
from causaltrace_collector.store.protocol import Store, Unavailable

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_STATE = "steady"
_NAMING_CHARACTERS = 64
# Collectors on many machines may share a store, and each machine has an origin for each boot.
_KEPT_ORIGINS = 1_000
# Anything shorter is the time between reading two clocks.
_SHORTEST_SLEEP_NS = 10_000_000


def this_machine(host_attribute: str | None) -> hosts.Origin:
    """Name this machine as the spans of an app that ran the library here would."""
    texts = {key: str(value) for key, value in Resource.create().attributes.items()}
    texts |= {"service.name": "causaltrace-collector", hosts.CLOCK: describe_clock()}
    return hosts.origin(texts, host_attribute)


def raw_clock() -> Callable[[], int]:
    """Return a monotonic clock that no time daemon slews, and that runs on during sleep."""
    if sys.platform == "win32":
        return time.perf_counter_ns
    slept_ns = 0

    def read() -> int:
        nonlocal slept_ns
        if sys.platform == "linux":
            # Linux's raw clock stops during sleep. In this order, a delay cannot look like sleep.
            gap_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns()
            if gap_ns > slept_ns + _SHORTEST_SLEEP_NS:
                slept_ns = gap_ns
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) + slept_ns

    return read


class SteadyClock:
    """It keeps its origin in the store until the machine restarts."""

    def __init__(self, host: str, store: Store) -> None:
        self._raw = raw_clock()
        self.origin_ns = _kept(store, time.time_ns() - self._raw())
        # One name is one unbroken clock, so a new origin gives a new name.
        self.name = f"{host[:_NAMING_CHARACTERS]}@{self.origin_ns:x}"

    def now_ns(self) -> int:
        return self.origin_ns + self._raw()


def _kept(store: Store, origin_ns: int) -> int:
    """Return the origin that was chosen in this boot. If there is none, keep the given one."""
    with contextlib.suppress(OSError, Unavailable):
        boot = _BOOT_ID.read_text().strip()
        origins = msgspec.json.decode(store.load(_STATE) or b"{}", type=dict[str, int])
        if boot in origins:
            return origins[boot]
        latest = [*origins.items(), (boot, origin_ns)][-_KEPT_ORIGINS:]
        store.save(_STATE, msgspec.json.encode(dict(latest)))
    return origin_ns
