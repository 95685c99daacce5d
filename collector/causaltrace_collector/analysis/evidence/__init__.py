"""What spans and probes prove about clocks, kept small. Read `gathering` first."""

from causaltrace_collector.analysis.evidence.gathering import Evidence, Run, gather
from causaltrace_collector.analysis.evidence.probes import UTC, Probe, ProbeKind

__all__ = ["UTC", "Evidence", "Probe", "ProbeKind", "Run", "gather"]
