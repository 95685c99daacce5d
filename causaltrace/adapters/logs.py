"""Trace ids and HLCs on log records."""

import logging

from opentelemetry import trace

from causaltrace.clocks.encoding import sortable_name, split_name
from causaltrace.tracing import log, tracer

_PART = "log records"


class CausalLogFilter(logging.Filter):
    """Adds `hlc`, `trace_id` and `span_id` to each record. Attach it to a handler.

    `hlc` has a fixed width, so lines from many hosts that start with it sort causes first.
    """

    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        with log.guard(_PART):
            tracer.current()  # now, since making it may log

    def filter(self, record: logging.LogRecord) -> bool:
        if not hasattr(record, "hlc"):  # a record is one event, however many handlers see it
            record.hlc = record.trace_id = record.span_id = "-"
            if log.is_on(_PART):
                with log.guard(_PART):
                    ids = trace.get_current_span().get_span_context()
                    record.trace_id = trace.format_trace_id(ids.trace_id)
                    record.span_id = trace.format_span_id(ids.span_id)
                    record.hlc = sortable_name(*split_name(tracer.current().clock.tick()[0]))
        return bool(super().filter(record))
