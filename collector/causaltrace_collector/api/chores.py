"""Work that a live collector repeats in the background."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from causaltrace_collector.store.protocol import Unavailable

log = logging.getLogger(__name__)

_LAST_ROUND_S = 15.0


class Chore(NamedTuple):
    # Completes "Could not ...".
    name: str
    do: Callable[[], object]
    pause_s: float = 1.0
    # If it would take more than this share of a core, it pauses for longer.
    share: float = math.inf


@contextlib.contextmanager
def repeating(chores: Sequence[Chore]) -> Iterator[None]:
    """Run each in a thread of its own, so that a slow one delays no other."""
    stopping = threading.Event()
    threads = [
        threading.Thread(target=_repeat, args=(chore, stopping), name=chore.name, daemon=True)
        for chore in chores
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join(_LAST_ROUND_S)


def _repeat(chore: Chore, stopping: threading.Event) -> None:
    failing, cost_s = False, 0.0
    while not stopping.wait(max(chore.pause_s, cost_s / chore.share)):
        began_s = time.thread_time()
        try:
            chore.do()
        except Exception as error:
            if not failing:
                unexpected = not isinstance(error, Unavailable)
                log.warning("Could not %s; will retry: %s", chore.name, error, exc_info=unexpected)
            failing = True
        else:
            if failing:
                log.info("Can %s again", chore.name)
            failing = False
        cost_s = time.thread_time() - began_s
