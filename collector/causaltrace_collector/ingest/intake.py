"""The queue between the sockets and the store. It is bounded in bytes and in waiting time.

Requests wait here undecoded, so that turning one away costs almost nothing. One thread commits
all that are waiting together. Only `load`, `tally` and `probing` may be used off the event loop.
"""

import asyncio
import contextlib
import copy
import enum
import logging
import math
import random
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from causaltrace_collector.budget import Budget
from causaltrace_collector.formats.errors import BadInput, TooLarge
from causaltrace_collector.ingest.commit import Committed, commit
from causaltrace_collector.ingest.delivery import MAX_BODY_BYTES, Busy, Delivery, Outcome, too_large
from causaltrace_collector.ingest.probes.probing import Probing
from causaltrace_collector.ingest.tally import Tally
from causaltrace_collector.store.protocol import Store

log = logging.getLogger(__name__)

# No request is admitted while this much waits, and none is read on past the ceiling.
FULL_BYTES = 24 * 2**20
CEILING_BYTES = FULL_BYTES + MAX_BODY_BYTES
MAX_WAITING = 10_000
# Stock exporters give a batch 10 s in all, so a request must be answered well within that.
LONGEST_WAIT_S = 3.0
LONGEST_READ_S = 60.0
OVERLOADED = "the collector is receiving more than it can store"

# A commit has a fixed cost, so requests wait for company: until there are as many as there were
# when the last commit ended. Senders that wait for their answers so go on once all are back, and a
# lone one never waits. They wait no longer than this after the last commit.
LINGER_S = 0.05
# The sender of a full batch is likely to have the next one ready, and is held up less.
_FULL_BATCH_BYTES, _BRIEF_LINGER_S = 2**15, 0.005
_WORTH_A_COMMIT_BYTES = 2**20
_QUIET_S = 1.0
_STREAM_S, _STREAM_SPANS_PER_S = 3.0, 5_000


class Load(enum.Enum):
    IDLE = enum.auto()
    RECEIVING = enum.auto()
    # Thousands of spans a second, for a while and without a pause. No result stays current.
    STREAMING = enum.auto()
    # Requests are waiting now, and committing has lately taken much of the time.
    SATURATED = enum.auto()


class _Waiting(NamedTuple):
    delivery: Delivery
    since: float
    answer: asyncio.Future[Outcome]


def retry_after_s() -> int:
    """Short enough for all of a stock exporter's attempts; uneven, so that senders spread out."""
    return random.choice((1, 2))


class Intake:
    def __init__(
        self, store: Store, host_attribute: str | None, tally: Tally, budget: Budget
    ) -> None:
        self.tally = tally
        self.probing = Probing(store, host_attribute)
        self._store, self.budget = store, budget
        self._host_attribute = host_attribute
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0
        self._reading_bytes = 0
        self._committer = ThreadPoolExecutor(1, "commit")
        self._draining: asyncio.Task[None] | None = None
        self._committed_at = float("-inf")
        self._expected = 0
        self._full_batches = 0
        self._gathered = asyncio.Event()
        self._paused_at = 0.0
        self._busy_share = self._spans_per_s = 0.0

    def load(self) -> Load:
        if self._waiting and self._busy_share > 0.25:
            return Load.SATURATED
        if time.monotonic() - self._committed_at > _QUIET_S:
            return Load.RECEIVING if self._waiting else Load.IDLE
        lasting = self._committed_at - self._paused_at > _STREAM_S
        streaming = lasting and self._spans_per_s > _STREAM_SPANS_PER_S
        return Load.STREAMING if streaming else Load.RECEIVING

    def admit(self) -> None:
        """Raise `Busy` unless there is room for another request."""
        if self._waiting and (
            self._waiting_bytes + self._reading_bytes >= FULL_BYTES
            or len(self._waiting) >= MAX_WAITING
            or time.monotonic() - self._waiting[0].since > LONGEST_WAIT_S
        ):
            raise Busy(OVERLOADED)

    async def read(self, chunks: AsyncIterator[bytes], most_bytes: int = MAX_BODY_BYTES) -> bytes:
        """A body. Memory is claimed as bytes come, so that a stalled sender holds little."""
        parts, size = [], 0
        try:
            async with asyncio.timeout(LONGEST_READ_S):
                async for chunk in chunks:
                    parts.append(chunk)
                    size += len(chunk)
                    self._reading_bytes += len(chunk)
                    if size > most_bytes:
                        raise too_large(most_bytes)
                    if self._waiting_bytes + self._reading_bytes > CEILING_BYTES:
                        raise Busy(OVERLOADED)
        except TimeoutError:
            raise Busy("the request's body took too long to arrive") from None
        finally:
            self._reading_bytes -= size
        return b"".join(parts)

    async def submit(self, delivery: Delivery) -> Counter[str]:
        """Return the unusable spans once the rest are on disk, or raise `BadInput` or `Busy`."""
        delivery.arrived_ns = time.time_ns()
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(delivery, time.monotonic(), answer))
        self._waiting_bytes += len(delivery.body)
        self._full_batches += (full := len(delivery.body) >= _FULL_BATCH_BYTES)
        if full or self._enough():
            self._gathered.set()
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        outcome: Outcome = await answer
        if isinstance(outcome, Exception):
            # The original would form a cycle with this frame, and keep the body in memory.
            raise copy.copy(outcome)
        return outcome

    def count(self, refusal: BadInput | Busy) -> None:
        reasons = {Busy: "busy", TooLarge: "too_large"}
        self.tally.refused(reasons.get(type(refusal), "bad_input"), str(refusal))

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._committer.shutdown()

    async def _drain(self) -> None:
        while self._waiting:
            await self._linger()
            group = [waiting.delivery for waiting in self._waiting]
            began = time.monotonic()
            done = await asyncio.get_running_loop().run_in_executor(
                self._committer, self._commit, group
            )
            self._note_commit(began, done.spans)
            self._expected = len(self._waiting)
            for outcome in done.outcomes:
                delivery, _, answer = self._waiting.popleft()
                self._waiting_bytes -= len(delivery.body)
                self._full_batches -= len(delivery.body) >= _FULL_BATCH_BYTES
                if not answer.cancelled():
                    answer.set_result(outcome)

    def _enough(self) -> bool:
        return len(self._waiting) >= self._expected or self._waiting_bytes >= _WORTH_A_COMMIT_BYTES

    async def _linger(self) -> None:
        while not self._enough():
            longest_s = _BRIEF_LINGER_S if self._full_batches else LINGER_S
            if (left_s := self._committed_at + longest_s - time.monotonic()) <= 0:
                return
            self._gathered.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left_s):
                    await self._gathered.wait()

    def _commit(self, group: list[Delivery]) -> Committed:
        try:
            with self.budget.account():
                done = commit(group, self._store, self._host_attribute, self.probing)
        except Exception:
            # If one request trips a fault of ours, it must not take the others down with it.
            if len(group) > 1:
                return self._commit(group[: len(group) // 2])
            log.exception("Could not store a request")
            return Committed([Busy("the collector failed; its log says why")])
        self.tally.stored(done.requests, done.spans, done.unusable)
        return done

    def _note_commit(self, began: float, spans: int) -> None:
        """Keep the rate of the last two seconds or so, and their share that went into commits."""
        now = time.monotonic()
        if began - self._committed_at > _QUIET_S:
            self._paused_at = began
        kept = 0.5 ** (now - self._committed_at)
        self._busy_share = self._busy_share * kept + 1 - 0.5 ** (now - began)
        self._spans_per_s = self._spans_per_s * kept + spans * math.log(2)
        self._committed_at = now
