"""What has been learnt from the spans, saved in one piece with how far it reaches."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec
import pyarrow as pa

from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.store.facets import OPERATIONS


class _Saved(msgspec.Struct):
    through_ns: int
    evidence: bytes
    operations: list[tuple[str, str, int]]
    uptime_ns: int
    written_at: dict[int, int]
    learnt_at: dict[int, int] = {}
    span_counts: dict[int, int] = {}


@dataclass(frozen=True)
class Checkpoint:
    # The evidence covers exactly the arrivals up to this time.
    through_ns: int = 0
    evidence: Evidence = field(default_factory=Evidence.empty)
    operations: pa.Table = field(default_factory=OPERATIONS.empty_table)
    uptime_ns: int = 0
    # The uptime at which each segment was written, by its last arrival.
    written_at: dict[int, int] = field(default_factory=dict)
    # The uptime by which the arrivals up to some times had been folded. Probes are in no segment,
    # so their evidence expires by these.
    learnt_at: dict[int, int] = field(default_factory=dict)
    # The number of spans in each segment when this was saved, by its last arrival.
    span_counts: dict[int, int] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        operations = list(zip(*self.operations.to_pydict().values(), strict=True))
        evidence = self.evidence.to_bytes()
        return msgspec.msgpack.encode(
            _Saved(
                self.through_ns,
                evidence,
                operations,
                self.uptime_ns,
                self.written_at,
                self.learnt_at,
                self.span_counts,
            )
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Checkpoint:
        saved = msgspec.msgpack.decode(data, type=_Saved)
        rows = [dict(zip(OPERATIONS.names, row, strict=True)) for row in saved.operations]
        return cls(
            saved.through_ns,
            Evidence.from_bytes(saved.evidence),
            pa.Table.from_pylist(rows, OPERATIONS),
            saved.uptime_ns,
            saved.written_at,
            saved.learnt_at,
            saved.span_counts,
        )
