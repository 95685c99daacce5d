"""A client hop for the libraries whose headers are text: requests and aiohttp."""

from collections.abc import Iterable
from typing import Any

from causaltrace.headers.fields import STAMP_NAMES
from causaltrace.tracing import log, tracer
from causaltrace.tracing.client import Call, ClientHop

TextHeader = tuple[Any, Any]

_STAMP_NAMES = [name.decode() for name in STAMP_NAMES]


def _raw(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")


class TextExchange(ClientHop):
    """`prepare`, then `stamp` once there is a connection, then `read` or `failed`."""

    _address: object = None

    def prepare(self, call: Call, headers: Iterable[TextHeader]) -> list[TextHeader] | None:
        """The headers to send, or None if the call is not to be traced. The app's stay as given."""
        given = {(_raw(name), _raw(value)): (name, value) for name, value in headers}
        if (wanted := self.begin(tracer.current(), call, list(given))) is None:
            return None
        return [given.get(raw) or (raw[0].decode(), raw[1].decode()) for raw in wanted]

    def stamp(self, address: object) -> list[tuple[str, str]]:
        """`address` is the server's, or None if a proxy stands in between."""
        self._address = address
        return [(name.decode(), value.decode()) for name, value in self.send()]

    def read(self, status: int, headers: Any) -> list[str]:
        """Take in a response, and return the names of the headers that were meant for us."""
        stamp = [(name.encode(), _raw(headers[name])) for name in _STAMP_NAMES if name in headers]
        left = self.answered(status, stamp, self.address_is_inside, self._address)
        return [] if left else [name.decode() for name, _ in stamp]

    def failed(self, error: BaseException) -> None:
        with log.guard():
            self.unanswered(error)
