"""Files of OTLP protobuf: requests end to end, or each after its length in four bytes."""

import io
from collections.abc import Callable, Iterator

from causaltrace_collector.formats import build, limits, otlp_protobuf, passed_over
from causaltrace_collector.formats.batch import Batch
from causaltrace_collector.formats.errors import BadInput

_RESOURCE_SPANS = b"\x0a"
_BYTES_AT_ONCE = 4 << 20


def recognise(head: bytes) -> bool:
    """The first field's tag is also a line break, but JSON never has the second field's."""
    plain = head.startswith(_RESOURCE_SPANS) and head[1:2] != b"\0"
    framed = head[:1] < b"\x09" and head[4:5] == _RESOURCE_SPANS
    return (plain or framed) and b"\x12" in head


def _exactly(stream: io.BufferedIOBase, size: int) -> bytes:
    limits.check(size, limits.PIECE_BYTES, "bytes in one message")
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _message(stream: io.BufferedIOBase, first: bytes) -> tuple[bytes, int]:
    """The next request or ResourceSpans field, and how many bytes of the file it took."""
    if first != _RESOURCE_SPANS:
        size = int.from_bytes(first + _exactly(stream, 3))
        if not size:
            raise BadInput("the protobuf message is empty")
        return _exactly(stream, size), 4 + size
    header, size = first, 0
    for shift in range(0, 35, 7):
        header += _exactly(stream, 1)
        size |= (header[-1] & 0x7F) << shift
        if header[-1] < 0x80:
            break
    return header + _exactly(stream, size), len(header) + size


def _messages(
    stream: io.BufferedIOBase, skip: Callable[[str, str], object]
) -> Iterator[tuple[bytes, int]]:
    """Each message, and where in the file it ends."""
    position = 0
    while first := stream.read(1):
        try:
            message, size = _message(stream, first)
        except EOFError:
            skip(passed_over.CUT, f"byte {position}")
            return
        except BadInput as error:
            raise type(error)(f"byte {position}: {error}") from None
        position += size
        yield message, position


def _batch(messages: list[bytes], start: int, end: int, options: build.Options) -> Batch:
    try:
        spans, reasons, _ = otlp_protobuf.decode(messages, options)
    except BadInput as error:
        raise type(error)(f"bytes {start} to {end}: {error}") from None
    return Batch(spans, build.unusable(reasons))


def read(
    stream: io.BufferedIOBase, options: build.Options, skip: Callable[[str, str], object]
) -> Iterator[Batch]:
    """`skip` is told what is passed over, and where."""
    messages: list[bytes] = []
    start = 0
    for message, end in _messages(stream, skip):
        messages.append(message)
        if end - start > _BYTES_AT_ONCE:
            yield _batch(messages, start, end, options)
            messages, start = [], end
    if messages:
        yield _batch(messages, start, end, options)
