"""Telling traces and spans apart, a column at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causaltrace_collector.analysis.arrays import Array, Words, mixed, starts
from causaltrace_collector.analysis.causality import shared_ids

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class TraceIds:
    """Trace ids, perhaps with repeats. They are matched by hash, so a stray trace may match too."""

    hi: Words
    lo: Words

    @classmethod
    def of(cls, spans: pa.Table) -> TraceIds:
        return cls(spans["trace_hi"].to_numpy(), spans["trace_lo"].to_numpy())

    @classmethod
    def linked_from(cls, spans: pa.Table) -> TraceIds:
        hi, lo = (pc.list_flatten(spans[name]) for name in ("link_trace_hi", "link_trace_lo"))
        return cls(hi.to_numpy(), lo.to_numpy())

    @classmethod
    def from_ints(cls, trace_ids: Iterable[int]) -> TraceIds:
        halves = np.array([divmod(one, 2**64) for one in trace_ids], np.uint64).reshape(-1, 2)
        return cls(halves[:, 0], halves[:, 1])

    def to_ints(self) -> list[int]:
        return [hi << 64 | lo for hi, lo in zip(self.hi.tolist(), self.lo.tolist(), strict=True)]

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Array) -> TraceIds:
        return TraceIds(self.hi[rows], self.lo[rows])

    def __add__(self, other: TraceIds) -> TraceIds:
        return TraceIds(np.concatenate([self.hi, other.hi]), np.concatenate([self.lo, other.lo]))

    @cached_property
    def keys(self) -> Words:
        return mixed(self.hi, self.lo)

    @cached_property
    def distinct_keys(self) -> Words:
        """Sorted."""
        return sorted_once(self.keys)

    @cached_property
    def distinct_lo(self) -> Words:
        return sorted_once(self.lo)

    def among(self, others: TraceIds) -> Mask:
        return among(self.keys, others.distinct_keys)


def among(words: Words, wanted: Words) -> Mask:
    if len(wanted) == 1:
        return np.asarray(words == wanted[0])
    found = pc.is_in(pa.array(words), value_set=pa.array(wanted))
    return np.asarray(found.to_numpy(zero_copy_only=False))


def sorted_once(words: Words) -> Words:
    ordered = np.sort(words)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def linking_to(spans: pa.Table, targets: TraceIds) -> TraceIds:
    """The traces of those spans that link to any of the targets."""
    rows = pc.list_parent_indices(spans["link_trace_lo"]).to_numpy()
    rows = rows[TraceIds.linked_from(spans).among(targets)]
    return TraceIds.of(spans)[rows]


def first_copies(spans: pa.Table) -> Mask:
    """For each row, whether no row above it is the same span.

    Jaeger cuts a start to whole microseconds, while Python's console and Zipkin exporters round it.
    So the starts of two copies may lie in neighbouring microseconds.
    """
    first = np.ones(len(spans), np.bool_)
    if len(rows := shared_ids.repeated(spans)):
        read = spans.select([name for name in shared_ids.READ if name in spans.column_names])
        traces, grains = TraceIds.of(read := read.take(rows)), np.zeros(len(rows), np.int64)
        if "start_ns" in read.column_names:
            grains = read["start_ns"].to_numpy() // shared_ids.START_GRAIN_NS
            read = read.drop_columns("start_ns")
        own = shared_ids.fingerprints(read)
        order = np.lexsort([grains, own, traces.lo, traces.hi])
        opens = starts(own[order], traces.lo[order], traces.hi[order])
        opens[1:] |= np.diff(grains[order]) > 1
        first[rows] = False
        first[np.minimum.reduceat(rows[order], np.flatnonzero(opens))] = True
    return first


def kept(spans: pa.Table, mask: Mask) -> pa.Table:
    """The rows that the mask marks, with no copy if that is all or none of them."""
    if mask.all():
        return spans
    return spans.filter(mask) if mask.any() else pa.Table.from_batches([], spans.schema)


def of_traces(spans: pa.Table, traces: TraceIds) -> pa.Table:
    return kept(spans, TraceIds.of(spans).among(traces))


def only_traces(spans: pa.Table, trace_ids: Sequence[int]) -> pa.Table:
    """Exactly these traces, from spans that were matched by hash."""
    found, wanted = TraceIds.of(spans), TraceIds.from_ints(trace_ids)
    return kept(spans, np.isin(found.hi, wanted.hi) & np.isin(found.lo, wanted.lo))
