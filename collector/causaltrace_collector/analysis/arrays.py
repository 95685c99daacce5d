"""Array types, and operations on groups of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]
Words = npt.NDArray[np.uint64]
Array = npt.NDArray[Any]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def column(table: pa.Table, name: str) -> Array:
    """The column's numbers. A string column gives one integer for each distinct string."""
    values = table[name].combine_chunks()
    if pa.types.is_string(values.type):
        values = pc.dictionary_encode(values).indices
    return np.asarray(values.to_numpy(zero_copy_only=False))


def codes(values: Array) -> Ints:
    """One small integer for each distinct value, in order of first appearance."""
    return np.asarray(pa.array(values).dictionary_encode().indices.to_numpy(), np.int64)


def mixed(*words: Array) -> Words:
    """A hash of 64-bit words whose high bits depend on them all, even where ids merely count up.

    Stores keep these hashes in their index.
    """
    result = words[0].view(np.uint64) * _ODD
    for word in words[1:]:
        result = (result ^ (result >> np.uint64(32)) ^ word.view(np.uint64)) * _ODD
    return result


def starts(*keys: Array) -> Flags:
    """For rows sorted by the keys, which rows open a group."""
    opens = np.zeros(len(keys[0]), bool)
    opens[:1] = True
    for key in keys:
        opens[1:] |= key[1:] != key[:-1]
    return opens


def places(opens: Flags) -> Ints:
    """Each row's position within its group."""
    rows = np.arange(len(opens))
    return np.asarray(rows - np.maximum.accumulate(np.where(opens, rows, 0)))


def lowest(groups: Ints, values: Array) -> Array:
    """Each group's smallest value, of the values' own type. An empty group's means nothing."""
    result = np.empty(groups.max(initial=-1) + 1, values.dtype)
    result[groups] = values
    np.minimum.at(result, groups, values)
    return result


def first_by(groups: Ints, rows: Ints, keys: Sequence[Array]) -> Ints:
    """Among these rows, each group's first in the order of the keys, found without sorting."""
    for key in (*keys, None):
        own, values = groups[rows], rows if key is None else key[rows]
        rows = rows[values == lowest(own, values)[own]]
    return rows


def least(groups: Ints, values: Array, size: int) -> Floats:
    """Each group's smallest value; infinity for an empty group."""
    result = np.full(size, np.inf)
    np.minimum.at(result, groups, values.astype(float))
    return result


def greatest(groups: Ints, values: Array, size: int) -> Floats:
    return -least(groups, -values.astype(float), size)


def extent(groups: Ints, values: Array, size: int) -> Floats:
    """Each group's smallest value, and in a second row its largest."""
    return np.array([least(groups, values, size), greatest(groups, values, size)])


def middle(groups: Ints, values: Floats, size: int, *, upper: bool) -> Floats:
    """Each group's median: of an even count, the upper or the lower middle. NaN if empty."""
    counts = np.bincount(groups, minlength=size)
    ordered = np.append(values[np.lexsort((values, groups))], np.nan)
    at = np.cumsum(counts) - counts + (counts - (not upper)) // 2
    return np.asarray(ordered[np.where(counts > 0, at, -1)])


def varied(groups: Ints, values: Ints, size: int) -> Flags:
    """Whether each group has two different values."""
    one = np.zeros(size, np.int64)
    one[groups] = values
    return np.bincount(groups, values != one[groups], size) > 0
