"""The entry point that `opentelemetry-instrument` loads."""

from typing import Any

from causaltrace.adapters.setup import instrument_process
from causaltrace.tracing import log, tracer


class CausalInstrumentor:
    """Only `instrument` is called, so this needs no base class from an optional package."""

    def instrument(self, **_: Any) -> None:
        instrument_process()
        with log.guard():
            tracer.set_up()  # `opentelemetry-instrument` has set its provider by now
