"""Which segments hold a trace, or a link to it, without reading them.

An entry is one word: the top 48 bits of a key, and a slot that stands for a segment. Entries are
sorted in runs that each cover many segments. The newest run is in memory; the others are files,
mapped only during a look-up, so that memory does not grow with the store. A slot holds an arrival
time within its segment, which stays true when segments are merged. All of it can be rebuilt.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from causaltrace_collector.analysis.arrays import Words
from causaltrace_collector.store.folder import Folder
from causaltrace_collector.store.identity import TraceIds, sorted_once

RUN_ENTRIES = 1_000_000
_SLOT = np.uint64(0xFFFF)
_LINK = np.uint64(0x5555_5555_5555_0000)
_COUNTS = struct.Struct("<QQ")


def link_keys(targets: TraceIds) -> Words:
    """Keys for links to these traces, as opposed to spans of them."""
    return targets.distinct_keys ^ _LINK


@dataclass(frozen=True)
class _Run:
    slots: NDArray[np.int64]
    entries: Words

    def find(self, prefixes: Words) -> NDArray[np.int64]:
        starts = self.entries.searchsorted(prefixes)
        hit = (self.entries.take(starts, mode="clip") & ~_SLOT) == prefixes
        starts = starts[hit]
        counts = self.entries.searchsorted(prefixes[hit] | _SLOT, side="right") - starts
        places = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        return self.slots[sorted_once(self.entries[places] & _SLOT)]


_NO_RUN = _Run(np.empty(0, np.int64), np.empty(0, np.uint64))


@dataclass(frozen=True, eq=False)
class RunFile:
    """The two counts, the entries, then the slots."""

    path: Path
    slots: NDArray[np.int64]
    count: int

    @property
    def size(self) -> int:
        return 8 * (self.count + len(self.slots))

    def mapped(self) -> _Run:
        entries = np.memmap(self.path, "<u8", "r", _COUNTS.size, (self.count,))
        return _Run(self.slots, np.asarray(entries))


@dataclass(frozen=True)
class Index:
    files: tuple[RunFile, ...] = ()
    newest: _Run = _NO_RUN

    @classmethod
    def open(cls, folder: Folder) -> Index:
        files = []
        for path in sorted(folder.index.glob("*.index")):
            data = folder.read_checked(path)
            if data is None:
                # A merged segment may have entries in several runs, so none is enough alone.
                for other in folder.index.glob("*.index"):
                    other.unlink()
                return cls()
            count, slots = _COUNTS.unpack_from(data)
            times = np.frombuffer(data, "<i8", slots, _COUNTS.size + 8 * count)
            files.append(RunFile(path, times.copy(), count))
        return cls(tuple(files))

    def times(self) -> list[int]:
        slots = [*(file.slots for file in self.files), self.newest.slots]
        return [time for some in slots for time in some.tolist()]

    def adding(self, arrived_ns: int, keys: Words) -> Index:
        entries = np.sort((keys & ~_SLOT) | np.uint64(len(self.newest.slots)))
        old = self.newest.entries
        merged = np.insert(old, old.searchsorted(entries), entries)
        return replace(self, newest=_Run(np.append(self.newest.slots, arrived_ns), merged))

    def spilled(self, folder: Folder) -> Index:
        """With the newest run moved to a file, if it is large enough."""
        slots, entries = self.newest.slots, self.newest.entries
        if len(entries) < RUN_ENTRIES and len(slots) < _SLOT // 2:
            return self
        path = folder.index / f"{slots.min():020}-{slots.max():020}.index"
        counts = _COUNTS.pack(len(entries), len(slots))
        try:
            folder.write_checked(
                path, counts + entries.astype("<u8").tobytes() + slots.astype("<i8").tobytes()
            )
        except OSError:
            return self  # the disk is full; the run serves as well from memory
        return Index((*self.files, RunFile(path, slots, len(entries))))

    def since(self, arrived_ns: int) -> Index:
        return replace(self, files=tuple(f for f in self.files if f.slots.max() >= arrived_ns))

    def find(self, keys: Words) -> list[int]:
        """An arrival time within each segment that may hold one of the keys."""
        prefixes = sorted_once(keys & ~_SLOT)
        found = [file.mapped().find(prefixes) for file in self.files]
        if len(self.newest.entries):
            found.append(self.newest.find(prefixes))
        return [time for times in found for time in times.tolist()]
