"""An event's place in happens-before.

Guarantee: `compare` is never wrong, and is never UNKNOWN while no vector has had to drop an entry.
"""

import functools
from dataclasses import dataclass

from causaltrace.clocks.encoding import (
    HLC_BYTES,
    PROCESS_BYTES,
    decode_vector,
    name_format,
    split_name,
)
from causaltrace.clocks.hybrid import Timestamp
from causaltrace.clocks.order import Order


@dataclass(frozen=True)
class Stamp:
    """The HLC and vector of one event. `str(stamp)` and `Stamp.parse` round-trip."""

    process: int
    hlc: Timestamp
    vector: str

    def __post_init__(self) -> None:
        decode_vector(self.vector.encode())

    @classmethod
    def from_parts(cls, process: int, wall: int, logical: int, vector: str) -> "Stamp":
        return cls(process, Timestamp(wall, logical), vector)

    @classmethod
    def parse(cls, text: str) -> "Stamp":
        """Read what `str` wrote. Raises ValueError."""
        name, _, vector = text.partition(";")
        process, hlc = split_name(name.encode())
        return cls(int.from_bytes(process), Timestamp(*hlc), vector)

    def __str__(self) -> str:
        name = name_format(self.process.to_bytes(PROCESS_BYTES)) % self.hlc
        return f"{name.decode()};{self.vector}"

    @property
    def horizon(self) -> Timestamp:
        """No entry that this vector dropped was later than this."""
        return Timestamp.unpack(int.from_bytes(self._decoded[1]))

    def entries(self) -> dict[int, Timestamp]:
        """The latest known event of each process, this stamp's own included."""
        return {
            int.from_bytes(process): Timestamp.unpack(int.from_bytes(hlc))
            for process, hlc in self._decoded[0].items()
        } | {self.process: self.hlc}

    def compare(self, other: "Stamp") -> Order:
        """Whether this event is BEFORE `other`, AFTER it, and so on."""
        if self.process == other.process:
            if self.hlc == other.hlc:
                return Order.EQUAL
            return Order.BEFORE if self.hlc < other.hlc else Order.AFTER
        before, after = other._follows(self), self._follows(other)
        if before:
            return Order.BEFORE
        if after:
            return Order.AFTER
        return Order.UNKNOWN if before is None or after is None else Order.CONCURRENT

    def _follows(self, other: "Stamp") -> bool | None:
        entries, horizon = self._decoded
        process, hlc = other._entry
        if entries.get(process, b"") >= hlc:
            return True
        return False if hlc > horizon else None

    @functools.cached_property
    def _entry(self) -> tuple[bytes, bytes]:
        return self.process.to_bytes(PROCESS_BYTES), self.hlc.pack().to_bytes(HLC_BYTES)

    @functools.cached_property
    def _decoded(self) -> tuple[dict[bytes, bytes], bytes]:
        entries, horizon = decode_vector(self.vector.encode())
        return dict(sorted(entries)), horizon  # of a repeated process, the latest entry counts
