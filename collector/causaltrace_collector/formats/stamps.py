"""Between the `causal.*` attributes of docs/stamps.md and their columns."""

import binascii
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.formats import arrays, values
from causaltrace_collector.formats.arrays import Vector
from causaltrace_collector.formats.attributes import Attributes

_SEND, _MARK, _RECV = "causal.send", "causal.mark", "causal.recv"
_VECTORS = {"send": "causal.send.vector", "recv": "causal.recv.vector"}
_IGNORED, _DROPPED = "causal.ignored", "causal.dropped"
_WRITE_KEY, _WRITE_AT = "causal.write.key", "causal.write.at"
KEYS = (_SEND, _MARK, _RECV, *_VECTORS.values(), _IGNORED, _DROPPED, _WRITE_KEY, _WRITE_AT)

# Only what `attributes_of` would write again, and only times whose differences fit 64 bits.
_TIME = r"(?:0|[1-9]\d{0,17}|[1-3]\d{18})"
_NAME = rf"{_TIME}\.(?:0|[1-9]\d{{0,9}})@[0-9a-f]{{12}}"
_EVENT = rf"{_NAME};-?{_TIME};-?{_TIME}"
_WELL_FORMED = {
    _SEND: pc.MatchSubstringOptions(f"^{_EVENT}$"),
    _MARK: pc.MatchSubstringOptions(f"^{_EVENT}$"),
    _RECV: pc.MatchSubstringOptions(f"^{_EVENT}(?:;{_NAME})?$"),
}
_ONE_SEPARATOR = bytes.maketrans(b".@", b";;")
_EVENT_FIELDS = 5
_PROCESS_BYTES = 6
_LATEST_NS = 4 * 10**18 - 1


class _Fields:
    """Well-formed values of one attribute, cut at every separator."""

    def __init__(self, texts: pa.Array) -> None:
        data = arrays.content(texts).to_pybytes().translate(_ONE_SEPARATOR)
        cut = pc.split_pattern(arrays.strings(arrays.offsets_of(arrays.lengths(texts)), data), ";")
        self.counts, self.firsts = arrays.lengths(cut), arrays.offsets(cut)[:-1]
        self._fields = cut.values

    def numbers(self, places: Vector) -> Vector:
        return np.asarray(arrays.take(self._fields, places).cast(pa.int64()).to_numpy())

    def name(self, prefix: str, places: Vector) -> dict[str, Vector]:
        digits = arrays.content(arrays.take(self._fields, places + 2))
        padded = np.zeros((len(places), 8), np.uint8)
        padded[:, -_PROCESS_BYTES:] = np.frombuffer(binascii.a2b_hex(digits), np.uint8).reshape(
            -1, _PROCESS_BYTES
        )
        return {
            f"{prefix}_hlc": self.numbers(places),
            f"{prefix}_logical": self.numbers(places + 1),
            f"{prefix}_process": padded.view(">i8")[:, 0],
        }

    def event(self, prefix: str) -> dict[str, Vector]:
        wall, monotonic = self.numbers(self.firsts + 3), self.numbers(self.firsts + 4)
        return self.name(prefix, self.firsts) | {
            f"{prefix}_wall_ns": wall,
            f"{prefix}_anchor_ns": np.where(monotonic, wall - monotonic, 0),
        }


