"""Cut a stream of JSON into texts that can be parsed alone, so that no file is held whole.

A stream is any number of documents, with or without line breaks. A long one is cut between two
elements of its list of traces or resources, and the brackets are closed and opened again.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causaltrace_collector.formats import limits
from causaltrace_collector.formats.arrays import Vector
from causaltrace_collector.formats.errors import TooLarge

WINDOW_BYTES = 1 << 18
_PIECE_BYTES = 1 << 20
_QUOTE, _COMMA = b'",'
_OPENS = ord("{")  # `[` and `]` differ from `{` and `}` in one bit
_CLOSES = ord("}")

# By depth: what the text up to an open list must look like for a cut there to lose nothing.
_OUTER = rb'\{.*"(?:resourceSpans|resource_spans|batches|data)"\s*:\s*\['
_CUTS = {1: re.compile(rb"\["), 2: re.compile(_OUTER, re.DOTALL)}
# Cuts at these depths lose what follows the spans, such as a schema URL, but never the resource.
_SCOPES = rb'\{\s*"(?:resourceSpans|batches)"\s*:\s*\[\{\s*"resource".*"scopeSpans"\s*:\s*\['
_DEEP_CUTS = {
    4: re.compile(_SCOPES, re.DOTALL),
    6: re.compile(_SCOPES + rb'\{.*"spans"\s*:\s*\[', re.DOTALL),
}
_LONGEST_OPENING = 1 << 16
_BETWEEN = re.compile(rb"\s*,(?=\s*[\[{])")
_NOT_SPACE = re.compile(rb"\S")
_UNINDENTED_LINE = re.compile(rb"\n\S")


def windows_of(text: bytes | bytearray | memoryview) -> Iterator[bytes]:
    return (bytes(text[at : at + WINDOW_BYTES]) for at in range(0, len(text), WINDOW_BYTES))


class _Marks(NamedTuple):
    """Of each bracket: where it is, whether it opens, and the depth after it."""

    positions: Vector
    opens: Vector
    depths: Vector
    commas: int


class _Scanner:
    """Follows strings and brackets through consecutive windows of text."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = False
        self._escaped = False

    def marks(self, window: bytes) -> _Marks:
        if self._escaped:
            window = b"_" + window[1:]
        if b"\\" in window:
            window = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = window.endswith(b"\\")
        text = np.frombuffer(window, np.uint8)
        folded = text | 0x20
        # Eight bytes to a byte: whether each is in a string is the parity of the quotes so far.
        quotes = np.packbits(text == _QUOTE)
        odd = np.bitwise_count(quotes) & 1
        inside_after = np.bitwise_xor.accumulate(odd) ^ np.uint8(self._in_string)
        for step in 1, 2, 4:
            quotes ^= quotes >> step
        inside = quotes ^ ((inside_after ^ odd) * np.uint8(0xFF))
        marks = np.packbits((folded == _OPENS) | (folded == _CLOSES)) & ~inside
        positions = np.flatnonzero(np.unpackbits(marks).view(bool))
        opens = folded[positions] == _OPENS
        depths = np.cumsum(opens.view(np.int8) * 2 - 1, dtype=np.int32) + self.depth
        self._in_string = bool(inside_after[-1])
        if len(depths):
            self.depth = int(depths[-1])
            if depths.max() > limits.JSON_NESTING:
                raise TooLarge(f"JSON nested more than {limits.JSON_NESTING} deep")
        commas = np.bitwise_count(np.packbits(text == _COMMA) & ~inside).sum()
        return _Marks(positions, opens, depths, int(commas))


def check_request(body: bytes) -> None:
    """Refuse a body that would take far more memory than its size, before parsing it."""
    if len(body) <= WINDOW_BYTES and body.count(b"{") + body.count(b"[") <= limits.JSON_NESTING:
        return
    scanner, values = _Scanner(), 0
    widths = np.zeros(limits.JSON_NESTING + 1, np.int64)
    for start in range(0, len(body), WINDOW_BYTES):
        _, opens, depths, commas = scanner.marks(body[start : start + WINDOW_BYTES])
        widths += np.bincount(depths[opens].clip(0), minlength=len(widths))
        values += commas + int(opens.sum())
        limits.check(values, limits.JSON_VALUES, "JSON values in one request")
        limits.check(widths.max(), limits.JSON_WIDTH, "JSON objects at one depth in one request")


@dataclass(frozen=True, slots=True)
class Piece:
    text: bytes
    # Where in the stream the text is, after the `added` bytes that open brackets again.
    line: int
    offset: int
    added: int

    def place(self, position: int | None) -> str:
        """Where in the stream a position in the text is. None is the end."""
        position = len(self.text.rstrip()) if position is None else position
        line = self.line + self.text.count(b"\n", self.added, position)
        return f"line {line}, byte {self.offset + position - self.added}"


