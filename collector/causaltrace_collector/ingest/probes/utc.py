"""Measures UTC by asking time servers, of which a majority must agree."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from causaltrace_collector.analysis.evidence import UTC, ProbeKind
from causaltrace_collector.analysis.shapes import Notice
from causaltrace_collector.ingest.probes import sntp
from causaltrace_collector.ingest.probes.recorder import Recorder

log = logging.getLogger(__name__)

# A burst as NTP daemons send, and then their shortest pause, since drift widens UTC's bound.
BURST, BURST_PAUSE_S, PAUSE_S = 4, 2.0, 16.0
# A server that has missed this many queries is asked only as often as this.
_MISSES_WHEN_DOWN, _PAUSE_WHEN_DOWN_S = 8, 64.0
_LONGEST_PAUSE_S = 1024.0
# A server that is silent keeps its seat for this many queries, so that one lost packet cannot
# leave a wrong server as the majority.
_MISSES = 3
# The servers answer at different moments, between which the steady clock may drift this much.
_DRIFT_PPM = 500


@dataclass
class _Server:
    host: str
    port: int
    misses: int = 0
    pause_s: float = 0
    asked_at: float = -math.inf
    # A server that was outvoted has no say until it agrees with a majority of the others again.
    outvoted: bool = False
    trouble: str | None = None


def agreed(intervals: Sequence[tuple[int, int]], voters: int) -> tuple[int, int] | None:
    """Return the least interval that holds every point on which most of the voters agree."""
    ends = [
        end
        for interval in intervals
        for end in interval
        if 2 * sum(low <= end <= high for low, high in intervals) > voters
    ]
    return (min(ends), max(ends)) if ends else None


class TimeServers:
    def __init__(
        self,
        addresses: Sequence[tuple[str, int]],
        recorder: Recorder,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._servers = [_Server(*address) for address in dict.fromkeys(addresses)]
        self._recorder = recorder
        self._clock = clock
        self._rounds, self._due_at = 0, -math.inf
        self._notices: list[Notice] = []

    def poll(self) -> None:
        """Ask the servers, if it is time to."""
        if (now := self._clock()) < self._due_at:
            return
        self._rounds += 1
        self._due_at = now + (BURST_PAUSE_S if self._rounds < BURST else PAUSE_S)
        with ThreadPoolExecutor(len(self._servers)) as pool:
            samples = list(pool.map(lambda server: self._ask(server, now), self._servers))
        found = self._vote(list(zip(self._servers, samples, strict=True)))
        self._explain(found, answered=any(samples))

    def notices(self) -> list[Notice]:
        return self._notices

    def _ask(self, server: _Server, now: float) -> sntp.Sample | None:
        down = server.misses >= _MISSES_WHEN_DOWN
        if now < server.asked_at + max(server.pause_s, _PAUSE_WHEN_DOWN_S if down else 0):
            server.misses += 1
            return None
        server.asked_at = now
        try:
            sample = sntp.query(server.host, server.port, self._recorder.steady.now_ns)
        except sntp.NoSample as failure:
            server.trouble, server.misses = str(failure), server.misses + 1
            if isinstance(failure, sntp.Denied):
                server.pause_s = math.inf
            elif isinstance(failure, sntp.TooOften):
                server.pause_s = min(2 * max(server.pause_s, PAUSE_S), _LONGEST_PAUSE_S)
            return None
        server.trouble, server.misses = None, 0
        return sample

    def _vote(self, answers: list[tuple[_Server, sntp.Sample | None]]) -> bool:
        """Record UTC if a majority agrees on it, and return whether one does."""
        at_ns = max((sample.at_ns for _, sample in answers if sample), default=0)
        bounds = [(server, s.address, _carried(s, at_ns)) for server, s in answers if s]
        ballots = {address: interval for server, address, interval in bounds if not server.outvoted}
        silent = [s for s in self._servers if 0 < s.misses < _MISSES and not s.outvoted]
        utc = agreed([*ballots.values()], len(ballots) + len(silent))
        for server, _, (low_ns, high_ns) in bounds:
            if utc:
                server.outvoted = high_ns < utc[0] or low_ns > utc[1]
            if server.outvoted:
                server.trouble = "was outvoted by the others"
            elif not utc:
                server.trouble = "answered, but has no majority"
        if utc:
            probe = self._recorder.probe(
                ProbeKind.ROUND_TRIP,
                host=UTC,
                host_name="UTC",
                resolution_ns=1,
                sent_ns=at_ns + utc[0],
                arrived_ns=at_ns,
                answered_ns=at_ns,
                received_ns=at_ns + utc[1],
            )
            self._recorder.add([probe])
        return utc is not None

    def _explain(self, found: bool, answered: bool) -> None:
        troubles = [f"{s.host}:{s.port} {s.trouble}" for s in self._servers if s.trouble]
        if found:
            code, verdict = "ntp_server", "UTC is measured without some time servers"
        elif answered:
            code, verdict = "ntp_disagree", "UTC is not measured, since no majority agrees on it"
        else:
            code, verdict = "ntp_silent", "UTC is not measured, since no time server gives it"
        text = f"{verdict}: {'; '.join(troubles)}."
        remedy = (
            "Check the --ntp servers, and that UDP reaches them. Three can outvote a wrong one."
        )
        notice = Notice(code=code, count=len(troubles), hosts=[], text=text, remedy=remedy)
        if troubles and self._notices != [notice]:
            log.warning("%s", text)
        self._notices = [notice] if troubles else []


def _carried(sample: sntp.Sample, to_ns: int) -> tuple[int, int]:
    drift_ns = (to_ns - sample.at_ns) * _DRIFT_PPM // 10**6
    return sample.low_ns - drift_ns, sample.high_ns + drift_ns
