"""Encoded spans that wait for one destination, and the thread that delivers them.

Guarantee: `put` never waits for the network, and what waits never exceeds the limit: the oldest
spans are dropped first, and counted.
"""

import collections
import queue as queues
import random
import threading
from collections.abc import Callable

from causaltrace.clocks.locked import Locked
from causaltrace.tracing import exits, log, otlp
from causaltrace.tracing.bell import Bell
from causaltrace.tracing.destination import Destination, Undelivered
from causaltrace.tracing.exporter import Exporter
from causaltrace.tracing.settings import positive, setting

FLUSH_TIMEOUT_S = 3.0

_ENCODED_TOGETHER = 32
_MAX_BATCH_BYTES = 3 << 20
_OVERHEAD_BYTES = 100  # what Python spends on holding one span
_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _LONGEST_RETRY_AFTER_S = 0.25, 5.0, 60.0

Queued = tuple[otlp.Origin, bytes]


class Outbox(Locked):
    """`leave` makes the last flush of everything in this process that waits for the network."""

    def __init__(
        self, destination: Destination, physical: Callable[[], int], leave: Callable[[], None]
    ) -> None:
        super().__init__()
        self._destination = destination
        self._physical = physical
        self.leave = leave
        self._delay_s = setting(float, 1000.0, "OTEL_BSP_SCHEDULE_DELAY") / 1000
        self._batch_size = setting(positive, 512, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE")
        self._max_bytes = setting(positive, 64, "CAUSALTRACE_QUEUE_MB") << 20
        self._empty()

    def _empty(self) -> None:
        self._unencoded: collections.deque[tuple[Callable[..., Queued], tuple[object, ...]]]
        self._unencoded = collections.deque()
        self._queue: collections.deque[Queued] = collections.deque()
        self._held: list[Queued] = []  # taken from the queue, and not yet delivered
        self._bytes = 0
        self._dropped = 0
        self._started = False
        self._closed = False
        self._full = Bell()  # a batch is ready, or someone is flushing
        self._hurry = Bell()  # someone is flushing
        self._flushes: list[queues.SimpleQueue[bool]] = []

    def _forked(self) -> None:
        """The parent delivers what was waiting."""
        super()._forked()
        self._empty()

    def put(self, encode: Callable[..., Queued], *arguments: object) -> None:
        """Queue the span that `encode(*arguments)` will give."""
        self._unencoded.append((encode, arguments))
        if not self._started:
            self._start()
        # A few at a time are cheaper than one by one, since the code stays in the CPU's cache.
        # The export thread cannot be left to do it, as it may be stuck with a slow collector.
        if len(self._unencoded) >= _ENCODED_TOGETHER:
            self._encode()

    def _encode(self) -> None:
        with self._lock:
            queue, unencoded = self._queue, self._unencoded
            for _ in range(len(unencoded)):
                try:
                    encode, arguments = unencoded.popleft()
                    queue.append(queued := encode(*arguments))
                    self._bytes += len(queued[1]) + _OVERHEAD_BYTES
                except Exception as error:
                    log.fault(error)
                    self._dropped += 1
            while self._bytes > self._max_bytes:
                self._bytes -= len(queue.popleft()[1]) + _OVERHEAD_BYTES
                self._dropped += 1
            if len(queue) >= self._batch_size:
                self._full.ring()

    def flush(self, timeout_s: float = FLUSH_TIMEOUT_S) -> bool:
        """Wait until what is queued is delivered, an attempt fails or time is up."""
        if self._unencoded:
            self._start()  # if another thread is only about to
        if not self._started or self._closed:
            return not (self._unencoded or self._queue or self._held)
        delivered: queues.SimpleQueue[bool] = queues.SimpleQueue()
        dropped = self._dropped
        with self._lock:
            self._flushes.append(delivered)
        self._hurry.ring()
        self._full.ring()
        try:
            return delivered.get(timeout=timeout_s) and self._dropped == dropped
        except queues.Empty:
            return False

    def warn_of_loss(self) -> None:
        if left := len(self._unencoded) + len(self._queue) + len(self._held):
            log.warn("Exiting with %d spans not delivered to %s", left, self._destination)

    def close(self) -> None:
        self._closed = True
        self._hurry.ring()
        self._full.ring()

    def _start(self) -> None:
        with self._lock:
            if self._started:
                return
            # Made anew with the thread, in case gevent has replaced both kinds since the fork.
            self._full, self._hurry = Bell(), Bell()
            threading.Thread(target=self._run, name="causaltrace-export", daemon=True).start()
            self._started = True
        exits.before_leaving(self.leave)

    def _run(self) -> None:
        exporter = Exporter(self._destination, self._physical)
        jitter = random.Random()
        pause_s = _FIRST_PAUSE_S
        reported = 0
        while not self._closed:
            if not self._held and len(self._queue) < self._batch_size:
                self._full.wait(max(self._delay_s, 0.01))
            self._full.wait(0)
            self._hurry.wait(0)
            with self._lock:
                flushes, self._flushes = self._flushes, []
            retry_after_s = self._deliver(exporter.post)
            for delivered in flushes:
                delivered.put(retry_after_s is None)
            if self._dropped > reported:
                reported = self._dropped
                log.warn("%d spans for %s were dropped so far", reported, self._destination)
            if retry_after_s is None:
                pause_s = _FIRST_PAUSE_S
            else:
                wait_s = max(pause_s, min(retry_after_s, _LONGEST_RETRY_AFTER_S))
                self._hurry.wait(wait_s * jitter.uniform(1, 1.2))
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        exporter.close()

    def _deliver(self, post: Callable[[bytes], None]) -> float | None:
        """Post what is waiting now. If that must be tried again, after how many seconds."""
        self._encode()
        waiting = len(self._held) + len(self._queue)
        while waiting > 0 and (batch := self._held or self._take()):
            waiting -= len(batch)
            try:
                post(otlp.request(self._with_drop_count(batch)))
            except Undelivered as failure:
                if failure.retry_after_s is not None:
                    log.warn("Cannot reach %s (%s); spans wait", self._destination, failure)
                    return failure.retry_after_s
                log.warn("%s refused spans (%s)", self._destination, failure)
                self._drop(batch)
            except Exception as error:
                log.fault(error)
                self._drop(batch)
            self._held = []
        return None

    def _take(self) -> list[Queued]:
        with self._lock:
            batch, queue, size = self._held, self._queue, 0
            for _ in range(min(len(queue), self._batch_size)):
                batch.append(queued := queue.popleft())
                size += len(queued[1]) + _OVERHEAD_BYTES
                if size >= _MAX_BATCH_BYTES:
                    break
            self._bytes -= size
            return batch

    def _drop(self, batch: list[Queued]) -> None:
        with self._lock:
            self._dropped += len(batch)

    def _with_drop_count(self, batch: list[Queued]) -> list[Queued]:
        if not self._dropped:
            return batch
        origin, last = batch[-1]
        return [*batch[:-1], (origin, last + otlp.more({"causal.dropped": self._dropped}))]
