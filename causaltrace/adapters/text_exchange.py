"""A client hop for the libraries whose headers are text: requests and aiohttp."""

from collections.abc import Mapping
from typing import Any

from causaltrace.headers.fields import Fields
from causaltrace.headers.stamps import Header
from causaltrace.tracing import log, tracer
from causaltrace.tracing.client import Call, ClientHop

# Headers that neither carry a context nor sign one. Most requests have no others.
_PLAIN = frozenset(
    {"Accept", "Accept-Encoding", "Connection", "Content-Length", "Content-Type", "Host"}
    | {"User-Agent"}
)


def _raw(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")


class TextExchange(ClientHop):
    """`prepare`, then `stamp` once there is a connection, then `read` or `failed`."""

    _address: object = None

    def prepare(self, call: Call, headers: Mapping[Any, Any]) -> list[Any] | None:
        """The names of the app's headers to leave out. None if the call is not to be traced."""
        given = {(_raw(name), _raw(headers[name])): name for name in headers if name not in _PLAIN}
        if (wanted := self.begin(tracer.current(), call, list(given))) is None:
            return None
        if not given:
            self._added = wanted
            return []
        self._added = [header for header in wanted if header not in given]
        return [name for header, name in given.items() if header not in wanted]

    def stamp(self, address: object) -> list[Header]:
        """The headers to add. `address` is the server's, or None if a proxy stands in between."""
        self._address = address
        return self._added + self.send()

    def read(self, status: int, stamp: Fields) -> None:
        self.answered(status, stamp, self.address_is_inside, self._address)

    def failed(self, error: BaseException, part: str) -> None:
        with log.guard(part):
            self.unanswered(error)
