"""The verdict on every host."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from causaltrace_collector.analysis.report import host_detail
from causaltrace_collector.analysis.shapes import ClockReport, HostDetail, Moment
from causaltrace_collector.api.routing import Chosen, Json
from causaltrace_collector.findings.shapes import Findings

router = APIRouter(prefix="/api", tags=["hosts"])

_PAGED = ("violations", "writes", "unanswered")


class Report(ClockReport, Findings):
    # The names of the files that it is about. Empty for a live collector.
    files: list[str]
    # On the collector's clock. It lags by up to 2 s while spans stream in, and by more
    # while the collector is short of time.
    evaluated_ns: Moment


@router.get("/report", response_model=Report)
def report(
    source: Chosen,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=0)] = 1000,
) -> Json:
    """Hosts and links come whole. Violations, writes and unanswered requests are paged."""
    evaluation = source.evaluation()
    whole = {**evaluation.report, **source.findings()}
    page = {name: whole[name][offset : offset + limit] for name in _PAGED}  # type: ignore[index]
    return Json(
        whole
        | page
        | {
            "notices": evaluation.report["notices"] + source.notices(),
            "files": source.files,
            "evaluated_ns": str(evaluation.at_ns),
        }
    )


@router.get("/hosts/{name:path}", response_model=HostDetail)
def host(source: Chosen, name: str) -> Json:
    """One host, with its offset over time and its difference from each peer."""
    evaluation = source.evaluation()
    if (detail := host_detail(evaluation.fleet, evaluation.report, name)) is None:
        raise HTTPException(404, f"No host is named {name!r}.")
    return Json(detail)
