"""Small steps between Arrow and NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Vector = NDArray[Any]
Mask = NDArray[np.bool_]

# Arrow takes far longer to guess the type of a Python value than to run a small kernel.
EMPTY = pa.scalar("", pa.string())


def offsets(array: pa.Array) -> Vector:
    """Where each element of a list, string or binary array starts, then where the last ends."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def lengths(array: pa.Array) -> Vector:
    bounds = offsets(array)
    return bounds[1:] - bounds[:-1]


def offsets_of(counts: Vector) -> Vector:
    bounds = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def owners(counts: Vector) -> Vector:
    """For each item of lists of these lengths, the list that holds it."""
    return np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def content(array: pa.Array) -> pa.Buffer:
    """The elements of a string or binary array, end to end."""
    bounds = offsets(array)
    return array.buffers()[2].slice(bounds[0], bounds[-1] - bounds[0])


def strings(bounds: Vector, data: object) -> pa.Array:
    """The inverse of `offsets` and `content`."""
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)


def lists(counts: Vector, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets_of(counts)), items)


def mask(flags: pa.Array) -> Mask:
    """Null counts as false."""
    if flags.null_count:
        flags = flags.fill_null(pa.scalar(False, pa.bool_()))
    return np.asarray(flags.to_numpy(zero_copy_only=False))


def take(array: pa.Array, indices: Vector) -> pa.Array:
    return array.take(pa.array(indices))


def shared(values: pa.Array, indices: Vector) -> pa.Array:
    """What `take` gives, as a dictionary in which no value is repeated."""
    coded = values.dictionary_encode()
    own = pa.array(coded.indices.to_numpy().take(indices))
    return pa.DictionaryArray.from_arrays(own, coded.dictionary, safe=False)


def spread(values: pa.Array, rows: Vector, size: int) -> pa.Array:
    """A string or binary column with `values` in the ascending `rows`, and empty elsewhere."""
    sizes = np.zeros(size, np.int32)
    sizes[rows] = lengths(values)
    return strings(offsets_of(sizes), content(values)).view(values.type)


def text(array: pa.Array) -> pa.Array:
    """Bytes as text. Tracers that shorten a value can cut a character in two."""
    try:
        return array.cast(pa.string())
    except pa.ArrowInvalid:
        mended = [raw and raw.decode(errors="replace") for raw in array.to_pylist()]
        return pa.array(mended, pa.string())


def distinct(array: pa.Array) -> tuple[list[Any], Vector]:
    """The distinct values, null among them, and which of them each element is."""
    coded = pc.dictionary_encode(array, null_encoding="encode")
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def fixed(rows: Vector) -> pa.Array:
    """A binary array with an element for each row of a matrix of bytes."""
    bounds = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return strings(bounds, rows.tobytes()).view(pa.binary())


def hexadecimal(rows: Vector) -> pa.Array:
    """Likewise, as hex digits."""
    bounds = np.arange(len(rows) + 1, dtype=np.int32) * 2 * rows.shape[1]
    return strings(bounds, rows.tobytes().hex().encode())
