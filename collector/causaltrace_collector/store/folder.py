"""The embedded store's folder: its lock, its format version, and writes that survive a crash."""

import contextlib
import json
import logging
import os
import shutil
import sys
import uuid
import zlib
from pathlib import Path
from urllib.parse import quote, unquote

import filelock

from causaltrace_collector.store.protocol import CannotOpen

FORMAT = 1
MARKER = "causaltrace.json"
_CHECKSUM_BYTES = 4
_LOSS = ".lost"

logger = logging.getLogger(__name__)


def sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the data in the drive's cache. Not every file system has the cure.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable. Windows has no such call."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Folder:
    """Held by one collector at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.log, self.spans, self.index, self.state, self._damaged, self._partial = parts = [
            self.path / name for name in ("log", "spans", "index", "state", "damaged", "partial")
        ]
        self._marker = self.path / MARKER
        # Those for which the disk had no room.
        self._unwritten_losses: list[str] = []
        self._lock = filelock.FileLock(self.path / "lock", thread_local=False)
        try:
            self._check_format(parts)
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
            if not self._marker.exists() or not self._marker.stat().st_size:
                with self._marker.open("w") as marker:
                    json.dump({"format": FORMAT}, marker)
                    marker.flush()
                    sync_file(marker.fileno())
            for part in parts:
                part.mkdir(exist_ok=True)
            for leftover in self._partial.iterdir():
                leftover.unlink()
            sync_folder(self.path)
            # A parent that we may not list is someone else's, who has made this folder in it.
            with contextlib.suppress(PermissionError):
                sync_folder(self.path.parent)
        except filelock.Timeout:
            raise CannotOpen(
                f"another collector is using {self.path}; stop it, or choose another --data folder"
            ) from None
        except OSError as error:
            self._lock.release()
            raise CannotOpen(f"cannot use {self.path} for the store: {error.strerror}") from error

    def _check_format(self, parts: list[Path]) -> None:
        if not self._marker.exists():
            # The store deletes files in these, so they must be its own.
            if taken := [part.name for part in parts if part.exists()]:
                raise CannotOpen(
                    f"{self.path} holds {taken[0]!r} but no {self._marker.name}, so it is not a "
                    "causaltrace store; choose another --data folder"
                )
            return
        try:
            # Empty, if the first start was cut short.
            found = int(json.loads(self._marker.read_bytes() or '{"format": 1}')["format"])
        except (ValueError, KeyError, TypeError):
            raise CannotOpen(
                f"{self._marker} is damaged. If this release wrote the store, "
                f'put {{"format": {FORMAT}}} in that file'
            ) from None
        if found > FORMAT:
            raise CannotOpen(
                f"the store in {self.path} has format {found}, and this release reads up to "
                f"{FORMAT}; upgrade causaltrace"
            )

    def write(self, path: Path, *parts: bytes | memoryview) -> None:
        """Afterwards, or after a crash, the file is either as it was or whole."""
        partial = self._partial / uuid.uuid4().hex
        try:
            with partial.open("wb") as file:
                file.writelines(parts)
                file.flush()
                sync_file(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(path.parent)

    def write_checked(self, path: Path, data: bytes) -> None:
        self.write(path, data, zlib.crc32(data).to_bytes(_CHECKSUM_BYTES))

    def read_checked(self, path: Path) -> bytes | None:
        """What `write_checked` wrote, or None if the file is missing or has been damaged."""
        try:
            whole = path.read_bytes()
        except FileNotFoundError:
            return None
        data, checksum = whole[:-_CHECKSUM_BYTES], whole[-_CHECKSUM_BYTES:]
        if zlib.crc32(data).to_bytes(_CHECKSUM_BYTES) == checksum:
            return data
        self.set_aside(path)
        return None

    def state_file(self, name: str) -> Path:
        return self.state / f"{quote(name, safe='')}.bin"

    def state_names(self) -> list[str]:
        return [unquote(path.stem) for path in self.state.glob("*.bin")]

    def set_aside(self, path: Path, keep: bool = False) -> None:
        with contextlib.suppress(FileNotFoundError):
            (shutil.copyfile if keep else os.replace)(path, self._damaged / path.name)
            logger.error("%s is damaged, and is set aside in %s", path, self._damaged)

    def note_loss(self, name: str, text: str) -> None:
        """Keep a sentence among the problems until the operator deletes it."""
        logger.error("%s", text)
        try:
            self.write(self._damaged / f"{name}{_LOSS}", text.encode())
        except OSError:
            self._unwritten_losses.append(text)

    def problems(self) -> list[str]:
        damaged, losses = [], [*self._unwritten_losses]
        for path in sorted(self._damaged.glob("*")):
            if path.suffix != _LOSS:
                damaged.append(
                    f"{path.name} was damaged and is set aside in {self._damaged}. "
                    "Delete it there to clear this notice."
                )
                continue
            with contextlib.suppress(OSError):
                text = path.read_text(encoding="utf-8", errors="replace")
                losses.append(f"{text} Delete {path} to clear this notice.")
        return damaged + losses

    def release(self) -> None:
        self._lock.release()
