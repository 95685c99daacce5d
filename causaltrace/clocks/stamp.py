"""An event's place in happens-before.

Guarantee: `compare` is never wrong, and is never UNKNOWN while no vector has had to drop or
doubt an entry.
"""

import functools
import re
from dataclasses import dataclass
from typing import Any

from causaltrace.clocks.encoding import (
    HLC_BYTES,
    PROCESS_BYTES,
    decode_vector,
    is_doubted,
    name_format,
    sortable_name,
    split_name,
)
from causaltrace.clocks.hybrid import Timestamp
from causaltrace.clocks.order import Order

_SORTABLE_HLC = re.compile(r"([0-9]{19})\.([0-9]{10})(@.*)")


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
        """Read what `str` or `sortable` wrote. Raises ValueError."""
        name, _, vector = text.partition(";")
        if padded := _SORTABLE_HLC.fullmatch(name):
            name = f"{int(padded[1])}.{int(padded[2])}{padded[3]}"
        process, hlc = split_name(name.encode())
        return cls(int.from_bytes(process), Timestamp(*hlc), vector)

    def __str__(self) -> str:
        name = name_format(self.process.to_bytes(PROCESS_BYTES)) % self.hlc
        return f"{name.decode()};{self.vector}"

    def sortable(self) -> str:
        """The stamp as text that sorts by HLC and then by process, in SQL as in Python."""
        return f"{sortable_name(self.process.to_bytes(PROCESS_BYTES), self.hlc)};{self.vector}"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """In a pydantic model a stamp is read from either text, and written as the sortable one."""
        from pydantic_core import core_schema as schemas

        text = schemas.no_info_after_validator_function(cls.parse, schemas.str_schema())
        return schemas.json_or_python_schema(
            text,
            schemas.union_schema([schemas.is_instance_schema(cls), text]),
            serialization=schemas.plain_serializer_function_ser_schema(
                cls.sortable, return_schema=schemas.str_schema()
            ),
        )

    @property
    def horizon(self) -> Timestamp:
        """No entry that this vector dropped was later than this."""
        return Timestamp.unpack(int.from_bytes(self._decoded[1]))

    def entries(self) -> dict[int, Timestamp]:
        """The latest known event of each process, this stamp's own included."""
        return {
            int.from_bytes(process): Timestamp.unpack(int.from_bytes(hlc))
            for process, hlc in self._decoded[0].items()
            if not is_doubted(hlc)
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
        if (entry := entries.get(process, b"")) >= hlc:
            return None if is_doubted(entry) else True
        return False if hlc > horizon else None

    @functools.cached_property
    def _entry(self) -> tuple[bytes, bytes]:
        return self.process.to_bytes(PROCESS_BYTES), self.hlc.pack().to_bytes(HLC_BYTES)

    @functools.cached_property
    def _decoded(self) -> tuple[dict[bytes, bytes], bytes]:
        entries, horizon = decode_vector(self.vector.encode())
        return dict(sorted(entries)), horizon  # of a repeated process, the latest entry counts
