"""Measuring a clock that runs none of our code, such as a database's."""

import datetime
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, overload

from causaltrace.tracing import log, tracer
from causaltrace.tracing.machine import Instant
from causaltrace.tracing.times import nanoseconds
from causaltrace.tracing.trips import Reading

Time = int | float | datetime.datetime | Sequence[int]

_READINGS = 4  # a verdict takes three, and the first may have had to connect
_SECOND = 10**9
_YEAR_1973_NS = 10**17  # seconds, milliseconds and microseconds all stay below this


@overload
def measure_clock(name: str, read: Callable[[], Awaitable[Time]]) -> Coroutine[Any, Any, None]: ...
@overload
def measure_clock(name: str, read: Callable[[], Time]) -> None: ...
def measure_clock(name: str, read: Callable[[], Any]) -> Coroutine[Any, Any, None] | None:
    """Make the clock that `read` tells a host called `name`. If `read` is async, await this.

    `read` returns a datetime with a time zone, an int of nanoseconds, a float of seconds, or
    seconds and microseconds as a pair. It is called four times, now, and what it raises is raised.
    """
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ValueError(f"a clock's name must be printable text, not {name!r}")
    before, first = Instant.now(), read()
    if inspect.isawaitable(first):
        return _measure_async(name, read, before, first)
    taken = [(before, first, Instant.now())]
    taken += [(Instant.now(), read(), Instant.now()) for _ in range(_READINGS - 1)]
    _report(name, taken)
    return None


async def _measure_async(
    name: str, read: Callable[[], Any], before: Instant, first: Awaitable[Time]
) -> None:
    taken = [(before, await first, Instant.now())]
    taken += [(Instant.now(), await read(), Instant.now()) for _ in range(_READINGS - 1)]
    _report(name, taken)


def _wall_ns(time: Time) -> int:
    """Refuses whatever could be misread, since that would accuse a right clock."""
    match time:
        case datetime.datetime() if time.utcoffset() is None:
            raise ValueError("read() must return a datetime with a time zone")
        case int() if time < _YEAR_1973_NS:
            raise ValueError(f"read() returned {time}, but an int must be nanoseconds since 1970")
        case float():  # whose last digits are noise
            return round(time * 1e6) * 1000
        case int() | datetime.datetime():
            return nanoseconds(time)
        case [int(seconds), int(microseconds)]:
            return seconds * _SECOND + microseconds * 1000
    raise TypeError(
        "read() must return a datetime, nanoseconds, float seconds or (seconds, microseconds), "
        f"not {time!r}"
    )


def _report(name: str, taken: list[tuple[Instant, Time, Instant]]) -> None:
    walls = [_wall_ns(time) for _, time, _ in taken]
    if not all(0 < wall < 2**62 for wall in walls):
        raise ValueError("read() must return a time between 1970 and 2116")
    # A clock that tells whole seconds is known only to a second.
    resolution_ns = max(10**n for n in range(10) if not any(wall % 10**n for wall in walls))
    if len(set(walls)) == 1 and min(taken[-1][0].since(taken[0][2])) > resolution_ns:
        log.warn("The clock %s stood still, as SQL's now() does, so it was not measured", name)
        return
    readings = [
        Reading(wall, resolution_ns, before, after)
        for wall, (before, _, after) in zip(walls, taken, strict=True)
    ]
    tracer.current().report_clock(name, readings)