class Endless(TooLarge):
    """Several lines that go past a limit before their brackets close, as after a broken line."""


class Pieces:
    """`deep` allows cuts among the spans of one resource. Malformed text is passed on."""

    def __init__(self, windows: Iterable[bytes], deep: bool = False, line: int = 1) -> None:
        self._windows = filter(None, windows)
        # Text after a cut, to be scanned again.
        self._again: deque[bytes] = deque()
        self._cuts = _CUTS | _DEEP_CUTS if deep else _CUTS
        self._scanner = _Scanner()
        self._pending = bytearray()
        self._added = 0
        self._offset = 0
        self._line = line
        # The piece that was just given, as it is in the stream, and where the pending text goes on.
        self._given: tuple[int, memoryview, int] | None = None
        # By depth, where in the pending text the last bracket opened to it, or closed to it.
        self._opened: dict[int, int] = {}
        self._closed: dict[int, int] = {}

    def __iter__(self) -> Iterator[Piece]:
        while window := self._again.popleft() if self._again else next(self._windows, b""):
            try:
                yield from self._feed(window)
            except TooLarge as error:
                kind = Endless if _UNINDENTED_LINE.search(self._pending) else TooLarge
                raise kind(f"line {self._line}: {error}") from None
        yield from self._finish()

    def rest(self) -> tuple[int, Iterator[bytes]]:
        """Give up: return the stream from the start of the last piece on, and its first line."""
        line, given, stop = self._given or (self._line, memoryview(b""), self._added)
        held = windows_of(given), windows_of(memoryview(self._pending)[stop:])
        return line, itertools.chain(*held, self._again, self._windows)

    def _piece(self, start: int, stop: int, closing: bytes = b"") -> Piece:
        first = _NOT_SPACE.search(self._pending, start, stop)
        begins = first.start() if first else stop
        self._line += self._pending.count(b"\n", start, begins)
        text = b"".join([memoryview(self._pending)[begins:stop], closing])
        piece = Piece(text, self._line, self._offset + begins - start, self._added)
        self._offset += stop - start - self._added
        self._line += self._pending.count(b"\n", begins + self._added, stop)
        self._given = piece.line, memoryview(text)[self._added : stop - begins], stop
        self._added = 0
        return piece

    def _feed(self, window: bytes) -> Iterator[Piece]:
        self._given = None
        self._pending += window
        positions, opens, depths, _ = self._scanner.marks(window)
        positions += len(self._pending) - len(window)
        start = 0
        for end in positions[depths <= 0].tolist():
            yield self._piece(start, end + 1)
            start = end + 1
        if start:
            del self._pending[:start]
            self._opened, self._closed = {}, {}
        for depth in range(1, max(self._cuts) + 1):
            here = (depths == depth) & (positions >= start)
            for last, chosen in (self._opened, here & opens), (self._closed, here & ~opens):
                if len(found := positions[chosen]):
                    last[depth] = int(found[-1]) - start
        if len(self._pending) > _PIECE_BYTES:
            yield from self._cut()
        self._given = None
        limits.check(len(self._pending), limits.PIECE_BYTES, "bytes in one trace or resource")

    def _opening(self, depth: int) -> bytes:
        """The open brackets down to a list, with what their objects hold before it."""
        if depth == 1:
            return bytes(self._pending[self._opened[1] : self._opened[1] + 1])
        spans = [(self._opened[level - 1], self._opened[level]) for level in range(2, depth + 1, 2)]
        if sum(last - first for first, last in spans) > _LONGEST_OPENING:
            return b""
        return b"".join(self._pending[first : last + 1] for first, last in spans)

    def _cut(self) -> Iterator[Piece]:
        if self._scanner.depth <= 0:
            yield from self._finish()
        for depth in sorted(self._cuts, reverse=True):
            end = self._closed.get(depth, 0) + 1
            if depth > self._scanner.depth or end <= self._opened.get(depth, end) + 1:
                continue
            comma = _BETWEEN.match(self._pending, end, end + _LONGEST_OPENING)
            if comma and self._cuts[depth].fullmatch(opening := self._opening(depth)):
                yield self._piece(0, end, b"]}" * (depth // 2) or b"]")
                self._line += comma[0].count(b"\n")
                self._offset += len(comma[0])
                rest = opening + self._pending[comma.end() :]
                self._scanner, self._pending, self._added = _Scanner(), bytearray(), len(opening)
                self._opened, self._closed = {}, {}
                self._again.extendleft(reversed(list(windows_of(rest))))
                return

    def _finish(self) -> Iterator[Piece]:
        piece = self._piece(0, len(self._pending))
        self._pending.clear()
        if piece.text:
            yield piece
