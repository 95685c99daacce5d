"""Causal tracing for Python services.

import causaltrace

app = causaltrace.instrument(app)
"""

import importlib
from typing import TYPE_CHECKING

from causaltrace.clocks.hybrid import HybridClock, Timestamp
from causaltrace.clocks.order import Order
from causaltrace.clocks.stamp import Stamp
from causaltrace.clocks.textbook import LamportClock, VectorClock

if TYPE_CHECKING:
    from causaltrace.adapters.asgi import CausalMiddleware
    from causaltrace.adapters.httpx import instrument_client
    from causaltrace.adapters.logs import CausalLogFilter
    from causaltrace.adapters.setup import instrument
    from causaltrace.tracing.marks import mark, mark_write, now, observe
    from causaltrace.tracing.messages import receive_messages, send_message
    from causaltrace.tracing.other_clocks import measure_clock
    from causaltrace.tracing.tracer import flush, set_physical_clock

__all__ = [
    "CausalLogFilter",
    "CausalMiddleware",
    "HybridClock",
    "LamportClock",
    "Order",
    "Stamp",
    "Timestamp",
    "VectorClock",
    "flush",
    "instrument",
    "instrument_client",
    "mark",
    "mark_write",
    "measure_clock",
    "now",
    "observe",
    "receive_messages",
    "send_message",
    "set_physical_clock",
]

# Imported on first use, so that the clocks alone do not load the OpenTelemetry SDK.
_MODULES = {
    "CausalLogFilter": "adapters.logs",
    "CausalMiddleware": "adapters.asgi",
    "flush": "tracing.tracer",
    "instrument": "adapters.setup",
    "instrument_client": "adapters.httpx",
    "mark": "tracing.marks",
    "mark_write": "tracing.marks",
    "measure_clock": "tracing.other_clocks",
    "now": "tracing.marks",
    "observe": "tracing.marks",
    "receive_messages": "tracing.messages",
    "send_message": "tracing.messages",
    "set_physical_clock": "tracing.tracer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
        globals()[name] = value = getattr(module, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
