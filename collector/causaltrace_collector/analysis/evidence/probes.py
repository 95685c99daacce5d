"""Direct measurements of a clock against a collector's steady clock."""

import enum
from typing import NamedTuple

# The host key of UTC, as time servers tell it. No host's key starts with a control character.
UTC = "\x01UTC"


class ProbeKind(enum.IntEnum):
    EXPORT = 0  # an export of spans, and the answer to the export before it
    ROUND_TRIP = 1  # of a process, a beacon, a measured database or a time server
    OWN = 2  # the collector reads the wall clock of its own machine
    ARRIVAL = 3  # a span ended at `sent_ns`, and so cannot have arrived earlier


class Probe(NamedTuple):
    """Two edges: `sent_ns` is not after `arrived_ns`, and `answered_ns` not after `received_ns`.

    The first and last of these are on the host's clock, and the others on the collector's steady
    clock. An edge with a time of zero is absent. Stores keep a probe as a JSON array, so a new
    field goes last and has a default.
    """

    host: str
    resolution_ns: int
    sent_ns: int
    arrived_ns: int
    answered_ns: int
    received_ns: int
    kind: ProbeKind = ProbeKind.EXPORT
    # Which steady clock: the host key of the collector's machine.
    collector: str = ""
    # When the collector learnt of it, on the store's clock. Zero means `arrived_ns`.
    seen_ns: int = 0
    # As in the span table, for a host that may send no spans.
    host_name: str = ""
    host_source: int = 0
    service: str = ""
    pod: str = ""
    # What the host's kernel claims, if it was asked.
    synchronised: bool | None = None
    claimed_error_ns: int | None = None
    # For an arrival, the span.
    trace_hi: int = 0
    trace_lo: int = 0
    span_id: int = 0
