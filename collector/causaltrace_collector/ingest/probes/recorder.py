"""Holds probes in memory, and hands them to the store together."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from causaltrace_collector import kernel
from causaltrace_collector.analysis.evidence import UTC, Probe, ProbeKind
from causaltrace_collector.analysis.shapes import Notice
from causaltrace_collector.formats.hosts import Origin
from causaltrace_collector.ingest.probes.steady import SteadyClock, this_machine
from causaltrace_collector.ingest.tally import NOTICE_S
from causaltrace_collector.sparse import PACKED
from causaltrace_collector.store.limits import MAX_HOSTS, Names
from causaltrace_collector.store.protocol import Store

# Past this, the oldest go. The pace keeps a second's worth far below it.
MAX_WAITING = 40_000
# Each append makes the analysis run again. Unless that is quick, probes are stored seldom enough
# for it to take this share of a core, though never less often than the longest pause.
_QUICK_S, _ANALYSIS_SHARE, _LONGEST_PAUSE_S = 0.1, 0.03, 60.0
# Readings of the collector's own clock wait this long for company, as long as that holds still.
_IDLE_S = 15.0
# A change in the wall clock's offset that is worth storing at once.
_MOVED_NS = 2_000_000
_NO_SPANS = PACKED.empty_table()


def described(origin: Origin) -> dict[str, Any]:
    """Return the fields of a probe that say who the host is."""
    names = ("host", "host_name", "host_source", "service", "pod")
    return {name: getattr(origin, name) for name in names}


class Recorder:
    """Any thread may use it."""

    def __init__(self, store: Store, host_attribute: str | None) -> None:
        self.host_attribute = host_attribute
        self._store = store
        self.machine = this_machine(host_attribute)
        self.steady = SteadyClock(self.machine.host, store)
        self._hosts = Names(MAX_HOSTS)
        self._lock = threading.Lock()
        self._waiting: deque[Probe] = deque(maxlen=MAX_WAITING)
        self._dropped, self._dropped_at = 0, 0.0
        # When the store was last given probes, and the wall clock's offset then.
        self._stored_at, self._stored_offset_ns = float("-inf"), 0

    def probe(self, kind: ProbeKind, **fields: Any) -> Probe:
        """Return a probe that was learnt of now, by default on this collector's steady clock."""
        fields.setdefault("collector", self.steady.name)
        return Probe(kind=kind, seen_ns=self._store.now_ns(), **fields)

    def add(self, probes: Iterable[Probe]) -> None:
        with self._lock:
            for probe in probes:
                if len(self._waiting) == MAX_WAITING:
                    self._note_dropped(1)
                self._waiting.append(probe)

    def tick(self, analysis_s: float = 0) -> None:
        """Read the collector's own clock, and store what waits if that is due."""
        self.add([own := self._own()])
        offset_ns = own.sent_ns - own.arrived_ns
        with self._lock:
            alone = all(probe.kind is ProbeKind.OWN for probe in self._waiting)
            crowded = len(self._waiting) > MAX_WAITING // 2
        pause_s = min((analysis_s - _QUICK_S) / _ANALYSIS_SHARE, _LONGEST_PAUSE_S)
        if alone and abs(offset_ns - self._stored_offset_ns) < _MOVED_NS:
            pause_s = max(pause_s, _IDLE_S)
        if crowded or time.monotonic() - self._stored_at >= pause_s:
            self.flush()
            self._stored_at, self._stored_offset_ns = time.monotonic(), offset_ns

    def flush(self) -> None:
        """Store what waits. If the store fails, it goes on waiting."""
        with self._lock:
            probes, self._waiting = self._admitted([*self._waiting]), deque(maxlen=MAX_WAITING)
        try:
            self._store.append(_NO_SPANS, probes)
        except Exception:
            with self._lock:
                self._note_dropped(len(probes) + len(self._waiting) - MAX_WAITING)
                self._waiting = deque([*probes, *self._waiting], MAX_WAITING)
            raise

    def notices(self) -> list[Notice]:
        if not self._dropped or time.monotonic() - self._dropped_at > NOTICE_S:
            return []
        text = f"Probes that were not kept: {self._dropped:,}."
        remedy = (
            f"Either more than {MAX_HOSTS:,} hosts were probed in an hour, "
            f"or more than {MAX_WAITING:,} probes were waiting for the store."
        )
        return [
            Notice(code="probes_dropped", count=self._dropped, hosts=[], text=text, remedy=remedy)
        ]

    def _admitted(self, probes: list[Probe]) -> list[Probe]:
        hosts = {probe.host for probe in probes} - {self.machine.host, UTC}
        strangers = set(self._hosts.strangers(sorted(hosts), self._store.now_ns()))
        admitted = [probe for probe in probes if probe.host not in strangers]
        self._note_dropped(len(probes) - len(admitted))
        return admitted

    def _note_dropped(self, count: int) -> None:
        if count > 0:
            self._dropped, self._dropped_at = self._dropped + count, time.monotonic()

    def _own(self) -> Probe:
        synchronised, error_ns = kernel.claim() or (None, None)
        before_ns, wall_ns, after_ns = self.steady.now_ns(), time.time_ns(), self.steady.now_ns()
        return self.probe(
            ProbeKind.OWN,
            **described(self.machine),
            resolution_ns=self.machine.resolution_ns,
            sent_ns=wall_ns,
            arrived_ns=after_ns,
            answered_ns=before_ns,
            received_ns=wall_ns,
            synchronised=synchronised,
            claimed_error_ns=error_ns,
        )
