"""Compressed files: gzip, zstd, and zstd frames that each follow their length in four bytes.

The last is what the OpenTelemetry Collector's file exporter writes by default.
"""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from causaltrace_collector.formats.errors import BadInput

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_CHUNK_BYTES = 1 << 16
SUFFIXES = (".gz", ".zst", ".zstd")


class _Chunks(io.RawIOBase):
    """Fills each buffer even if the chunks are small, as from a pipe, so a peek sees the head."""

    def __init__(self, chunks: Iterator[bytes], seen: Callable[[int], object]) -> None:
        self._chunks, self._seen = chunks, seen
        self._held = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), _CHUNK_BYTES)
        while len(self._held) < wanted and (chunk := next(self._chunks, b"")):
            self._held += chunk
        size = min(wanted, len(self._held))
        buffer[:size] = self._held[:size]
        del self._held[:size]
        self._seen(size)
        return size


def _stream(chunks: Iterator[bytes], seen: Callable[[int], object]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks, seen), _CHUNK_BYTES)


def counted(read: Callable[[int], bytes], seen: Callable[[int], object]) -> io.BufferedReader:
    """A stream that reports the size of each read."""
    return _stream(iter(lambda: read(_CHUNK_BYTES), b""), seen)


def _without_lengths(stream: io.BufferedReader) -> Iterator[bytes]:
    while length := stream.read(4):
        left = int.from_bytes(length)
        while chunk := stream.read(min(left, _CHUNK_BYTES)):
            left -= len(chunk)
            yield chunk


def unpacked(
    stream: io.BufferedReader, seen: Callable[[int], object], on_cut: Callable[[], object]
) -> io.BufferedReader:
    """The stream's content. A file that is still being written is read as far as it goes."""
    head = stream.peek()
    file: io.BufferedIOBase
    if head.startswith(_GZIP):
        name, file = "gzip", gzip.GzipFile(fileobj=stream)
    elif head.startswith(_ZSTD):
        name, file = "zstd", zstd.ZstdFile(stream)
    elif head.startswith(_ZSTD, 4):
        name, file = "zstd", zstd.ZstdFile(_stream(_without_lengths(stream), lambda size: None))
    else:
        return stream

    def read(size: int) -> bytes:
        try:
            return file.read1(size)
        except EOFError:
            on_cut()
            return b""
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            # The message of the first quotes bytes of the file.
            cause = "" if isinstance(error, gzip.BadGzipFile) else f": {error}"
            raise BadInput(f"damaged {name} data{cause}") from None

    return counted(read, seen)
