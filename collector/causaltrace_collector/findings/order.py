"""How two stored events are ordered: by their traces, their stamps, then the stored graph."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace.clocks.encoding import PROCESS_BYTES
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.graph import Graph
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.shapes import Cone, Ordering, Relation
from causaltrace_collector.findings.past import (
    Event,
    Past,
    events_of,
    hlc_of,
    name_columns,
    wall_of,
)
from causaltrace_collector.findings.places import Row, place_of, trace_of
from causaltrace_collector.findings.real_time import Reading, in_time
from causaltrace_collector.findings.references import NotStored, Reference, resolve
from causaltrace_collector.findings.replay import Replay
from causaltrace_collector.findings.search import Search
from causaltrace_collector.findings.shapes import Order, Waypoint
from causaltrace_collector.store.protocol import Store
from causaltrace_collector.table import CORE, Flaw

# How far span links are followed from the two traces.
MAX_LINKED_TRACES = 1_000
MAX_LINK_DEPTH = 20

_DESCRIBING = ["trace_hi", "trace_lo", "span_id", "name", "service", "host"]


class _Stamped(NamedTuple):
    event: Event
    vector: str


class _LinkedGraph(Graph):
    """Its event ids begin with the trace's, since span ids are unique only within a trace."""

    def __init__(self, spans: pa.Table, fleet: Fleet) -> None:
        edges = edges_of(spans)
        super().__init__(spans, edges.filter(fleet.believed(edges)))
        self.rows: list[Row] = self.spans.select(_DESCRIBING).to_pylist()
        traces = (trace_of(self.rows[event.span]) for event in self.events)
        self.ids = [f"{trace:032x}/{own}" for trace, own in zip(traces, self.ids, strict=True)]

    def named(self, reference: Reference) -> list[str]:
        """The ids of the events that the reference stands for, in order."""
        span = f"{reference.trace_id:032x}/{reference.span_id:016x}"
        if not (own := [event_id for event_id in self.ids if event_id.startswith(span)]):
            raise NotStored(f"No span {span} is stored.")
        kinds = {event_id.partition(":")[2]: event_id for event_id in own}
        # A stamped event stands for the start or end that it coincides with.
        found = {"start": own[0], "end": own[-1]} | kinds
        if reference.kinds and not (own := [found[k] for k in reference.kinds if k in found]):
            raise NotStored(f"Span {span} has no {reference.kinds[0]}, only {' and '.join(kinds)}.")
        return own

    def waypoint(self, event_id: str, fleet: Fleet) -> Waypoint:
        number = self.numbers[event_id]
        event = self.events[number]
        return _waypoint(self.rows[event.span], event.kind, self.hlc(number), fleet)

    def reading(self, event_id: str, fleet: Fleet) -> Reading | None:
        event = self.events[self.numbers[event_id]]
        (span,) = (
            self.spans.select(["host", "resolution_ns", "flaw"]).take([event.span]).to_pylist()
        )
        if span["flaw"] != Flaw.NONE:
            return None
        return Reading(fleet.name(span["host"]), event.at_ns, span["resolution_ns"])


def order(store: Store, fleet: Fleet, a: str, b: str) -> Order:
    """Raises `BadInput` for a malformed reference, and its subclass `NotStored` for an unknown."""
    references = resolve(store, a), resolve(store, b)
    graph = _LinkedGraph(
        _with_linked(store, {reference.trace_id for reference in references}), fleet
    )
    ones, others = map(graph.named, references)
    one, other = ones[0], others[0]
    ordering = graph.order(one, other)
    result: Order = {
        "order": ordering["order"],
        "a": graph.waypoint(one, fleet),
        "b": graph.waypoint(other, fleet),
        "apart": False,
        "proven_by": "path" if ordering["path"] else "stamps",
        "path": [graph.waypoint(event_id, fleet) for event_id in ordering["path"]],
        "in_time": None,
        "text": ordering["text"],
    }
    if not ordering["path"] and ordering["order"] not in ("equal", "concurrent"):
        relation, chain = _searched(store, graph, one, other)
        result["path"] = _waypoints(store, chain, fleet)
        if relation != "unknown" and (chain or ordering["order"] == "unknown"):
            result["order"], result["proven_by"] = relation, "search"
            result["text"] = _sentence(relation, chain)
    if result["order"] in ("concurrent", "unknown"):
        first, second = graph.reading(one, fleet), graph.reading(other, fleet)
        result["in_time"] = first and second and in_time(first, second, fleet.difference)
    if result["order"] in ("unknown", "equal"):
        result["proven_by"] = None
    elif result["order"] != "concurrent" and not any(reference.kinds for reference in references):
        earlier, later = (ones, others) if result["order"] == "before" else (others, ones)
        result["apart"] = (
            len(earlier) == 1
            or settled_order(store, graph, earlier[-1], later[0])["order"] == "before"
        )
    return result


