"""The library's log, which never floods."""

import contextlib
import logging
import time
from collections.abc import Iterator

logger = logging.getLogger("causaltrace")

_INTERVAL_S = 60
_quiet_until: dict[str, float] = {}


def warn(message: str, *arguments: object) -> None:
    """Log a warning, at most once a minute for each `message`."""
    now = time.monotonic()
    if now >= _quiet_until.get(message, now):
        _quiet_until[message] = now + _INTERVAL_S
        logger.warning(message, *arguments)


def fault(error: Exception) -> None:
    """Report a failure of tracing that the app was spared, once for each place that fails.

    The error's text may quote a request, so it is left out.
    """
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    place = f"{frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else "?"
    if isinstance(error, BadSetting):
        _once(str(error), "Not tracing: %s", error)
    else:
        kind = type(error).__name__
        _once(place, "Tracing failed with %s at %s; the app carries on without it", kind, place)


def _once(key: str, message: str, *arguments: object) -> None:
    if key not in _quiet_until:
        _quiet_until[key] = 0
        logger.warning(message, *arguments)


@contextlib.contextmanager
def guard() -> Iterator[None]:
    """Spare the app whatever fails in the block. A request's own path uses `try`, which is free."""
    try:
        yield
    except Exception as error:
        fault(error)


class BadSetting(ValueError):
    """A variable of ours that cannot be read. The text names it, and quotes no secret."""
