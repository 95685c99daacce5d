"""Posting to one destination over a kept HTTP connection."""

import base64
import encodings.idna  # noqa: F401 (imported now: a fork during a thread's import hangs the child)
import functools
import importlib.util
import ipaddress
import os
import selectors
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

import certifi

from causaltrace.tracing.destination import Destination, Undelivered

_RETRYABLE = frozenset({429, 502, 503, 504})
_MAX_ANSWER_BYTES = 65536
_BUNDLED_AUTHORITIES = certifi.where()


def _private_http_client() -> Any:
    """Load `http.client` afresh. Tracers and test recorders patch the shared one, and would see
    our requests as the app's."""
    spec = importlib.util.find_spec("http.client")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_http = _private_http_client()


class Unreachable(Undelivered):
    """No connection could be made, so nobody was asked."""


class Answer(NamedTuple):
    headers: Message
    body: bytes


def _within(host: str, networks: str) -> bool:
    for network in networks.split(","):
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
        except ValueError:
            continue
    return False


def _proxy_for(url: SplitResult) -> SplitResult | None:
    """The proxy that the environment names. Never for loopback, since a proxy's is not ours."""
    host, proxies = url.hostname or "", urllib.request.getproxies_environment()
    bypassed: Callable[..., bool] = vars(urllib.request)["proxy_bypass_environment"]
    if host == "localhost" or _within(host, "127.0.0.0/8,::1," + proxies.get("no", "")):
        return None
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or bypassed(url.netloc.rpartition("@")[2], proxies):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _credentials(url: SplitResult, header: str) -> dict[str, str]:
    if url.username is None:
        return {}
    pair = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return {header: f"Basic {base64.b64encode(pair.encode()).decode()}"}


class Connection:
    """Used by one thread. It connects on demand, and again once the other side has hung up."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._url = url = urlsplit(destination.url)
        self._headers = {"user-agent": "causaltrace"} | destination.headers
        self._headers |= _credentials(url, "authorization")
        self._target = quote(url.path or "/", "%/:@!$&'()*+,;=") + (url.query and f"?{url.query}")
        self._proxy = proxy = _proxy_for(url)
        if proxy and url.scheme == "http":
            self._target = f"http://{url.netloc.rpartition('@')[2]}{self._target}"
            self._headers |= _credentials(proxy, "proxy-authorization")
        self._client: Any = None

    def open(self) -> None:
        """Connect now, so that the next post takes one round trip. Raises Unreachable."""
        try:
            if self._client is None or self._client.sock is None or self._has_hung_up():
                self.close()
                self._client = self._new_client()
                self._client.connect()
        except (OSError, ValueError, _http.HTTPException) as error:
            self.close()
            raise Unreachable(type(error).__name__, 0) from None

    def post(self, body: bytes, headers: Mapping[str, str]) -> Answer:
        """Post on the connection that `open` made. Raises Undelivered unless it is accepted."""
        try:
            self._client.request("POST", self._target, body, {**headers, **self._headers})
            with self._client.getresponse() as response:
                content = self._content(response)
        except (OSError, ValueError, _http.HTTPException) as error:
            self.close()
            raise Undelivered(type(error).__name__, 0) from None  # its text may quote a credential
        status, wait = response.status, response.headers.get("retry-after", "")
        if status in _RETRYABLE:
            raise Undelivered(f"HTTP {status}", float(wait) if wait.isdecimal() else 0)
        if not 200 <= status < 300:
            raise Undelivered(f"HTTP {status}", None)
        return Answer(response.headers, content)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _content(self, response: Any) -> bytes:
        """The status is the answer, even if the body is cut short or has no end."""
        try:
            content: bytes = response.read(_MAX_ANSWER_BYTES)
            if response.isclosed():
                return content
        except (OSError, _http.HTTPException):
            pass
        self.close()
        return b""

    def _has_hung_up(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._client.sock, selectors.EVENT_READ)
            return bool(selector.select(0))

    def _new_client(self) -> Any:
        url, proxy, timeout_s = self._url, self._proxy, self._destination.timeout_s
        first = proxy or url
        address = first.hostname, first.port or (443 if first.scheme == "https" else 80)
        if "https" not in (url.scheme, first.scheme):
            return _http.HTTPConnection(*address, timeout=timeout_s)
        client = _http.HTTPSConnection(*address, timeout=timeout_s, context=self._tls)
        if proxy and url.scheme == "https":
            client.set_tunnel(
                url.hostname, url.port or 443, _credentials(proxy, "proxy-authorization")
            )
        return client

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        destination = self._destination
        authority = destination.authority_file or os.environ.get("REQUESTS_CA_BUNDLE")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not authority:
            context.load_default_certs()
        if authority and os.path.isdir(authority):
            context.load_verify_locations(capath=authority)
        else:
            context.load_verify_locations(authority or _BUNDLED_AUTHORITIES)
        if destination.certificate_file:
            context.load_cert_chain(destination.certificate_file, destination.key_file)
        return context
