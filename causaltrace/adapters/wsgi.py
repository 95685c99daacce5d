"""The server side, for any WSGI app."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opentelemetry import context

from causaltrace.headers.fields import STAMP_NAMES
from causaltrace.tracing import log, server, tracer
from causaltrace.tracing.server import ServerHop, span_of_this_request

Environ = dict[str, Any]
App = Callable[[Environ, Any], Iterable[bytes]]

_PART = "WSGI requests"
_STAMP_NAMES = frozenset(name.decode() for name in STAMP_NAMES)


def serve(
    app: App, has_instrumentation: Callable[[], bool], environ: Environ, start_response: Any
) -> Iterable[bytes]:
    """Have `app` serve one request. `has_instrumentation` tells if it makes the span itself."""
    try:
        hop = _begin(environ, has_instrumentation) if log.is_on(_PART) else None
    except Exception as error:
        hop = None
        log.fault(error, _PART)
    if hop is None:
        return app(environ, start_response)

    def start_stamped(status: str, headers: Any, *rest: Any, **options: Any) -> Any:
        try:
            headers = [header for header in headers if header[0].lower() not in _STAMP_NAMES]
            headers += [(n.decode(), value.decode()) for n, value in hop.stamp(int(status[:3]))]
        except Exception as error:
            log.fault(error, _PART)
        return start_response(status, headers, *rest, **options)

    try:
        body = app(environ, start_stamped)
        # A server sends a list or a file in a better way, if it can tell what it has.
        if type(body) in (list, tuple, environ.get("wsgi.file_wrapper")):
            _finish(hop, None)
            return body
        return (_SizedBody if hasattr(body, "__len__") else _Body)(body, hop)
    except BaseException as error:
        _finish(hop, error)
        raise
    finally:
        hop.leave()


@functools.lru_cache(maxsize=256)
def _header_name(key: str) -> bytes:
    return key[5:].replace("_", "-").lower().encode("latin-1")


def _begin(environ: Environ, has_instrumentation: Callable[[], bool]) -> ServerHop | None:
    process = tracer.current()
    fields = {
        _header_name(key): value.encode("latin-1", "replace")
        for key, value in environ.items()
        if key[:5] == "HTTP_"
    }
    path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    request = (
        environ["REQUEST_METHOD"],
        environ.get("wsgi.url_scheme", "http"),
        fields.get(b"host", b""),
        path.encode("latin-1", "replace").decode("utf-8", "replace"),
        environ.get("QUERY_STRING", "").encode("latin-1", "replace"),
        environ.get("SERVER_PROTOCOL", "HTTP/1.1")[5:],
    )
    if not server.wanted(process, request, fields):
        return None
    peer, adopted = environ.get("REMOTE_ADDR"), span_of_this_request()
    later = has_instrumentation()
    return ServerHop(process, process.recorder(), request, fields, peer, adopted, later)


def _finish(hop: ServerHop, error: BaseException | None) -> None:
    try:
        if hop.wants_finish:
            if error is not None:
                hop.raised(error)
            hop.finish(None, None if error is None else type(error).__qualname__)
    except Exception as fault:
        log.fault(fault, _PART)


class _Body:
    """A response's parts. The app may still be at work while it gives them."""

    def __init__(self, body: Any, hop: ServerHop) -> None:
        self._body = body
        self._hop = hop
        self._inside = context.get_current()
        self._parts: Iterator[bytes] | None = None

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        hop = self._hop
        hop.enter(self._inside)
        try:
            if self._parts is None:
                self._parts = iter(self._body)
            return next(self._parts)
        except BaseException as error:
            _finish(hop, None if isinstance(error, StopIteration) else error)
            raise
        finally:
            hop.leave()

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            _finish(self._hop, None)

    def __getattr__(self, name: str) -> Any:
        """Middleware around Django reads the response through its body."""
        return getattr(self._body, name)


class _SizedBody(_Body):
    def __len__(self) -> int:
        return len(self._body)
