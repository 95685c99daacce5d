"""Applies the rules to spans in memory."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import Array, Ints, codes, column, mixed
from causaltrace_collector.analysis.causality import rules

# Few enough edges that their columns stay in the CPU's cache.
_AT_ONCE = 32_768
# Only faulty spans share a key on both sides, and their pairs would grow as the square.
_MOST_TWINS = 8


def matches(left: Sequence[Array], right: Sequence[Array]) -> tuple[Ints, Ints]:
    """The pairs of rows whose keys are equal, in the order of the right rows."""
    both = codes(np.concatenate([mixed(*left), mixed(*right)]))
    on_left, on_right = both[: len(left[0])], both[len(left[0]) :]
    sizes = np.bincount(on_left, minlength=len(both))
    counts = sizes[on_right]
    if counts.max(initial=0) > _MOST_TWINS:
        shared = np.bincount(on_right)[on_right] > _MOST_TWINS
        counts[shared] = np.minimum(counts[shared], _MOST_TWINS)
    firsts = (sizes.cumsum() - sizes)[on_right]
    places = np.arange(counts.sum()) + np.repeat(firsts - counts.cumsum() + counts, counts)
    lefts = np.argsort(on_left, kind="stable")[places]
    rights = np.repeat(np.arange(len(counts)), counts)
    equal = np.all([a[lefts] == b[rights] for a, b in zip(left, right, strict=True)], axis=0)
    return lefts[equal], rights[equal]


class Columns:
    """Arrays by attribute, each made when it is first read."""

    def __init__(self, make: Callable[[str], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = made = self._make(name)
        return made

    @classmethod
    def of(cls, table: pa.Table) -> "Columns":
        return cls(lambda name: column(table, name))

    def take(self, rows: Ints) -> "Columns":
        return Columns(lambda name: getattr(self, name)[rows])

    def only(self, rows: Ints, names: Sequence[str]) -> "Columns":
        """Like `take`, but it holds on to nothing else."""
        return Columns({name: getattr(self, name)[rows] for name in names}.__getitem__)


def _hashes(texts: pa.ChunkedArray) -> Array:
    coded = texts.combine_chunks().dictionary_encode()
    distinct = coded.dictionary.cast(pa.binary()).to_pylist()
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in distinct)
    return np.asarray(np.frombuffer(digests, "<u8")[coded.indices.to_numpy()])


class Pairing:
    """Distinct spans, of which those from the row `fresh_from` on are fresh.

    In its edges, a host is a place in `hosts`.
    """

    def __init__(self, spans: pa.Table, fresh_from: int = 0) -> None:
        self._table = spans
        hosts = spans["host"].combine_chunks().dictionary_encode()
        self.hosts: pa.Array = hosts.dictionary
        self._spans = Columns.of(spans)
        vars(self._spans).update(
            host=hosts.indices.to_numpy(),
            fresh=np.arange(len(spans)) >= fresh_from,
            run=mixed(_hashes(spans["service"]), _hashes(spans["instance"])) // 4 * 2
            + pc.not_equal(spans["instance"], "").to_numpy(),
        )

    def edges(self) -> Iterator[Columns]:
        """What `rules.columns` gives, in parts."""
        for rule in rules.RULES:
            for c, e in self._pairs(rule):
                yield _broadcast(rules.columns(rule, c, e), len(c.host))

    def _pairs(self, rule: rules.Rule) -> Iterator[tuple[Columns, Columns]]:
        causes, effects = self._spans, self._each_link() if rule.each_link else self._spans
        if not len(effect_rows := np.flatnonzero(rule.effects(effects))):
            return
        cause_rows = np.flatnonzero(rule.causes(causes))
        lefts, rights = matches(
            [getattr(causes, name)[cause_rows] for name in rule.keys],
            [getattr(effects, name)[effect_rows] for name in rule.keys.values()],
        )
        cause_rows, effect_rows = cause_rows[lefts], effect_rows[rights]
        if rule.counts_siblings:
            every, earlier = np.zeros((2, len(self._table)), np.int32)
            every[cause_rows] = np.bincount(rights)[rights]
            earlier[cause_rows] = np.bincount(rights, ~causes.fresh[cause_rows])[rights]
            vars(causes).update(siblings=every, earlier_siblings=earlier)
        for first in range(0, len(rights), _AT_ONCE):
            c_rows, e_rows = (rows[first : first + _AT_ONCE] for rows in (cause_rows, effect_rows))
            if (applies := rule.applies(causes.take(c_rows), effects.take(e_rows))).any():
                yield causes.take(c_rows[applies]), effects.take(e_rows[applies])

    def _each_link(self) -> Columns:
        owners = pc.list_parent_indices(self._table["link_span_id"]).to_numpy()
        return Columns(
            lambda name: (
                pc.list_flatten(self._table[name]).to_numpy()
                if name.startswith("link_")
                else getattr(self._spans, name)[owners]
            )
        )

    def table(self, parts: Sequence[Columns], schema: pa.Schema) -> pa.Table:
        """Edges as a table with the schema's columns."""
        if not parts:
            return schema.empty_table()

        def whole(field: pa.Field) -> pa.Array:
            values = np.concatenate([getattr(part, field.name) for part in parts])
            if pa.types.is_string(field.type):
                return self.hosts.take(pa.array(values))
            return pa.array(values, field.type)

        return pa.Table.from_arrays([whole(field) for field in schema], schema=schema)


def _broadcast(columns: dict[str, Any], size: int) -> Columns:
    return Columns(lambda name: value if np.ndim(value := columns[name]) else np.full(size, value))
