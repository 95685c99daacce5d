"""The solver: from evidence to each host's clock offset. Read `fleet` first."""

from causaltrace_collector.analysis.offsets.fleet import Fleet, Policy, solve

__all__ = ["Fleet", "Policy", "solve"]
