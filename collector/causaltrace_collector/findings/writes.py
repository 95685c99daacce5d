"""Which writes to one key last-write-wins would drop.

A write's finding names a rival whose time is no earlier than its own, and is the first of these:

- lost: the rival happened before it;
- inverted: the clocks' proven offsets show that the rival was made first;
- conflict: neither stamps nor clocks tell which was made first, and their times are within
  `CLOSE_NS`.

Each test takes a few binary searches a write, so a hot key costs about n log n.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from causaltrace_collector.findings.past import Event, Past, wall_of
from causaltrace_collector.findings.real_time import Difference, Reading, lead_ns
from causaltrace_collector.findings.shapes import WriteKind

CLOSE_NS = 10**9

PastOf = Callable[[Event, str], Past]
Position = TypeVar("Position", int, bytes)


class Write(NamedTuple):
    """Writes sort as the store would rank them, and then by stamp."""

    time_ns: int
    event: Event
    vector: str
    host: str
    wall_ns: int
    resolution_ns: int
    row: int


class Finding(NamedTuple):
    kind: WriteKind
    rival: Write


class _Winners(Generic[Position]):
    """Writes along some axis, and for any point on it the winner among those up to there."""

    def __init__(self, writes: Iterable[Write], position: Callable[[Write], Position]) -> None:
        self.writes: list[Write] = sorted(writes, key=position)
        self._positions: list[Position] = [position(write) for write in self.writes]
        self._winners = [None, *accumulate(self.writes, max)]

    def through(self, position: Position) -> Write | None:
        return self._winners[bisect_right(self._positions, position)]

    def before(self, position: Position) -> Write | None:
        return self._winners[bisect_left(self._positions, position)]


class Key:
    """The writes to one key."""

    def __init__(self, writes: Iterable[Write], difference: Difference) -> None:
        self.writes = sorted(writes)
        self._times = [write.time_ns for write in self.writes]
        self._by_hlc = _Winners(self.writes, _hlc)
        by_process = _grouped(self.writes, lambda write: write.event.process)
        self._by_process = {process: _Winners(own, _hlc) for process, own in by_process.items()}
        self._difference = difference
        self._inverted = _inversions(self.writes, difference)

    def judge(
        self, asked: Sequence[Write], past_of: PastOf = Past
    ) -> Iterator[tuple[Write, Finding | None]]:
        """The finding, or None, for each write that can be decided. `asked` must be sorted."""
        wanted = {write.row for write in asked}
        first = bisect_left(self.writes, asked[0])
        end = bisect_right(self._times, asked[-1].time_ns + CLOSE_NS)
        # Writes with later times, the nearest on top. One that was made after this write can go:
        # for any other write, either this one is in doubt too, or both were made after it.
        later: list[Write] = []
        for write in reversed(self.writes[first:end]):
            follows = None
            while later and (
                (follows := _past(later[-1], past_of).includes(write.event))
                or _clocks_order(write, later[-1], self._difference)
            ):
                later.pop()
            rival = later[-1] if later and later[-1].time_ns - write.time_ns <= CLOSE_NS else None
            later.append(write)
            if write.row not in wanted:
                continue
            past = _past(write, past_of)
            if (winner := self._winner_in(past)) and winner.time_ns >= write.time_ns:
                yield write, Finding("lost", winner)
            elif (hidden := self._hidden_from(past)) and hidden.time_ns >= write.time_ns:
                continue
            elif winner := self._inverted.get(write.row):
                yield write, Finding("inverted", winner)
            elif not rival:
                yield write, None
            elif follows is not None:
                yield write, Finding("conflict", rival)

    def stretch(self, write: Write) -> tuple[int, int]:
        """The HLC wall times between which lies every chain that bears on this write."""
        since, until = self._extents
        first = bisect_left(self._times, write.time_ns)
        last = bisect_right(self._times, write.time_ns + CLOSE_NS) - 1
        return wall_of(since[first]), wall_of(until[last])

    @cached_property
    def _extents(self) -> tuple[list[bytes], list[bytes]]:
        """The lowest HLC from each write on, and the furthest reach up to it."""
        since = list(accumulate(map(_hlc, reversed(self.writes)), min))[::-1]
        return since, list(accumulate((_past(write, Past).reach for write in self.writes), max))

    def _hidden_from(self, past: Past) -> Write | None:
        """The winner among the writes that may lie in this past though it does not say so."""
        doubted = [
            self._by_process[p].through(hlc)
            for p, hlc in past.doubts.items()
            if p in self._by_process
        ]
        return max(filter(None, [self._by_hlc.through(past.horizon), *doubted]), default=None)

    def _winner_in(self, past: Past) -> Write | None:
        by_process = self._by_process
        winners = [by_process[process].through(hlc) for process, hlc in past.latest(by_process)]
        winners.append(by_process[past.event.process].before(past.event.hlc))
        return max(filter(None, winners), default=None)


def _inversions(writes: list[Write], difference: Difference) -> dict[int, Write]:
    """For each write's row, a rival that was provably made before it.

    Asking about every pair of hosts would be slow. So each write is first placed, loosely, on one
    host's clock, and only the hosts with a rival that might be earlier there are asked about.
    """
    by_host = _grouped(writes, lambda write: write.host)
    hosts = {host: number for number, host in enumerate(by_host)}
    winners = [_Winners(own, lambda write: write.wall_ns) for own in by_host.values()]
    anchor = max(by_host, key=lambda host: len(by_host[host]))
    moments: list[tuple[float, bool, Write]] = []
    for write in writes:
        low, high = difference(write.host, anchor, write.wall_ns)
        moments.append((-math.inf if high is None else write.wall_ns - high, False, write))
        moments.append((math.inf if low is None else write.wall_ns - low, True, write))

    found = {}
    names = list(hosts)
    best_ns = np.full(len(hosts), np.iinfo(np.int64).min)
    for _, is_latest, write in sorted(moments):
        if not is_latest:
            best_ns[hosts[write.host]] = max(best_ns[hosts[write.host]], write.time_ns)
            continue
        for number in (best_ns >= write.time_ns).nonzero()[0].tolist():
            if rival := _made_before(write, names[number], winners[number], difference):
                found[write.row] = rival
                break
    return found


def _made_before(
    write: Write, host: str, winners: _Winners[int], difference: Difference
) -> Write | None:
    _, high = difference(write.host, host, write.wall_ns)
    if high is None:
        return None
    rival = winners.before(write.wall_ns - high - winners.writes[0].resolution_ns)
    if rival and rival.time_ns >= write.time_ns and _clocks_order(rival, write, difference):
        return rival
    return None


def _clocks_order(first: Write, second: Write, difference: Difference) -> bool:
    """Whether the clocks' proven offsets show that `first` was made before `second`."""
    one, other = (Reading(w.host, w.wall_ns, w.resolution_ns) for w in (first, second))
    return lead_ns(one, other, difference) > 0


def _hlc(write: Write) -> bytes:
    return write.event.hlc


def _past(write: Write, past_of: PastOf) -> Past:
    return past_of(write.event, write.vector)


Group = TypeVar("Group")


def _grouped(writes: list[Write], by: Callable[[Write], Group]) -> dict[Group, list[Write]]:
    groups = defaultdict(list)
    for write in writes:
        groups[by(write)].append(write)
    return groups
