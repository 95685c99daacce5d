"""Who may read and who may write.

With no token the collector listens on loopback only, and the threat is a web page in the user's
browser: it must not reach us from its own origin, nor under its own name rebound to our address.
"""

import enum
import hashlib
import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit


class Right(enum.Flag):
    NONE = 0
    READ = enum.auto()
    WRITE = enum.auto()
    ALL = READ | WRITE


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Access:
    def __init__(
        self, tokens: Iterable[tuple[str, Right]] = (), external_url: str | None = None
    ) -> None:
        # Looked up by digest, so that the time a lookup takes says nothing about a token.
        self._rights: dict[bytes, Right] = {}
        for token, right in tokens:
            self._rights[digest(token)] = self._rights.get(digest(token), Right.NONE) | right
        self.needs_token = bool(self._rights)
        self._external = urlsplit(external_url or "")

    def of_token(self, token: str) -> Right:
        return self._rights.get(digest(token), Right.NONE) if self.needs_token else Right.ALL

    def of_authorization(self, header: str) -> Right:
        scheme, _, token = header.partition(" ")
        return self.of_token(token.strip() if scheme.lower() == "bearer" else "")

    def reading_keys(self) -> list[bytes]:
        """The digest of each token that may read."""
        return [key for key, right in self._rights.items() if Right.READ in right]

    def objection(self, method: str, headers: Mapping[bytes, bytes]) -> str | None:
        """Why this request may come from another site's page, if it may."""
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        if not self.needs_token and not self._is_ours(host):
            return (
                "Without a token the collector answers only as localhost. "
                "To use another name, set CAUSALTRACE_TOKEN or --external-url."
            )
        site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
        if site is not None:
            # A link to the viewer, as in an alert, gives the linking page nothing.
            followed = method == "GET" and headers.get(b"sec-fetch-dest") == b"document"
            foreign = site not in (b"same-origin", b"none") and not followed
        else:
            # Browsers send only this header to a site that has neither TLS nor a local name.
            authority = origin and origin.decode("latin-1").lower().partition("://")[2]
            foreign = origin is not None and authority not in {host, self._external.netloc or host}
        return "Pages from other origins may not use the collector." if foreign else None

    def _is_ours(self, authority: str) -> bool:
        if authority.startswith("["):
            name = authority[1:].partition("]")[0]
        else:
            name = authority.partition(":")[0]
        # No stranger can make any of these resolve to an address of their own.
        return (
            name in ("localhost", "127.0.0.1", "host.docker.internal", self._external.hostname)
            or name.endswith(".localhost")
            or is_loopback(name)
        )
