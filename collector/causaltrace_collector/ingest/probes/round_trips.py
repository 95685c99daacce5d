"""`POST /v1/probes`: takes a process's finished round trips, and starts its next one."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Annotated

import msgspec

from causaltrace_collector.analysis.evidence import UTC, Probe, ProbeKind
from causaltrace_collector.formats import hosts
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.formats.times import LATEST_NS
from causaltrace_collector.ingest.probes.recorder import Recorder, described
from causaltrace_collector.table import HostSource

MAX_BODY_BYTES = 2**20
MAX_TRIPS = 1_000

# A fleet is asked for about this many requests a second in all, however large it is.
REQUESTS_PER_S = 50
SHORTEST_PAUSE_S = 2.0
# Shorter than the five minutes for which evidence stays fresh by default.
LONGEST_PAUSE_S = 240.0
# A clock that does not say how fine it is may count whole milliseconds.
_COARSE_NS = 1_000_000

_Length = Annotated[int, msgspec.Meta(ge=0, le=LATEST_NS)]


class _Kernel(msgspec.Struct):
    synchronised: bool | None = None
    error_ns: _Length | None = None


class _Trip(msgspec.Struct):
    collector: Annotated[str, msgspec.Meta(min_length=1, max_length=hosts.LONGEST_NAME)]
    sent_ns: int
    arrived_ns: int
    answered_ns: int
    received_ns: int
    clock: str | None = None
    resolution_ns: _Length | None = None


class _Request(msgspec.Struct):
    resource: dict[str, str]
    trips: Annotated[list[_Trip], msgspec.Meta(max_length=MAX_TRIPS)] = []
    kernel: _Kernel | None = None


_decode = msgspec.json.Decoder(_Request).decode


class Pace:
    """Chooses each process's next pause, from the number of processes that are pausing now."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # How many processes were told to come back in each second.
        self._due: Counter[int] = Counter()
        self._pausing = self._second = 0

    def next_s(self) -> float:
        now = self._clock()
        if int(now) != self._second:
            self._second = int(now)
            self._due = Counter({at: count for at, count in self._due.items() if at > now})
            self._pausing = self._due.total()
        pause_s = min(max(self._pausing / REQUESTS_PER_S, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)
        self._due[math.floor(now + pause_s)] += 1
        self._pausing += 1
        return pause_s


class RoundTrips:
    """Only the event loop may use it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._pace = Pace()

    def answer(self, body: bytes, arrived_ns: int) -> bytes:
        """Record the trips in a request and return its answer, or raise `BadInput`."""
        try:
            request = _decode(body)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"the probe cannot be read: {error}") from None
        if request.trips:
            self._recorder.add(self._probes(request))
        steady = self._recorder.steady
        answer = {
            "collector": steady.name,
            "next_s": self._pace.next_s(),
            "arrived_ns": arrived_ns,
            "answered_ns": steady.now_ns(),
        }
        return msgspec.json.encode(answer)

    def _probes(self, request: _Request) -> Iterator[Probe]:
        origin = hosts.origin(request.resource, self._recorder.host_attribute)
        claim = request.kernel or _Kernel()
        for trip in request.trips:
            times = trip.sent_ns, trip.arrived_ns, trip.answered_ns, trip.received_ns
            if not all(0 < time_ns < LATEST_NS for time_ns in times):
                continue
            if name := (trip.clock or "")[: hosts.LONGEST_NAME]:
                who = {"host": name, "host_name": name, "host_source": int(HostSource.HOST_NAME)}
                resolution_ns = trip.resolution_ns
            else:
                who = described(origin)
                who |= {"synchronised": claim.synchronised, "claimed_error_ns": claim.error_ns}
                resolution_ns = trip.resolution_ns or origin.resolution_ns
            if who["host"] != UTC:
                yield self._recorder.probe(
                    ProbeKind.ROUND_TRIP,
                    **who,
                    collector=trip.collector,
                    resolution_ns=resolution_ns or _COARSE_NS,
                    sent_ns=trip.sent_ns,
                    arrived_ns=trip.arrived_ns,
                    answered_ns=trip.answered_ns,
                    received_ns=trip.received_ns,
                )
