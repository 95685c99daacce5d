"""Zipkin v2 JSON. Each record becomes one span.

Zipkin lets several records have one id: the two halves of a shared span, a server half for each
retry, and fragments that add tags later. The table does not, so all but the record that began the
span get an id derived from their content, and the recorded id as their parent. A shared half and
a fragment are recognised by themselves, so their ids do not depend on what they arrive with.

A child that arrives with the server half on its own endpoint hangs from that half. One that comes
in another request hangs from the client half, which also began before it.
"""

import bisect
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from causaltrace_collector.formats import (
    bodies,
    conventions,
    hosts,
    limits,
    mapping,
    model,
    typed_json,
)
from causaltrace_collector.formats.batch import Batch
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.formats.model import Record

# A line of a log may have a `traceId` too, but hardly one of these beside it.
OWN_KEYS = {"id", "localEndpoint"}
_RECORDED_ID = "zipkin.id"
_CALLERS, _CALLED = ("CLIENT", "PRODUCER"), ("SERVER", "CONSUMER")


class _Endpoint(Record):
    service_name: str | None = None
    ipv4: str | None = None
    ipv6: str | None = None
    port: int | None = None

    def address(self) -> str | None:
        return self.ipv4 or self.ipv6


class _Annotation(Record):
    timestamp: int = 0
    value: str = ""
    endpoint: Any = None  # only in version 1


class Span(Record):
    trace_id: str = ""
    id: str = ""
    parent_id: str | None = None
    name: str | None = None
    kind: str | None = None
    timestamp: int | None = None
    duration: int | None = None
    shared: bool | None = None
    debug: bool | None = None
    local_endpoint: _Endpoint | None = None
    remote_endpoint: _Endpoint | None = None
    annotations: list[_Annotation] | None = None
    tags: dict[str, Any] | None = None
    binary_annotations: Any = None  # only in version 1


_NOWHERE = _Endpoint()
_Id = tuple[bytes, bytes]
_Place = tuple[str | None, str | None]


def _id(span: Span, span_id: str | None) -> _Id:
    return mapping.id_bytes(span.trace_id, 16), mapping.id_bytes(span_id, 8)


def _place(span: Span) -> _Place:
    endpoint = span.local_endpoint or _NOWHERE
    return endpoint.address(), endpoint.service_name


def _derived_id(span: Span) -> str:
    content = msgspec.json.encode(span, order="deterministic")
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _has_error(span: Span) -> bool:
    return (span.tags or {}).get("error", False) not in ("false", False)


def _claim(span: Span) -> tuple[object, ...]:
    """Among records with one id, the least keeps it."""
    return span.kind not in _CALLERS, span.duration is None, span.timestamp, _derived_id(span)


class _Family:
    """The records of one batch, by the id that they were recorded under."""

    def __init__(self, spans: Sequence[Span], complete: bool) -> None:
        self._keepers: dict[_Id, Span] = {}
        for span in spans:
            if span.timestamp and not span.shared:
                rival = self._keepers.setdefault(key := _id(span, span.id), span)
                if rival is not span and _claim(span) < _claim(rival):
                    self._keepers[key] = span
        others: dict[_Id, dict[str, Span]] = defaultdict(dict)
        for span in spans:
            if span.timestamp and not self._keeps(span):
                others[_id(span, span.id)][_derived_id(span)] = span
        # The start and id of each, in order, by endpoint.
        self._halves: dict[tuple[_Id, _Place], list[tuple[int, str]]] = defaultdict(list)
        for key, halves in others.items():
            if complete and len(halves) == 1 and key not in self._keepers:
                (self._keepers[key],) = halves.values()
                continue
            for start, own_id in sorted((half.timestamp or 0, id) for id, half in halves.items()):
                self._halves[key, _place(halves[own_id])].append((start, own_id))
        # The error that ended a call may come in a fragment.
        self._failures = {
            (_id(span, span.id), _place(span), bool(span.shared))
            for span in spans
            if not span.timestamp and _has_error(span)
        }

    def _keeps(self, span: Span) -> bool:
        return self._keepers.get(_id(span, span.id)) == span

    def _parent(self, span: Span, recorded: str | None) -> str | None:
        """The latest half of that id to have begun on the span's endpoint, else the id itself."""
        halves = self._halves.get((_id(span, recorded), _place(span)))
        if not halves:
            return recorded
        begun = bisect.bisect_right(halves, span.timestamp or 0, key=lambda half: half[0])
        return halves[max(begun - 1, 0)][1]

    def failed(self, span: Span) -> bool:
        half = _id(span, span.id), _place(span), bool(span.shared)
        return _has_error(span) or half in self._failures

    def ids(self, span: Span) -> tuple[str, str | None]:
        """The span's id and its parent's."""
        recorded = mapping.id_bytes(span.id, 8)
        if self._keeps(span) or len(recorded) != 8 or not any(recorded):
            return span.id, self._parent(span, span.parent_id)
        keeper = self._keepers.get(_id(span, span.id))
        if not span.timestamp:
            parent = span.id if keeper and not span.shared else self._parent(span, span.id)
        elif span.shared or (keeper and keeper.kind in _CALLERS and span.kind in _CALLED):
            parent = span.id
        else:
            # Nothing says that one caused the other, and a parent would be taken as proof of it.
            parent = span.parent_id
        return _derived_id(span), parent


