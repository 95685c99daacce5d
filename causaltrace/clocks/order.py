"""How two events relate under happens-before."""

import enum


class Order(enum.Enum):
    BEFORE = "before"
    AFTER = "after"
    EQUAL = "equal"
    CONCURRENT = "concurrent"  # no chain of stamped messages links the two
    UNKNOWN = "unknown"  # a bounded vector has dropped or doubted the entry that would tell
