"""What trace files held besides their spans."""

from collections.abc import Sequence

from causaltrace_collector.analysis.shapes import Notice


def passed_over(phrases: Sequence[str]) -> list[Notice]:
    remedy = "The rest was read. Nothing is missing unless that held spans."
    return [
        Notice(code="passed_over", count=1, hosts=[], text=f"Passed over {what}.", remedy=remedy)
        for what in phrases
    ]
