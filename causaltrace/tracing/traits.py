"""What a span says, split by whether other spans may say the same."""

import functools
from typing import Any

from opentelemetry.trace import Status, StatusCode

from causaltrace.tracing import otlp

_FAILED = otlp.status(Status(StatusCode.ERROR))


class Traits:
    """A name, outcome and attributes that many spans can share, and so are encoded once."""

    def __init__(self, name: str, attributes: dict[str, Any], failed: bool = False) -> None:
        self.name = name
        self.attributes = attributes
        self.failed = failed

    @functools.cached_property
    def encoded(self) -> bytes:
        status = _FAILED if self.failed else b""
        return otlp.name(self.name) + otlp.more(self.attributes) + status


Description = tuple[Traits, otlp.Texts]


def decoded(texts: otlp.Texts) -> dict[str, Any]:
    return {key: text.decode() for key, text in texts.items()}
