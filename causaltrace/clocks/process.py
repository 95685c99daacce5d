"""The clock of one process: an HLC and a bounded vector, advanced together.

The vector holds, for each other process incarnation, the HLC of its latest known event. When it is
full the oldest entries are dropped and the horizon rises to them, so a missing entry can be told
from a forgotten one. An entry that is further ahead than the maximum offset may be a lie about
events that are yet to happen, so it is kept as doubted.
"""

import operator
import os
import time
from collections.abc import Callable, Iterable, Sequence

from causaltrace.clocks.encoding import (
    CAPACITY,
    HLC_DIGITS,
    PROCESS_BYTES,
    PROCESS_DIGITS,
    doubted,
    entry_digits,
    join_vector,
    name_format,
    split_name,
    split_vector,
)
from causaltrace.clocks.hybrid import DEFAULT_MAX_OFFSET_NS, LOGICAL_MASK, NOTHING, Hlc, advance
from causaltrace.clocks.locked import Locked
from causaltrace.clocks.stamp import Stamp

# Name, wall ns, monotonic ns, vector. A plain tuple, since every request makes four.
Event = tuple[bytes, int, int, bytes]

_MAX_READING_NS = 100_000
_JUMP_NS = 10**9
_READING_ATTEMPTS = (1, 2, 3)
_NO_EVENT_YET = (0, 0)
_PROCESS, _HLC = slice(PROCESS_DIGITS), slice(PROCESS_DIGITS, None)  # of an entry's digits
_hlc_of_entry = operator.itemgetter(_HLC)


def stamp_of(event: Event) -> Stamp:
    return Stamp.parse(f"{event[0].decode()};{event[3].decode()}")


class ProcessClock(Locked):
    """Stamps the events of one process. `monotonic` returns 0 where there is no such clock."""

    def __init__(
        self,
        physical: Callable[[], int] = time.time_ns,
        monotonic: Callable[[], int] = int,
        max_offset_ns: int = DEFAULT_MAX_OFFSET_NS,
    ) -> None:
        super().__init__()
        self.physical = physical
        self.on_jump: Callable[[], None] = lambda: None
        self._monotonic = monotonic
        self._max_offset_ns = max_offset_ns
        self._entries: dict[bytes, bytes] = {}  # whole entries by their process, all as digits
        self._horizon = bytes(HLC_DIGITS)
        self._vector = join_vector((), self._horizon)
        self._anchor_ns = -(2**64)  # wall minus monotonic time at the last event
        self._hlc: Hlc
        self._begin_incarnation()

    def tick(
        self, sent: Hlc = NOTHING, entries: Sequence[bytes] = (), horizon: bytes = b""
    ) -> Event:
        """A send or a local event. Only `receive` gives the arguments, which are its send's."""
        read_monotonic, physical = self._monotonic, self.physical
        with self._lock:
            for _ in _READING_ATTEMPTS:
                # A thread preempted between the two clocks would otherwise look like a step.
                monotonic = read_monotonic()
                wall = physical()
                if read_monotonic() - monotonic <= _MAX_READING_NS:
                    break
            else:
                monotonic = 0
            if monotonic:
                # Clones of a snapshot must not share an id. So it is drawn at the first event, and
                # again when the wall clock has jumped, as it does when a snapshot is resumed.
                if not -_JUMP_NS < wall - monotonic - self._anchor_ns < _JUMP_NS:
                    self._jumped(wall)
                self._anchor_ns = wall - monotonic
            if entries:
                self._merge(self._screened(entries, sent, wall), horizon)
            if wall > self._hlc[0] and wall > sent[0]:  # physical time leads, as it mostly does
                hlc = wall, 0
            else:
                wall = max(wall, 0)
                if self._hlc[0] - wall > self._max_offset_ns:
                    self._reincarnate()
                hlc = advance(self._hlc, wall, sent, self._max_offset_ns)
            self._hlc = hlc
            return self._name_format % hlc, wall, monotonic, self._vector

    def receive(self, name: bytes, vector: bytes) -> tuple[Event, bool]:
        """The receive of a send's name and vector, and whether the HLC adopted the send's time.

        Raises ValueError, and changes nothing, if either is malformed.
        """
        sender, sent = split_name(name)
        entries, horizon = split_vector(vector)
        event = self.tick(sent, (*entries, entry_digits(sender, sent)), horizon)
        return event, sent[0] - event[1] <= self._max_offset_ns

    def _screened(self, entries: Sequence[bytes], sent: Hlc, wall: int) -> Sequence[bytes]:
        """The last entry is the send's own, which as a rule is the latest."""
        limit_ns = wall + self._max_offset_ns
        if sent[0] <= limit_ns and max(entries, key=_hlc_of_entry) is entries[-1]:
            return entries
        limit = entry_digits(self._process, (min(max(limit_ns, 0), 2**63), LOGICAL_MASK))[_HLC]
        return [doubted(entry) if entry[_HLC] > limit else entry for entry in entries]

    def _merge(self, remote: Iterable[bytes], horizon: bytes) -> None:
        entries = self._entries
        for entry in remote:
            if entry > entries.get(entry[_PROCESS], b""):
                entries[entry[_PROCESS]] = entry
        entries.pop(self._process_digits, None)
        if len(entries) > CAPACITY:
            dropped = sorted(entries.values(), key=_hlc_of_entry)[:-CAPACITY]
            horizon = max(horizon, dropped[-1][_HLC])
            for entry in dropped:
                del entries[entry[_PROCESS]]
        if horizon > self._horizon:
            self._horizon = horizon
        self._vector = join_vector(entries.values(), self._horizon)

    def _begin_incarnation(self) -> None:
        self._process = os.urandom(PROCESS_BYTES)
        self._name_format = name_format(self._process)
        self._process_digits = entry_digits(self._process, _NO_EVENT_YET)[_PROCESS]
        self._hlc = _NO_EVENT_YET

    def _reincarnate(self) -> None:
        """Go on under a new id that knows all that the old one did."""
        process, hlc = self._process, self._hlc
        self._begin_incarnation()
        if hlc != _NO_EVENT_YET:
            self._merge([entry_digits(process, hlc)], self._horizon)

    def _jumped(self, wall: int) -> None:
        if self._hlc[0] - wall <= self._max_offset_ns:  # or `tick` is about to reincarnate
            self.take_new_id()
        self.on_jump()

    def take_new_id(self) -> None:
        """Go on as another process, since a copy of this one may be going on too."""
        with self._lock:
            hlc = self._hlc
            self._reincarnate()
            self._hlc = hlc

    def _forked(self) -> None:
        super()._forked()
        self.take_new_id()