def settled_order(store: Store, graph: Graph, a: str, b: str) -> Ordering:
    """`graph.order`, with the stored graph searched where that is unknown."""
    ordering = graph.order(a, b)
    if ordering["order"] != "unknown":
        return ordering
    relation, chain = _searched(store, graph, a, b)
    if relation == "unknown":
        return ordering
    return {"order": relation, "path": [], "text": _sentence(relation, chain)}


def settled_cone(store: Store, graph: Graph, event_id: str) -> Cone:
    """`graph.cone`, with the stored graph searched where that is unknown."""
    cone = graph.cone(event_id)
    relations = cone["relations"]
    centre = _stamped(graph, graph.numbers[event_id])
    unknown = {
        number: stamped
        for number, relation in enumerate(relations)
        if relation == "unknown" and (stamped := _stamped(graph, number))
    }
    if centre and unknown:
        replay = Search(store).onward(*_stretch([centre, *unknown.values()]))
        if replay:
            centre_past = replay.past(*centre)
            for number, stamped in unknown.items():
                relations[number] = _relation(replay.past(*stamped), centre_past)
    return cone


def _with_linked(store: Store, traces: set[int]) -> pa.Table:
    """The traces, and those that their spans link to, directly or not."""
    parts = [store.traces(sorted(traces), CORE)]
    for _ in range(MAX_LINK_DEPTH):
        his, los = (pc.list_flatten(parts[-1][f"link_trace_{h}"]).to_pylist() for h in ("hi", "lo"))
        linked = {hi << 64 | lo for hi, lo in zip(his, los, strict=True)}
        if not (new := sorted(linked - traces)[: MAX_LINKED_TRACES - len(traces)]):
            break
        traces = traces | set(new)
        parts.append(store.traces(new, CORE))
    return pa.concat_tables(parts)


def _stamped(graph: Graph, number: int) -> _Stamped | None:
    if not (stamp := graph.stamps[number]):
        return None
    return _Stamped(Event(hlc_of(*stamp.hlc), stamp.process.to_bytes(PROCESS_BYTES)), stamp.vector)


def _stretch(events: Sequence[_Stamped]) -> tuple[int, int]:
    since = min(stamped.event.hlc for stamped in events)
    return wall_of(since), wall_of(max(Past(*stamped).reach for stamped in events))


def _relation(one: Past, other: Past) -> Relation:
    before, after = other.includes(one.event), one.includes(other.event)
    if before or after:
        return "before" if before else "after"
    return "unknown" if before is None or after is None else "concurrent"


def _searched(store: Store, graph: Graph, a: str, b: str) -> tuple[Relation, list[Event]]:
    one, other = (_stamped(graph, graph.numbers[event_id]) for event_id in (a, b))
    if not one or not other or not (replay := Search(store).onward(*_stretch([one, other]))):
        return "unknown", []
    if chain := _chain(replay, one, other):
        return "before", chain
    if chain := _chain(replay, other, one):
        return "after", chain
    return _relation(replay.past(*one), replay.past(*other)), []


def _chain(replay: Replay, first: _Stamped, last: _Stamped) -> list[Event]:
    if last.event in replay.numbers:
        return replay.chain(first.event, last.event)
    # Too much lies between them. It is enough to reach a process before `last` heard from it.
    heard = {last.event.process: last.event.hlc} | Past(*last).entries
    for process, hlc in heard.items():
        if (met := replay.latest(process, hlc)) and (chain := replay.chain(first.event, met)):
            return [*chain, last.event]
    return []


def _sentence(relation: Relation, chain: list[Event]) -> str:
    if relation == "concurrent":
        return (
            "They are concurrent: the stored messages between them show no sign of a gap, and no "
            "chain of those joins the two."
        )
    way = "a chain of stored messages" if chain else "the stored events' vectors"
    return f"The first happened {relation} the second, as shown by {way}."


def _waypoints(store: Store, chain: list[Event], fleet: Fleet) -> list[Waypoint]:
    if not chain:
        return []
    walls = ", ".join(str(wall_of(event.hlc)) for event in chain)
    spans = store.select(
        f"""SELECT {", ".join(_DESCRIBING + name_columns("send", "recv"))}, marked FROM spans
        WHERE send_hlc IN ({walls}) OR recv_hlc IN ({walls})"""
    )
    found = dict(_described(spans, fleet))
    return [found[event] for event in chain if event in found]


def _described(spans: pa.Table, fleet: Fleet) -> Iterator[tuple[Event, Waypoint]]:
    for side in ("send", "recv"):
        for event, span in zip(events_of(spans, side), spans.to_pylist(), strict=True):
            if event:
                kind = "mark" if side == "send" and span["marked"] else side
                hlc = f"{span[f'{side}_hlc']}.{span[f'{side}_logical']}"
                yield event, _waypoint(span, kind, hlc, fleet)


def _waypoint(span: Row, kind: str, hlc: str | None, fleet: Fleet) -> Waypoint:
    place = place_of(span, fleet)
    return {**place, "event": f"{place['span_id']}:{kind}", "name": span["name"], "hlc": hlc}
