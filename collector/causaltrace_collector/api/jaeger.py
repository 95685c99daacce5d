"""Jaeger's query API, as its own page and Grafana's data source call it. Times are corrected."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from causaltrace_collector import budget
from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.api import costs
from causaltrace_collector.api.routing import Chosen, Json, explained
from causaltrace_collector.api.services import calls_in
from causaltrace_collector.api.state import Source
from causaltrace_collector.api.traces import TRACE_ID, TraceId
from causaltrace_collector.formats import go_durations, jaeger_answers
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.store import protocol
from causaltrace_collector.store.filters import Attribute

_DAY_MS = 86_400_000
# Jaeger's page allows this many.
_MOST_TRACES = 1_500
_NOT_FOUND = "trace not found"


class _InJaegersWords(APIRoute):
    """Its clients look for the cause of a refusal under `errors`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def refusing(request: Request) -> Response:
            try:
                return await handle(request)
            except HTTPException as error:
                status, cause = error.status_code, str(error.detail)
            except RequestValidationError as error:
                status, cause = 400, explained(error)
            except BadInput as error:
                status, cause = 400, str(error)
            return _answer(None, [{"code": status, "msg": cause}], status=status)

        return refusing


router = APIRouter(prefix="/jaeger/api", route_class=_InJaegersWords, include_in_schema=False)


def _answer(
    data: Sequence[object] | None, errors: Sequence[object] = (), total: int = 0, status: int = 200
) -> Json:
    content = {"data": data, "total": total, "limit": 0, "offset": 0, "errors": errors or None}
    return Json(content, status)


def _operations(source: Source, service: str) -> list[dict[str, str]]:
    names = source.store.facets()["services"].get(service, [])
    return [{"name": name, "spanKind": ""} for name in names]


@router.get("/services")
def services(source: Chosen) -> Json:
    names = list(source.store.facets()["services"])
    return _answer(names, total=len(names))


@router.get("/services/{service:path}/operations")
def operation_names(source: Chosen, service: Annotated[str, Path()]) -> Json:
    names = [operation["name"] for operation in _operations(source, service)]
    return _answer(names, total=len(names))


@router.get("/operations")
def operations(
    source: Chosen, service: str, kind: Annotated[str, Query(alias="spanKind")] = ""
) -> Json:
    if kind:
        raise BadInput("Operations are not listed by spanKind here.")
    return _answer(found := _operations(source, service), total=len(found))


@router.get("/traces/{trace_id}")
def trace(source: Chosen, trace_id: TraceId, raw: bool = False) -> Json:
    if not (found := _traces(source, [int(trace_id, 16)], raw)):
        raise HTTPException(404, _NOT_FOUND)
    return _answer(list(found.values()))


@router.get("/traces")
def search(
    request: Request,
    source: Chosen,
    ids: Annotated[list[Annotated[str, Query(pattern=TRACE_ID)]], Query(alias="traceID")] = [],  # noqa: B006
    raw: bool = False,
) -> Json:
    """Jaeger's page sends parameters of its own, and empty ones, so those are passed over."""
    asked = {name: value for name, value in request.query_params.items() if value}
    if ids:
        wanted = [int(trace_id, 16) for trace_id in ids[:_MOST_TRACES]]
    elif "service" in asked:
        query = protocol.Query(
            service=asked["service"],
            operation=asked.get("operation"),
            attributes=_tags(request),
            min_span_ns=_duration(asked, "minDuration"),
            max_span_ns=_duration(asked, "maxDuration"),
            since_ns=_number(asked, "start", 1000),
            until_ns=_number(asked, "end", 1000),
            limit=min(_number(asked, "limit") or 100, _MOST_TRACES),
        )
        if query.max_span_ns and query.max_span_ns < (query.min_span_ns or 0):
            raise BadInput("'maxDuration' should be greater than 'minDuration'")
        wanted = [int(row["trace_id"], 16) for row in source.store.search(query)["traces"]]
    else:
        raise BadInput("parameter 'service' is required")
    found = _traces(source, wanted, raw)
    missing = [{"msg": _NOT_FOUND, "traceID": one} for one in ids if int(one, 16) not in found]
    return _answer([found[trace_id] for trace_id in wanted if trace_id in found], missing)


@router.get("/dependencies")
def dependencies(request: Request, source: Chosen, service: str = "") -> Json:
    asked = {name: value for name, value in request.query_params.items() if value}
    until_ns = _number(asked, "endTs", 10**6) or source.store.now_ns()
    since_ns = max(until_ns - (_number(asked, "lookback", 10**6) or _DAY_MS * 10**6), 0)
    calls = calls_in(source, protocol.Query(since_ns=since_ns, until_ns=until_ns))["calls"]
    return _answer(
        [
            {"parent": call["caller"], "child": call["callee"], "callCount": call["count"]}
            for call in calls
            if call["traced"] and service in ("", call["caller"], call["callee"])
        ]
    )


def _traces(source: Source, trace_ids: Sequence[int], raw: bool) -> dict[int, dict[str, Any]]:
    if not len(spans := source.store.traces(trace_ids)):
        return {}
    budget.charge(costs.jaeger_bytes(spans))
    if raw:
        return jaeger_answers.traces(spans, None, [None] * len(spans))
    fleet = source.fleet(spans)
    shift_ns = shifts(spans, edges_of(spans), fleet)
    warnings = [
        f"causaltrace moved this span by {wording.signed(by_ns)}, to correct the clock of "
        f"{fleet.name(host)}"
        if by_ns
        else None
        for by_ns, host in zip(shift_ns.tolist(), spans["host"].to_pylist(), strict=True)
    ]
    return jaeger_answers.traces(spans, shift_ns, warnings)


def _number(asked: dict[str, str], name: str, unit: int = 1) -> int | None:
    if (text := asked.get(name)) is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise BadInput(f"unable to parse param '{name}': {text[:80]!r} is not a whole number")
    return min(int(text) * unit, 2**62)


def _duration(asked: dict[str, str], name: str) -> int | None:
    """As in Jaeger, zero sets no bound."""
    if (ns := go_durations.nanoseconds(text := asked.get(name, "0"))) is None or ns < 0:
        raise BadInput(f"unable to parse param '{name}': {text[:80]!r} is not like 1.2s or 100ms")
    return min(ns, 2**62) or None


def _tags(request: Request) -> list[Attribute]:
    tags = {}
    for text in request.query_params.getlist("tag"):
        key, colon, tags[key] = text.partition(":")
        if not colon:
            raise BadInput(f"malformed 'tag' parameter, expecting key:value, received: {text[:80]}")
    for text in filter(None, request.query_params.getlist("tags")):
        try:
            tags |= msgspec.json.decode(text, type=dict[str, str])
        except msgspec.DecodeError as error:
            raise BadInput(f"malformed 'tags' parameter: {error}") from None
    if len(tags) > 32 or any(len(key) > 1024 for key in tags):
        raise BadInput("at most 32 tags may be asked for, with keys of up to 1,024 characters")
    return [Attribute(key, "=", (value,)) for key, value in tags.items()]
