"""Reading several segments at once, for a caller that may stop at any of them."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_THREADS = min(os.cpu_count() or 1, 4)


def read_ahead(reads: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results, in order. Most callers need only the first, so that one is read alone."""
    rest = iter(reads)
    for read in itertools.islice(rest, 1):
        yield read()
    with ThreadPoolExecutor(_THREADS, "read") as pool:
        pending: deque[Future[T]] = deque()
        for read in rest:
            pending.append(pool.submit(read))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
