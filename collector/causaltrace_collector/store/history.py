"""The embedded store's folded spans, each held once: in segments, and the latest in memory."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Words
from causaltrace_collector.sparse import tidied
from causaltrace_collector.store.ahead import read_ahead
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.identity import TraceIds, linking_to, of_traces
from causaltrace_collector.store.index import Index, link_keys
from causaltrace_collector.store.segments import STORED, Segment, open_segments

_IDS_AND_LINKS = pa.schema(
    STORED.field(name) for name in ("trace_hi", "trace_lo", "link_trace_hi", "link_trace_lo")
)
_SMALL_BYTES = 2**21


@dataclass(frozen=True)
class History:
    """Never changed, so that a reader needs no lock."""

    segments: tuple[Segment, ...] = ()  # oldest first
    index: Index = field(default_factory=Index)
    recent: tuple[pa.Table, ...] = ()

    @classmethod
    def open(cls, folder: Folder) -> History:
        history = cls(tuple(open_segments(folder)), Index.open(folder))
        return history.indexed(folder)

    def indexed(self, folder: Folder) -> History:
        """With every segment in the index."""
        index, known = self.index, set(self.index.times())
        for segment in self.segments:
            if segment.last_ns not in known:
                index = index.adding(segment.last_ns, _keys(segment.read(_IDS_AND_LINKS)))
                index = index.spilled(folder)
        return replace(self, index=index)

    @cached_property
    def recent_bytes(self) -> int:
        return sum(spans.get_total_buffer_size() for spans in self.recent)

    def adding(self, spans: pa.Table) -> History:
        recent = [*self.recent, spans]
        # A trickle would otherwise leave hundreds of tiny tables.
        while len(recent) > 1 and len(recent[-2]) < 2 * len(recent[-1]):
            if sum(spans.get_total_buffer_size() for spans in recent[-2:]) > _SMALL_BYTES:
                break
            recent[-2:] = [tidied(pa.concat_tables(recent[-2:]))]
        return replace(self, recent=tuple(recent))

    def flushed(self, segment: Segment) -> History:
        """With the recent spans now in this segment."""
        index = self.index.adding(segment.last_ns, _keys(pa.concat_tables(self.recent)))
        return History((*self.segments, segment), index)

    def spans_of(self, traces: TraceIds, schema: pa.Schema) -> Iterator[pa.Table]:
        segments = self.holding(traces.distinct_keys)
        yield from read_ahead(partial(one.read_traces, schema, traces) for one in segments)
        for spans in self.recent:
            yield of_traces(spans.select(schema.names), traces)

    def linking_to(self, targets: TraceIds) -> TraceIds:
        found = TraceIds.from_ints([])
        for segment in self.holding(link_keys(targets)):
            found += linking_to(segment.read(_IDS_AND_LINKS), targets)
        for spans in self.recent:
            found += linking_to(spans, targets)
        return found

    def holding(self, keys: Words) -> list[Segment]:
        """The segments that may hold one of the index's keys."""
        places = set()
        for time_ns in self.index.find(keys):
            place = bisect.bisect_left(self.segments, time_ns, key=lambda one: one.last_ns)
            if place < len(self.segments) and self.segments[place].first_ns <= time_ns:
                places.add(place)
        return [self.segments[place] for place in sorted(places)]


def _keys(spans: pa.Table) -> Words:
    own = TraceIds.of(spans).distinct_keys
    return np.concatenate([own, link_keys(TraceIds.linked_from(spans))])
