"""The happens-before graph of a trace, or of several that link to each other."""

import heapq
from collections import deque
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa

from causaltrace.clocks.stamp import Stamp
from causaltrace_collector.analysis.causality.events import Arrow, Event, Events
from causaltrace_collector.analysis.shapes import Cone, Ordering, Relation, VectorEntry
from causaltrace_collector.analysis.wording import counted


def _topological(events: list[Event], arrows: list[Arrow]) -> tuple[list[int], list[int]]:
    """The events in causal order, and each one's rank. A cycle is entered at its earliest."""
    successors: list[list[int]] = [[] for _ in events]
    waiting, ranks = [0] * len(events), [0] * len(events)
    for arrow in arrows:
        successors[arrow.cause].append(arrow.effect)
        waiting[arrow.effect] += 1
    times = [event.at_ns for event in events]
    by_time = sorted(range(len(events)), key=times.__getitem__)
    ready = [(times[n], n) for n in by_time if not waiting[n]]
    stuck, order = iter(by_time), list[int]()
    while len(order) < len(events):
        number = heapq.heappop(ready)[1] if ready else next(n for n in stuck if waiting[n] > 0)
        waiting[number] = -1
        order.append(number)
        for effect in successors[number]:
            if waiting[effect] > 0:
                ranks[effect] = max(ranks[effect], ranks[number] + 1)
                waiting[effect] -= 1
                if not waiting[effect]:
                    heapq.heappush(ready, (times[effect], effect))
    return order, ranks


def _reach(start: int, neighbours: list[list[int]]) -> dict[int, int]:
    """Each event that can be reached, with the one before it on a shortest path."""
    came_from, queue = {start: start}, deque([start])
    while queue:
        for number in neighbours[current := queue.popleft()]:
            if number not in came_from:
                came_from[number] = current
                queue.append(number)
    return came_from


class Graph:
    """An event's id is `<span id>:<kind>`. Unknown ids raise KeyError."""

    def __init__(self, spans: pa.Table, edges: pa.Table) -> None:
        keys = ("start_ns", "trace_lo", "span_id")
        self.spans, self.edges = spans.sort_by([(key, "ascending") for key in keys]), edges
        found = Events(self.spans, edges)
        self.lanes, self.lane_of = found.lanes, found.lane_of
        order, ranks = _topological(found.events, found.arrows)
        place = np.argsort(order).tolist()
        self.events = [found.events[number] for number in order]
        self.ranks = [ranks[number] for number in order]
        self.arrows = found.arrows
        for arrow in self.arrows:
            arrow.cause, arrow.effect = place[arrow.cause], place[arrow.effect]
        self.span_ids = [f"{span_id:016x}" for span_id in self.spans["span_id"].to_pylist()]
        self.ids = [f"{self.span_ids[event.span]}:{event.kind}" for event in self.events]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {event_id: number for number, event_id in enumerate(self.ids)}

    @cached_property
    def _neighbours(self) -> tuple[list[list[int]], list[list[int]]]:
        causes: list[list[int]] = [[] for _ in self.events]
        effects: list[list[int]] = [[] for _ in self.events]
        for arrow in self.arrows:
            # Only faulty spans make a cycle; the arrow that closes it proves nothing.
            if arrow.cause < arrow.effect:
                causes[arrow.effect].append(arrow.cause)
                effects[arrow.cause].append(arrow.effect)
        return causes, effects

    @cached_property
    def stamps(self) -> list[Stamp | None]:
        """None for an event that is unstamped, or whose vector was cut short on the way."""
        sent, received = (self.spans[f"{side}_vector"].to_pylist() for side in ("send", "recv"))

        def stamp(event: Event) -> Stamp | None:
            vector = (event.kind != "recv" and sent[event.span]) or received[event.span]
            try:
                return event.name and Stamp.from_parts(*event.name, vector)
            except ValueError:
                return None

        return [stamp(event) for event in self.events]

    def events_of(self, span_id: int) -> list[str]:
        """The ids of a span's events, in order."""
        return [event_id for event_id in self.ids if event_id.startswith(f"{span_id:016x}")]

    def hlc(self, number: int) -> str | None:
        name = self.events[number].name
        return name and f"{name[1]}.{name[2]}"

    def _by_stamps(self, a: int, b: int) -> Relation:
        one, other = self.stamps[a], self.stamps[b]
        return cast(Relation, one.compare(other).name.lower()) if one and other else "unknown"

    def cone(self, event_id: str) -> Cone:
        number = self.numbers[event_id]
        past, future = (_reach(number, neighbours) for neighbours in self._neighbours)
        relations: list[Relation] = [
            "before" if n in past else "after" if n in future else self._by_stamps(n, number)
            for n in range(len(self.events))
        ]
        relations[number] = "equal"
        lanes = {e.name[0]: self.lane_of[e.span] for e in self.events if e.name}
        stamp = self.stamps[number]
        vector = [
            VectorEntry(
                process=f"{process:012x}", hlc=f"{at.wall}.{at.logical}", lane=lanes.get(process)
            )
            for process, at in (stamp.entries() if stamp else {}).items()
        ]
        return Cone(event=event_id, hlc=self.hlc(number), vector=vector, relations=relations)

    def order(self, a: str, b: str) -> Ordering:
        one, other = self.numbers[a], self.numbers[b]
        if one == other:
            return Ordering(order="equal", path=[], text="They are the same event.")
        # Events are in causal order, so a path can only run from the lower number.
        came_from = _reach(min(one, other), self._neighbours[1])
        if (last := max(one, other)) in came_from:
            path = [last]
            while path[-1] != came_from[path[-1]]:
                path.append(came_from[path[-1]])
            order: Relation = "before" if one < other else "after"
            return Ordering(
                order=order,
                path=[self.ids[number] for number in reversed(path)],
                text=f"The first happened {order} the second: "
                f"a chain of {counted(len(path) - 1, 'edge')} joins them.",
            )
        match order := self._by_stamps(one, other):
            case "concurrent":
                text = (
                    "They are concurrent: their vectors show that no chain of messages joins them."
                )
            case "unknown":
                text = "Unknown: no recorded chain joins them, and no stamps rule one out."
            case _:
                text = (
                    f"The first happened {order} the second: their vectors show it, by way of "
                    "messages outside this trace."
                )
        return Ordering(order=order, path=[], text=text)
