"""All the ways in which one collector measures clocks."""

from causaltrace_collector.ingest.probes.arrivals import Arrivals
from causaltrace_collector.ingest.probes.recorder import Recorder
from causaltrace_collector.ingest.probes.round_trips import RoundTrips
from causaltrace_collector.store.protocol import Store


class Probing:
    def __init__(self, store: Store, host_attribute: str | None) -> None:
        self.recorder = Recorder(store, host_attribute)
        self.steady = self.recorder.steady
        self.round_trips = RoundTrips(self.recorder)
        self.arrivals = Arrivals(self.recorder)

    def tick(self, analysis_s: float = 0) -> None:
        """Call about once a second, with the CPU time that new evidence costs the analysis."""
        self.arrivals.hand_over()
        self.recorder.tick(analysis_s)
