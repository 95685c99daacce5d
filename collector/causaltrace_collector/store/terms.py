"""The texts that a search can ask a segment for, and two summaries that let it skip most.

A Bloom filter serves the rare texts. Each is entered once for the segment, and an attribute again
for each row group that has it. An attribute's key is a text too, with the `=`.

Common texts are in every row group, but often not in the same spans. So the spans are sorted into
64 classes, by service, operation and error, and a table has the classes of each common text.
"""

import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causaltrace_collector.analysis.arrays import Array, Words, column
from causaltrace_collector.store.conditions import attribute_terms, names
from causaltrace_collector.store.identity import Mask, sorted_once
from causaltrace_collector.store.protocol import Query

_ENTRIES_PER_WORD = 6
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_CLASSES = 64
_EVERY_CLASS = 2**_CLASSES - 1
_MOST_COMMON = 1024
_TABLE = np.dtype([("entry", "<u4"), ("classes", "<u8")])
# Texts that only the table has. A duration's scale is the number of its bits.
_FAILED, _LASTING = "\0error", [f"\0lasts {scale}" for scale in range(65)]


def _entries(texts: Sequence[str] | pa.Array) -> Words:
    raw = pa.array(texts, pa.string()).cast(pa.binary())
    # Some at a time, since they can be large.
    parts = (raw[start : start + 256].to_pylist() for start in range(0, len(raw), 256))
    return np.fromiter(map(zlib.crc32, itertools.chain.from_iterable(parts)), np.uint64)


def _in_group(entries: Words, group: Array | int) -> Words:
    return entries | (np.asarray(group, np.uint64) + np.uint64(1)) << np.uint64(32)


def _places(entries: Words, words: int) -> tuple[NDArray[np.intp], Words]:
    """For each entry, a word of the filter and five bits in it."""
    mixed = entries * np.uint64(0x9E3779B97F4A7C15)
    bits = np.zeros(len(mixed), np.uint64)
    for shift in range(34, 64, 6):
        bits |= np.uint64(1) << (mixed >> np.uint64(shift) & np.uint64(63))
    return (entries % np.uint64(words)).astype(np.intp), bits


def _scale(duration_ns: Array | int) -> Array:
    return np.asarray(np.frexp(np.maximum(duration_ns, 0).astype(float))[1])


