"""Bounding every call to a server that may hang.

A socket's timeout cannot tell a hung server from a long query. So each call runs on a thread of
its own, and whoever waits for it pings the server meanwhile. If nothing at all is answered for a
few seconds, every waiter gives up, and new calls fail at once until a ping is answered again.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from causaltrace_collector.store.protocol import Unavailable

T = TypeVar("T")

# Stock exporters give a batch 10 s in all, so a sender must be refused well within that.
SILENT_TICKS = 5
TICK_S = 1.0
_SILENT = "ClickHouse does not answer"


def started(work: Callable[[], T]) -> Future[T]:
    """The thread is a daemon, so that a call which never returns does not delay our exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="clickhouse-call", daemon=True).start()
    return future


class Deadlines:
    def __init__(self, ping: Callable[[], object]) -> None:
        self._ping = ping
        self._pinged_at = float("-inf")
        self._answers = 0
        self._silent = False

    def call(self, work: Callable[[], T], limit_s: float) -> T:
        if self._silent:
            # Seldom, since each ping that hangs holds a thread and a socket for a while.
            self._ping_after(2 * TICK_S)
            raise Unavailable(_SILENT)
        future, deadline, silent_ticks = self._start(work), time.monotonic() + limit_s, 0
        # Ticks are counted, not seconds, so that a pause of this process is not taken for silence.
        answers = self._answers
        while not wait([future], TICK_S).done:
            silent_ticks = silent_ticks + 1 if self._answers == answers else 0
            answers = self._answers
            if self._silent or silent_ticks >= SILENT_TICKS:
                self._silent = True
                raise Unavailable(_SILENT)
            if time.monotonic() > deadline:
                raise Unavailable(f"ClickHouse took more than {limit_s:g} s")
            self._ping_after(TICK_S / 2)
        return future.result()

    def _start(self, work: Callable[[], T]) -> Future[T]:
        def noted() -> T:
            result = work()
            self._answers, self._silent = self._answers + 1, False
            return result

        return started(noted)

    def _ping_after(self, pause_s: float) -> None:
        if (now := time.monotonic()) - self._pinged_at > pause_s:
            self._pinged_at = now
            self._start(self._ping)
