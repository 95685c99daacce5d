"""The library's log, which never floods, and the parts of tracing that a fault has switched off."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator

logger = logging.getLogger("causaltrace")

_INTERVAL_S = 60
_quiet_until: dict[str, float] = {}

# A part is tried again after a pause that doubles, since its fault may have been one request's.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 300.0
_off: dict[str, tuple[float, float]] = {}  # until when a part is off, and how long that pause is


def warn(message: str, *arguments: object) -> None:
    """Log a warning, at most once a minute for each `message`."""
    now = time.monotonic()
    if now >= _quiet_until.get(message, now):
        _quiet_until[message] = now + _INTERVAL_S
        logger.warning(message, *arguments)


class _On(dict[str, bool]):
    """Holds the parts that are on, so that asking about one runs no Python."""

    def __missing__(self, part: str) -> bool:
        if part in _off and time.monotonic() < _off[part][0]:
            return False
        return self.setdefault(part, True)


_on = _On()
is_on = _on.__getitem__


def _switch_off(part: str) -> None:
    now = time.monotonic()
    until, pause_s = _off.get(part, (-math.inf, 0.0))
    if now >= until:  # or this is work that began before it was switched off
        has_recovered = now > until + _LONGEST_PAUSE_S
        pause_s = _FIRST_PAUSE_S if has_recovered else min(2 * pause_s, _LONGEST_PAUSE_S)
        _off[part] = now + pause_s, pause_s
    _on.pop(part, None)


def fault(error: Exception, part: str | None = None) -> None:
    """Report a failure of tracing that the app was spared, once for each place that fails.

    `part`, such as "WSGI requests", is switched off: its entry points ask `is_on`. The error's text
    may quote a request, so it is left out.
    """
    if part:
        _switch_off(part)
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    place = f"{frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else "?"
    if isinstance(error, BadSetting):
        _once(str(error), "Not tracing: %s", error)
    else:
        result = f"it is off for {part} until that works" if part else "the app carries on"
        _once(place, "Tracing failed with %s at %s; %s", type(error).__name__, place, result)


def _once(key: str, message: str, *arguments: object) -> None:
    if key not in _quiet_until:
        _quiet_until[key] = 0
        logger.warning(message, *arguments)


@contextlib.contextmanager
def guard(part: str | None = None) -> Iterator[None]:
    """Spare the app whatever fails in the block. A request's own path uses `try`, which is free."""
    try:
        yield
    except Exception as error:
        fault(error, part)


class BadSetting(ValueError):
    """A variable of ours that cannot be read. The text names it, and quotes no secret."""
