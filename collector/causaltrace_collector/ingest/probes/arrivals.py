"""A span cannot end after it arrived. One that says so shows a clock that is ahead.

It is ahead of the collector's machine, so these probes alone are timed on that wall clock.
"""

import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import Ints, column, places, starts
from causaltrace_collector.analysis.evidence import Probe, ProbeKind
from causaltrace_collector.ingest.probes.recorder import Recorder
from causaltrace_collector.store.identity import Mask, TraceIds
from causaltrace_collector.table import Flaw, HostSource

# One trace may lie, so it takes two to prove anything.
_TRACES = 2
# For so long after a host's spans came early, its prompt ones count too. They show that it is over.
_WATCH_S = 600
_COPIED = (
    *("host", "host_name", "host_source", "service", "pod", "resolution_ns"),
    *("trace_hi", "trace_lo", "span_id"),
)


class Arrivals:
    """Keeps, for each host, the spans of two traces that end furthest after their arrival."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._lock = threading.Lock()
        self._furthest: dict[str, list[Probe]] = {}
        # When each host's spans last came early.
        self._watched: dict[str, float] = {}

    def note(self, spans: pa.Table, arrived_ns: Ints, stored: Mask) -> None:
        """Take spans, each of which came at its `arrived_ns` on the collector's wall clock."""
        lead_ns = column(spans, "end_ns") - arrived_ns
        early = stored & (lead_ns > 0)
        if watched := self._watched:
            early |= stored & np.asarray(pc.is_in(spans["host"], pa.array([*watched])))
        if not early.any():
            return
        early &= column(spans, "flaw") == Flaw.NONE
        # Browsers and phones come without number, and nobody is paged for their clocks.
        early &= column(spans, "host_source") != HostSource.DEVICE
        rows = np.flatnonzero(early)
        rows = rows[
            _furthest(spans.select(["host", "trace_hi", "trace_lo"]).take(rows), lead_ns[rows])
        ]
        chosen = spans.select([*_COPIED, "end_ns"]).rename_columns({"end_ns": "sent_ns"}).take(rows)
        with self._lock:
            for fields, at_ns in zip(chosen.to_pylist(), arrived_ns[rows].tolist(), strict=True):
                self._keep(
                    self._recorder.probe(
                        ProbeKind.ARRIVAL,
                        **fields,
                        collector=self._recorder.machine.host,
                        arrived_ns=at_ns,
                        answered_ns=0,
                        received_ns=0,
                    )
                )

    def _keep(self, probe: Probe) -> None:
        rivals = [*self._furthest.get(probe.host, ()), probe]
        by_trace: dict[tuple[int, int], Probe] = {}
        for rival in sorted(rivals, key=lambda one: one.arrived_ns - one.sent_ns):
            by_trace.setdefault((rival.trace_hi, rival.trace_lo), rival)
        self._furthest[probe.host] = [*by_trace.values()][:_TRACES]

    def hand_over(self) -> None:
        """Give the recorder what has been kept, and start afresh."""
        with self._lock:
            furthest, self._furthest = self._furthest, {}
            now = time.monotonic()
            early = (h for h, (p, *_) in furthest.items() if p.sent_ns > p.arrived_ns)
            still = {host: at for host, at in self._watched.items() if now - at < _WATCH_S}
            self._watched = still | dict.fromkeys(early, now)
        self._recorder.add(probe for probes in furthest.values() for probe in probes)


def _furthest(spans: pa.Table, lead_ns: Ints) -> Ints:
    """Return the rows that lead most: one for a trace on a host, and two for a host."""
    host, trace = column(spans, "host"), TraceIds.of(spans).keys
    rows = np.lexsort((-lead_ns, trace, host))
    rows = rows[starts(host[rows], trace[rows])]
    rows = rows[np.lexsort((-lead_ns[rows], host[rows]))]
    return np.asarray(rows[places(starts(host[rows])) < _TRACES])
