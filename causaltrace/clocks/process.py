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
_READING_RETRIES = 2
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
        self._anchor_ns = -(2**64)  # wall minus monotonic time when last checked
        self._hlc: Hlc
        self._begin_incarnation()

    def tick(
        self, sent: Hlc = NOTHING, entries: Sequence[bytes] = (), horizon: bytes = b""
    ) -> Event:
        """A send or a local event. Only `receive` gives the arguments, which are its send's."""
        read_monotonic, physical = self._monotonic, self.physical
        with self._lock:
            monotonic, wall = read_monotonic(), physical()
            # As a rule the two clocks are as far apart as before, which vouches for both readings.
            if abs(wall - monotonic - self._anchor_ns) > _MAX_READING_NS:
                monotonic, wall = self._checked(monotonic, wall)
            if entries:
                # The last entry is the send's own. As a rule it is sound, and none is later.
                sound = entries[-1][_HLC] if sent[0] - wall <= self._max_offset_ns else b""
                self._merge(entries, horizon, sound, wall)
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

    def _checked(self, monotonic: int, wall: int) -> tuple[int, int]:
        """These readings, or new ones if the thread was preempted between them: that would look
        like a step."""
        retries = _READING_RETRIES
        while self._monotonic() - monotonic > _MAX_READING_NS:
            if not retries:
                return 0, wall
            monotonic, wall, retries = self._monotonic(), self.physical(), retries - 1
        if monotonic:
            # Clones of a snapshot must not share an id. So it is drawn at the first event, and
            # again when the wall clock has jumped, as it does when a snapshot is resumed.
            if abs(wall - monotonic - self._anchor_ns) >= _JUMP_NS:
                self._jumped(wall)
            self._anchor_ns = wall - monotonic
        return monotonic, wall

    def _screened(self, entry: bytes, wall: int) -> bytes:
        limit_ns = min(max(wall + self._max_offset_ns, 0), 2**63)
        limit = entry_digits(self._process, (limit_ns, LOGICAL_MASK))
        return doubted(entry) if entry[_HLC] > limit[_HLC] else entry

    def _merge(self, remote: Iterable[bytes], horizon: bytes, sound: bytes, wall: int) -> None:
        """`sound` is the digits of an HLC up to which no entry is in doubt."""
        entries = self._entries
        for entry in remote:
            if entry > entries.get(process := entry[_PROCESS], b""):
                entries[process] = entry if entry[_HLC] <= sound else self._screened(entry, wall)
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
            last = entry_digits(process, hlc)
            self._merge([last], self._horizon, last[_HLC], hlc[0])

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
