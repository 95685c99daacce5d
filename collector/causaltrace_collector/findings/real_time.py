"""Which of two events came first in real time, as far as their clocks' offsets prove it."""

from collections.abc import Callable
from typing import NamedTuple

from causaltrace_collector.analysis.wording import duration
from causaltrace_collector.findings.shapes import InTime

# Proven bounds on one host's clock minus another's, when the first read the given time.
Difference = Callable[[str, str, int], tuple[int | None, int | None]]


class Reading(NamedTuple):
    host: str
    wall_ns: int
    resolution_ns: int


def lead_ns(first: Reading, second: Reading, difference: Difference) -> int:
    """The least time by which `first` came before `second`, or 0 if that is not proven."""
    gap_ns = second.wall_ns - first.wall_ns - first.resolution_ns
    _, high = difference(second.host, first.host, second.wall_ns)
    if high is None or gap_ns <= high:
        return 0
    # A clock may have stepped between the two, so the bounds must agree at both moments.
    low, _ = difference(first.host, second.host, first.wall_ns)
    return 0 if low is None else max(gap_ns - max(high, -low), 0)


def in_time(a: Reading, b: Reading, difference: Difference) -> InTime | None:
    """None if the offsets leave both orders open."""
    before_ns = lead_ns(a, b, difference)
    if not (by_ns := before_ns or lead_ns(b, a, difference)):
        return None
    side = "before" if before_ns else "after"
    return InTime(
        order="before" if before_ns else "after",
        by_ns=by_ns,
        text=f"The clocks' proven offsets put the first at least {duration(by_ns)} {side} the "
        "second in real time.",
    )