class _Texts(NamedTuple):
    """For each text: its entry, the classes of the spans that have it, and how many do."""

    entries: Words
    classes: Words
    counts: Array

    @classmethod
    def of(cls, texts: Sequence[str] | pa.Array, codes: Array, classes: Array) -> "_Texts":
        """From the text and the class of each occurrence."""
        pairs = sorted_once(codes.astype(np.uint32) * np.uint32(_CLASSES) + classes)
        masks = np.zeros(len(texts), np.uint64)
        np.add.at(masks, pairs // _CLASSES, np.uint64(1) << (pairs % _CLASSES))
        return cls(_entries(texts), masks, np.bincount(codes, minlength=len(texts)))

    def implying(
        self, texts: Sequence[str] | pa.Array, codes: Array, owners: Array | slice
    ) -> "_Texts":
        """The text of each code is in every span that has its owner among these."""
        masks = np.zeros(len(texts), np.uint64)
        np.bitwise_or.at(masks, codes, self.classes[owners])
        return _Texts(_entries(texts), masks, np.bincount(codes, self.counts[owners], len(texts)))


def _coded(texts: pa.Array) -> tuple[pa.Array, Array]:
    coded = texts.dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy()


def _keys(terms: pa.Array) -> tuple[list[str], Array]:
    """The distinct keys, each with its `=`, and which each term has."""
    raw = terms.cast(pa.binary())
    beginnings = pc.binary_slice(raw, 0, pc.max(pc.find_substring(raw, "=")).as_py() or 0)
    keys, codes = _coded(pc.list_element(pc.split_pattern(beginnings, "=", max_splits=1), 0))
    return [f"{key.decode()}=" for key in keys.to_pylist()], codes


def _classes(spans: pa.Table, named: Sequence[Array]) -> Array:
    """Neighbouring operations share a class where there are too many, so a service has few."""
    service, name = (codes.astype(np.int64) for codes in named)
    kinds = service << 32 | name << 1 | column(spans, "error")
    distinct = np.sort(pc.unique(pa.array(kinds)).to_numpy())
    return np.asarray(distinct.searchsorted(kinds) * _CLASSES // len(distinct), np.uint32)


def _resource_texts(resources: pa.Array, classes: Array) -> _Texts:
    whole = resources.dictionary.to_pylist()
    owned = [
        (owner, text)
        for owner, resource in enumerate(whole)
        for term in _JSON_STRING.findall(resource)
        for text in (term, f"{term.partition('=')[0]}=")
    ]
    texts = pa.array([text for _, text in owned], pa.string())
    owners = np.array([owner for owner, _ in owned], np.intp)
    return _Texts.of(whole, resources.indices.to_numpy(), classes).implying(*_coded(texts), owners)


def summarise(spans: pa.Table, by_group: Sequence[pa.Array]) -> tuple[bytes, bytes]:
    """The filter and the table.

    `spans` is packed and in one piece; `by_group` has the attribute codes of each row group.
    """
    named = [_coded(spans[name].chunk(0)) for name in ("service", "name", "host")]
    classes = _classes(spans, [codes for _, codes in named[:2]])
    lists = spans["attributes"].chunk(0)
    items, owned = lists.flatten(), classes.repeat(lists.value_lengths().to_numpy())
    own = _Texts.of(items.dictionary, items.indices.to_numpy(), owned)
    texts = [
        own,
        own.implying(*_keys(items.dictionary), slice(None)),
        _resource_texts(spans["resource"].chunk(0), classes),
        *(_Texts.of(*coded, classes) for coded in named),
    ]
    grouped = (_in_group(own.entries[codes.to_numpy()], n) for n, codes in enumerate(by_group))
    entries = np.concatenate([*(some.entries for some in texts), *grouped])
    # An odd length, so that a term's entries for different groups fall on different words.
    words = np.zeros(len(entries) // _ENTRIES_PER_WORD | 1, "<u8")
    np.bitwise_or.at(words, *_places(entries, len(words)))

    scales = _scale(column(spans, "end_ns") - column(spans, "start_ns"))
    traits = [
        _Texts.of(_LASTING, scales, classes),
        _Texts.of(["", _FAILED], column(spans, "error"), classes),
    ]
    always = [some._replace(counts=np.full(len(some.counts), np.inf)) for some in traits]
    return words.tobytes(), _table(_Texts(*map(np.concatenate, zip(*texts, *always, strict=True))))


def _table(texts: _Texts) -> bytes:
    common = np.argpartition(texts.counts, -min(_MOST_COMMON, len(texts.counts)))[-_MOST_COMMON:]
    entries = sorted_once(texts.entries[common])
    # A rare text may have the same entry as a common one, and must not be ruled out by it.
    rows = pc.index_in(pa.array(texts.entries), pa.array(entries))
    table = np.zeros(len(entries), _TABLE)
    table["entry"] = entries
    listed = rows.is_valid().to_numpy(zero_copy_only=False)
    np.bitwise_or.at(table["classes"], rows.drop_null().to_numpy(), texts.classes[listed])
    return table.tobytes()


class Asked:
    """A query's texts, to put to one segment after another."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._names = [_entries(texts) for texts in names(query).values()]
        # For each, its texts on a span and on a resource in turn. Without `=`, only the key's.
        self._attributes = [
            _entries([term for value in values for term in attribute_terms(key, value)])
            for key, operator, given in query.attributes
            for values in [given if operator == "=" else [None]]
        ]

    def __bool__(self) -> bool:
        return bool(self._names or self._attributes)

    def groups(self, bloom: bytes, groups: int) -> Mask:
        """For each row group, whether it may have all the texts."""
        possible = np.full(groups, all(_held(bloom, either).any() for either in self._names))
        for attribute, entries in zip(self._query.attributes, self._attributes, strict=True):
            held = _held(bloom, entries)
            on_a_span, on_a_resource = held[::2].any(), held[1::2].any()
            if not on_a_resource:
                possible &= on_a_span
                if on_a_span and attribute.operator == "=":
                    placed = _in_group(entries[::2, None], np.arange(groups))
                    possible &= _held(bloom, placed.ravel()).reshape(-1, groups).any(0)
        return possible

    def may_meet(self, bloom: bytes, table: bytes) -> bool:
        """Whether some class of spans may meet all the conditions."""
        listed, possible = np.frombuffer(table, _TABLE), _EVERY_CLASS
        held = [either[_held(bloom, either)] for either in (*self._names, *self._attributes)]
        for either in (*held, *self._traits()):
            rows = listed.take(listed["entry"].searchsorted(either), mode="clip")
            if (rows["entry"] == either).all():
                possible &= int(np.bitwise_or.reduce(rows["classes"]))
        return bool(possible)

    def _traits(self) -> Iterator[Words]:
        low_ns, high_ns = self._query.min_span_ns, self._query.max_span_ns
        if self._query.error:
            yield _entries([_FAILED])
        if low_ns is not None or high_ns is not None:
            past = None if high_ns is None else _scale(high_ns) + 1
            yield _entries(_LASTING[_scale(low_ns or 0) : past])


def may_be_on_spans(bloom: bytes, key: str) -> bool:
    return bool(_held(bloom, _entries(attribute_terms(key)[:1]))[0])


def _held(bloom: bytes, entries: Words) -> Mask:
    words = np.frombuffer(bloom, "<u8")
    word, bits = _places(entries, len(words))
    return np.asarray(words[word] & bits == bits)
