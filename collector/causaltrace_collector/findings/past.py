"""A stamped event, and what is known of the events before it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa

from causaltrace.clocks.encoding import (
    HLC_BYTES,
    NO_HORIZON,
    PROCESS_BYTES,
    decode_vector,
    is_doubted,
)
from causaltrace.clocks.hybrid import LOGICAL_BITS

# Both as in a vector, where HLCs compare as bytes.
Hlc = bytes
Process = bytes

# A horizon that hides every event.
BLIND = b"\xff" * HLC_BYTES


class Event(NamedTuple):
    hlc: Hlc
    process: Process


def hlc_of(wall_ns: int, logical: int = 0) -> Hlc:
    return ((max(wall_ns, 0) << LOGICAL_BITS) + logical).to_bytes(HLC_BYTES)


def wall_of(hlc: Hlc) -> int:
    """Clamped to what a column holds, since a vector may say anything."""
    return min(int.from_bytes(hlc) >> LOGICAL_BITS, 2**63 - 1)


def name_columns(*prefixes: str) -> list[str]:
    """The columns that name a span's `send`, `recv` or `cause` event."""
    return [f"{prefix}_{part}" for prefix in prefixes for part in ("process", "hlc", "logical")]


def events_of(spans: pa.Table, prefix: str) -> list[Event | None]:
    """Each span's `send`, `recv` or `cause` event, if it has one."""
    columns = (spans[name].to_pylist() for name in name_columns(prefix))
    return [
        Event(hlc_of(wall_ns, logical), process.to_bytes(PROCESS_BYTES)) if process else None
        for process, wall_ns, logical in zip(*columns, strict=True)
    ]


def send_vectors(spans: pa.Table) -> list[str]:
    sent, received = spans["send_vector"].to_pylist(), spans["recv_vector"].to_pylist()
    return [own or same for own, same in zip(sent, received, strict=True)]


class Past:
    """The latest known event of each process, as one event's stamp has it.

    Any other event before this one has an HLC of at most `horizon`, or of its process's doubt.
    """

    def __init__(self, event: Event, vector: str) -> None:
        self.event = event
        try:
            entries, self.horizon = decode_vector(vector.encode())
        except ValueError:
            entries, self.horizon = iter(()), BLIND
        self.entries: dict[Process, Hlc] = dict(entries)
        self.doubts: dict[Process, Hlc] = {}
        if "____" in vector:  # as the digits of any doubted entry are
            self.doubts = {key: hlc for key, hlc in self.entries.items() if is_doubted(hlc)}
            for process in self.doubts:
                del self.entries[process]

    def latest(self, processes: Mapping[Process, object]) -> Iterable[tuple[Process, Hlc]]:
        """The latest known event of each of these processes, but for the event's own."""
        return [entry for entry in self.entries.items() if entry[0] in processes]

    def includes(self, other: Event) -> bool | None:
        """Whether `other` happened before this event; None if that is unknown."""
        if other.process == self.event.process:
            return other.hlc < self.event.hlc
        if other.hlc <= self._entry(other.process):
            return True
        hidden = max(self.horizon, self.doubts.get(other.process, NO_HORIZON))
        return False if other.hlc > hidden else None

    @property
    def reach(self) -> Hlc:
        """No event before this one has a later HLC, though a refused stamp may exceed its own."""
        return max(self.event.hlc, self.horizon, *self.entries.values(), *self.doubts.values())

    def _entry(self, process: Process) -> Hlc:
        return self.entries.get(process, NO_HORIZON)