def _group(span: Span, span_id: str, parent_id: str | None, failed: bool) -> model.Group:
    local, remote = span.local_endpoint or _NOWHERE, span.remote_endpoint or _NOWHERE
    tags = span.tags or {}
    resource = {"service.name": local.service_name, "host.ip": local.address()}
    resource |= {key: value for key, value in tags.items() if key in hosts.RESOURCE_KEYS}
    fields = {
        "peer.service": remote.service_name,
        "network.peer.address": remote.address(),
        "network.peer.port": remote.port,
        "network.local.address": local.ipv4 and local.ipv6,
        "network.local.port": local.port,
        "zipkin.debug": span.debug,
        conventions.UNFINISHED: bool(span.timestamp) and span.duration is None,
    }
    if span_id != span.id:
        fields |= {_RECORDED_ID: span.id, "zipkin.parent_id": span.parent_id}
    attributes = {key: value for key, value in fields.items() if value}
    attributes |= {key: value for key, value in tags.items() if key not in hosts.RESOURCE_KEYS}
    start_ns = (span.timestamp or 0) * 1000
    if not start_ns and span.duration:
        attributes["zipkin.duration_us"] = span.duration
    record = model.Span(
        trace_id=span.trace_id,
        span_id=span_id,
        parent_span_id=parent_id,
        name=span.name,
        kind=f"SPAN_KIND_{span.kind or 'INTERNAL'}",
        start_time_unix_nano=start_ns,
        end_time_unix_nano=start_ns and start_ns + (span.duration or 0) * 1000,
        attributes=model.attributes_of(attributes),
        status=model.status_of(tags, failed),
        events=[model.Event(note.timestamp * 1000, note.value) for note in span.annotations or ()],
    )
    present = {key: value for key, value in resource.items() if value is not None}
    return model.group(model.attributes_of(present), [record])


def groups(spans: Sequence[Span], complete: bool = False) -> Iterator[model.Group]:
    """If the records are `complete`, a server half with no other half keeps its id."""
    family = _Family(spans, complete)
    return (_group(span, *family.ids(span), family.failed(span)) for span in spans)


def spans(texts: Iterable[typed_json.Text], unusable: typed_json.Unusable) -> list[Span]:
    """Version 1 is refused: read as version 2, its spans would have no hosts and no kinds."""
    found = typed_json.each(texts, Span, unusable)
    for span in found:
        if span.binary_annotations is not None or any(n.endpoint for n in span.annotations or ()):
            raise BadInput("this is Zipkin v1, and only v2 is read; export it from /api/v2/traces")
    return found


def _parse(body: bytes, unusable: typed_json.Unusable) -> list[model.Group]:
    texts = typed_json.decode(body, list[msgspec.Raw])
    limits.check(len(texts), limits.REQUEST_PARTS, "spans in one request")
    return list(groups(spans(texts, unusable)))


_decoder = bodies.json_decoder(_parse)


def decode_many(
    requests: Sequence[bytes], host_attribute: str | None = None
) -> tuple[Batch, list[bodies.Outcome]]:
    """The bodies of POSTs to `/api/v2/spans`."""
    return bodies.many(_decoder, requests, host_attribute)
