"""Traces as the JSON of Jaeger's query API, by way of OTLP's."""

from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from causaltrace_collector.formats import details, encode
from causaltrace_collector.formats.arrays import Vector
from causaltrace_collector.table import Kind

Json = dict[str, Any]

_TYPES = {
    "boolValue": "bool",
    "intValue": "int64",
    "doubleValue": "float64",
    "bytesValue": "binary",
}
_STATUSES = {1: "OK", 2: "ERROR"}
# Jaeger writes a larger integer as a string, since JavaScript would round it.
_SAFE_INTEGER = 2**53 - 1


def traces(spans: pa.Table, shift_ns: Vector | None, warnings: list[str | None]) -> dict[int, Json]:
    """By id. `shift_ns` and `warnings` have an element for each row."""
    ids = zip(
        *(spans[name].to_pylist() for name in ("trace_hi", "trace_lo", "span_id")), strict=True
    )
    failed = spans["error"].to_pylist()
    rows = {(hi << 64 | lo, span_id): row for row, (hi, lo, span_id) in enumerate(ids)}
    found: dict[int, Json] = {}
    numbers: dict[int, dict[bytes, str]] = {}
    for process, scope, span in _spans(msgspec.json.decode(encode.to_json(spans, shift_ns))):
        trace_id = int(span["traceId"], 16)
        row = rows[trace_id, int(span["spanId"], 16)]
        trace = found.setdefault(
            trace_id,
            {"traceID": _id(span["traceId"]), "spans": [], "processes": {}, "warnings": None},
        )
        known = numbers.setdefault(trace_id, {})
        process_id = known.setdefault(process, f"p{len(known) + 1}")
        if process_id not in trace["processes"]:
            own = {"serviceName": spans["service"][row].as_py(), "tags": msgspec.Raw(process)}
            trace["processes"][process_id] = own
        warning = warnings[row]
        described = _span(span, scope, failed[row])
        trace["spans"].append(
            described | {"processID": process_id, "warnings": warning and [warning]}
        )
    return found


def _spans(document: Json) -> Iterator[tuple[bytes, Json, Json]]:
    """Each span, after its process's tags as JSON and its scope."""
    for resource in document["resourceSpans"]:
        tags = [tag for tag in _tags(resource["resource"]) if tag["key"] != "service.name"]
        process = msgspec.json.encode(sorted(tags, key=lambda tag: tag["key"]))
        for scope in resource["scopeSpans"]:
            for span in scope["spans"]:
                yield process, scope.get("scope", {}), span


def _id(trace_id: str) -> str:
    return trace_id.removeprefix("0" * 16)


def _tag(key: str, value: object, kind: str = "string") -> Json:
    return {"key": key, "type": kind, "value": value}


def _tags(holder: Json) -> list[Json]:
    tags = []
    for pair in holder.get("attributes", ()):
        held = pair.get("value", {})
        value, kind = details.plain(held), _TYPES.get(next(iter(held), ""), "string")
        if isinstance(value, int) and abs(value) > _SAFE_INTEGER:
            value = str(value)
        elif kind == "string" and not isinstance(value, str):
            value = "" if value is None else msgspec.json.encode(value).decode()
        tags.append(_tag(pair.get("key", ""), value, kind))
    return tags


def _reference(kind: str, trace_id: str, span_id: str) -> Json:
    return {"refType": kind, "traceID": _id(trace_id), "spanID": span_id}


def _span(span: Json, scope: Json, failed: bool) -> Json:
    status, tags = span.get("status", {}), _tags(span)
    implied = [
        _tag(
            "span.kind", Kind(span["kind"]).name.lower() if span["kind"] > Kind.UNSPECIFIED else ""
        ),
        _tag("error", failed, "bool"),
        _tag("otel.status_code", _STATUSES.get(status.get("code", 0))),
        _tag("otel.status_description", status.get("message")),
        _tag("otel.scope.name", scope.get("name")),
        _tag("otel.scope.version", scope.get("version")),
        _tag("w3c.tracestate", span.get("traceState")),
    ]
    keys = {tag["key"] for tag in tags}
    parent = span.get("parentSpanId")
    references = [_reference("CHILD_OF", span["traceId"], parent)] if parent else []
    references += [
        _reference("FOLLOWS_FROM", link.get("traceId", ""), link.get("spanId", ""))
        for link in span.get("links", ())
    ]
    start_ns, end_ns = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
    return {
        "traceID": _id(span["traceId"]),
        "spanID": span["spanId"],
        "flags": 1,  # sampled, or it would not be here
        "operationName": span["name"],
        "references": references,
        "startTime": start_ns // 1000,
        "duration": max(end_ns - start_ns, 0) // 1000,
        "tags": tags + [tag for tag in implied if tag["value"] and tag["key"] not in keys],
        "logs": [
            {
                "timestamp": int(event.get("timeUnixNano", start_ns)) // 1000,
                "fields": [_tag("event", event.get("name", "")), *_tags(event)],
            }
            for event in span.get("events", ())
        ],
    }
