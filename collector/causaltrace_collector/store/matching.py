"""Which spans in memory meet a search's conditions."""

import json
from collections.abc import Callable, Collection, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import Array
from causaltrace_collector.formats import arrays, events
from causaltrace_collector.store.conditions import attribute_terms, conditions, resource_pattern
from causaltrace_collector.store.filters import Attribute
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
        return arrays.mask(judge(texts))
    distinct = _judged(texts.dictionary, judge)
    if not distinct.any():
        return np.zeros(len(texts), np.bool_)
    return np.asarray(distinct.take(texts.indices.to_numpy()))


def _own_values(terms: pa.Array, key: str) -> pa.Array:
    """For each term its value, or null if it has another key."""
    beginning = attribute_terms(key)[0]
    theirs = pc.if_else(pc.starts_with(terms, beginning), terms, None)
    return pc.utf8_replace_slice(theirs, 0, len(beginning), "")


def _resource_values(resources: pa.Array, key: str) -> pa.Array:
    """For each resource the key's value, or null."""
    escaped = pc.struct_field(pc.extract_regex(resources, resource_pattern(key)), "value")
    if not pc.any(pc.match_substring(escaped, "\\")).as_py():
        return escaped
    return pa.array([text and json.loads(f'"{text}"') for text in escaped.to_pylist()], pa.string())


def _owners(lists: pa.Array, items: Mask) -> Array:
    ends = lists.offsets.to_numpy()
    return np.asarray(ends.searchsorted(np.flatnonzero(items) + ends[0], "right") - 1)


class Rows:
    """`conditions.Searched`, for at least one span. A column is read only if it is asked for.

    The attributes in `lacking` are known to be on no span and no resource, and those in
    `uneventful` on no event and no link.
    """

    def __init__(
        self,
        read: Callable[[str], pa.ChunkedArray],
        lacking: Collection[Attribute] = (),
        uneventful: Collection[Attribute] = (),
    ) -> None:
        self._read, self._lacking, self._uneventful = read, lacking, uneventful

    def __getattr__(self, name: str) -> Array:
        return np.asarray(self._read(name).to_numpy())

    def _each(self, name: str, judge: Callable[[pa.Array], Mask]) -> Mask:
        return np.concatenate([judge(chunk) for chunk in self._read(name).chunks if len(chunk)])

    def among(self, name: str, texts: Sequence[str]) -> Mask:
        wanted = pa.array(texts, pa.string())
        return self._each(name, lambda chunk: _judged(chunk, lambda own: pc.is_in(own, wanted)))

    def has(self, attribute: Attribute) -> Mask:
        key = attribute.key

        def accepted(values: pa.Array) -> pa.Array:
            return pc.and_(values.is_valid(), attribute.accepts(values))

        def meets(terms: pa.Array) -> pa.Array:
            if attribute.operator != "=":
                return accepted(_own_values(terms, key))
            return pc.is_in(terms, pa.array(attribute_terms(key, v)[0] for v in attribute.values))

        def on_span(lists: pa.Array) -> Mask:
            mask = np.zeros(len(lists), np.bool_)
            mask[_owners(lists, _judged(lists.flatten(), meets))] = True
            return mask

        def held(resources: pa.Array) -> pa.Array:
            if attribute.operator != "=":
                return accepted(_resource_values(resources, key))
            terms = (attribute_terms(key, value)[1] for value in attribute.values)
            return reduce(pc.or_, (pc.match_substring(resources, term) for term in terms))

        def on_resource(resources: pa.Array) -> Mask:
            return _judged(resources.dictionary_encode(), held)

        def on_event(extra: pa.Array) -> Mask:
            mask, (rows, values) = np.zeros(len(extra), np.bool_), events.values(extra, key)
            mask[rows[arrays.mask(accepted(values))]] = True
            return mask

        if attribute in self._lacking:
            return on_event(self._read("extra").combine_chunks())
        found = self._each("attributes", on_span) | self._each("resource", on_resource)
        if attribute in self._uneventful:
            return found
        return found | on_event(self._read("extra").combine_chunks())


def value_of(spans: pa.Table, key: str) -> pa.Array:
    """Each span's value for the key, or else its resource's, or else null."""
    resources = spans["resource"].combine_chunks().dictionary_encode()
    found = _resource_values(resources.dictionary, key).take(resources.indices)
    if "attributes" not in spans.column_names:
        return found
    own = []
    for lists in spans["attributes"].chunks:
        terms = lists.flatten().dictionary_encode()
        values, codes = _own_values(terms.dictionary, key), terms.indices.to_numpy()
        items = arrays.mask(values.is_valid())[codes]
        places = np.full(len(lists), -1)
        places[_owners(lists, items)] = codes[items]
        own.append(values.take(pa.array(places, mask=places < 0)))
    return pc.coalesce(pa.concat_arrays(own), found)


def matches(spans: pa.Table, query: Query, columns: Sequence[str] = MATCH.names) -> pa.Table:
    mask = np.ones(len(spans), np.bool_)
    for condition in conditions(query):
        if mask.any():
            mask &= condition(Rows(spans.column))
    return kept(spans.select(columns), mask)
