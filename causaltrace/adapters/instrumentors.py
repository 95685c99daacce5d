"""Switching on OpenTelemetry's own instrumentors, for the libraries that we have no adapter for."""

import functools
import importlib
import sys
from typing import Any

from opentelemetry import context, propagate
from opentelemetry.propagators.composite import CompositePropagator

from causaltrace.adapters import libraries
from causaltrace.adapters.propagator import CausalPropagator
from causaltrace.headers.stamps import HLC
from causaltrace.tracing import internals, log, patches, propagation
from causaltrace.tracing.settings import is_disabled


def switch_on() -> None:
    """Have each library instrumented when the app imports it, and its messages stamped."""
    if is_disabled():
        return
    with log.guard():
        _add_our_propagator()
    for library in libraries.INSTRUMENTED:
        patches.when_imported(library, functools.partial(_instrument, library))


def _add_our_propagator() -> None:
    if HLC.decode() not in (propagator := propagate.get_global_textmap()).fields:
        parts = [*internals.parts_of(propagator), CausalPropagator()]
        propagate.set_global_textmap(CompositePropagator(parts))
    propagation.make_global_conform()


def _instrument(library: str, _: object) -> None:
    entries = libraries.instrumentors(library)
    # If an instrumentor is what imports the library, the app is setting that up itself.
    if any(entry.module in sys.modules for entry in entries):
        return
    for entry in filter(libraries.fits, entries):
        with log.guard():
            instrumentor = entry.load()()
            if library == "sqlalchemy":  # first, since an instrumentor may fail half-way
                _silence_drivers()
            instrumentor.instrument(skip_dep_check=True)
            _yield_to_the_app(instrumentor)


def _yield_to_the_app(instrumentor: Any) -> None:
    """An instrumentor is a singleton that ignores a second call, and with it the app's options."""

    def instrument_again(**options: Any) -> Any:
        del instrumentor.instrument
        with log.guard():
            instrumentor.uninstrument()
        return instrumentor.instrument(**options)

    instrumentor.instrument = instrument_again


def _silence_drivers() -> None:
    """A query that has a span of SQLAlchemy's must not get another from the driver beneath."""

    def make(execute: patches.Function) -> patches.Function:
        def execute_silently(*arguments: Any, **options: Any) -> Any:
            if not internals.has_query_span([*arguments, *options.values()][-1]):
                return execute(*arguments, **options)
            token = context.attach(context.set_value(internals.SUPPRESS_ALL, True))
            try:
                return execute(*arguments, **options)
            finally:
                context.detach(token)

        return execute_silently

    def each_dialect(initialize: patches.Function) -> patches.Function:
        def initialize_silenced(self: Any, *arguments: Any, **options: Any) -> Any:
            with log.guard():  # on its own class, since a dialect may override these
                for name in ("do_execute", "do_executemany", "do_execute_no_params"):
                    patches.replace(type(self), name, make)
            return initialize(self, *arguments, **options)

        return initialize_silenced

    dialect = importlib.import_module("sqlalchemy.engine.default").DefaultDialect
    patches.replace(dialect, "initialize", each_dialect)
