"""Reading from replicas that lag.

Any two statements may be answered by different replicas, so having seen a row once proves nothing
about the next statement. A statement that needs certain rows therefore counts them itself, fails
if some are missing, and is run again.
"""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from causaltrace_collector.store.clickhouse.connection import Behind
from causaltrace_collector.store.clickhouse.schema import SECOND, SLOT_NS

T = TypeVar("T")

# Rows that are still missing this long after their arrival are named, and no longer awaited.
LONGEST_LAG_NS = 300 * SECOND
# Rows this near the end of their retention are not counted, since the TTL may take them meanwhile.
_EXPIRING_NS = 120 * SECOND
PATIENCE_S = 5.0
_PAUSE_S = 0.1


class Times(NamedTuple):
    now_ns: int
    # The arrival time up to which spans have expired.
    horizon_ns: int

    @property
    def first_recent(self) -> int:
        """The first slot that a replica may not have received yet."""
        return (self.now_ns - LONGEST_LAG_NS) // SLOT_NS

    @property
    def first_kept(self) -> int:
        """The first slot that the TTL is sure to have spared."""
        return (self.horizon_ns + _EXPIRING_NS) // SLOT_NS + 1

    @property
    def first_awaited(self) -> int:
        return max(self.first_recent, self.first_kept)


def at_least(count: int | str, rows: str) -> str:
    """A condition that is true, or else fails the statement. `rows` is a FROM and a WHERE."""
    return f"(SELECT throwIf(count() < {count}) {rows}) = 0" if count else "true"


def caught_up(statement: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return statement()
        except Behind:
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_S)
