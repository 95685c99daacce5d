"""The requests and responses of httpcore and httpx, as a client hop."""

from collections.abc import Callable
from typing import Any

from causaltrace.headers.fields import Fields
from causaltrace.tracing import internals, log, tracer
from causaltrace.tracing.client import ClientHop

PART = "calls through httpx"
HANDLED = "causaltrace"  # in a request's extensions once a wrapper of ours has it


def _copy(request: Any) -> Any:
    """The app's object is never changed."""
    copy = object.__new__(type(request))
    copy.__dict__ = {**request.__dict__, "extensions": {**request.extensions, HANDLED: True}}
    return copy


class Exchange(ClientHop):
    """One request and its outcome."""

    _sender: Any

    def prepare(self, sender: Any, request: Any, is_async: bool) -> Any:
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

    def prepare(self, sender: Any, request: Any, is_async: bool) -> Any:
        url = request.url
        call = request.method, url.scheme, url.host, url.port, url.target
        if (headers := self.begin(tracer.current(), call, request.headers)) is None:
            return None
        self._sender, request = sender, _copy(request)
        if self.recording:
            self._apps_trace: Callable[..., Any] | None = request.extensions.get("trace")
            request.extensions["trace"] = self._trace_async if is_async else self._trace
        else:
            headers += self.send()
        request.headers = headers
        return request

    def _stamp(self, outgoing: Any) -> None:
        if outgoing.method == self.call[0]:  # not a proxy's CONNECT, which comes first
            outgoing.extensions["trace"] = self._apps_trace
            try:
                outgoing.headers = outgoing.headers + self.send()
            except Exception as error:
                log.fault(error, PART)

    def _trace(self, step: str, details: dict[str, Any]) -> Any:
        result = self._apps_trace(step, details) if self._apps_trace else None
        if step.endswith("send_request_headers.started"):
            self._stamp(details["request"])
        return result

    async def _trace_async(self, step: str, details: dict[str, Any]) -> None:
        if self._apps_trace:
            await self._apps_trace(step, details)
        if step.endswith("send_request_headers.started"):
            self._stamp(details["request"])

    def read(self, response: Any) -> None:
        # Without the stamp, which httpx and its cookie jar would decode and copy for nobody.
        status, headers = response.status, response.headers
        response.headers = self.answered(status, headers, self._peer_is_inside, response)


class TransportExchange(Exchange):
    """An httpx request, for a transport of the app's own."""

    def prepare(self, sender: Any, request: Any, is_async: bool) -> Any:
        url = request.url
        call = request.method.encode(), url.raw_scheme, url.raw_host, url.port, url.raw_path
        if (headers := self.begin(tracer.current(), call, request.headers.raw)) is None:
            return None
        self._sender, request = sender, _copy(request)
        request.headers = type(request.headers)(headers + self.send())
        return request

    def read(self, response: Any) -> None:
        # The response may be an object of the app's, so it keeps its stamp.
        self.answered(response.status_code, response.headers.raw, self._peer_is_inside, response)
