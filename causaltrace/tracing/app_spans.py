"""Recording the spans of an app that has no provider, and those of its instrumented libraries.

Until a provider is set, OpenTelemetry hands out proxy tracers, which discard spans. We give those
spans to our own recorder instead. No provider is installed, so one that the app sets later wins.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from opentelemetry import context as contexts
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from causaltrace.tracing import exceptions, internals, log, otlp, patches
from causaltrace.tracing.light_span import LightSpan
from causaltrace.tracing.traits import Description, Traits

_PART = "the app's own spans"


class AppSpan(LightSpan):
    """Like the SDK's spans, it tells its `name`, `kind` and `attributes`."""

    def __init__(self, process: Any, scope: otlp.Scope, name: str, kind: SpanKind) -> None:
        self.process = process
        self.recorder = process.recorder()
        self.scope = scope
        self.name = str(name)
        self.kind = kind

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.additions.attributes if self.additions else {}

    def describe(self) -> Description:
        return Traits(self.name, {}), {}

    def end(self, end_time: int | None = None) -> None:
        try:
            self.recorder.end(self, end_time or self.process.wall_ns())
        except Exception as error:
            log.fault(error, _PART)


class _Block:
    """What `start_as_current_span` returns: a context manager, or a decorator of either kind."""

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[Span]]) -> None:
        self._make = make

    def __enter__(self) -> Span:
        self._entered = self._make()
        return self._entered.__enter__()

    def __exit__(self, *outcome: Any) -> bool | None:
        return self._entered.__exit__(*outcome)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(*arguments: Any, **options: Any) -> Any:
            with self._make():
                return function(*arguments, **options)

        async def traced_async(*arguments: Any, **options: Any) -> Any:
            with self._make():
                return await function(*arguments, **options)

        is_async = inspect.iscoroutinefunction(function)
        return functools.wraps(function)(traced_async if is_async else traced)


def record(current: Callable[[], Any]) -> None:
    """From now on, record with the `Tracer` that `current` gives."""

    def starting(their_start: patches.Function) -> patches.Function:
        def start_span(self: Any, *arguments: Any, **options: Any) -> Any:
            if not internals.has_provider() and log.is_on(_PART):
                try:
                    if (process := current()).provided is None and not process.settings.disabled:
                        return _start(process, internals.scope_of(self), *arguments, **options)
                except Exception as error:
                    log.fault(error, _PART)
            return their_start(self, *arguments, **options)

        return start_span

    def noticing_provider(their_start: patches.Function) -> patches.Function:
        """A process may make no hop. By its first span, its provider has all its processors."""

        def start_span(*arguments: Any, **options: Any) -> Any:
            try:
                if internals.has_provider() and log.is_on(_PART):
                    current().recorder()
            except Exception as error:
                log.fault(error, _PART)
            return their_start(*arguments, **options)

        return start_span

    patches.replace(sdk.Tracer, "start_span", noticing_provider)
    patches.replace(trace.ProxyTracer, "start_span", starting)
    patches.replace(trace.ProxyTracer, "start_as_current_span", _starting_block)


def _starting_block(their_block: patches.Function) -> patches.Function:
    @contextlib.contextmanager
    def block(self: Any, *arguments: Any, **options: Any) -> Iterator[Span]:
        if internals.has_provider():
            with their_block(self, *arguments, **options) as span:
                yield span
        else:
            yield from _block(self, *arguments, **options)

    return lambda *arguments, **options: _Block(functools.partial(block, *arguments, **options))


def _start(
    process: Any,
    scope: otlp.Scope,
    name: str,
    context: Context | None = None,
    kind: SpanKind = SpanKind.INTERNAL,
    attributes: Mapping[str, Any] | None = None,
    links: Sequence[Link] | None = None,
    start_time: int | None = None,
    *_: Any,
    **__: Any,
) -> Span:
    span = AppSpan(process, scope, name, kind)
    parent = contexts.get_current() if context is None else context
    start_ns = start_time or process.wall_ns()
    made: Span = span.recorder.start(span, kind, start_ns, parent, links=links or ())
    if attributes and span.begun is not None:
        made.set_attributes(attributes)
    return made


def _block(
    tracer: trace.Tracer,
    name: str,
    context: Context | None = None,
    kind: SpanKind = SpanKind.INTERNAL,
    attributes: Mapping[str, Any] | None = None,
    links: Sequence[Link] | None = None,
    start_time: int | None = None,
    record_exception: bool = True,
    set_status_on_exception: bool = True,
    end_on_exit: bool = True,
    **_: Any,
) -> Iterator[Span]:
    span = tracer.start_span(name, context, kind, attributes, links, start_time)
    # Left to itself, `use_span` would record the message of an exception that escapes.
    with trace.use_span(span, end_on_exit, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except Exception as error:
            if isinstance(span, AppSpan) and span.is_recording():
                with log.guard():
                    with_message = span.process.settings.exception_messages
                    if record_exception:
                        span.add_event("exception", exceptions.described(error, with_message))
                    if set_status_on_exception:
                        span.set_status(StatusCode.ERROR, type(error).__qualname__)
            raise
