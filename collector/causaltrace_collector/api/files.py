"""A trace file dropped on the viewer. It is held in memory, and never reaches the store."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from typing_extensions import TypedDict

from causaltrace_collector import budget
from causaltrace_collector.analysis.report.notices import unusable
from causaltrace_collector.analysis.report.passed_over import passed_over
from causaltrace_collector.api import costs
from causaltrace_collector.api.rationing import in_turn
from causaltrace_collector.api.routing import Json, read_body
from causaltrace_collector.api.state import Collector, Source
from causaltrace_collector.formats.files import read_bytes
from causaltrace_collector.formats.limits import UPLOAD_BYTES
from causaltrace_collector.store.memory import MemoryStore

_BODY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class DroppedFile(TypedDict):
    id: str
    name: str
    spans: int
    traces: int


def router(collector: Collector) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["files"])
    one_at_a_time = asyncio.Lock()

    def load(data: bytes, name: str) -> DroppedFile:
        def weigh(spans: int, unpacked_bytes: int) -> None:
            with budget.passing():
                budget.charge(len(data) + costs.reading_file_bytes(spans, unpacked_bytes))

        batch = read_bytes(data, name, collector.host_attribute, weigh)
        budget.charge(size := costs.dropped_file_bytes(batch.spans))
        store = MemoryStore()
        store.append(batch.spans)
        notices = unusable(batch.unusable, batch.skipped) + passed_over(batch.passed_over)
        source = Source(store, collector.policy, files=[name], notices=lambda: notices)
        report = source.evaluation().report
        file_id = collector.keep_dropped(source, size)
        return DroppedFile(id=file_id, name=name, spans=report["spans"], traces=report["traces"])

    @routes.post(
        "/files", response_model=DroppedFile, openapi_extra={"requestBody": {"content": _BODY}}
    )
    async def drop(request: Request, name: Annotated[str, Query(max_length=255)] = "file") -> Json:
        """Read a file of any format that `analyze` reads. Pass its id to other routes as `file`."""
        async with one_at_a_time:
            # A body is held twice while it is joined. One of unknown size may be the largest.
            size = min(int(request.headers.get("content-length", UPLOAD_BYTES)), UPLOAD_BYTES)
            receive = partial(read_body, request, UPLOAD_BYTES)
            data = await in_turn(collector.budget, receive, 2 * size)
            return Json(
                await in_turn(collector.budget, partial(run_in_threadpool, load, data, name))
            )

    return routes
