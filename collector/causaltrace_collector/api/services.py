"""Rates, errors and latency: of services, of their operations, and of the calls between them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from causaltrace_collector.analysis.shapes import proven_ns
from causaltrace_collector.api.conditions import OnSpans, Range
from causaltrace_collector.api.routing import Json
from causaltrace_collector.api.state import Source
from causaltrace_collector.services import calls, latency
from causaltrace_collector.services.shapes import Calls, Services
from causaltrace_collector.store import protocol

router = APIRouter(prefix="/api/services", tags=["services"])

_SPLIT = "The key of an attribute of spans or of their resources, such as `service.version`."


class Grouped(OnSpans):
    split: Annotated[str | None, Field(min_length=1, max_length=1024, description=_SPLIT)] = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


def _stretch(source: Source, query: protocol.Query) -> latency.Stretch | None:
    return latency.stretch_of(source.store, query, None if source.files else source.store.now_ns())


def calls_in(source: Source, query: protocol.Query) -> Calls:
    evaluation = source.evaluation()
    worst = (host["worst"] for host in evaluation.report["hosts"])
    skews_ns = [proven_ns(reading) for reading in worst if reading]
    skews_ns += [split["low_ns"] for split in evaluation.report["splits"]]
    stretch = _stretch(source, query)
    return calls.calls(source.store, evaluation.fleet, stretch, max(skews_ns, default=0))


@router.get("", response_model=Services)
def services(request: Request, asked: Annotated[Grouped, Query()]) -> Json:
    """The spans that meet the conditions, by service and by operation, in all and over time."""
    source, query = asked.read(request)
    stretch = _stretch(source, query)
    return Json(latency.services(source.store, query, stretch, asked.split, asked.limit))


@router.get("/calls", response_model=Calls)
def between(request: Request, asked: Annotated[Range, Query()]) -> Json:
    """The calls between services, each split into the way there, the server and the way back."""
    return Json(calls_in(*asked.read(request)))
