"""One attempt to get a batch to its destination over OTLP/HTTP."""

import functools
import gzip
import ipaddress
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests

from causaltrace.tracing.destination import Destination, Undelivered

_RETRYABLE = frozenset({429, 502, 503, 504})
_MAX_ANSWER_BYTES = 65536


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Connection:
    """Posts batches. Each post is also a hop between this host's clock and the collector's."""

    def __init__(self, destination: Destination, physical: Callable[[], int]) -> None:
        self._destination = destination
        self._physical = physical
        self._last_answer = ""
        self._session = session = requests.Session()
        session.headers.update({"content-type": "application/x-protobuf"} | destination.headers)
        # A proxy's localhost is not ours.
        session.trust_env = not _is_loopback(urlsplit(destination.url).hostname or "")
        if destination.compressed:
            session.headers["content-encoding"] = "gzip"
        if certificate := destination.certificate_file:
            key = destination.key_file
            session.cert = (certificate, key) if key else certificate

    def post(self, body: bytes) -> None:
        """Raises Undelivered."""
        destination = self._destination
        if destination.compressed:
            body = gzip.compress(body, compresslevel=1)
        last_answer, self._last_answer = self._last_answer, ""
        try:
            request, options = self._prepared
            request.prepare_body(body, None)
            request.headers["causal-export"] = f"{self._physical()}{last_answer}"
            with self._session.get_adapter(destination.url).send(request, **options) as response:
                self._answered(response)
                status, wait = response.status_code, response.headers.get("retry-after", "")
        except (OSError, ValueError) as error:  # the text of either may quote a credential
            raise Undelivered(type(error).__name__, 0) from None
        if status in _RETRYABLE:
            raise Undelivered(f"HTTP {status}", float(wait) if wait.isdecimal() else 0)
        if not 200 <= status < 300:
            raise Undelivered(f"HTTP {status}", None)

    @functools.cached_property
    def _prepared(self) -> tuple[requests.PreparedRequest, dict[str, Any]]:
        """Done once, since reading the URL and the environment costs about as much as a post."""
        url, verify = self._destination.url, self._destination.authority_file
        options = self._session.merge_environment_settings(url, {}, True, verify, None)
        request = self._session.prepare_request(requests.Request("POST", url))
        return request, {**options, "timeout": self._destination.timeout_s}

    def _answered(self, response: requests.Response) -> None:
        arrived_ns = self._physical()
        answered = response.headers.get("causal-answered", "")
        if answered.isdecimal() and len(answered) <= 19:
            self._last_answer = f";{answered};{arrived_ns}"
        # A short body is read so that the connection can be kept; any other closes it.
        length = response.raw.length_remaining
        if length is not None and length <= _MAX_ANSWER_BYTES:
            response.raw.drain_conn()
        else:
            response.close()
