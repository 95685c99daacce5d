"""Waking one thread, from anywhere."""

import contextlib
import queue


class Bell:
    """Like `threading.Event`, but safe in a signal handler that has interrupted its own thread."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, timeout_s: float) -> None:
        """Wait for a ring, unless there has been one since the last wait."""
        with contextlib.suppress(queue.Empty):
            self._rings.get(timeout=max(timeout_s, 0))
