"""Finding traces."""

import functools
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import Field
from typing_extensions import TypedDict

from causaltrace_collector.api.conditions import Duration, OnSpans
from causaltrace_collector.api.locating import NAMING, Located, locate
from causaltrace_collector.api.routing import Chosen, Json
from causaltrace_collector.api.state import Source
from causaltrace_collector.findings.references import NotStored
from causaltrace_collector.store.protocol import MAX_PAGE, Facets, Page, Sort
from causaltrace_collector.store.search import full_page

router = APIRouter(prefix="/api", tags=["search"])

MAX_OFFSET = 100_000
# Whether a trace's violations count is known only once it has been read, so few are plotted.
_MOST_READ = 200


class OnTraces(OnSpans):
    min_duration_ns: Duration = None
    max_duration_ns: Duration = None
    violations: bool = False
    trace_id: Annotated[str | None, Field(max_length=2048, description=NAMING)] = None

    def conditions(self, source: Source) -> dict[str, Any]:
        host = self.host if self.violations else None
        return super().conditions(source) | {
            "min_duration_ns": self.min_duration_ns,
            "max_duration_ns": self.max_duration_ns,
            "violations": self.violations,
            "counted": functools.partial(source.fleet().violated, host=host),
            "trace_id": None if self.trace_id is None else _trace(source, self.trace_id),
        }


class Search(OnTraces):
    sort: Sort = "arrival"
    offset: Annotated[int, Field(ge=0, le=MAX_OFFSET)] = 0
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 50


class Dot(TypedDict):
    """The slowest of so many traces that began at about one time and lasted about as long."""

    trace_id: str
    start_ms: float
    duration_ns: int
    error: bool
    traces: int


class Plot(TypedDict):
    # How many traces match. With `more`, others do too, and all of those are quicker.
    traces: int
    more: bool
    dots: list[Dot]


def _trace(source: Source, text: str) -> int:
    try:
        return int(locate(source.store, text)["trace_id"], 16)
    except NotStored:
        return 0  # no trace has this id


@router.get("/search", response_model=Page)
def search(request: Request, asked: Annotated[Search, Query()]) -> Json:
    """Traces in which one span meets every condition on spans, sorted over all that match."""
    source, query = asked.read(request)
    query = replace(query, sort=asked.sort, offset=asked.offset, limit=asked.limit)
    return Json(full_page(source.store.search, query))


@router.get("/search/plot", response_model=Plot)
def plot(request: Request, asked: Annotated[OnTraces, Query()]) -> Json:
    """All the traces that match, as a few thousand dots at most."""
    source, query = asked.read(request)
    if query.violations or query.trace_id is not None:
        page = full_page(source.store.search, replace(query, sort="duration", limit=_MOST_READ))
        dots = [
            _dot(row["trace_id"], row["start_ms"], row["duration_ns"], row["errors"] > 0, 1)
            for row in page["traces"]
        ]
        return Json(Plot(traces=len(dots), more=page["more"], dots=dots))
    cells = source.store.plot(query, source.store.extent(query) or (0, 0))
    dots = [
        _dot(f"{hi:016x}{lo:016x}", start_ns / 1e6, duration_ns, bool(error), traces)
        for traces, error, hi, lo, start_ns, duration_ns in zip(
            *cells.to_pydict().values(), strict=True
        )
    ]
    return Json(Plot(traces=sum(dot["traces"] for dot in dots), more=False, dots=dots))


def _dot(trace_id: str, start_ms: float, duration_ns: int, error: bool, traces: int) -> Dot:
    return Dot(
        trace_id=trace_id, start_ms=start_ms, duration_ns=duration_ns, error=error, traces=traces
    )


@router.get("/locate", response_model=Located)
def located(
    source: Chosen, text: Annotated[str, Query(max_length=2048, description=NAMING)]
) -> Json:
    """The trace, and the span if any, that a pasted text names."""
    return Json(locate(source.store, text))


@router.get("/facets", response_model=Facets)
def facets(source: Chosen) -> Json:
    """Each service, with its operations."""
    return Json(source.store.facets())
