"""The thread that lets the collector measure this host's clock, whatever the app is doing.

A probe is one round trip. Its four readings are known only once it is over, so each probe reports
the trips before it. Guarantee: no caller but `flush` waits for the network.
"""

import collections
import dataclasses
import json
import random
import threading
import time
from collections.abc import Callable
from typing import Any

from causaltrace.clocks.locked import Locked
from causaltrace.tracing import log, trips
from causaltrace.tracing.bell import Bell
from causaltrace.tracing.connection import Connection, Unreachable
from causaltrace.tracing.destination import Destination, Undelivered
from causaltrace.tracing.machine import Instant
from causaltrace.tracing.snapshots import StopDetector
from causaltrace.tracing.trips import Reading, Reply, Trip

# A verdict takes three trips, and the fourth probe reports the third.
_BURST, _BURST_PAUSE_S = 4, 0.1
# A process that may soon be gone, such as a forked child, waits this long before its first probe.
SETTLING_S = 1.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 4.0
# A receiver that refuses probes may one day be a collector that takes them.
_FIRST_REFUSAL_S, _LONGEST_REFUSAL_S = 300.0, 3600.0
_MAX_TRIPS = 48  # in one probe, and so in memory
_MAX_CLOCKS = 1000  # whose readings wait for a probe


