"""A small file that says what the folder should hold, so that a loss can be noticed and sized.

A log that was cut short looks like one that a crash tore, and a segment that was deleted looks like
one that expired. This file tells them apart. It never says more than is true: a write is entered
after it is synced, and an expiry is synced before it begins. It is only ever a check.
"""

import contextlib
import io
import os
import struct
import zlib

import msgspec

from causaltrace_collector.store.folder import Folder, sync_file

# The length and the checksum of what follows.
_HEADER = struct.Struct("<II")


class Logged(msgspec.Struct):
    """What was acknowledged from one file of the log."""

    last_ns: int = 0
    spans: int = 0


class _Content(msgspec.Struct):
    logs: dict[str, Logged] = {}
    expired_ns: int | None = None


class Receipts:
    """The caller does the locking."""

    def __init__(self, folder: Folder) -> None:
        self._path = folder.path / "receipts"
        content = self._read()
        self.logs = content.logs
        # The segments up to this arrival time were deleted on purpose. None if that is unknown.
        self.expired_ns = content.expired_ns

    def _read(self) -> _Content:
        with contextlib.suppress(FileNotFoundError, struct.error, msgspec.DecodeError):
            whole = self._path.read_bytes()
            length, checksum = _HEADER.unpack_from(whole)
            if zlib.crc32(data := whole[_HEADER.size :][:length]) == checksum:
                return msgspec.msgpack.decode(data, type=_Content)
        return _Content()

    def note_logged(self, name: str, arrived_ns: int, spans: int) -> None:
        self.logs[name] = Logged(arrived_ns, self.logs.get(name, Logged()).spans + spans)

    def write(self, sync: bool = False) -> None:
        """Overwrite the file in place, which is quick and seldom needs room on the disk."""
        data = msgspec.msgpack.encode(_Content(self.logs, self.expired_ns))
        try:
            with io.FileIO(self._path, "w", opener=_untruncated) as file:
                file.write(_HEADER.pack(len(data), zlib.crc32(data)) + data)
                if sync:
                    sync_file(file.fileno())
        except OSError:
            with contextlib.suppress(OSError):
                self._path.unlink()


def _untruncated(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_TRUNC, 0o666)
