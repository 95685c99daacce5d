"""Find the JSON documents in a log, line by line.

A document is one line, perhaps after other text, or an indented block between two brackets. The
lines of a block may have a container's name or a time before them, and other lines between them.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from causaltrace_collector.formats import limits, passed_over

# As `docker compose logs`, `kubectl logs --prefix --timestamps` and the kubelet write it.
_PREFIX = re.compile(
    rb"(\S++ ++\| |\[pod/\S+\] )?(?:\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+) (?:std... [FP] )?)?"
)
# A key that every document of some format has.
TRACES = re.compile(rb'"(?:resourceSpans|resource_spans|batches|traceI[dD]|start_time)"\s*:')


@dataclass
class Document:
    line: int
    text: bytes | bytearray


def lines(windows: Iterable[bytes], seen: Callable[[int], object]) -> Iterator[bytes]:
    """`seen` is called with each number of lines before they are given."""
    pending = bytearray()
    for window in windows:
        seen(window.count(b"\n"))
        pending += window
        if b"\n" in window:
            *whole, last = bytes(pending).split(b"\n")
            yield from whole
            pending = bytearray(last)
        limits.check(len(pending), limits.PIECE_BYTES, "bytes in one line")
    yield bytes(pending)


def documents(
    lines: Iterable[tuple[int, bytes]], skip: Callable[[str, int], object]
) -> Iterator[Document]:
    """Those among the numbered lines that may hold traces.

    `skip` is told what each other line is, and its number.
    """
    blocks: dict[bytes | None, Document] = {}  # the open ones, by container
    for number, whole in lines:
        prefix = _PREFIX.match(whole)
        assert prefix
        source, line = prefix[1], whole[prefix.end() :].rstrip()
        block = blocks.get(source)
        if not line:
            continue
        if block and line[:1] in b" \t}]":
            block.text += b"\n" + line
            limits.check(len(block.text), limits.PIECE_BYTES, "bytes in one document")
            if line[:1] in b"}]":
                yield blocks.pop(source)
        elif line == b"[" or (line.endswith(b"{") and line.count(b"{") == 1):
            if block:
                yield block
            blocks[source] = Document(number, bytearray(line[-1:]))
        elif (start := line.find(b"{")) >= 0 and TRACES.search(line, start):
            start = len(line[:start].rstrip(b"["))
            yield Document(number, line[start:].removesuffix(b","))
        else:
            skip(passed_over.TEXT, number)
    yield from blocks.values()
