"""One trace: its spans, its events, and how they are ordered."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, NotRequired

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Response

from causaltrace_collector import budget
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.graph import Graph
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.analysis.report.trace import trace as describe
from causaltrace_collector.analysis.shapes import Cone, Ordering, Trace
from causaltrace_collector.api import costs
from causaltrace_collector.api.routing import Chosen, Json
from causaltrace_collector.findings.order import settled_cone, settled_order
from causaltrace_collector.formats.details import SpanDetails, details
from causaltrace_collector.formats.encode import to_json

router = APIRouter(prefix="/api/traces/{trace_id}", tags=["traces"])

TRACE_ID = "^[0-9a-fA-F]{1,32}$"
TraceId = Annotated[str, Path(pattern=TRACE_ID)]
SpanId = Annotated[str, Path(pattern="^[0-9a-fA-F]{1,16}$")]
_EVENT = Query(description="An event's id, such as `00f067aa0ba902b7:send`.")


class OrderedTrace(Trace):
    order: NotRequired[Ordering]


def _unknown(trace_id: str) -> HTTPException:
    return HTTPException(404, f"No span of trace {trace_id} is stored. It may have expired.")


def _spans(source: Chosen, trace_id: TraceId) -> pa.Table:
    spans = source.store.trace(int(trace_id, 16))
    if not spans.num_rows:
        raise _unknown(trace_id)
    return spans


def _graph(source: Chosen, trace_id: TraceId) -> Graph:
    if (graph := source.graph(int(trace_id, 16))) is None:
        raise _unknown(trace_id)
    return graph


Spans = Annotated[pa.Table, Depends(_spans)]
Events = Annotated[Graph, Depends(_graph)]


@contextlib.contextmanager
def _known_events() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise HTTPException(404, f"This trace has no event {error}.") from error


@router.get("", response_model=OrderedTrace)
def trace(
    source: Chosen,
    graph: Events,
    a: Annotated[str | None, _EVENT] = None,
    b: Annotated[str | None, _EVENT] = None,
) -> Json:
    """Recorded and corrected times, edges and violations; with `a` and `b`, their order too."""
    if (a is None) != (b is None):
        raise HTTPException(400, "Name both events, as `a` and `b`.")
    described = describe(graph, source.fleet(graph.spans))
    if a is None or b is None:
        return Json(described)
    with _known_events():
        return Json({**described, "order": settled_order(source.store, graph, a, b)})


@router.get("/order", response_model=Ordering)
def order(
    source: Chosen, graph: Events, a: Annotated[str, _EVENT], b: Annotated[str, _EVENT]
) -> Json:
    """How `a` stands to `b`, with the path that proves it."""
    with _known_events():
        return Json(settled_order(source.store, graph, a, b))


@router.get("/cone", response_model=Cone)
def cone(source: Chosen, graph: Events, event: Annotated[str, _EVENT]) -> Json:
    """An event's causal past and future, and what is concurrent with it."""
    with _known_events():
        return Json(settled_cone(source.store, graph, event))


@router.get("/spans/{span_id}", response_model=SpanDetails)
def span(spans: Spans, span_id: SpanId) -> Json:
    """A span's attributes, resource, events and links."""
    found = spans.filter(pc.equal(spans["span_id"], pa.scalar(int(span_id, 16), pa.uint64())))
    if not found.num_rows:
        raise HTTPException(404, f"This trace has no span {span_id}.")
    return Json(details(found)[0])


@router.get("/otlp")
def otlp(source: Chosen, spans: Spans, trace_id: TraceId, corrected: bool = False) -> Response:
    """The trace as an OTLP JSON file, in recorded or corrected time."""
    budget.charge(costs.download_bytes(spans))
    shift_ns = shifts(spans, edges_of(spans), source.fleet(spans)) if corrected else None
    return Response(
        to_json(spans, shift_ns),
        media_type="application/json",
        headers={"content-disposition": f'attachment; filename="trace-{trace_id}.json"'},
    )
