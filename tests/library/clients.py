"""One synchronous face for every HTTP client that has an adapter."""

import asyncio
import inspect
from types import SimpleNamespace

import aiohttp
import httpx
import httpx2
import requests

from tests.library.peers import stock_instrumentor


class Client:
    """`steps` set tracing up, once the real client has been made."""

    def __init__(self):
        self.steps, self.loop = [], asyncio.new_event_loop()

    def open(self, **options):
        self.real = self.wait(self.make(**options))
        for step in self.steps:
            step(self)
        return self

    def wait(self, result):
        return self.loop.run_until_complete(result) if inspect.iscoroutine(result) else result

    def close(self):
        self.wait(self.real.aclose() if hasattr(self.real, "aclose") else self.real.close())
        self.loop.close()


class Httpx(Client):
    def __init__(self, module, is_async):
        super().__init__()
        self.module, self.is_async = module, is_async
        self.stock = stock_instrumentor("httpx", f"{module.__name__.upper()}ClientInstrumentor")
        self.timed_out, self.refused = module.ReadTimeout, module.ConnectError
        self.failed = module.TransportError

    def make(self, **options):
        kind = self.module.AsyncClient if self.is_async else self.module.Client
        return kind(verify=False, follow_redirects=True, **options)

    def get(self, url, timeout=30, **options):
        timeout = self.module.Timeout(30, read=timeout)
        return self.wait(self.real.get(url, timeout=timeout, **options))


class Requests(Client):
    stock = stock_instrumentor("requests", "RequestsInstrumentor")
    timed_out, refused = requests.ReadTimeout, requests.ConnectionError
    failed = requests.RequestException

    def make(self, proxy=None):
        session = requests.Session()
        session.proxies = {"all": proxy} if proxy else {}
        return session

    def get(self, url, timeout=30, **options):
        return self.real.get(url, timeout=(30, timeout), **options)


class Aiohttp(Client):
    stock = stock_instrumentor("aiohttp_client", "AioHttpClientInstrumentor")
    timed_out, refused = aiohttp.SocketTimeoutError, aiohttp.ClientConnectorError
    failed = (aiohttp.ClientError, TimeoutError)

    def open(self, **options):
        for step in self.steps:  # the stock instrumentor sees only the sessions that come later
            step(self)
        self.real = self.wait(self.make(**options))
        return self

    async def make(self, **options):
        return aiohttp.ClientSession(trust_env=True, **options)

    def get(self, url, timeout=30, **options):
        async def get():
            patience = aiohttp.ClientTimeout(total=timeout + 2, sock_read=timeout)
            async with self.real.get(url, timeout=patience, **options) as response:
                assert len(response.raw_headers) == len(response.headers)
                return SimpleNamespace(status_code=response.status, headers=response.headers)

        return self.wait(get())


HTTPX = {
    f"{module.__name__} {'async' if is_async else 'sync'}": (Httpx, module, is_async)
    for module in (httpx, httpx2)
    for is_async in (False, True)
}
KINDS = HTTPX | {"requests": (Requests,), "aiohttp": (Aiohttp,)}
