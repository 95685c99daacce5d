"""What all routes share: the spans they read, and how they answer."""

import asyncio
from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from causaltrace_collector.api.state import Collector, Source
from causaltrace_collector.ingest.intake import LONGEST_READ_S


class Problem(TypedDict):
    """Why a request was refused."""

    detail: str


class Json(Response):
    """Return this from a route, so that its `response_model` documents but never validates."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


async def _source(
    request: Request,
    file: Annotated[str | None, Query(description="Read this dropped file instead.")] = None,
) -> Source:
    collector: Collector = request.app.state.collector
    source = collector.source if file is None else collector.dropped(file)
    if source is None:
        raise HTTPException(404, "That file is no longer in memory. Drop it again.")
    return source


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
