"""The OpenTelemetry propagator named `causal`, for other libraries' instrumentation.

OpenTelemetry loads this module while it is itself being imported, perhaps by us, so the rest of
the library is imported on first use.
"""

from opentelemetry import context as contexts
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import (
    CarrierT,
    Getter,
    Setter,
    TextMapPropagator,
    default_getter,
    default_setter,
)

from causaltrace.headers.stamps import HLC, VECTOR
from causaltrace.tracing import log

_PART = "the stamps of instrumented libraries"


class CausalPropagator(TextMapPropagator):
    """Each `inject` is a send, and each `extract` that finds a stamp is a receive."""

    def inject(
        self,
        carrier: CarrierT,
        context: Context | None = None,
        setter: Setter[CarrierT] = default_setter,
    ) -> None:
        try:
            from causaltrace.tracing import carriers

            if log.is_on(_PART):
                carriers.send(
                    carrier, setter, contexts.get_current() if context is None else context
                )
        except Exception as error:
            log.fault(error, _PART)

    def extract(
        self,
        carrier: CarrierT,
        context: Context | None = None,
        getter: Getter[CarrierT] = default_getter,
    ) -> Context:
        try:
            from causaltrace.tracing import carriers

            if log.is_on(_PART):
                carriers.receive(carrier, getter)
        except Exception as error:
            log.fault(error, _PART)
        return Context() if context is None else context

    @property
    def fields(self) -> set[str]:
        return {HLC.decode(), VECTOR.decode()}