def columns(attributes: Attributes, size: int) -> dict[str, pa.Array | Vector]:
    """The stamp columns that any span has a value for. Their attributes are removed.

    An attribute that is malformed is no event, and stays an ordinary attribute.
    """
    found: dict[str, pa.Array | Vector] = {}

    def put(rows: Vector, parts: dict[str, Vector]) -> None:
        for name, part in parts.items():
            if name not in found:
                found[name] = np.zeros(size, bool if name == "marked" else np.int64)
            found[name][rows] = part

    taken = {prefix: np.zeros(size, bool) for prefix in _VECTORS}
    for key, prefix in (_SEND, "send"), (_MARK, "send"), (_RECV, "recv"):
        if (texts := attributes.text(key)) is None:
            continue
        well_formed = arrays.mask(pc.match_substring_regex(texts, options=_WELL_FORMED[key]))
        rows = np.flatnonzero(well_formed & ~taken[prefix])
        fields = _Fields(arrays.take(texts, rows))
        event = fields.event(prefix)
        # In the table, process 0 means that there is no event.
        real = event[f"{prefix}_process"] != 0
        put(rows[real], {name: part[real] for name, part in event.items()})
        taken[prefix][rows[real]] = True
        attributes.remove(key, rows[real])
        if key == _MARK:
            put(rows, {"marked": real})
        if key == _RECV:
            caused = real & (fields.counts > _EVENT_FIELDS)
            put(rows[caused], fields.name("cause", fields.firsts[caused] + _EVENT_FIELDS))

    for prefix, key in _VECTORS.items():
        rows = np.flatnonzero(taken[prefix] & attributes.has(key))
        if (vectors := attributes.text(key, rows=rows)) is not None:
            found[f"{prefix}_vector"] = arrays.spread(vectors, rows, size)
            attributes.remove(key, rows)

    if (ignored := attributes.text(_IGNORED)) is not None:
        found["ignored"] = ignored.fill_null(arrays.EMPTY)
    if attributes.has(_DROPPED).any():
        found["dropped"] = attributes.classify(
            [_DROPPED], lambda t: values.integer(t) or 0, np.int64
        )
    if (keys := attributes.text(_WRITE_KEY)) is not None:
        found["write_key"] = keys
    if (times := attributes.text(_WRITE_AT)) is not None:
        found["write_at_ns"] = pa.array(map(values.integer, times.to_pylist()), pa.int64())
    return found


def _join(separator: str, *parts: pa.Array) -> pa.Array:
    texts = [part.cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, pa.scalar(separator, pa.string()))


def _names(spans: pa.RecordBatch, prefix: str) -> pa.Array:
    processes = spans[f"{prefix}_process"].to_numpy().astype(">i8").view(np.uint8).reshape(-1, 8)
    digits = arrays.hexadecimal(processes[:, -_PROCESS_BYTES:])
    return _join("@", _join(".", spans[f"{prefix}_hlc"], spans[f"{prefix}_logical"]), digits)


def _events(spans: pa.RecordBatch, prefix: str, shift_ns: Vector) -> pa.Array:
    # The monotonic reading moves with the wall reading, or the shift would look like a step.
    wall = spans[f"{prefix}_wall_ns"].to_numpy() + shift_ns
    anchor = spans[f"{prefix}_anchor_ns"].to_numpy()
    readings = np.clip([wall, np.where(anchor, wall - anchor, 0)], -_LATEST_NS, _LATEST_NS)
    return _join(";", _names(spans, prefix), *map(pa.array, readings))


def attributes_of(
    spans: pa.RecordBatch, shift_ns: Vector
) -> Iterator[tuple[str, Vector, pa.Array]]:
    """What `columns` removed: each key, the rows that have it, and their values."""
    sent, received = (spans[f"{prefix}_process"].to_numpy() != 0 for prefix in ("send", "recv"))
    present = []
    if received.any():
        events = _events(spans, "recv", shift_ns)
        caused = pa.array(spans["cause_process"].to_numpy() != 0)
        events = pc.if_else(caused, _join(";", events, _names(spans, "cause")), events)
        present.append((_RECV, received, events))
    if sent.any():
        events, marked = _events(spans, "send", shift_ns), arrays.mask(spans["marked"])
        present += [(_SEND, sent & ~marked, events), (_MARK, sent & marked, events)]
    for prefix, key in _VECTORS.items():
        vectors = spans[f"{prefix}_vector"]
        present.append((key, arrays.lengths(vectors) > 0, vectors))
    for key, has, texts in present:
        rows = np.flatnonzero(has)
        yield key, rows, arrays.take(texts, rows)
