"""A result that is exact while the collector has time for it, and a little old while it has not."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from causaltrace_collector.budget import NoRoom
from causaltrace_collector.ingest.intake import Load

T = TypeVar("T")
log = logging.getLogger(__name__)

# While spans keep coming, computing may take this share of the time, after a first allowance.
_SHARE = 0.1
_ALLOWANCE_S = 10.0
# Nobody minds waiting this long.
_QUICK_S = 0.05
# Longer than the pause between evaluations for alerts, so that there is always such a result.
_MOMENT_S = 2.0
# An old result is still refreshed as often as this, and is never served if much older.
_LONGEST_PAUSE_S = 30.0


@dataclass(frozen=True)
class _Result(Generic[T]):
    value: T
    began: float
    took_s: float
    # Less than it took, if it had to wait for a core.
    cost_s: float


class Paced(Generic[T]):
    """Calls `compute(previous result)` for each reader, unless that would crowd out ingest.

    Then readers get the previous result at once, and it is refreshed in the background.
    """

    def __init__(
        self,
        compute: Callable[[T | None], T],
        load: Callable[[], Load],
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.process_time,
    ) -> None:
        self._compute = compute
        self._load = load
        self._clock = clock
        self._cpu_clock = cpu_clock
        self._computing = threading.Lock()
        self._latest: _Result[T] | None = None
        # When the time spent so far will have been earned back.
        self._repaid = clock()

    def get(self) -> T:
        asked = self._clock()
        if (latest := self._latest) and self._pressed(latest, asked):
            pause = min(latest.cost_s / _SHARE, _LONGEST_PAUSE_S)
            if asked - latest.began > pause and self._computing.acquire(blocking=False):
                # The context names the memory budget.
                run = contextvars.copy_context().run
                threading.Thread(target=run, args=[self._refresh_behind], daemon=True).start()
            return latest.value
        with self._computing:
            # Readers who waited together share one computation that began after they asked.
            if (latest := self._latest) and latest.began > asked:
                return latest.value
            return self._refresh()

    def recent(self) -> T | None:
        """While spans stream in, the latest result if that is at most a moment old."""
        latest, streaming = self._latest, self._load() is Load.STREAMING
        if latest and streaming and self._clock() - latest.began <= _MOMENT_S:
            return latest.value
        return None

    def _pressed(self, latest: _Result[T], now: float) -> bool:
        load = self._load()
        if load is Load.IDLE or now - latest.began - latest.took_s > 2 * _LONGEST_PAUSE_S:
            return False
        overspent = (self._repaid - now) * _SHARE > _ALLOWANCE_S
        return overspent or (load is Load.SATURATED and latest.took_s > _QUICK_S)

    def _refresh(self) -> T:
        began, cpu_began = self._clock(), self._cpu_clock()
        previous = self._latest
        value = self._compute(previous.value if previous else None)
        took_s = self._clock() - began
        cost_s = min(took_s, self._cpu_clock() - cpu_began)
        most = began + 2 * _ALLOWANCE_S / _SHARE
        self._repaid = min(max(self._repaid, began) + cost_s / _SHARE, most)
        self._latest = _Result(value, began, took_s, cost_s)
        return value

    def _refresh_behind(self) -> None:
        try:
            self._refresh()
        except NoRoom:
            pass  # the next reader tries again
        except Exception:
            log.exception("Could not refresh the report")
        finally:
            self._computing.release()
