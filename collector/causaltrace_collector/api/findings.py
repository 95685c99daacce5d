"""Writes that last-write-wins drops, calls that got no answer, and order across traces."""

from typing import Annotated, cast

from fastapi import APIRouter, Query

from causaltrace_collector.api.costs import ForGraphs
from causaltrace_collector.api.locating import reference
from causaltrace_collector.api.routing import Chosen, Json
from causaltrace_collector.findings.order import order as order_of
from causaltrace_collector.findings.shapes import Findings, Order, Verdict, WriteKind
from causaltrace_collector.store.protocol import Store

router = APIRouter(prefix="/api", tags=["findings"])

_REFERENCE = Query(description="`TRACE/SPAN`, `SPAN`, either with `:KIND`, or an event's stamp.")


@router.get("/findings", response_model=Findings)
def findings(
    source: Chosen,
    kind: WriteKind | None = None,
    verdict: Verdict | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=0)] = 1000,
) -> Json:
    """A page of the writes of one kind, and of the calls with one verdict. The counts are whole."""
    whole = source.findings()
    writes = [write for write in whole["writes"] if kind in (None, write["kind"])]
    calls = [call for call in whole["unanswered"] if verdict in (None, call["verdict"])]
    page = slice(offset, offset + limit)
    return Json({**whole, "writes": writes[page], "unanswered": calls[page]})


@router.get("/order", response_model=Order)
def order(source: Chosen, a: Annotated[str, _REFERENCE], b: Annotated[str, _REFERENCE]) -> Json:
    """How any two stored spans or events are ordered, in one trace or two, with the proof."""
    a, b = (reference(source.store, text) for text in (a, b))
    return Json(order_of(cast(Store, ForGraphs(source.store)), source.fleet(), a, b))
