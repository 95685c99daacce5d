"""Which clocks this process reads, and how to tell them from another machine's."""

import functools
import hashlib
import math
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from opentelemetry.sdk.resources import OTELResourceDetector

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
HOST_ATTRIBUTES = frozenset({"k8s.node.name", "host.name", "host.id"})


def monotonic_clock(platform: str = sys.platform) -> Callable[[], int]:
    """A monotonic clock that runs during sleep, or one that reads 0 if there is none."""
    if platform == "win32":
        return time.perf_counter_ns
    clock = getattr(time, "CLOCK_MONOTONIC" if platform == "darwin" else "CLOCK_BOOTTIME", None)
    return int if clock is None else functools.partial(time.clock_gettime_ns, clock)


_awake_or_not = monotonic_clock() if monotonic_clock() is not int else time.monotonic_ns
_unslewed: Callable[[], int] = time.perf_counter_ns
if (_raw := getattr(time, "CLOCK_MONOTONIC_RAW", None)) is not None:
    _unslewed = functools.partial(time.clock_gettime_ns, _raw)


class Instant(NamedTuple):
    """A moment on two monotonic clocks: a time daemon slews one, and sleep stops the other."""

    slewed_ns: int
    raw_ns: int

    @classmethod
    def now(cls) -> "Instant":
        return cls(_awake_or_not(), _unslewed())

    def since(self, earlier: "Instant") -> tuple[int, int]:
        """The time that has passed, by each clock. The truth lies between the two."""
        return self.slewed_ns - earlier.slewed_ns, self.raw_ns - earlier.raw_ns


def describe_clock(epoch: str = "") -> str:
    """The value of `causal.clock`, with a new run id. `epoch` tells clones of one boot apart."""
    resolution_ns = math.ceil(round(time.get_clock_info("time").resolution * 1e9, 3))
    boot, hostname = "", ""
    if HOST_ATTRIBUTES.isdisjoint(OTELResourceDetector().detect().attributes):
        boot, hostname = _boot_hash(epoch), socket.gethostname()
    return f"{os.urandom(6).hex()};{resolution_ns};{boot};{hostname}"


def _boot_hash(epoch: str) -> str:
    try:
        return hashlib.sha256(_BOOT_ID.read_bytes() + epoch.encode()).hexdigest()[:12]
    except OSError:
        return ""
