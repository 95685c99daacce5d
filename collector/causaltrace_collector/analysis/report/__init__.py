"""What users read: the report on a solved fleet, and one trace. Read `summary` first."""

from causaltrace_collector.analysis.report.summary import host_detail, report, violations

__all__ = ["host_detail", "report", "violations"]
