"""The attributes of a batch of spans, as columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from causaltrace_collector.formats import arrays, mapping, model, values, wire
from causaltrace_collector.formats.arrays import Mask, Vector
from causaltrace_collector.formats.errors import BadInput

_NO_VALUE = model.Value()
_EQUALS = pa.scalar("=", pa.string())


@dataclass(frozen=True)
class Pairs:
    """Keys and values. `letters` holds the code of each type's letter."""

    keys: pa.Array
    letters: Vector
    texts: pa.Array
    malformed: Mask

    @staticmethod
    def _of(
        keys: pa.Array,
        common: dict[str, pa.Array],
        rare: Callable[[int], tuple[str, str]],
        malformed: Mask,
    ) -> "Pairs":
        """`common` has a column for each frequent type; `rare` reads a value of any other."""
        texts = common.pop(values.STRING)
        letters = np.full(len(keys), ord(values.STRING), np.uint8)
        for letter, column in common.items():
            if column.null_count < len(keys):
                chosen = column.is_valid()
                texts = pc.if_else(chosen, column.cast(pa.string()), texts)
                letters[arrays.mask(chosen)] = ord(letter)
        if texts.null_count:
            missing, found = texts.is_null(), []
            for row in np.flatnonzero(arrays.mask(missing)).tolist():
                try:
                    letter, text = rare(row)
                except BadInput:
                    letter, text, malformed[row] = values.ABSENT, "", True
                letters[row] = ord(letter)
                found.append(text)
            texts = pc.replace_with_mask(texts, missing, pa.array(found, pa.string()))
        return Pairs(keys, letters, texts, malformed)

    @staticmethod
    def from_wire(messages: pa.Array) -> "Pairs":
        pairs, malformed = wire.parse("KeyValue", messages)
        kind = dict(zip(pairs["value"].type.names, pairs["value"].flatten(), strict=True))
        common = {
            values.STRING: arrays.text(kind["string_value"]),
            values.INT: kind["int_value"],
            values.BOOL: kind["bool_value"],
            values.DOUBLE: kind["double_value"],
        }

        def rare(row: int) -> tuple[str, str]:
            pair = wire.parse_part("KeyValue", messages[row].as_py())
            return values.from_json(mapping.to_json(pair.value))

        return Pairs._of(arrays.text(pairs["key"]), common, rare, malformed)

    @staticmethod
    def from_model(attributes: Sequence[model.Attribute]) -> "Pairs":
        held = [item.value or _NO_VALUE for item in attributes]
        common = {
            values.STRING: pa.array([value.string_value for value in held], pa.string()),
            values.INT: pa.array([value.int_value for value in held], pa.int64()),
        }
        if sum(column.null_count for column in common.values()) > len(held):
            common[values.BOOL] = pa.array([value.bool_value for value in held], pa.bool_())
            common[values.DOUBLE] = pa.array([value.double_value for value in held], pa.float64())

        def rare(row: int) -> tuple[str, str]:
            return values.from_json(mapping.to_json(mapping.from_record("AnyValue", held[row])))

        keys = pa.array([item.key for item in attributes], pa.string())
        return Pairs._of(keys, common, rare, np.zeros(len(held), bool))

    def terms(self, which: Vector) -> pa.Array:
        """`table.attribute_term` of these pairs, as a dictionary."""
        keys, texts = self.keys, self.texts
        used = np.zeros(len(keys), bool)
        used[which] = True
        if not used.all():
            keys, texts = keys.filter(pa.array(used)), texts.filter(pa.array(used))
            which = (used.cumsum(dtype=np.int32) - 1).take(which)
        written = arrays.content(keys).to_pybytes()
        if b"%" in written or b"=" in written:
            keys = pc.replace_substring(pc.replace_substring(keys, "%", "%25"), "=", "%3D")
        return arrays.shared(pc.binary_join_element_wise(keys, texts, _EQUALS), which)


class Attributes:
    """Span `i` has the next `counts[i]` items, and item `j` is the pair `which[j]`.

    Only the keys in `wanted` can be looked up. Of a repeated key, the last counts.
    """

    def __init__(self, counts: Vector, which: Vector, pairs: Pairs, wanted: Sequence[str]) -> None:
        self._counts, self._which, self._pairs = counts, which, pairs
        self._owners = arrays.owners(counts)
        self._removed: list[Vector] = []
        places = pc.index_in(pairs.keys, value_set=pa.array(wanted, pa.string()))
        place_of_pair = places.fill_null(pa.scalar(-1, pa.int32())).to_numpy().astype(np.int8)
        self._places = place_of_pair[which]
        present = np.flatnonzero(np.bincount(place_of_pair + 1)[1:])
        self._present = {wanted[place]: place for place in present.tolist()}
        self._found: dict[str, Vector] = {}

    def _items(self, key: str) -> Vector:
        """For each span, its item with this key, or -1."""
        if key not in self._found:
            items = np.flatnonzero(self._places == self._present[key])
            self._found[key] = np.full(len(self._counts), -1)
            self._found[key][self._owners[items]] = items
        return self._found[key]

    def _first(self, keys: Sequence[str]) -> Vector | None:
        first = None
        for key in keys:
            if key in self._present:
                items = self._items(key)
                first = items if first is None else np.where(first < 0, items, first)
        return first

    def has(self, *keys: str) -> Mask:
        items = self._first(keys)
        return np.zeros(len(self._counts), bool) if items is None else items >= 0

    def text(self, *keys: str, rows: Vector | None = None) -> pa.Array | None:
        """Each span's value for the first of these keys that it has, else null.

        None if no span has any.
        """
        items = self._first(keys)
        if items is None:
            return None
        if rows is not None:
            items = items[rows]
        missing = items < 0
        pairs = pa.array(self._which[items], mask=missing if missing.any() else None)
        return self._pairs.texts.take(pairs)

    def classify(
        self, keys: Sequence[str], judge: Callable[[str | None], object], dtype: DTypeLike
    ) -> Vector:
        """`judge` of each span's `text`, called once for each distinct one."""
        column = self.text(*keys)
        if column is None:
            return np.full(len(self._counts), judge(None), dtype)
        texts, which = arrays.distinct(column)
        return np.array([judge(text) for text in texts], dtype).take(which)

    def remove(self, key: str, rows: Vector) -> None:
        """Leave this key of these spans out of `columns`."""
        if key in self._present:
            items = self._items(key)[rows]
            self._removed.append(items[items >= 0])

    def malformed(self) -> Vector:
        """The spans that have an attribute which could not be read."""
        if not self._pairs.malformed.any():
            return self._owners[:0]
        return self._owners[self._pairs.malformed[self._which]]

    def column_of(self, chosen: dict[str, Mask | bool]) -> pa.Array:
        """An `attributes` column with only these keys, each for the spans that it maps to."""
        found = [
            self._items(key)[self.has(key) & chosen[key]] for key in chosen & self._present.keys()
        ]
        items = np.sort(np.concatenate([self._owners[:0], *found]))
        counts = np.bincount(self._owners[items], minlength=len(self._counts))
        return arrays.lists(counts, self._pairs.terms(self._which[items]).dictionary_decode())

    def columns(self) -> dict[str, pa.Array]:
        counts, which = self._counts, self._which
        if self._removed:
            removed = np.concatenate(self._removed)
            counts = counts - np.bincount(self._owners[removed], minlength=len(counts))
            which = np.delete(which, removed)
        letters = self._pairs.letters[which]
        return {
            "attributes": arrays.lists(counts, self._pairs.terms(which)),
            "attribute_types": arrays.strings(arrays.offsets_of(counts), letters),
        }
