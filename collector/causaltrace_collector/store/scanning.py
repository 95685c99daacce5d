"""Searching the embedded store, from the latest arrivals back."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from causaltrace_collector.sparse import joined
from causaltrace_collector.store import terms
from causaltrace_collector.store.ahead import read_ahead
from causaltrace_collector.store.conditions import conditions
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.history import History
from causaltrace_collector.store.identity import Mask, TraceIds, of_traces
from causaltrace_collector.store.matching import MATCH, Rows, matches
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.store.segments import IDS, Segment, terms_path


class Scan:
    def __init__(self, folder: Folder, history: History, query: Query) -> None:
        self._folder, self._history, self._query = folder, history, query
        self._asked = terms.Asked(query)
        # A trace's flags are on its latest spans, so they are met before any span without one.
        self._violated = defaultdict[Segment, TraceIds](lambda: TraceIds.from_ints([]))

    def matches(self, waiting: Sequence[pa.Table]) -> Iterator[pa.Table]:
        """The `MATCH` columns of the spans that meet the query, in parts that go back in time."""
        query, recent = self._query, self._history.recent
        found = joined([matches(spans, query) for spans in (*recent, *waiting)], MATCH)
        if query.violations:
            flagged = [spans.select(IDS.names).filter(spans["violated"]) for spans in recent]
            found = of_traces(found, self._note_violated(joined(flagged, IDS)))
        yield found
        for found in read_ahead(self._reads()):
            if found:
                yield found

    def _reads(self) -> Iterator[Callable[[], pa.Table | None]]:
        for segment in reversed(self._history.segments):
            if self._query.violations and "violated" in segment.note.columns:
                with segment.opened() as reading:
                    reading.keep(Rows(reading.column).violated)
                    self._note_violated(reading.rows(IDS))
            violated = self._violated.pop(segment, None)
            if (violated or not self._query.violations) and _within_ranges(segment, self._query):
                yield partial(self._in_segment, segment, violated)

    def _note_violated(self, flagged: pa.Table) -> TraceIds:
        traces = TraceIds.of(flagged)
        for segment in self._history.holding(traces.distinct_keys):
            self._violated[segment] += traces
        return traces

    def _in_segment(self, segment: Segment, violated: TraceIds | None) -> pa.Table | None:
        bloom = self._asked and self._folder.read_checked(terms_path(self._folder, segment.path))
        groups: Mask = np.ones(segment.note.groups, np.bool_)
        if bloom and not (groups := self._asked.groups(bloom, len(groups))).any():
            return None
        with segment.opened(groups) as reading:
            if bloom and reading.classes and not self._asked.may_meet(bloom, reading.classes):
                return None
            for condition in conditions(self._query):
                if not reading.keep(condition(Rows(reading.column))):
                    return None
            found = reading.rows(MATCH)
        return of_traces(found, violated) if violated else found


def _within_ranges(segment: Segment, query: Query) -> bool:
    note = segment.note
    ranges = [
        (note.starts_ns, query.since_ns, query.until_ns),
        (note.durations_ns, query.min_duration_ns, query.max_duration_ns),
    ]
    return ("error" in note.columns or not query.error) and all(
        (low is None or low <= most) and (high is None or least <= high)
        for (least, most), low, high in ranges
    )
