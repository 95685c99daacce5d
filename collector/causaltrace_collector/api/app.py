"""Puts the routes, the viewer and the gate together."""

import importlib.metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, RedirectResponse
from starlette.types import ASGIApp

from causaltrace_collector.alerts.settings import AlertSettings
from causaltrace_collector.analysis.offsets import Policy
from causaltrace_collector.api import (
    alerts,
    files,
    findings,
    jaeger,
    metrics,
    report,
    search,
    services,
    session,
    traces,
)
from causaltrace_collector.api.access import Access
from causaltrace_collector.api.cookies import Cookies
from causaltrace_collector.api.gate import Gate
from causaltrace_collector.api.rationing import Rationed
from causaltrace_collector.api.routing import Json, Problem, explained
from causaltrace_collector.api.state import Collector
from causaltrace_collector.findings.references import NotStored
from causaltrace_collector.formats.errors import BadInput, TooLarge
from causaltrace_collector.store.memory import MemoryStore
from causaltrace_collector.store.protocol import Unavailable

_STATIC = Path(__file__).parent / "static"
_PAGE = {f"/{path.name}": path for path in _STATIC.glob("*")} | {"/": _STATIC / "index.html"}
# Named here, since the system's own table is often wrong on Windows.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
# Where tools that know Jaeger link to a trace.
_TRACE_LINKS = ("/trace/", "/jaeger/trace/")


def create_app(collector: Collector, access: Access) -> ASGIApp:
    paths = frozenset({*_PAGE, "/healthz", session.PATH})

    def public(path: str) -> bool:
        return path in paths or path.startswith(_TRACE_LINKS)

    intake = None if collector.source.files else collector.intake
    cookies = Cookies(access, collector.store)
    return Gate(_api(collector, access, cookies), access, cookies, public, intake)


def schema() -> dict[str, Any]:
    """The OpenAPI schema, as served at /openapi.json."""
    collector, access = Collector(MemoryStore(), Policy(), AlertSettings()), Access()
    return _api(collector, access, Cookies(access, collector.store)).openapi()


def _api(collector: Collector, access: Access, cookies: Cookies) -> FastAPI:
    problem: dict[str, Any] = {"model": Problem}
    app = FastAPI(
        title="causaltrace",
        version=importlib.metadata.version("causaltrace"),
        # The interactive pages would load from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": problem | {"description": "Refused"}, 503: problem},
        exception_handlers={
            RequestValidationError: _invalid,
            BadInput: _unreadable,
            Unavailable: _unavailable,
        },
    )
    app.state.collector = collector
    app.add_middleware(Rationed, budget=collector.budget)
    for routes in (
        report.router,
        search.router,
        services.router,
        traces.router,
        jaeger.router,
        findings.router,
        session.router(access, cookies),
    ):
        app.include_router(routes)
    for module in (files, alerts, metrics):
        app.include_router(module.router(collector))
    app.add_api_route("/healthz", healthz, response_model=dict[str, str], tags=["health"])
    for path in _PAGE:
        app.router.add_route(path, _page, include_in_schema=False)
    for path in _TRACE_LINKS:
        app.router.add_route(path + "{text:path}", _to_trace, include_in_schema=False)
    return app


async def healthz() -> Json:
    """Answers while the process serves. It needs no token, and so tells nothing more."""
    return Json({"status": "ok"})


async def _page(request: Request) -> FileResponse:
    path = _PAGE[request.scope["path"]]
    return FileResponse(path, media_type=_MEDIA_TYPES.get(path.suffix))


async def _to_trace(request: Request) -> RedirectResponse:
    """The address is relative, so that it works behind a path prefix."""
    root = "../" * (request.scope["raw_path"].count(b"/") - 1)
    return RedirectResponse(f"{root}#/traces/{quote(request.path_params['text'], safe='')}")


async def _invalid(_: Request, error: RequestValidationError) -> Json:
    return Json(Problem(detail=explained(error)), 400)


async def _unreadable(_: Request, error: BadInput) -> Json:
    status = 413 if isinstance(error, TooLarge) else 404 if isinstance(error, NotStored) else 400
    return Json(Problem(detail=str(error)), status)


async def _unavailable(_: Request, error: Unavailable) -> Json:
    return Json(Problem(detail=str(error)), 503, {"retry-after": "1"})
