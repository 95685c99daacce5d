"""A trace's events, and the arrows between them: its edges, and the order within each process."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import msgspec
import pyarrow as pa

from causaltrace_collector.analysis.causality.edges import bounds, rows_of
from causaltrace_collector.analysis.causality.rules import EdgeKind, Point
from causaltrace_collector.table import Flaw, HostSource


# Structs, since a large trace has a million of these, which the garbage collector need not visit.
class Event(msgspec.Struct, gc=False):
    # Its span's row.
    span: int
    kind: Literal["send", "recv", "mark", "start", "end"]
    at_ns: int
    # Process, HLC wall and HLC logical, if it is stamped.
    name: tuple[int, int, int] | None


class Arrow(msgspec.Struct, gc=False):
    cause: int
    effect: int
    # None for the order within a process.
    kind: EdgeKind | None
    # Negative for a violation: see `edges.bounds`.
    bound_ns: int


_KINDS = {kind.value: kind for kind in EdgeKind}
_COLUMNS = [
    *("host", "host_source", "service", "instance", "start_ns", "end_ns", "resolution_ns"),
    *("flaw", "marked"),
    *(f"{s}_{n}" for s in ("send", "recv") for n in ("process", "hlc", "logical", "wall_ns")),
]


class Events:
    """A span's start and end are events unless stamped events stand for them."""

    def __init__(self, spans: pa.Table, edges: pa.Table) -> None:
        self._spans = columns = spans.select(_COLUMNS).to_pydict()
        keys = list(zip(columns["host"], columns["service"], columns["instance"], strict=True))
        self.lanes: list[tuple[str, str, str]] = list(dict.fromkeys(keys))
        numbers = {key: number for number, key in enumerate(self.lanes)}
        self.lane_of = [numbers[key] for key in keys]
        self.events: list[Event] = []
        self.arrows: list[Arrow] = []
        self._points: dict[tuple[int, int], int] = {}
        self._stamped = [self._add_stamped(row) for row in range(len(spans))]
        for row, stamped in enumerate(self._stamped):
            if not stamped and columns["flaw"][row] != Flaw.NO_TIME:
                self._event(row, Point.START)
                self._event(row, Point.END)
        self._add_edges(spans, edges)
        self._add_process_order()

    def _add_stamped(self, row: int) -> list[int]:
        spans, added = self._spans, []
        for point, side in ((Point.SEND, "send"), (Point.RECV, "recv")):
            if process := spans[f"{side}_process"][row]:
                name = process, spans[f"{side}_hlc"][row], spans[f"{side}_logical"][row]
                sent: Literal["mark", "send"] = "mark" if spans["marked"][row] else "send"
                at_ns = spans[f"{side}_wall_ns"][row]
                self._points[row, point] = len(self.events)
                added.append(len(self.events))
                self.events.append(Event(row, sent if side == "send" else "recv", at_ns, name))
        return sorted(added, key=lambda event: (self.events[event].name or ())[1:])

    def _event(self, row: int, point: int) -> int:
        if (row, point) not in self._points:
            kind: Literal["start", "end"] = "start" if point == Point.START else "end"
            at_ns, stamped = self._spans[f"{kind}_ns"][row], self._stamped[row]
            twin = stamped[0 if kind == "start" else -1] if stamped else None
            if twin is None or self.events[twin].at_ns != at_ns:
                twin = len(self.events)
                self.events.append(Event(row, kind, at_ns, None))
            self._points[row, point] = twin
        return self._points[row, point]

    def _add_edges(self, spans: pa.Table, edges: pa.Table) -> None:
        causes, effects = rows_of(edges, spans)
        details = (edges[name].to_pylist() for name in ("cause_point", "effect_point", "kind"))
        rows = zip(causes.tolist(), effects.tolist(), *details, bounds(edges).tolist(), strict=True)
        for cause, effect, cause_point, effect_point, kind, bound_ns in sorted(rows):
            # Within a stamped process, the order of its events already says this.
            told = self.lane_of[cause] == self.lane_of[effect] and cause_point == Point.START
            if not (told and bound_ns >= 0 and (self._stamped[cause] or self._stamped[effect])):
                ends = self._event(cause, cause_point), self._event(effect, effect_point)
                self.arrows.append(Arrow(*ends, _KINDS[kind], bound_ns))

    def _add_process_order(self) -> None:
        events, spans = self.events, self._spans
        joined = {(arrow.cause, arrow.effect) for arrow in self.arrows}

        def add(pairs: Iterator[tuple[int, int]]) -> None:
            for cause, effect in pairs:
                if cause != effect and (cause, effect) not in joined:
                    joined.add((cause, effect))
                    gap_ns = events[effect].at_ns - events[cause].at_ns
                    slack_ns = spans["resolution_ns"][events[effect].span]
                    self.arrows.append(Arrow(cause, effect, None, gap_ns + slack_ns))

        named = sorted((event.name, n) for n, event in enumerate(events) if event.name)
        add((a, b) for (one, a), (other, b) in itertools.pairwise(named) if one[0] == other[0])
        add(
            (self._points[row, Point.START], end)
            for (row, point), end in self._points.items()
            if point == Point.END and (row, Point.START) in self._points
        )
        # Unstamped events are ordered by their process's clock, unless that is seen to go back or
        # may be several clocks.
        unsteady = {
            lane
            for arrow in self.arrows
            if arrow.bound_ns < 0
            and (lane := self.lane_of[events[arrow.cause].span])
            == self.lane_of[events[arrow.effect].span]
        }
        lanes = defaultdict(list)
        for number, event in enumerate(events):
            row = event.span
            one_clock = spans["host_source"][row] != HostSource.SERVICE or spans["instance"][row]
            if one_clock and not spans["flaw"][row] and self.lane_of[row] not in unsteady:
                lanes[self.lane_of[row]].append((event.at_ns, number))
        for lane_events in lanes.values():
            add(self._by_clock(sorted(lane_events)))

    def _by_clock(self, lane: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Joins each unstamped event to the nearest that are more than a tick before and after."""
        times = [at_ns for at_ns, _ in lane]
        tick_ns = max(self._spans["resolution_ns"][self.events[n].span] for _, n in lane)
        for at_ns, number in lane:
            if self.events[number].name is None:
                if before := bisect.bisect_left(times, at_ns - tick_ns):
                    yield lane[before - 1][1], number
                if (after := bisect.bisect_right(times, at_ns + tick_ns)) < len(lane):
                    yield number, lane[after][1]
