"""The write-ahead log: what was acknowledged and is not yet in a segment.

A file is a run of records, each a header and then the exports as JSON and the spans as an Arrow
stream. Files are named by the arrival time of their first record. Only the newest is written to,
and never after a restart or a failed write, so a torn record can only be the last of its file.
"""

import contextlib
import io
import mmap
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import pyarrow as pa

from causaltrace_collector.analysis.evidence import Probe
from causaltrace_collector.sparse import PACKED, packed, widened
from causaltrace_collector.store.arrival import arrived_at
from causaltrace_collector.store.folder import Folder, sync_file, sync_folder
from causaltrace_collector.store.receipts import Logged, Receipts

_MAGIC = b"CTLOG\x00\r\n"
# The magic, the arrival time, the two lengths and the body's checksum; then a checksum of those.
_HEADER = struct.Struct("<8sqQQI")
_HEADER_BYTES = _HEADER.size + 4
_TABLE_BYTES = 30_000


@dataclass(frozen=True)
class Record:
    arrived_ns: int
    spans: pa.Table
    exports: Sequence[Probe]

    @cached_property
    def size(self) -> int:
        """Roughly its bytes in memory, where even an empty table has a cost."""
        return int(self.spans.get_total_buffer_size()) + 200 * len(self.exports) + _TABLE_BYTES


class Log:
    """The caller does the locking."""

    def __init__(self, folder: Folder, receipts: Receipts) -> None:
        self._folder, self._receipts = folder, receipts
        self._file: io.FileIO | None = None

    def write(self, arrived_ns: int, spans: pa.Table, exports: Sequence[Probe]) -> Record:
        """Return once they are on disk, or raise OSError.

        The record's spans lie in the bytes that were written. The given table may keep alive
        much more than itself, such as all that the decoder made.
        """
        stream = _stream(packed(arrived_at(spans, arrived_ns)))
        path = self._append(arrived_ns, msgspec.json.encode(list(exports)), memoryview(stream))
        self._receipts.note_logged(path.name, arrived_ns, len(spans))
        self._receipts.write()
        return Record(arrived_ns, _spans(stream), exports)

    def _append(self, arrived_ns: int, exports: bytes, stream: memoryview) -> Path:
        """Return the file that the record is in."""
        checksum = zlib.crc32(stream, zlib.crc32(exports))
        header = _HEADER.pack(_MAGIC, arrived_ns, len(exports), len(stream), checksum)
        parts = memoryview(header + zlib.crc32(header).to_bytes(4) + exports), stream
        path = self._folder.log / f"{arrived_ns:020}.log"
        new = self._file is None
        file = self._file = self._file or io.FileIO(path, "x")
        intact = file.tell()
        try:
            for part in parts:
                while part:
                    part = part[file.write(part) :]
            sync_file(file.fileno())
            if new:
                sync_folder(self._folder.log)
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(intact)
            self.seal()
            if new:
                path.unlink()
            raise
        return Path(file.name)

    def seal(self) -> None:
        """The next record starts a new file."""
        file, self._file = self._file, None
        if file:
            file.close()

    def files(self) -> list[Path]:
        return sorted(self._folder.log.glob("*.log"))

    def delete(self, paths: Sequence[Path]) -> None:
        """Delete sealed files, all of whose records the checkpoint covers."""
        for path in paths:
            path.unlink(missing_ok=True)
            self._receipts.logs.pop(path.name, None)

    def recover(self, stored_ns: int) -> Iterator[Record]:
        """Every sound record. Names what was acknowledged after `stored_ns` and is not there."""
        promised, self._receipts.logs = self._receipts.logs, {}
        for path in self.files():
            for record in self._replay(path):
                self._receipts.note_logged(path.name, record.arrived_ns, len(record.spans))
                yield record
        for name, logged in promised.items():
            lost = logged.spans - self._receipts.logs.get(name, Logged()).spans
            if lost > 0 and logged.last_ns > stored_ns:
                self._folder.note_loss(
                    name,
                    f"Up to {lost:,} acknowledged spans are lost, because the log file {name} "
                    "was cut short, damaged or deleted.",
                )

    def _replay(self, path: Path) -> Iterator[Record]:
        """The file's sound records. If others are damaged, a copy of the file is set aside."""
        if not path.stat().st_size:
            return
        sound, place = True, 0
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            while 0 <= place <= len(data) - _HEADER_BYTES:
                header = data[place : place + _HEADER.size]
                start = place + _HEADER_BYTES
                if zlib.crc32(header).to_bytes(4) != data[start - 4 : start]:
                    sound, place = False, data.find(_MAGIC, place + 1)
                    continue
                _, arrived_ns, exports_bytes, spans_bytes, checksum = _HEADER.unpack(header)
                place = start + exports_bytes + spans_bytes
                if place > len(data):
                    break  # torn by a crash, unless the receipts say otherwise
                exports = data[start : start + exports_bytes]
                stream = data[start + exports_bytes : place]
                if zlib.crc32(stream, zlib.crc32(exports)) != checksum:
                    sound = False
                    continue
                hops = msgspec.json.decode(exports, type=list[Probe])
                yield Record(arrived_ns, _spans(stream), hops)
        if not sound:
            self._folder.set_aside(path, keep=True)


def _stream(spans: pa.Table) -> pa.Buffer:
    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, spans.schema) as writer:
            writer.write_table(spans)

    # Measured first, since a buffer that grows by doubling would waste a third of the memory.
    write(measure := pa.MockOutputStream())
    stream = pa.allocate_buffer(measure.size())
    write(pa.FixedSizeBufferWriter(stream))
    return stream


def _spans(stream: bytes | pa.Buffer) -> pa.Table:
    return widened(pa.ipc.open_stream(stream).read_all(), PACKED)
