"""Load for a collector, made so cheaply that one core can send several times what it takes."""

import asyncio
import itertools
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

# A span's first two fields: its trace id, and the tag and length of its span id.
_TRACE_ID = re.compile(rb"\x0a\x10(.{16})\x12\x08", re.DOTALL)


def endless(bodies: Sequence[bytes]) -> Iterator[bytes]:
    """The protobuf bodies again and again, each round as new traces."""
    starts = [np.array([m.start(1) for m in _TRACE_ID.finditer(body)]) for body in bodies]
    for lap in itertools.count():
        for body, at in zip(bodies, starts, strict=True):
            copy = np.frombuffer(body, np.uint8).copy()
            for place in (0, 8):
                copy[at + place] ^= lap % 256
                copy[at + place + 1] ^= lap // 256
            yield copy.tobytes()


@dataclass
class Senders:
    """Posts exports over keep-alive connections, and counts the answers."""

    port: int
    headers: str = "content-type: application/x-protobuf"
    path: str = "/v1/traces"
    statuses: Counter[int] = field(default_factory=Counter)
    retry_after: set[str] = field(default_factory=set)
    waits_s: list[float] = field(default_factory=list)
    _idle: list = field(default_factory=list)

    async def post(self, body: bytes) -> None:
        began = time.monotonic()
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()[1].close()  # the collector closed it for being idle
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self.port)
        )
        head = f"POST {self.path} HTTP/1.1\r\nhost: localhost\r\n{self.headers}\r\n"
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
        headers = dict(line.lower().split(": ", 1) for line in lines)
        await reader.readexactly(int(headers["content-length"]))
        self._idle.append((reader, writer))
        self.statuses[int(first.split()[1])] += 1
        if "retry-after" in headers:
            self.retry_after.add(headers["retry-after"])
        self.waits_s.append(time.monotonic() - began)

    async def in_turn(self, bodies: Iterator[bytes], senders: int) -> None:
        """Each sender waits for its answer before it sends again."""

        async def sender() -> None:
            for body in bodies:
                await self.post(body)

        await asyncio.gather(*(sender() for _ in range(senders)))
        self._close()

    async def at_rate(self, bodies: Iterator[bytes], per_second: float) -> None:
        """On schedule, whatever the answers, as a fleet of independent senders does."""
        began = time.monotonic()
        async with asyncio.TaskGroup() as posts:
            for number, body in enumerate(bodies):
                await asyncio.sleep(began + number / per_second - time.monotonic())
                posts.create_task(self.post(body))
        self._close()

    def _close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()


def lasting(seconds: float, bodies: Iterator[bytes]) -> Iterator[bytes]:
    end = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < end, bodies)
