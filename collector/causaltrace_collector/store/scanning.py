"""Reading the spans of the embedded store that meet a query, from the latest arrivals back."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.formats import events
from causaltrace_collector.sparse import joined
from causaltrace_collector.store import terms
from causaltrace_collector.store.ahead import read_ahead
from causaltrace_collector.store.conditions import as_column, conditions
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import TraceIds, of_traces
from causaltrace_collector.store.matching import MATCH, Rows, matches
from causaltrace_collector.store.memo import Memo
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.store.segments import IDS, STORED, Segment, terms_path

_EXTRA = pa.schema([STORED.field("extra")])
# The Bloom filters know nothing of events. So each segment is asked once whether they have a key.
_event_keys = weakref.WeakKeyDictionary[Segment, dict[str, bool]]()
_MOST_EVENT_KEYS = 64


@dataclass(frozen=True)
class Digest:
    """Reduces matching spans to a small table. Equal keys must make equal tables."""

    key: Hashable
    make: Callable[[pa.Table], pa.Table]
    # The columns that it needs of a segment, or of the spans in memory.
    columns: Callable[[Segment | None], pa.Schema]


class Scan:
    def __init__(self, folder: Folder, history: History, query: Query) -> None:
        self._folder, self._history, self._query = folder, history, query
        self._asked = cache(lambda attributes: terms.Asked(replace(query, attributes=attributes)))
        # A trace's flags are on its latest spans, so they are met before any span without one.
        self._violated = defaultdict[Segment, TraceIds](lambda: TraceIds.from_ints([]))

    def matches(self, waiting: Sequence[pa.Table]) -> Iterator[pa.Table]:
        """The `MATCH` columns of the spans that meet the query, in parts that go back in time."""
        yield joined(self._in_memory(waiting, MATCH), MATCH)
        reads = (partial(self._in_segment, *found, MATCH) for found in self._segments())
        yield from filter(None, read_ahead(reads))

    def digests(
        self,
        digest: Digest,
        memo: Memo,
        waiting: Sequence[pa.Table] = (),
        only: Collection[Segment] | None = None,
    ) -> list[pa.Table]:
        """The digest of all the spans that meet the query, in parts."""
        query, in_memory = self._query, self._in_memory(waiting, digest.columns(None))
        parts = [digest.make(pa.concat_tables(in_memory))] if in_memory else []
        key = self.memo_key(digest)
        known, new, unread = memo.recall(key), dict[str, pa.Table](), []
        for segment, violated in self._segments():
            # Where the range cuts a segment, or later spans bear on it, its digest cannot be kept.
            lasting = not query.violations and _covers(query, segment)
            if only is not None and segment not in only:
                continue
            if lasting and segment.path.name in known:
                parts.append(known[segment.path.name])
            else:
                unread.append((segment, violated, lasting))

        def read(segment: Segment, violated: TraceIds | None) -> pa.Table:
            schema = digest.columns(segment)
            return digest.make(self._in_segment(segment, violated, schema) or schema.empty_table())

        reads = (partial(read, segment, violated) for segment, violated, _ in unread)
        for (segment, _, lasting), part in zip(unread, read_ahead(reads), strict=True):
            budget.charge(part.nbytes)
            parts.append(part)
            new |= {segment.path.name: part} if lasting else {}
        if new:
            memo.note(key, new, {segment.path.name for segment in self._history.segments})
        return parts

    def memo_key(self, digest: Digest) -> Hashable:
        return digest.key, self._query.on_spans_at_any_time()

    def on_spans(self, segment: Segment, key: str) -> bool:
        """Whether spans of the segment may have the key themselves."""
        bloom = self._bloom(segment)
        return not bloom or terms.may_be_on_spans(bloom, key)

    def _in_memory(self, waiting: Sequence[pa.Table], schema: pa.Schema) -> list[pa.Table]:
        query, recent = self._query, self._history.recent
        found = [matches(spans, query, schema.names) for spans in (*recent, *waiting)]
        if query.violations:
            flagged = [spans.select(IDS.names).filter(spans["violated"]) for spans in recent]
            violated = self._note_violated(joined(flagged, IDS))
            found = [of_traces(spans, violated) for spans in found]
        return found

    def _segments(self) -> Iterator[tuple[Segment, TraceIds | None]]:
        """Those that may hold a match, each with its violated traces if only such are wanted."""
        for segment in reversed(self._history.segments):
            if self._query.violations and "violated" in segment.note.columns:
                with segment.opened() as reading:
                    reading.keep(Rows(reading.column).violated)
                    self._note_violated(reading.rows(IDS))
            violated = self._violated.pop(segment, None)
            if (violated or not self._query.violations) and _within_ranges(segment, self._query):
                yield segment, violated

    def _note_violated(self, flagged: pa.Table) -> TraceIds:
        traces = TraceIds.of(flagged)
        for segment in self._history.holding(traces.distinct_keys):
            self._violated[segment] += traces
        return traces

    def _bloom(self, segment: Segment) -> bytes | None:
        return self._folder.read_checked(terms_path(self._folder, segment.path))

    def _in_segment(
        self, segment: Segment, violated: TraceIds | None, schema: pa.Schema
    ) -> pa.Table | None:
        query, groups = self._query, np.ones(segment.note.groups, np.bool_)
        # The Bloom filter cannot rule these out.
        unlisted = [a for a in query.attributes if as_column(a) or _in_events(segment, a.key)]
        listed = tuple(a for a in query.attributes if a not in unlisted)
        asked = self._asked(listed)
        bloom = (asked or unlisted) and self._bloom(segment)
        lacking = [
            a for a in unlisted if bloom and not self._asked((a,)).groups(bloom, len(groups)).any()
        ]
        if bloom and not (groups := asked.groups(bloom, len(groups))).any():
            return None
        if _covers(query, segment):
            query = replace(query, since_ns=None, until_ns=None)
        with segment.opened(groups, schema) as reading:
            if bloom and reading.classes and not asked.may_meet(bloom, reading.classes):
                return None
            for condition in conditions(query):
                if not reading.keep(condition(Rows(reading.column, lacking, listed))):
                    return None
            found = reading.rows(schema)
        return of_traces(found, violated) if violated else found


def _in_events(segment: Segment, key: str) -> bool:
    if "extra" not in segment.note.columns:
        return False
    known = _event_keys.get(segment, {})
    if key not in known:
        chunks = segment.read(_EXTRA)["extra"].chunks
        found = any(events.may_have(chunk, key).any() for chunk in chunks)
        known = _event_keys[segment] = (known if len(known) < _MOST_EVENT_KEYS else {}) | {
            key: found
        }
    return known[key]


def _covers(query: Query, segment: Segment) -> bool:
    first_ns, last_ns = segment.note.starts_ns
    return (query.since_ns or 0) <= first_ns and (
        query.until_ns is None or last_ns <= query.until_ns
    )


def _within_ranges(segment: Segment, query: Query) -> bool:
    note = segment.note
    ranges = [
        (note.starts_ns, query.since_ns, query.until_ns),
        (note.durations_ns, query.min_span_ns, query.max_span_ns),
    ]
    return ("error" in note.columns or not query.error) and all(
        (low is None or low <= most) and (high is None or least <= high)
        for (least, most), low, high in ranges
    )
