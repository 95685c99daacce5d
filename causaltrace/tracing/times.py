"""The ways in which an app may write a time."""

import datetime

_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


def nanoseconds(at: int | float | datetime.datetime) -> int:
    if isinstance(at, datetime.datetime):
        # A store compares naive times as they are written, which reading them as UTC preserves.
        aware = at if at.tzinfo else at.replace(tzinfo=datetime.UTC)
        return (aware - _EPOCH) // datetime.timedelta(microseconds=1) * 1000
    if isinstance(at, float):
        return round(at * 1e9)
    if isinstance(at, int):
        return at
    raise TypeError(f"at must be nanoseconds, float seconds or a datetime, not {type(at).__name__}")
