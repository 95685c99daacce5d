"""What recent queries made of each segment. Segments never change, so that never goes stale."""

import threading
from collections.abc import Collection, Hashable, Mapping
from functools import partial

import pyarrow as pa

from causaltrace_collector import budget

_MOST_BYTES = 128 * 10**6
_MOST_QUERIES = 8


class _Results(dict[str, pa.Table]):
    """One query's, by the segment's name."""

    size = 0


class Memo:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queries: dict[Hashable, _Results] = {}  # the longest unused first

    def recall(self, key: Hashable) -> Mapping[str, pa.Table]:
        with self._lock:
            if (results := self._queries.pop(key, None)) is not None:
                self._queries[key] = results
        return results or {}

    def note(self, key: Hashable, new: Mapping[str, pa.Table], stored: Collection[str]) -> None:
        """Add results that the caller has charged for. Those of the latest segments stay."""
        every, results = {**self.recall(key), **new}, _Results()
        for name in sorted(every.keys() & stored, reverse=True):
            if results.size + every[name].nbytes <= _MOST_BYTES:
                results[name] = every[name]
                results.size += every[name].nbytes
        with self._lock:
            self._queries[key] = results
            while len(self._queries) > _MOST_QUERIES or self._size() > _MOST_BYTES:
                del self._queries[next(iter(self._queries))]
        budget.keep(results, results.size, partial(self._forget, key), cheap=True)

    def _size(self) -> int:
        return sum(results.size for results in self._queries.values())

    def _forget(self, key: Hashable) -> None:
        with self._lock:
            self._queries.pop(key, None)
