"""One attempt to get a batch to its destination over OTLP/HTTP."""

import gzip
from collections.abc import Callable

from causaltrace.tracing.connection import Connection
from causaltrace.tracing.destination import Destination


class Exporter:
    """Posts batches. Each post is also a hop between this host's clock and the collector's."""

    def __init__(self, destination: Destination, physical: Callable[[], int]) -> None:
        self._connection = Connection(destination)
        self._compressed = destination.compressed
        self._physical = physical
        self._last_answer = ""

    def post(self, body: bytes) -> None:
        """Raises Undelivered."""
        headers = {"content-type": "application/x-protobuf"}
        if self._compressed:
            body = gzip.compress(body, compresslevel=1)
            headers["content-encoding"] = "gzip"
        last_answer, self._last_answer = self._last_answer, ""
        self._connection.open()
        headers["causal-export"] = f"{self._physical()}{last_answer}"
        answer = self._connection.post(body, headers)
        arrived_ns = self._physical()
        answered = answer.headers.get("causal-answered", "")
        if answered.isdecimal() and len(answered) <= 19:
            self._last_answer = f";{answered};{arrived_ns}"

    def close(self) -> None:
        self._connection.close()
