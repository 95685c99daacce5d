"""The stored graph over a stretch of HLC time, replayed with vectors that drop nothing.

A chain of stored messages proves order. The lack of one proves concurrency only where no message
can be missing, so a replayed vector has a horizon too. It rises

- to the stamp's own, at each event of a process that has dropped or unsampled spans, or one of
  whose sends is named by a receive but not stored, and downstream of there;
- over any gap that no process owned up to: a vector that knows what no stored message told it.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causaltrace.clocks.encoding import NO_HORIZON
from causaltrace_collector.findings.past import (
    Event,
    Hlc,
    Past,
    Process,
    events_of,
    hlc_of,
    name_columns,
    send_vectors,
    wall_of,
)

COLUMNS = [
    *name_columns("send", "recv", "cause"),
    *("send_vector", "recv_vector", "dropped", "partly_sampled"),
]

# One unexplained gap suggests others that left no sign, so nothing this near it is called absent.
GAP_MARGIN_NS = 10**9
# Receives times processes; each cell takes four bytes.
_MAX_CELLS = 40_000_000

Vector = NDArray[np.int32]


class TooLarge(Exception):
    """The stretch holds more than may be replayed at once."""


class Replay:
    """Events are numbered in HLC order. A vector holds an event number for each process, or -1."""

    def __init__(self, spans: pa.Table, since: Hlc, until: Hlc) -> None:
        self._since, self._until = since, until
        self._stamps: dict[Event, str] = {}
        self._lossy: set[Process] = set()
        messages = self._read(spans)
        self.events = sorted(self._stamps)
        self.numbers = {event: number for number, event in enumerate(self.events)}
        self._own: dict[Process, list[Event]] = defaultdict(list)
        for event in self.events:
            self._own[event.process].append(event)
        self.columns = {process: column for column, process in enumerate(self._own)}
        if (len(messages) + len(self.columns)) * len(self.columns) > _MAX_CELLS:
            raise TooLarge

        self._gaps: list[Hlc] = []
        # The receives whose send is missing, with all that it knew.
        self._uninformed: set[Event] = set()
        self._previous: dict[int, int] = {}
        self._causes: dict[int, list[int]] = {}
        self._connect(messages)
        self._known: dict[int, tuple[Vector, Hlc]] = {}
        self._run()
        self._gaps.sort()

    def past(self, event: Event, vector: str) -> Past:
        """What the stamp knows, and what the replay adds to that."""
        stamp = Past(event, vector)
        known = self._known.get(self.numbers.get(event, -1))
        if known is None or stamp.reach > self._until:
            return stamp
        horizon = max(known[1], self._since)
        if near := bisect_right(self._gaps, hlc_of(wall_of(stamp.reach) + GAP_MARGIN_NS)):
            horizon = max(horizon, hlc_of(wall_of(self._gaps[near - 1]) + GAP_MARGIN_NS))
        return _ReplayedPast(stamp, self, known[0], horizon)

    def latest(self, process: Process, hlc: Hlc) -> Event | None:
        """The process's last event here, up to that HLC."""
        own = self._own.get(process, [])
        count = bisect_right(own, (hlc, process))
        return own[count - 1] if count else None

    def chain(self, first: Event, last: Event) -> list[Event]:
        """The two events and both ends of the fewest messages that lead from one to the other."""
        if first not in self.numbers or last not in self.numbers:
            return []
        start, number = self.numbers[first], self.numbers[last]
        following: dict[int, int] = {}
        frontier = deque([(number, -1)])
        while frontier and start not in following:
            number, successor = frontier.popleft()
            if number < 0 or number in following:
                continue
            following[number] = successor
            frontier.appendleft((self._previous.get(number, -1), number))
            frontier.extend((cause, number) for cause in self._causes.get(number, ()))
        if start not in following:
            return []
        chain = [first]
        while (number := following[start]) >= 0:
            if self.events[number].process != self.events[start].process:
                chain += [self.events[start], self.events[number]]
            start = number
        return list(dict.fromkeys([*chain, last]))

    def _read(self, spans: pa.Table) -> dict[Event, Event]:
        """Note the events in range and the lossy processes. Gives each receive's send."""
        messages = {}
        for send, recv, cause, sent, received, dropped, partly_sampled in zip(
            *(events_of(spans, prefix) for prefix in ("send", "recv", "cause")),
            send_vectors(spans),
            *(spans[name].to_pylist() for name in ("recv_vector", "dropped", "partly_sampled")),
            strict=True,
        ):
            for event, vector in ((send, sent), (recv, received)):
                if event and self._in_range(event.hlc):
                    self._stamps[event] = vector
                    if dropped or partly_sampled:
                        self._lossy.add(event.process)
            if recv and cause and self._in_range(recv.hlc) and self._in_range(cause.hlc):
                messages[recv] = cause
        return messages

    def _connect(self, messages: dict[Event, Event]) -> None:
        numbers = self.numbers
        for events in self._own.values():
            own = [numbers[event] for event in events]
            self._previous.update(zip(own[1:], own, strict=False))
            # An incarnation inherits its vector, at a fork or a leap, without any message.
            inherited = self._named_by(events[0])
            if (cause := messages.get(events[0])) and cause in numbers:
                inherited -= {cause, *self._named_by(cause)}
            self._causes[own[0]] = sorted(numbers[event] for event in inherited if event in numbers)
        owned_up = set(self._lossy)
        for recv, cause in messages.items():
            if cause in numbers:
                self._causes.setdefault(numbers[recv], []).append(numbers[cause])
            else:
                self._uninformed.add(recv)
                self._lossy.add(cause.process)
                if cause.process not in owned_up:
                    self._gaps.append(cause.hlc)

    def _named_by(self, event: Event) -> set[Event]:
        entries = Past(event, self._stamps[event]).entries
        return {Event(hlc, process) for process, hlc in entries.items()}

    def _run(self) -> None:
        nothing = np.full(len(self.columns), -1, np.int32), NO_HORIZON
        for number in self._in_causal_order():
            event = self.events[number]
            previous = self._previous.get(number)
            # Events with no receive between them share a vector, which so lacks their own entry.
            vector, horizon = nothing if previous is None else self._known[previous]
            for cause in self._causes.get(number, ()):
                told, told_horizon = self._known[cause]
                vector, horizon = np.maximum(vector, told), max(horizon, told_horizon)
                column = self.columns[self.events[cause].process]
                vector[column] = max(vector[column], cause)
            text = self._stamps[event]
            lossy = event.process in self._lossy or event in self._uninformed
            if previous is None or text != self._stamps[self.events[previous]] or lossy:
                stamp = Past(event, text)
                vector, explained = self._with_entries(vector, stamp)
                if lossy or not explained:
                    horizon = max(horizon, stamp.horizon)
                # A refused stamp may have brought the news from beyond this stretch.
                if not (lossy or explained) and stamp.reach <= self._until:
                    self._gaps.append(event.hlc)
            self._known[number] = vector, horizon

    def _with_entries(self, vector: Vector, stamp: Past) -> tuple[Vector, bool]:
        """Add what the stamp knows, and say whether stored messages had explained all of it."""
        explained = True
        known = vector.data
        for process, hlc in stamp.entries.items():
            if hlc < self._since or hlc > self._until:
                continue
            number = self.numbers.get((hlc, process))  # type: ignore[call-overload]
            if number is None:
                # A missing send, which counts as a gap where it was received.
                explained = explained and process in self._lossy
                if not (earlier := self.latest(process, hlc)):
                    continue
                number = self.numbers[earlier]
            if known[self.columns[process]] < number:
                vector = vector.copy()
                vector[self.columns[process]] = number
                explained = False
        return vector, explained

    def _in_causal_order(self) -> Iterator[int]:
        """HLC order, unless a stamp was refused. Events on or after a cycle are left out."""
        waiting: dict[int, list[int]] = defaultdict(list)
        for first in range(len(self.events)):
            ready = [first]
            while ready:
                number = ready.pop()
                for earlier in (self._previous.get(number), *self._causes.get(number, ())):
                    if earlier is not None and earlier not in self._known:
                        waiting[earlier].append(number)
                        break
                else:
                    yield number
                    ready += waiting.pop(number, ())

    def _in_range(self, hlc: Hlc) -> bool:
        return self._since <= hlc <= self._until


class _ReplayedPast(Past):
    def __init__(self, stamp: Past, replay: Replay, vector: Vector, horizon: Hlc) -> None:
        self.event, self.entries, self.doubts = stamp.event, stamp.entries, stamp.doubts
        self.horizon = min(stamp.horizon, horizon)
        self._replay = replay
        self._vector = vector.data

    def latest(self, processes: Mapping[Process, object]) -> Iterable[tuple[Process, Hlc]]:
        own = self.event.process
        return [(process, self._entry(process)) for process in processes if process != own]

    def _entry(self, process: Process) -> Hlc:
        entry = self.entries.get(process, NO_HORIZON)
        column = self._replay.columns.get(process)
        if column is None or (number := self._vector[column]) < 0:
            return entry
        return max(entry, self._replay.events[number].hlc)
