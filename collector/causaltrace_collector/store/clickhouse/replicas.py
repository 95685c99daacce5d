"""Reading from replicas that lag.

Any two statements may be answered by different replicas, so having seen a row once proves nothing
about the next statement. A statement that needs certain rows therefore counts them itself, fails
if some are missing, and is run again.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from causaltrace_collector.store.clickhouse.connection import Behind

T = TypeVar("T")

# Rows that are still missing this long after their arrival are lost, and no longer waited for.
LONGEST_LAG_NS = 300 * 10**9
PATIENCE_S = 5.0
_PAUSE_S = 0.1


def at_least(count: str, rows: str) -> str:
    """A condition that is true, or else fails the statement. `rows` is a FROM and a WHERE."""
    return f"(SELECT throwIf(count() < {count}) {rows}) = 0"


def caught_up(statement: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return statement()
        except Behind:
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_S)
