"""Finding traces."""

import functools
from typing import Annotated

from fastapi import APIRouter, Query

from causaltrace_collector.api.routing import Chosen, Json
from causaltrace_collector.api.traces import TRACE_ID
from causaltrace_collector.store import protocol
from causaltrace_collector.store.protocol import MAX_PAGE, Facets, Page
from causaltrace_collector.store.search import full_page

router = APIRouter(prefix="/api", tags=["search"])

MAX_OFFSET = 100_000
Duration = Annotated[int | None, Query(ge=0, le=2**53)]
Moment = Annotated[
    str | None,
    Query(pattern="^[1-8]?[0-9]{1,18}$", description="Nanoseconds since the epoch, as recorded."),
]
Attributes = Annotated[
    list[str], Query(default_factory=list, max_length=32, description="`key=value`, or `key`.")
]


@router.get("/search", response_model=Page)
def search(
    source: Chosen,
    attribute: Attributes,
    service: str | None = None,
    operation: str | None = None,
    host: str | None = None,
    min_duration_ns: Duration = None,
    max_duration_ns: Duration = None,
    since_ns: Moment = None,
    until_ns: Moment = None,
    error: bool = False,
    violations: bool = False,
    trace_id: Annotated[str | None, Query(pattern=TRACE_ID)] = None,
    offset: Annotated[int, Query(ge=0, le=MAX_OFFSET)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
) -> Json:
    """Traces in which one span meets every condition, the latest to arrive first."""
    pairs = (text.partition("=") for text in attribute)
    query = protocol.Query(
        service=service,
        operation=operation,
        hosts=None if host is None else source.fleet().keys(host),
        attributes=[(key, value if equals else None) for key, equals, value in pairs],
        min_duration_ns=min_duration_ns,
        max_duration_ns=max_duration_ns,
        since_ns=None if since_ns is None else int(since_ns),
        until_ns=None if until_ns is None else int(until_ns),
        error=error,
        violations=violations,
        counted=functools.partial(source.fleet().violated, host=host if violations else None),
        trace_id=None if trace_id is None else int(trace_id, 16),
        offset=offset,
        limit=limit,
    )
    return Json(full_page(source.store.search, query))


@router.get("/facets", response_model=Facets)
def facets(source: Chosen) -> Json:
    """Each service, with its operations."""
    return Json(source.store.facets())