class Prober(Locked):
    """`describe` gives the fields of a probe other than its trips. `report` is told of each
    outcome: None for an answer, and otherwise what went wrong. `resumed` is given the name of a new
    epoch when the machine turns out to have stood still."""

    def __init__(
        self,
        destination: Destination,
        physical: Callable[[], int],
        describe: Callable[[], dict[str, Any]],
        resumed: Callable[[str], None],
        report: Callable[[str | None], None] = lambda problem: None,
    ) -> None:
        super().__init__()
        self.destination = destination
        self._physical = physical
        self._describe = describe
        self._resumed = resumed
        self._report = report
        self._stops = StopDetector()
        self._is_running = self._is_stopped = False
        self._was_answered = False
        self.is_refused = False  # by a receiver that never answered as a collector does
        self._retry_s = 0.0
        self._quiet_until = 0.0
        self._empty()

    def _empty(self) -> None:
        self._own: collections.deque[Trip] = collections.deque(maxlen=_BURST)
        self._others: list[Trip] = []
        self._readings: dict[str, list[Reading]] = {}
        self._known_clocks: set[str] = set()
        # More than the last, since one slow trip fits the offsets before and after a move.
        self._recent: collections.deque[Trip] = collections.deque(maxlen=_BURST - 1)
        self._is_urgent = False  # the readings that wait should not wait for the pace
        self._restarts = 0
        self._burst = _BURST
        self._wake = Bell()
        self._settled = Bell()  # all readings are reported, or cannot be for now

    def _forked(self) -> None:
        super()._forked()
        self._empty()
        if self._is_running:
            self._is_running = False
            self.start(SETTLING_S)

    def start(self, after_s: float = 0) -> None:
        with self._lock:
            if self._is_running or self._is_stopped:
                return
            self._is_running = True
            thread = threading.Thread(
                target=self._run, args=[after_s], name="causaltrace-probe", daemon=True
            )
            try:
                thread.start()
            except RuntimeError as error:  # no more threads may start
                log.fault(error)

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.ring()

    def restart(self) -> None:
        """Forget the trips of a physical clock that is no longer the one that we read."""
        with self._lock:
            self._own.clear()
            self._restarts += 1
            self._burst = _BURST

    def hurry_if_jumped(self) -> None:
        if self._stops.has_jumped():
            self._wake.ring()

    def add(self, name: str, readings: list[Reading]) -> None:
        """Report readings of another clock: its first ones at once, and then at the usual pace."""
        with self._lock:
            if len(self._readings) < _MAX_CLOCKS:
                self._readings[name] = readings
            if name not in self._known_clocks and len(self._known_clocks) < _MAX_CLOCKS:
                self._known_clocks.add(name)
                self._is_urgent = True
                self._wake.ring()

    def flush(self, timeout_s: float) -> bool:
        """Wait until the readings of other clocks are reported, an attempt fails or time is up."""
        self._settled.wait(0)
        if (self._readings or self._others) and time.monotonic() >= self._quiet_until:
            self._is_urgent = True
            self._wake.ring()
            self._settled.wait(timeout_s)
        return not (self._readings or self._others)

    def _run(self, pause_s: float) -> None:
        url = self.destination.url.removesuffix("/v1/traces") + "/v1/probes"
        connection = Connection(dataclasses.replace(self.destination, url=url))
        jitter = random.Random()
        while True:
            self._wake.wait(pause_s)
            if self._is_stopped:
                return connection.close()
            if (pause_s := self._quiet_until - time.monotonic()) <= 0:
                # Processes that started together must not stay in step.
                pause_s = self._attempt(connection) * jitter.uniform(1, 1.1)

    def _attempt(self, connection: Connection) -> float:
        """Probe once, and return how long to pause."""
        try:
            pause_s = self._probe(connection)
        except Undelivered as failure:
            problem = failure
        except Exception as error:
            log.fault(error)
            problem = Undelivered(type(error).__name__, None)
        else:
            self._was_answered, self.is_refused, self._retry_s = True, False, 0
            self._report(None)
            return pause_s
        connection.close()
        self._burst = _BURST
        self._settled.ring()
        pause_s = self._back_off(problem)
        self._report(str(problem))
        return pause_s

    def _back_off(self, failure: Undelivered) -> float:
        """Keep trying a collector that is away, but leave alone a receiver that is not one."""
        is_ours = self.destination.is_collector or self._was_answered
        refused = failure.retry_after_s is None
        is_away = isinstance(failure, Unreachable) or (is_ours and not refused)
        self.is_refused = refused and not self._was_answered
        least_s = _FIRST_REFUSAL_S if self.is_refused else _FIRST_RETRY_S
        most_s = _LONGEST_RETRY_S if is_away else _LONGEST_REFUSAL_S
        self._retry_s = min(max(2 * self._retry_s, least_s), most_s)
        asked_s = min(failure.retry_after_s or 0, _FIRST_REFUSAL_S)
        pause_s = max(self._retry_s, asked_s)
        if pause_s > _LONGEST_RETRY_S:  # then not even a flush or a fork may ask earlier
            self._quiet_until = time.monotonic() + pause_s
        return pause_s

    def _probe(self, connection: Connection) -> float:
        connection.open()
        with self._lock:
            own, others = list(self._own), self._others[: _MAX_TRIPS - _BURST]
            # A probe that reports readings takes up no more, or busy callers would set the pace.
            readings = {} if others else dict(self._readings)
            self._is_urgent &= bool(others)
            restarts = self._restarts
        body = json.dumps(self._describe() | {"trips": own + others}).encode()
        sent, sent_ns = Instant.now(), self._physical()
        answer = connection.post(body, {"content-type": "application/json"})
        received_ns, received = self._physical(), Instant.now()
        try:
            reply = Reply.parse(answer.body)
        except (ValueError, RecursionError):
            raise Undelivered("not a collector's answer", None) from None
        if epoch := self._stops.new_epoch(reply, sent, received):
            self._resumed(epoch)
            self.restart()
        with self._lock:
            self._own.clear()
            if restarts == self._restarts and 0 < sent_ns <= received_ns:
                self._note(trips.own(reply, sent_ns, received_ns))
            self._burst = max(self._burst - 1, 0)
            del self._others[: len(others)]
            for name, taken in readings.items():
                self._others += [trips.other(name, each, reply, sent, received) for each in taken]
                if self._readings[name] is taken:
                    del self._readings[name]
            if not (self._readings or self._others):
                self._settled.ring()
            if self._others or self._is_urgent:
                return 0
            return _BURST_PAUSE_S if self._burst else reply.next_s

    def _note(self, trip: Trip) -> None:
        if not self._burst and any(trips.has_moved(each, trip) for each in self._recent):
            self._burst = _BURST
        self._own.append(trip)
        self._recent.append(trip)
