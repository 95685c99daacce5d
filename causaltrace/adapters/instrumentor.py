"""The entry point that `opentelemetry-instrument` loads."""

from typing import Any

from causaltrace.adapters.setup import instrument_process
from causaltrace.tracing import tracer


class CausalInstrumentor:
    """Only `instrument` is called, so this needs no base class from an optional package."""

    def instrument(self, **_: Any) -> None:
        instrument_process()
        tracer.current().recorder()  # `opentelemetry-instrument` has set its provider by now
