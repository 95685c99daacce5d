"""The solver: from evidence to each host's clock offset. Read `model` first, then `solver`."""

from causaltrace_collector.analysis.offsets.fleet import Fleet
from causaltrace_collector.analysis.offsets.model import Policy
from causaltrace_collector.analysis.offsets.solver import solve

__all__ = ["Fleet", "Policy", "solve"]
