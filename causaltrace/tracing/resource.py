"""What a process with no provider says of itself, on its spans and in its probes alike."""

import socket
from typing import Any

from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from causaltrace.tracing import machine, service
from causaltrace.tracing.run import Run


class OwnResource:
    def __init__(self, run: Run) -> None:
        self._run = run
        # Detection starts threads, which Python forbids by the time of the last flush.
        self._detected = Resource.create().attributes
        self._given = OTELResourceDetector().detect().attributes

    def attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {"host.name": socket.gethostname(), **self._detected}
        if not machine.HOST_ATTRIBUTES.isdisjoint(self._given):
            del attributes["host.name"]  # it could outrank the name that the user gave
        # Each forked worker is an instance of its own, unless the environment says otherwise.
        attributes |= {"service.instance.id": self._run.instance_id, **self._given}
        if str(attributes["service.name"]).startswith("unknown_service"):
            attributes["service.name"] = service.guess_name(self._run.app_module)
        return attributes | self._run.attributes


def texts_of(attributes: dict[str, Any]) -> dict[str, str]:
    """Those attributes that a probe can carry."""
    return {key: str(value) for key, value in attributes.items() if isinstance(value, str | int)}
