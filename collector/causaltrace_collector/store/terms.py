"""A Bloom filter of the texts in a segment, so that a search for a rare one reads little.

Each text is entered once for the segment. An attribute is entered again for each row group that
has it, and its key is a text too, with the `=`.
"""

import re
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causaltrace_collector.analysis.arrays import Words
from causaltrace_collector.store.identity import Mask, kept
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.table import attribute_term, resource_term

_ENTRIES_PER_WORD = 6
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def attribute_terms(key: str, value: str | None) -> tuple[str, str]:
    """What a span and a resource with the attribute hold; with no value, how that begins."""
    own, shared = attribute_term(key, value or ""), resource_term(key, value or "")
    return own, shared.removesuffix('"') if value is None else shared


def _entries(terms: Iterable[str]) -> Words:
    return np.fromiter(map(zlib.crc32, map(str.encode, terms)), np.uint64)


def _in_group(entries: Words, group: int) -> Words:
    return entries | np.uint64(group + 1 << 32)


def _places(entries: Words, words: int) -> tuple[NDArray[np.intp], Words]:
    """For each entry, a word of the filter and five bits in it."""
    mixed = entries * np.uint64(0x9E3779B97F4A7C15)
    bits = np.zeros(len(mixed), np.uint64)
    for shift in range(34, 64, 6):
        bits |= np.uint64(1) << (mixed >> np.uint64(shift) & np.uint64(63))
    return (entries % np.uint64(words)).astype(np.intp), bits


def filter_of(spans: pa.Table, by_group: Sequence[pa.Array]) -> bytes:
    """`spans` is packed and in one piece; `by_group` has the attribute codes of each row group."""
    attributes = spans["attributes"].chunk(0).values.dictionary
    keys = pc.unique(pc.list_element(pc.split_pattern(attributes, "=", max_splits=1), 0))
    terms = {f"{key}=" for key in keys.to_pylist()}
    for resource in spans["resource"].chunk(0).dictionary.to_pylist():
        for term in _JSON_STRING.findall(resource):
            terms |= {term, f"{term.partition('=')[0]}="}
    for name in ("service", "name", "host"):
        terms.update(pc.unique(spans[name]).to_pylist())
    own = _entries(attributes.to_pylist())
    grouped = (_in_group(own[codes.to_numpy()], group) for group, codes in enumerate(by_group))
    entries = np.concatenate([_entries(terms), own, *grouped])
    # An odd length, so that a term's entries for different groups fall on different words.
    words = np.zeros(len(entries) // _ENTRIES_PER_WORD | 1, "<u8")
    np.bitwise_or.at(words, *_places(entries, len(words)))
    return words.tobytes()


def groups_to_search(bloom: bytes, groups: int, query: Query) -> Mask:
    """For each row group, whether it may have all the texts that the query asks for."""
    words = np.frombuffer(bloom, "<u8")

    def held(entries: Words) -> Mask:
        word, bits = _places(entries, len(words))
        return np.asarray(words[word] & bits == bits)

    choices = [[text] for text in (query.service, query.operation) if text is not None]
    choices += [] if query.hosts is None else [list(query.hosts)]
    possible = np.full(groups, all(held(_entries(texts)).any() for texts in choices))
    for key, value in query.attributes:
        entries = _entries(attribute_terms(key, value))
        on_a_span, on_a_resource = held(entries)
        if not on_a_resource:
            possible &= on_a_span
            if on_a_span and value is not None:
                possible &= held(np.concatenate([_in_group(entries[:1], n) for n in range(groups)]))
    return possible


def with_attributes(spans: pa.Table, query: Query) -> pa.Table:
    """Packed spans, less some that lack the query's attribute values.

    This compares each distinct text once, where SQL would compare every copy of it.
    """
    for key, value in query.attributes:
        if value is None or not len(spans):
            continue
        own, shared = attribute_terms(key, value)
        masks = []
        for batch in spans.select(["attributes", "resource"]).to_batches():
            items, resources = batch["attributes"].flatten(), batch["resource"]
            mask = pc.match_substring(resources.dictionary, shared).take(resources.indices)
            masks.append(mask := mask.to_numpy(zero_copy_only=False))
            if (code := items.dictionary.index(own).as_py()) >= 0:
                rows = pc.list_parent_indices(batch["attributes"]).to_numpy()
                mask[rows[items.indices.to_numpy() == code]] = True
        spans = kept(spans, np.concatenate(masks))
    return spans
