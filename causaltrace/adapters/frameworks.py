"""What only a framework knows of a request: its route, and an exception that it turns into a 500.

Each hook tells the request that is being served, whichever middleware of ours began it.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from causaltrace.tracing import log, patches, tracer
from causaltrace.tracing.server import ServerHop, serving

_PART = "the hooks in Flask, Quart and Django"
_STOCK_DJANGO = "opentelemetry.instrumentation.django."


def serve_http() -> None:
    """Get ready for requests. Raises ValueError for a bad setting."""
    tracer.set_up()
    with log.guard():
        tracer.current().serves_http = True
    for name in ("flask", "quart"):
        patches.when_imported(name, _watch_pallets)
    patches.when_imported("django.core.handlers.base", _watch_django)


def _tell(say: Callable[[ServerHop], object]) -> None:
    if (hop := serving.get()) is not None and log.is_on(_PART):
        try:
            say(hop)
        except Exception as error:
            log.fault(error, _PART)


@functools.cache
def _watch_pallets(module: Any) -> None:
    """Flask, or Quart, which has the same signals."""

    def routed(*_: Any, **__: Any) -> None:
        _tell(lambda hop: hop.routed(getattr(module.request.url_rule, "rule", None)))

    def raised(*_: Any, exception: BaseException, **__: Any) -> None:
        _tell(lambda hop: hop.raised(exception))

    for signal, receiver in (
        (module.request_started, routed),
        (module.got_request_exception, raised),
    ):
        signal.connect(_as_async(receiver) if module.__name__ == "quart" else receiver, weak=False)


def _as_async(receiver: Callable[..., None]) -> Callable[..., Any]:
    """Quart would start a thread for a receiver that is not."""

    async def receive(*arguments: Any, **options: Any) -> None:
        receiver(*arguments, **options)

    return receive


def _watch_django(module: Any) -> None:
    def make(resolve: patches.Function) -> patches.Function:
        def resolve_request(*arguments: Any, **options: Any) -> Any:
            match = resolve(*arguments, **options)
            _tell(lambda hop: hop.routed("/" + match.route.removeprefix("^").removesuffix("$")))
            return match

        return resolve_request

    patches.replace(module.BaseHandler, "resolve_request", make)
    sys.modules["django.core.signals"].got_request_exception.connect(_django_raised)


def _django_raised(**_: Any) -> None:
    if (error := sys.exception()) is not None:
        _tell(lambda hop: hop.raised(error))


def is_django(app: object) -> bool:
    module = sys.modules.get("django.core.handlers.base")
    return module is not None and isinstance(app, module.BaseHandler)


def django_has_instrumentation() -> bool:
    """Whether OpenTelemetry's middleware makes Django's server spans.

    It ends them before the server sees the response, so it is made to tell us first.
    """
    listed = sys.modules["django.conf"].settings.MIDDLEWARE or ()
    if (path := next((each for each in listed if each.startswith(_STOCK_DJANGO)), None)) is None:
        return False

    def make(process_response: patches.Function) -> patches.Function:
        def answer_first(self: Any, request: Any, response: Any) -> Any:
            _tell(lambda hop: hop.answer(response.status_code))
            return process_response(self, request, response)

        return answer_first

    module, _, name = path.rpartition(".")
    patches.replace(getattr(sys.modules[module], name), "process_response", make)
    return True
