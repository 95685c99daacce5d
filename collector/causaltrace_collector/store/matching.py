"""Which spans in memory meet a search's conditions."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import Array
from causaltrace_collector.store.conditions import conditions
from causaltrace_collector.store.identity import Mask, kept
from causaltrace_collector.store.protocol import Query

# What the order of a page needs of each span that matches.
MATCH = pa.schema(
    dict.fromkeys(("trace_hi", "trace_lo"), pa.uint64())
    | dict.fromkeys(("arrived_ns", "start_ns"), pa.int64())
)


def _judged(texts: pa.Array, judge: Callable[[pa.Array], pa.Array]) -> Mask:
    """Of a dictionary, each distinct text is judged once."""
    if not pa.types.is_dictionary(texts.type):
        return np.asarray(judge(texts).to_numpy(zero_copy_only=False))
    distinct = _judged(texts.dictionary, judge)
    if not distinct.any():
        return np.zeros(len(texts), np.bool_)
    return np.asarray(distinct.take(texts.indices.to_numpy()))


class Rows:
    """`conditions.Searched`, for at least one span. A column is read only if it is asked for."""

    def __init__(self, read: Callable[[str], pa.ChunkedArray]) -> None:
        self._read = read

    def __getattr__(self, name: str) -> Array:
        return np.asarray(self._read(name).to_numpy())

    def _each(self, name: str, judge: Callable[[pa.Array], pa.Array]) -> Mask:
        return np.concatenate([_judged(chunk, judge) for chunk in self._read(name).chunks])

    def among(self, name: str, texts: Sequence[str]) -> Mask:
        wanted = pa.array(texts, pa.string())
        return self._each(name, lambda values: pc.is_in(values, wanted))

    def in_resource(self, text: str) -> Mask:
        return self._each("resource", lambda values: pc.match_substring(values, text))

    def has_attribute(self, term: str, whole: bool) -> Mask:
        def judge(terms: pa.Array) -> pa.Array:
            if whole:
                return pc.equal(terms, pa.scalar(term, pa.string()))
            return pc.starts_with(terms, term)

        masks = []
        for lists in self._read("attributes").chunks:
            ends = lists.offsets.to_numpy()
            items = np.flatnonzero(_judged(lists.flatten(), judge)) + ends[0]
            masks.append(mask := np.zeros(len(lists), np.bool_))
            mask[ends.searchsorted(items, "right") - 1] = True
        return np.concatenate(masks)


def matches(spans: pa.Table, query: Query) -> pa.Table:
    mask = np.ones(len(spans), np.bool_)
    for condition in conditions(query):
        if mask.any():
            mask &= condition(Rows(spans.column))
    return kept(spans.select(MATCH.names), mask)
