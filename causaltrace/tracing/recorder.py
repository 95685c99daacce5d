"""The two ways to record spans have this in common."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, Status, StatusCode

from causaltrace.tracing import otlp

SCOPE = "causaltrace"
SCHEMA_URL = "https://opentelemetry.io/schemas/1.44.0"

_FAILED = otlp.status(Status(StatusCode.ERROR))


class Traits:
    """A span's name, outcome and attributes, as far as other spans may have the same."""

    def __init__(self, name: str, attributes: dict[str, Any], failed: bool = False) -> None:
        self.name = name
        self.attributes = attributes
        self.failed = failed

    @functools.cached_property
    def encoded(self) -> bytes:
        status = _FAILED if self.failed else b""
        return otlp.name(self.name) + otlp.more(self.attributes) + status


# What is known of a span so far. A function, so that a recorder may call it later, or never.
Describe = Callable[[], tuple[Traits, otlp.Texts]]


def decoded(texts: otlp.Texts) -> dict[str, Any]:
    return {key: text.decode() for key, text in texts.items()}


class Recorder(Protocol):
    def start(
        self,
        kind: SpanKind,
        parent: Context,
        start_ns: int,
        describe: Describe,
        links: Sequence[Link] = (),
    ) -> Span: ...

    def end(self, span: Any, end_ns: int) -> None:
        """End a span that `start` gave."""

    def missing_from(self, span: Span) -> dict[str, str]:
        """What a span of the app's must say of this run, if its resource does not."""
