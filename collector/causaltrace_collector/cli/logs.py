"""The collector's log, in which no line of code can write without end."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable

# Each place in the code may log so many lines at once, and then one in each such time.
BURST, EVERY_S = 100, 10.0


class RateLimit(logging.Filter):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._lock = threading.Lock()
        # For each place: when its lines so far will have been earned, and how many were left out.
        self._places: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, now = (record.pathname, record.lineno), self._clock()
        with self._lock:
            earned_at, left_out = self._places.get(place, (now, 0))
            if earned_at - now > (BURST - 1) * EVERY_S:
                self._places[place] = earned_at, left_out + 1
                return False
            self._places[place] = max(earned_at, now) + EVERY_S, 0
        if left_out:
            record.msg = f"{record.getMessage()} ({left_out:,} such lines were left out before)"
            record.args = None
        return True


def is_news(record: logging.LogRecord) -> bool:
    """A request that is cut off at shutdown is no fault, and the server says how many were."""
    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (cancelled and record.name == "uvicorn.error")


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(is_news)
    handler.addFilter(RateLimit())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("causaltrace_collector").setLevel(logging.INFO)
