"""One trace as the API gives it: recorded and corrected times, edges and violations."""

import functools

import numpy as np

from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.arrays import column
from causaltrace_collector.analysis.causality.graph import Graph
from causaltrace_collector.analysis.causality.tree import critical_path, in_tree_order
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.analysis.offsets.fleet import interval
from causaltrace_collector.analysis.offsets.intervals import AHEAD, BEHIND
from causaltrace_collector.analysis.report.proofs import edge_kind
from causaltrace_collector.analysis.shapes import (
    Lane,
    Trace,
    TraceViolation,
)
from causaltrace_collector.table import Flaw, Kind

_KINDS = {kind.value: kind.name.lower() for kind in Kind}
_FLAWS = {flaw.value: flaw.name.lower() for flaw in Flaw if flaw}


def _culprit(fleet: Fleet, cause_host: str, cause_ns: int, host: str, at_ns: int) -> str:
    """Which clock explains a violation, as far as that is proven. Times are as recorded."""
    blamed = []
    for name, reading_ns, side in ((host, at_ns, AHEAD), (cause_host, cause_ns, BEHIND)):
        row = fleet.visit_at(fleet.roster.by_name.get(name, -1), reading_ns - fleet.epoch_ns)
        if row is not None and fleet.series.bounds[side, row] < 0:
            blamed.append(f"{name} runs {wording.offset(*interval(fleet.series.bounds[:, row]))}")
    if blamed:
        return " and ".join(blamed)
    low, high = fleet.difference(host, cause_host, at_ns)
    if high is not None and high < 0:
        return (
            f"{host} runs {wording.offset(low, high)} {cause_host}, and either may be the wrong one"
        )
    return "other traces show no such skew, so this span's time is in doubt"


def _violations(
    graph: Graph, fleet: Fleet, hosts: list[str], trace_id: str
) -> list[TraceViolation]:
    culprit = functools.cache(functools.partial(_culprit, fleet))
    found = []
    for arrow in graph.arrows:
        if arrow.bound_ns >= 0:
            continue
        cause, effect = graph.events[arrow.cause], graph.events[arrow.effect]
        by_ns, host, cause_host = cause.at_ns - effect.at_ns, hosts[effect.span], hosts[cause.span]
        by = wording.duration(by_ns)
        if host == cause_host:
            what = "it started" if cause.span == effect.span else "the event that led to it"
            text = f"came {by} before {what}, on one host; the clock stepped, or the tracer is off"
        else:
            sent_ns, received_ns = (event.at_ns // 10**8 * 10**8 for event in (cause, effect))
            why = culprit(cause_host, sent_ns, host, received_ns)
            text = f"received {by} before it was sent; {why}"
        found.append(
            TraceViolation(
                trace_id=trace_id,
                span_id=graph.span_ids[effect.span],
                cause_span_id=graph.span_ids[cause.span],
                kind="local" if arrow.kind is None else edge_kind(arrow.kind),
                by_ns=by_ns,
                host=host,
                cause_host=cause_host,
                text=text,
            )
        )
    return found


def trace(graph: Graph, fleet: Fleet) -> Trace:
    """`graph` has only the edges that the fleet believes."""
    table = graph.spans
    spans = table.select(["span_id", "parent_id", "name", "kind", "error", "flaw"]).to_pydict()
    trace_id = f"{table['trace_hi'][0].as_py():016x}{table['trace_lo'][0].as_py():016x}"
    lanes = [Lane(host=fleet.name(h), service=s, instance=i) for h, s, i in graph.lanes]
    hosts = [lanes[lane]["host"] for lane in graph.lane_of]

    moved = shifts(table, graph.edges, fleet)
    # A span without a usable time is drawn as an instant, or it would stretch the whole view.
    timed = ~np.isin(column(table, "flaw"), (Flaw.ABSURD_TIME, Flaw.NO_TIME))
    start, end = column(table, "start_ns"), column(table, "end_ns")
    origin_ns = int((start + moved)[timed].min() if timed.any() else start.min())
    near = np.abs(start - origin_ns) < 86_400 * 10**9
    start = np.where(timed | near, start - origin_ns, 0)
    end = np.where(timed, end - origin_ns, start)
    shift, starts, ends = moved.tolist(), start.tolist(), end.tolist()
    corrected_starts, corrected_ends = (start + moved).tolist(), (end + moved).tolist()

    rows = {span_id: row for row, span_id in enumerate(spans["span_id"])}
    parents = [rows.get(parent_id) for parent_id in spans["parent_id"]]
    nodes = in_tree_order(parents, corrected_starts)
    critical = critical_path(nodes, corrected_starts, corrected_ends)
    place = {node.row: number for number, node in enumerate(nodes)}
    times = [e.at_ns - origin_ns if timed[e.span] else starts[e.span] for e in graph.events]
    moves = [shift[event.span] for event in graph.events]
    return Trace(
        trace_id=trace_id,
        origin_ns=str(origin_ns),
        spans=[
            {
                "span_id": graph.span_ids[row],
                "parent": parent,
                "orphan": parents[row] is None and spans["parent_id"][row] != 0,
                "depth": depth,
                "name": spans["name"][row],
                "kind": _KINDS[spans["kind"][row]],
                "service": lanes[graph.lane_of[row]]["service"],
                "host": hosts[row],
                "error": spans["error"][row],
                "flaw": _FLAWS.get(spans["flaw"][row]),
                "start_ns": starts[row],
                "end_ns": ends[row],
                "corrected_start_ns": corrected_starts[row],
                "corrected_end_ns": corrected_ends[row],
                "critical": stretches,
            }
            for (row, parent, depth), stretches in zip(nodes, critical, strict=True)
        ],
        lanes=lanes,
        events=[
            {
                "id": graph.ids[number],
                "kind": event.kind,
                "span": place[event.span],
                "lane": graph.lane_of[event.span],
                "at_ns": times[number],
                "corrected_ns": times[number] + moves[number],
                "rank": graph.ranks[number],
                "hlc": graph.hlc(number),
            }
            for number, event in enumerate(graph.events)
        ],
        edges=[
            {
                "cause": arrow.cause,
                "effect": arrow.effect,
                "kind": "process" if arrow.kind is None else edge_kind(arrow.kind),
                "violated": arrow.bound_ns < 0,
                "set_aside": arrow.bound_ns + moves[arrow.effect] - moves[arrow.cause] < 0,
            }
            for arrow in graph.arrows
        ],
        violations=_violations(graph, fleet, hosts, trace_id),
    )
