"""The requests and responses of httpcore and httpx, as a client hop."""

from typing import Any

from causaltrace.headers.fields import STAMP_NAMES, Fields, take
from causaltrace.tracing import internals, tracer
from causaltrace.tracing.client import ClientHop

# In a request's extensions once a wrapper of ours has it: the exchange, if that is yet to stamp it.
HANDLED = "causaltrace"


def _copy(request: Any, to_stamp: "PoolExchange | None") -> Any:
    """The app's object is never changed."""
    copy = object.__new__(type(request))
    copy.__dict__ = {**request.__dict__, "extensions": {**request.extensions, HANDLED: to_stamp}}
    return copy


class Exchange(ClientHop):
    """One request and its outcome."""

    _sender: Any

    def prepare(self, sender: Any, request: Any) -> Any:
        """What to send in place of `request`, or None if that is not to be traced."""
        raise NotImplementedError

    def read(self, response: Any) -> None:
        raise NotImplementedError

    def _peer_is_inside(self, response: Any, _: Fields) -> bool:
        sender, stream = self._sender, response.extensions.get("network_stream")
        if (inside := getattr(stream, "_causaltrace_inside", None)) is not None:
            return bool(inside)
        if type(sender).__name__ in ("ASGITransport", "MockTransport"):
            return True
        if stream is None or (isinstance(self, PoolExchange) and internals.uses_proxy(sender)):
            return self.host_is_inside()
        try:
            address = stream.get_extra_info("server_addr")
        except OSError:
            return False
        stream._causaltrace_inside = inside = self.address_is_inside(address or "")
        return inside


class PoolExchange(Exchange):
    """An httpcore request. If it is recorded, it is stamped once a connection is ready for it."""

    def prepare(self, sender: Any, request: Any) -> Any:
        url = request.url
        call = request.method, url.scheme, url.host, url.port, url.target
        if (headers := self.begin(tracer.current(), call, request.headers)) is None:
            return None
        self._sender, request = sender, _copy(request, self if self.recording else None)
        request.headers = headers if self.recording else headers + self.send()
        return request

    def stamp(self, outgoing: Any) -> None:
        if outgoing.method == self.call[0]:  # not a proxy's CONNECT, which comes first
            headers = outgoing.headers
            if self._send and self.is_stamped:  # the last connection turned out not to be free
                headers = take(headers, STAMP_NAMES)[1]
            outgoing.headers = headers + self.send()

    def read(self, response: Any) -> None:
        stamp: Fields = {}
        if self.is_stamped:  # httpx and its cookie jar would decode and copy it for nobody
            stamp, response.headers = take(response.headers, STAMP_NAMES)
        self.answered(response.status, stamp, self._peer_is_inside, response)


class TransportExchange(Exchange):
    """An httpx request, for a transport of the app's own."""

    def prepare(self, sender: Any, request: Any) -> Any:
        url = request.url
        call = request.method.encode(), url.raw_scheme, url.raw_host, url.port, url.raw_path
        if (headers := self.begin(tracer.current(), call, request.headers.raw)) is None:
            return None
        self._sender, request = sender, _copy(request, None)
        request.headers = type(request.headers)(headers + self.send())
        return request

    def read(self, response: Any) -> None:
        # The response may be an object of the app's, so it keeps its stamp.
        stamp = take(response.headers.raw, STAMP_NAMES)[0] if self.is_stamped else {}
        self.answered(response.status_code, stamp, self._peer_is_inside, response)
