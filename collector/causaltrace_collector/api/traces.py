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
from causaltrace_collector.analysis.causality.pairing import Columns
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.analysis.report.trace import trace as describe
from causaltrace_collector.analysis.shapes import Cone, Ordering, Trace
from causaltrace_collector.api import costs
from causaltrace_collector.api.routing import Chosen, Json
from causaltrace_collector.api.state import Source
from causaltrace_collector.findings.order import settled_cone, settled_order
from causaltrace_collector.formats.details import SpanDetails, containing, details
from causaltrace_collector.formats.encode import to_json
from causaltrace_collector.formats.times import SHIFT
from causaltrace_collector.store import protocol
from causaltrace_collector.store.filters import Attribute
from causaltrace_collector.store.timing import head_of, lasted

router = APIRouter(prefix="/api/traces/{trace_id}", tags=["traces"])

TRACE_ID = "^[0-9a-fA-F]{1,32}$"
TraceId = Annotated[str, Path(pattern=TRACE_ID)]
SpanId = Annotated[str, Path(pattern="^[0-9a-fA-F]{1,16}$")]
_EVENT = Query(description="An event's id, such as `00f067aa0ba902b7:send`.")


class TimedTrace(Trace):
    # The index of the span that names and times the trace: its root, or else its longest.
    head: int
    duration_ns: int
    # It is from a file that was written in corrected time, so it has no recorded times.
    already_corrected: bool
    # How long ago its latest span came. Null for files.
    quiet_ns: int | None


class OrderedTrace(TimedTrace):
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


def _described(source: Source, graph: Graph) -> TimedTrace:
    spans = graph.spans
    described, head = describe(graph, source.fleet(spans)), head_of(spans)
    moved = protocol.Query(trace_id=int(described["trace_id"], 16), attributes=[Attribute(SHIFT)])
    latest_ns = pc.max(spans["arrived_ns"]).as_py()
    return TimedTrace(
        **described,
        head=[span["span_id"] for span in described["spans"]].index(graph.span_ids[head]),
        duration_ns=int(lasted(Columns.of(spans))[head]),
        already_corrected=bool(source.files and source.store.search(moved)["traces"]),
        quiet_ns=None if source.files else max(source.store.now_ns() - latest_ns, 0),
    )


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
    described = _described(source, graph)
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


@router.get("/find", response_model=list[list[str]])
def find(spans: Spans, word: Annotated[list[str], Query(max_length=16)]) -> Json:
    """For each word, the spans that have it in an attribute, an event or an error, in any case."""
    ids = spans["span_id"].to_numpy()
    return Json([[f"{one:016x}" for one in ids[containing(spans, text)]] for text in word])


@router.get("/otlp")
def otlp(source: Chosen, spans: Spans, trace_id: TraceId, corrected: bool = False) -> Response:
    """The trace as an OTLP JSON file, in recorded or corrected time."""
    budget.charge(costs.download_bytes(spans))
    shift_ns = shifts(spans, edges_of(spans), source.fleet(spans)) if corrected else None
    name = f"trace-{trace_id}{'-corrected' if corrected else ''}.json"
    return Response(
        to_json(spans, shift_ns),
        media_type="application/json",
        headers={"content-disposition": f'attachment; filename="{name}"'},
    )
