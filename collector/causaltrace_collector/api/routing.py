"""What all routes share: the spans they read, and how they answer."""

import asyncio
from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from causaltrace_collector.api.state import Collector, Source
from causaltrace_collector.ingest.intake import LONGEST_READ_S

FILE = "Read this dropped file instead."
# What is expected of the parameters that must match a pattern.
_EXPECTED = {
    "trace_id": "a trace id, which has up to 32 hex digits",
    "span_id": "a span id, which has up to 16 hex digits",
} | dict.fromkeys(("since_ns", "until_ns"), "a moment from 1970 to 2250, in nanoseconds")


class Problem(TypedDict):
    """Why a request was refused."""

    detail: str


class Json(Response):
    """Return this from a route, so that its `response_model` documents but never validates."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def explained(error: RequestValidationError) -> str:
    """Each parameter that was refused, and why, in words that a page can show."""
    causes = []
    for problem in error.errors():
        name, given = str(problem["loc"][1]), repr(problem.get("input"))[:80]
        if problem["type"] == "missing":
            causes.append(f"{name}: this is needed.")
        elif problem["type"] == "string_pattern_mismatch":
            causes.append(f"{name}: {given} is not {_EXPECTED.get(name, 'understood')}.")
        else:
            wanted = problem["msg"].partition(" should ")[2].partition(", unable")[0]
            causes.append(f"{name}: {given} will not do. It should {wanted or 'be otherwise'}.")
    return " ".join(causes)


def source_of(request: Request, file: str | None) -> Source:
    collector: Collector = request.app.state.collector
    source = collector.source if file is None else collector.dropped(file)
    if source is None:
        raise HTTPException(404, "That file is no longer in memory. Drop it again.")
    return source


async def _source(
    request: Request, file: Annotated[str | None, Query(description=FILE)] = None
) -> Source:
    return source_of(request, file)


# A route parameter: the collector's spans, or those of the file that `?file=` names.
Chosen = Annotated[Source, Depends(_source)]


async def read_body(request: Request, most_bytes: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than {most_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(LONGEST_READ_S) as silence:
            async for chunk in request.stream():
                silence.reschedule(asyncio.get_running_loop().time() + LONGEST_READ_S)
                body += chunk
                if len(body) > most_bytes:
                    raise too_large
    except TimeoutError:
        raise HTTPException(408, "The body stopped arriving.") from None
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return bytes(body)
