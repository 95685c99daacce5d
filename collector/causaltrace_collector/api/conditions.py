"""The parameters that choose spans. One that is not understood is refused, never ignored."""

from typing import Annotated, Any

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field

from causaltrace_collector.api.routing import FILE, source_of
from causaltrace_collector.api.state import Source
from causaltrace_collector.store import filters
from causaltrace_collector.store.protocol import Query

Duration = Annotated[int | None, Field(ge=0, le=2**53)]
Moment = Annotated[
    str | None,
    Field(pattern="^[1-8]?[0-9]{1,18}$", description="Nanoseconds since the epoch, as recorded."),
]
_ATTRIBUTE = "`key`, `key=value`, or with `!=`, `<`, `<=`, `>`, `>=`, `=~` or `!~`."


class Range(BaseModel):
    # So that a parameter that is not ours is still there, to be named.
    model_config = ConfigDict(extra="allow")

    file: Annotated[str | None, Field(description=FILE)] = None
    since_ns: Moment = None
    until_ns: Moment = None
    last_ns: Annotated[Duration, Field(description="Since so long ago, by the collector.")] = None

    def read(self, request: Request) -> tuple[Source, Query]:
        known = type(self).model_fields
        for name in request.query_params:
            if name not in known:
                listed = ", ".join(sorted(known))
                raise HTTPException(
                    400, f"{name[:80]!r} is no parameter here. These are: {listed}."
                )
            if name != "attribute" and len(request.query_params.getlist(name)) > 1:
                raise HTTPException(400, f"Give {name} only once.")
        source = source_of(request, self.file)
        query = Query(**self.conditions(source))
        for what, low, high in (
            ("The range begins after it ends", query.since_ns, query.until_ns),
            ("The least duration is above the most", query.min_duration_ns, query.max_duration_ns),
            ("The least span duration is above the most", query.min_span_ns, query.max_span_ns),
        ):
            if low is not None and high is not None and low > high:
                raise HTTPException(400, f"{what}.")
        return source, query

    def conditions(self, source: Source) -> dict[str, Any]:
        """The fields of a `Query`."""
        since_ns, until_ns = (text and int(text) for text in (self.since_ns, self.until_ns))
        if self.last_ns is not None:
            if since_ns is not None:
                raise HTTPException(400, "Give last_ns or since_ns, not both.")
            since_ns = source.store.now_ns() - self.last_ns
        return {"since_ns": since_ns, "until_ns": until_ns}


class OnSpans(Range):
    service: str | None = None
    operation: str | None = None
    host: str | None = None
    attribute: Annotated[
        list[Annotated[str, Field(max_length=4096)]],
        Field(default_factory=list, max_length=32, description=_ATTRIBUTE),
    ]
    error: bool = False
    min_span_duration_ns: Duration = None
    max_span_duration_ns: Duration = None

    def conditions(self, source: Source) -> dict[str, Any]:
        return super().conditions(source) | {
            "service": self.service,
            "operation": self.operation,
            "hosts": None if self.host is None else source.fleet().keys(self.host),
            "attributes": [filters.parse(text) for text in self.attribute],
            "error": self.error,
            "min_span_ns": self.min_span_duration_ns,
            "max_span_ns": self.max_span_duration_ns,
        }
