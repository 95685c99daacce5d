"""Durations, intervals and violations in words."""

import bisect
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from causaltrace_collector.analysis.shapes import ViolationKind

_UNITS = (
    ("days", 86_400e9, 2),
    ("h", 3_600e9, 2),
    ("min", 60e9, 2),
    ("s", 1e9, 1),
    ("ms", 1e6, 0.1),
    ("µs", 1e3, 1),
    ("ns", 1, 0),
)
_FLOORS = [-size * least for _, size, least in _UNITS]


def _unit(ns: float) -> tuple[str, float]:
    return _UNITS[bisect.bisect_left(_FLOORS, -abs(ns))][:2]


def _places(value: float) -> int:
    return 2 if abs(value) < 10 else 1


def duration(ns: float) -> str:
    name, size = _unit(ns)
    value = ns / size
    return f"{value:,.{_places(value) if size > 1 else 0}f} {name}"


def signed(ns: float) -> str:
    return f"+{duration(ns)}" if ns > 0 else duration(ns)


def _outward(low: float, high: float) -> tuple[str, str, str]:
    """Both ends in one unit, rounded away from each other so that the claim stays true."""
    name, size = _unit(max(abs(low), abs(high)))
    low, high = low / size, high / size
    places = _places(max(abs(low), abs(high)))
    if 0 < high - low < 10**-places:
        places = min(4, math.ceil(-math.log10(high - low)))
    scale = 10**places
    ends = math.floor(round(low * scale, 6)) / scale, math.ceil(round(high * scale, 6)) / scale
    return f"{ends[0]:,.{places}f}", f"{ends[1]:,.{places}f}", name


def offset(low_ns: int | None, high_ns: int | None) -> str:
    """Such as "99.6 to 100.3 ms behind" or "at least 2.00 s ahead"."""
    for near, far, side in (
        (low_ns, high_ns, "ahead"),
        (high_ns and -high_ns, low_ns and -low_ns, "behind"),
    ):
        if near is not None and near > 0:
            least, most, unit = _outward(near, near if far is None else far)
            if far is not None and far > 10 * near:
                least = "{0} {2}".format(*_outward(near, near))
            return (
                f"at least {least} {unit} {side}"
                if far is None
                else f"{least} to {most} {unit} {side}"
            )
    if low_ns == high_ns == 0:
        return "zero"
    if low_ns is not None and high_ns is not None:
        least, most, unit = _outward(low_ns, high_ns)
        return f"between {least} and +{most} {unit}"
    if high_ns is not None:
        return "at most {1} {2} ahead".format(*_outward(high_ns, high_ns))
    if low_ns is not None:
        return "at most {1} {2} behind".format(*_outward(-low_ns, -low_ns))
    return "unbounded"


def moment(ns: int | str) -> str:
    at = datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(ns) // 10**9)
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def listed(names: Sequence[str], most: int = 4) -> str:
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most + 1 else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def edge(kind: ViolationKind, cause_host: str, host: str, gap_ns: int, *, stamped: bool) -> str:
    what = "call" if kind == "local" else "reply" if kind == "response" else kind
    when = f"{duration(-gap_ns)} before" if gap_ns < 0 else f"{duration(gap_ns)} after"
    # Without stamps, all that is known of a reply is that the server's start came before it.
    cause = "got the request" if kind == "response" and not stamped else "sent it"
    return f"{host} received a {what} {when} {cause_host} {cause}"


def probe(host: str, gap_ns: int, *, outward: bool) -> str:
    """Of one half of a probe: the way to the collector, or the way back."""
    bound = offset(-gap_ns, None) if outward else offset(None, gap_ns)
    return f"a probe put {host} " + against(bound, "the collector's steady clock")


def arrival(host: str, gap_ns: int) -> str:
    return f"a span from {host} reached the collector {duration(-gap_ns)} before it ended"


def against(offset: str, standard: str) -> str:
    """Such as "2.00 to 2.01 s ahead of UTC"."""
    joint = " of" if offset.endswith("ahead") else "" if offset.endswith("behind") else " from"
    return f"{offset}{joint} {standard}"
