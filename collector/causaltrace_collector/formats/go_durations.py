"""Durations in Go's notation, such as `1m30s`, which Jaeger reads and writes."""

import re
from decimal import Decimal

_UNITS_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6} | {
    unit: seconds * 10**9 for unit, seconds in {"s": 1, "m": 60, "h": 3600}.items()
}
_PART = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_UNITS_NS)})")
_WHOLE = re.compile(rf"-?(?:0|(?:{_PART.pattern}){{1,6}})")


def nanoseconds(text: str) -> int | None:
    """None if the text is not such a duration."""
    if not _WHOLE.fullmatch(text):
        return None
    size = int(sum(Decimal(number) * _UNITS_NS[unit] for number, unit in _PART.findall(text)))
    return -size if text.startswith("-") else size
