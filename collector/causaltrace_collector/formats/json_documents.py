"""Tell the JSON formats apart, document by document, so that a file may mix them."""

import sys
from collections.abc import Callable

import msgspec

from causaltrace_collector.formats import (
    build,
    console,
    jaeger,
    limits,
    model,
    otlp_json,
    passed_over,
    records,
    typed_json,
    zipkin,
)
from causaltrace_collector.formats.batch import Batch
from causaltrace_collector.formats.typed_json import Text, WrongShape

_RECORDS_AT_ONCE = 10_000
# Zipkin's lists of traces, joined by `jq --slurp`; or the wrappers of Elasticsearch's answers.
_MOST_WRAPPERS = 5
# The keys of documents that say nothing: an empty request, and the actions of a bulk request.
_EMPTY = {*otlp_json.OWN_KEYS, "index", "create"}
# Is told what a document without spans seems to be.
Skip = Callable[[str], object]


class Documents:
    """Takes the documents of one run. Zipkin's records wait to the end for their other halves."""

    def __init__(self, options: build.Options, uploaded: bool) -> None:
        self._options = options
        self._batches: list[Batch] = []
        self._groups: list[model.Group] = []
        self._zipkin: list[zipkin.Span] = []
        self._unusable = typed_json.Unusable(limits.MALFORMED_PARTS if uploaded else sys.maxsize)
        self._flushed = 0

    def spans(self) -> int:
        """How many had been met at the last flush, usable or not."""
        return self._flushed + len(self._zipkin) + self._unusable.reasons.total()

    def flush(self) -> None:
        if self._groups:
            spans, reasons = records.to_table(self._groups, self._options)
            self._batches.append(Batch(spans, build.unusable(reasons)))
            self._groups, self._flushed = [], self._flushed + len(reasons)

    def take(self, text: Text, skip: Skip, wrappers: int = 0) -> None:
        match bytes(memoryview(text)[:1]):
            case b"[" if wrappers < _MOST_WRAPPERS:
                for element in typed_json.decode(text, list[msgspec.Raw]):
                    self.take(element, skip, wrappers + 1)
            case b"{" if wrappers < _MOST_WRAPPERS:
                self._object(text, skip, wrappers)
            case _ if wrappers:
                skip(passed_over.OTHER_JSON)
            case _:
                raise typed_json.Malformed("this is not JSON", 0)

    def _object(self, text: Text, skip: Skip, wrappers: int) -> None:
        try:
            if (groups := otlp_json.groups(text, self._unusable)) is not None:
                self._groups += groups
                return
        except WrongShape:
            # Any JSON may have a key such as `result`, which some envelope of OTLP has too.
            if typed_json.decode(text, dict[str, msgspec.Raw]).keys() & otlp_json.OWN_KEYS:
                raise
        fields = typed_json.decode(text, dict[str, msgspec.Raw])
        if "data" in fields and (traces := jaeger.answered(text)) is not None:
            self._jaeger(traces)
        elif "spans" in fields and ("processes" in fields or "traceID" in fields):
            self._jaeger([typed_json.decode(text, jaeger.Trace)])
        elif fields.keys() >= {"traceID", "spanID", "startTime"}:
            self._jaeger([jaeger.Trace([msgspec.Raw(text)])])
        elif "context" in fields and "start_time" in fields:
            spans = typed_json.each([text], console.Span, self._unusable)
            self._groups += map(console.group, spans)
        elif "traceId" in fields and "spanId" not in fields and fields.keys() & zipkin.OWN_KEYS:
            self._zipkin += zipkin.spans([text], self._unusable)
        elif wrapped := fields.get("_source") or fields.get("hits"):  # Elasticsearch
            self.take(wrapped, skip, wrappers + 1)
        elif fields.keys() - _EMPTY:
            skip(passed_over.other_json(fields))

    def _jaeger(self, traces: list[jaeger.Trace]) -> None:
        for trace in traces:
            self._groups += jaeger.groups(trace, self._unusable)

    def finish(self) -> list[Batch]:
        for group in zipkin.groups(self._zipkin, complete=True):
            self._groups.append(group)
            if len(self._groups) == _RECORDS_AT_ONCE:
                self.flush()
        self.flush()
        return [*self._batches, Batch(self._options.schema.empty_table(), self._unusable.reasons)]
