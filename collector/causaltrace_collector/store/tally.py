"""Counts of spans by operation, time and duration, which merge by adding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector import budget
from causaltrace_collector.analysis.arrays import Array, Ints, codes, column, mixed
from causaltrace_collector.analysis.causality.rules import Column, Spans
from causaltrace_collector.sparse import PACKED
from causaltrace_collector.store.identity import kept
from causaltrace_collector.store.matching import value_of
from causaltrace_collector.store.timing import has_time, numbers_of

# So many bins for each doubling of a duration. A bin's middle is then within 0.55% of its ends.
_BINS = 64
_TEXT = pa.dictionary(pa.int32(), pa.string())
_KEYS = {
    "service": _TEXT,
    "name": _TEXT,
    # `=` and the value of the attribute that spans are split by, or empty for those without it.
    # Never null, since Arrow can crash when it unifies dictionaries that have nulls.
    "split": _TEXT,
    "kind": pa.uint8(),
    "error": pa.bool_(),
    # The recorded start, in whole steps since the epoch.
    "step": pa.int64(),
    "bin": pa.int16(),
}
TALLY = pa.schema(_KEYS | {"spans": pa.int64()})
# What merging takes for each row, and then working out percentiles.
_WORKING_BYTES = 150


class Grouping(NamedTuple):
    step_ns: int
    split: str | None = None


def read_for(grouping: Grouping, on_spans: bool = True) -> pa.Schema:
    """The columns that `tallied` needs. `on_spans` is false if only resources have the key."""
    names = ["kind", "error", "start_ns", "end_ns", "flaw"]
    if grouping.split is not None:
        names += ["resource", "attributes"] if on_spans else ["resource"]
    return pa.schema([("service", _TEXT), ("name", _TEXT), *map(PACKED.field, names)])


def bin_of(spans: Spans) -> Column:
    """Bin 0 is for spans of no length, and those that end before they start."""
    duration_ns = np.maximum((spans.end_ns - spans.start_ns) * 1.0, 2 ** (-0.5 / _BINS))
    return np.floor(np.log2(duration_ns) * _BINS) + 1


def middle_ns(bins: Array) -> Array:
    return np.where(bins > 0, np.exp2((bins - 0.5) / _BINS).round(), 0).astype(np.int64)


def tallied(grouping: Grouping, spans: pa.Table) -> pa.Table:
    spans = kept(spans, has_time(numbers_of(spans)))
    if not len(spans):
        return TALLY.empty_table()
    own, key = numbers_of(spans), grouping.split
    columns = {name: spans[name].dictionary_encode() for name in ("service", "name")}
    columns["split"] = _split(spans, key)
    columns |= {name: spans[name] for name in ("kind", "error")}
    columns |= {"step": own.start_ns // grouping.step_ns, "bin": bin_of(own).astype(np.int16)}
    return _summed(pa.table(columns), None)


def _split(spans: pa.Table, key: str | None) -> pa.Array:
    if key is None:
        return pa.DictionaryArray.from_arrays(np.zeros(len(spans), np.int32), [""])
    marked = pc.utf8_replace_slice(value_of(spans, key), 0, 0, "=")
    return marked.fill_null("").dictionary_encode()


def merged(parts: Sequence[pa.Table]) -> pa.Table:
    budget.charge(_WORKING_BYTES * sum(map(len, parts)))
    rows = pa.concat_tables([TALLY.empty_table(), *parts])
    return _summed(rows.select(list(_KEYS)), column(rows, "spans")) if len(rows) else rows


def _summed(rows: pa.Table, weights: Array | None) -> pa.Table:
    """Equal rows as one. Packing their keys into a hash takes half the time of Arrow's grouping."""
    rows = rows.unify_dictionaries()
    service, name, split = (text_codes(rows, text) for text in ("service", "name", "split"))
    own = numbers_of(rows)
    small = own.bin.astype(np.int32) << 4 | own.kind << 1 | own.error
    group = codes(mixed(service << 32 | name, split << 32 | small, own.step))
    counts = np.bincount(group, weights).astype(np.int64)
    example = np.empty(len(counts), np.intp)
    example[group] = np.arange(len(group))
    return rows.take(example).append_column("spans", pa.array(counts))


def text_codes(tally: pa.Table, name: str) -> Ints:
    """A number for each distinct text. The table's pieces must share their dictionaries."""
    return np.asarray(tally[name].combine_chunks().indices, np.int64)
