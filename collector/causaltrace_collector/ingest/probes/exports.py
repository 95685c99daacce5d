"""The `causal-export` header, which makes an export of spans a round trip too.

The header holds when the export was sent. It may go on with the `causal-answered` of the export
before, and when that answer was received.
"""

import zlib

from causaltrace_collector.analysis.evidence import Probe, ProbeKind
from causaltrace_collector.formats.times import LATEST_NS
from causaltrace_collector.ingest.probes.recorder import Recorder
from causaltrace_collector.ingest.probes.steady import SteadyClock

# The answer before may have come from another collector, whose steady clock reads differently, and
# the header does not say. So the last four digits of `causal-answered` tell whose reading it is.
_MARKS = 10_000


def _mark(steady: SteadyClock) -> int:
    return zlib.crc32(steady.name.encode()) % _MARKS


def answered_ns(steady: SteadyClock) -> int:
    """Return the latest time that bears this clock's mark and is not after now."""
    now_ns = steady.now_ns()
    return now_ns - (now_ns - _mark(steady)) % _MARKS


def export_probe(
    recorder: Recorder, header: str, arrived_ns: int, host: str, resolution_ns: int
) -> Probe | None:
    """Return the probe in a header, or None if the header is malformed."""
    times = header.split(";")
    if len(times) not in (1, 3) or not all(map(_is_time, times)):
        return None
    sent_ns, answered_ns, received_ns = (*map(int, times), 0, 0)[:3]
    if answered_ns % _MARKS != _mark(recorder.steady):
        answered_ns = received_ns = 0
    return recorder.probe(
        ProbeKind.EXPORT,
        host=host,
        resolution_ns=resolution_ns,
        sent_ns=sent_ns,
        arrived_ns=arrived_ns,
        answered_ns=answered_ns,
        received_ns=received_ns,
    )


def _is_time(text: str) -> bool:
    return text.isdecimal() and len(text) <= 19 and 0 < int(text) <= LATEST_NS
