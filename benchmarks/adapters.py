"""CPU that each adapter adds to a request or a call, beside its stock instrumentor.

Each set-up runs in a process of its own, and they take turns. A figure is the CPU time of all
threads up to a last flush, less that of the untraced set-up, so it includes export. Apps are called
with no server, and clients call a server in another process. Ours get a new stamp every time.
"""

import argparse
import asyncio
import gc
import importlib
import io
import itertools
import os
import socketserver
import time
import types
from collections.abc import Callable
from typing import Any

from benchmarks import traced_app

TURN = 32
WARM_UP = 256

_URLS: Any = types.ModuleType("urls")

Work = Callable[[list[Any]], None]  # does one request or call for each stamp


def _wsgi_requests(app: Any) -> Work:
    def work(stamps: list[Any]) -> None:
        for number, stamp in enumerate(stamps):
            environ = {
                "REQUEST_METHOD": "GET",
                "PATH_INFO": f"/orders/{number}",
                "SERVER_NAME": "orders",
                "SERVER_PORT": "8000",
                "SERVER_PROTOCOL": "HTTP/1.1",
                "REMOTE_ADDR": "10.0.0.7",
                "HTTP_HOST": "orders:8000",
                "HTTP_ACCEPT": "*/*",
                "HTTP_USER_AGENT": "python-requests",
                "HTTP_TRACEPARENT": f"00-{number + 1:032x}-{number + 1:016x}-01",
                "wsgi.url_scheme": "http",
                "wsgi.input": io.BytesIO(),
            }
            if stamp:
                environ["HTTP_CAUSAL_HLC"] = stamp[0][1].decode()
                environ["HTTP_CAUSAL_VECTOR"] = stamp[1][1].decode()
            body = app(environ, lambda *_: None)
            assert b"".join(body) == b"ok"
            body.close()

    return work


def _flask(_: str) -> Work:
    import flask

    app = flask.Flask("orders")
    app.add_url_rule("/orders/<order>", "order", lambda order: "ok")
    return _wsgi_requests(app)


def _django(_: str) -> Work:
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    _URLS.urlpatterns = [path("orders/<order>", lambda request, order: HttpResponse("ok"))]
    return _wsgi_requests(get_wsgi_application())


def _requests(url: str) -> Work:
    import requests

    session = requests.Session()
    session.trust_env = False

    def work(stamps: list[Any]) -> None:
        for _ in stamps:
            assert session.get(url).content == b"ok"

    return work


def _aiohttp(url: str) -> Work:
    import aiohttp

    async def connect() -> Any:
        return aiohttp.ClientSession()

    async def calls(count: int) -> None:
        for _ in range(count):
            async with session.get(url) as response:
                assert await response.read() == b"ok"

    loop = asyncio.new_event_loop()
    session = loop.run_until_complete(connect())
    return lambda stamps: loop.run_until_complete(calls(len(stamps)))


# How to make the work, and the package and class of the stock instrumentor.
LIBRARIES = {
    "Flask": (_flask, "flask", "FlaskInstrumentor"),
    "Django": (_django, "django", "DjangoInstrumentor"),
    "requests": (_requests, "requests", "RequestsInstrumentor"),
    "aiohttp": (_aiohttp, "aiohttp_client", "AioHttpClientInstrumentor"),
}


def _work(library: str, setup: str, url: str, stamps: list[Any], pipe: Any) -> None:
    import causaltrace

    os.environ["OTEL_BSP_SCHEDULE_DELAY"] = "600000"  # waiting for a turn must not shrink batches
    make, package, instrumentor = LIBRARIES[library]
    if library == "Django":
        from django.conf import settings

        settings.configure(ROOT_URLCONF=_URLS, ALLOWED_HOSTS=["*"])
    flush: Callable[[], bool] = lambda: True  # noqa: E731
    if setup == "stock":
        flush = traced_app.stock_provider().force_flush
        module = importlib.import_module(f"opentelemetry.instrumentation.{package}")
        getattr(module, instrumentor)().instrument()
    elif setup == "ours":
        importlib.import_module("causaltrace.adapters.setup").instrument_process()
        flush = causaltrace.flush
    work = make(url)
    work(stamps[:WARM_UP])
    gc.freeze()  # the prepared stamps are not the app's to pay for
    assert flush()
    start_ns = time.process_time_ns()
    for first in range(WARM_UP, len(stamps), TURN):
        pipe.send(None)
        pipe.recv()
        work(stamps[first : first + TURN])
    assert flush()
    pipe.send((time.process_time_ns() - start_ns) / (len(stamps) - WARM_UP) / 1000)
    os._exit(0)  # with its sessions open


class _Upstream(socketserver.BaseRequestHandler):
    """Answers with a stamp if it was sent one."""

    stamps: Any

    def handle(self) -> None:
        while request := self.request.recv(65536):
            stamp = next(self.stamps) if b"causal-hlc" in request else []
            head = b"".join(b"%b: %b\r\n" % header for header in stamp)
            self.request.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n%b\r\nok" % head)


def _serve_upstream(stamps: list[Any], pipe: Any) -> None:
    _Upstream.stamps = itertools.cycle(stamps)
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Upstream)
    pipe.send(server.server_address[1])
    server.serve_forever()


def measure(library: str, count: int) -> dict[str, float]:
    """Microseconds a request or call for each set-up."""
    stamps = traced_app.gossip(10, WARM_UP + count)
    with traced_app.sink() as received:
        url = f"http://127.0.0.1:{traced_app.start(_serve_upstream, stamps).recv()}/items/7"
        given = {"bare": [[]] * len(stamps), "stock": [[]] * len(stamps), "ours": stamps}
        pipes = {
            setup: traced_app.start(_work, library, setup, url, given[setup]) for setup in given
        }
        cost = traced_app.take_turns(pipes, count // TURN)
        assert received.value > 2 * 200 * count, "the spans were not exported"
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    count = 1024 if parser.parse_args().quick else 8192
    for library in LIBRARIES:
        cost = measure(library, count)
        ours, stock = cost["ours"] - cost["bare"], cost["stock"] - cost["bare"]
        print(
            f"| CPU added with {library} | {ours:.0f} µs | its stock instrumentor {stock:.0f} µs "
            f"| {ours / stock:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
