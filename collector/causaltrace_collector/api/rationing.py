"""Gives each request an account on the memory budget, and lets it wait its turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from causaltrace_collector.api.routing import Json, Problem
from causaltrace_collector.budget import Budget, NeverFits, NoRoom

T = TypeVar("T")

LONGEST_WAIT_S = 45.0
_RETRY_S = 0.1
# An answer holds its memory until it has been sent, so a reader that stalls is cut off.
_PIECE_BYTES = 2**20
LONGEST_STALL_S = 30.0


async def in_turn(budget: Budget, work: Callable[[], Awaitable[T]], at_least: int = 0) -> T:
    """Do the work on an account. Whenever it finds no room, wait for that much and start again."""
    deadline = time.monotonic() + LONGEST_WAIT_S
    while True:
        try:
            with budget.account(at_least):
                return await work()
        except NoRoom as shortage:
            if time.monotonic() > deadline:
                raise
            at_least = shortage.size
        await asyncio.sleep(_RETRY_S)


class Rationed:
    """ASGI middleware. Only a GET can be started again, so others open their own accounts."""

    def __init__(self, app: ASGIApp, budget: Budget) -> None:
        self._app, self._budget = app, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def in_pieces(message: Message) -> None:
            body = message.get("body", b"")
            if len(body) <= _PIECE_BYTES:
                return await send(message)
            try:
                for start in range(0, len(body), _PIECE_BYTES):
                    end = start + _PIECE_BYTES
                    more = end < len(body) or message.get("more_body", False)
                    async with asyncio.timeout(LONGEST_STALL_S):
                        await send({**message, "body": body[start:end], "more_body": more})
            except TimeoutError:
                return None  # the server closes a connection whose answer is unfinished

        try:
            if scope.get("method") == "GET":
                await in_turn(self._budget, lambda: self._app(dict(scope), receive, in_pieces))
            else:
                await self._app(scope, receive, send)
        except NoRoom as refusal:
            await Json(_problem(refusal), 503, {"retry-after": "1"})(scope, receive, send)
        except NeverFits as refusal:
            await Json(_problem(refusal), 413)(scope, receive, send)


def _problem(refusal: Exception) -> Problem:
    text = str(refusal)
    return Problem(detail=f"{text[0].upper()}{text[1:]}.")
