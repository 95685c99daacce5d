"""The cookie of a viewer that has signed in. It only reads, and hides the token behind it.

It ends when its time is up, when its token is withdrawn, or when it is signed out. The store keeps
the sign-outs, so they outlast a restart and reach the other collectors on that store.
"""

import asyncio
import contextlib
import hmac
import secrets
import threading
import time

import msgspec
from starlette.requests import HTTPConnection

from causaltrace_collector.api.access import Access, Right, digest
from causaltrace_collector.store.protocol import Store, Unavailable

SESSION_S = 30 * 86400
MAX_SIGN_OUTS = 1_000
_STATE = "sessions"
_REFRESH_S = 1.0


class _Saved(msgspec.Struct, frozen=True):
    # Browsers share cookies among a host's ports, so each store's cookie has a name of its own.
    store_id: str
    # The expiry and the random part of each cookie that was signed out, the earliest first.
    signed_out: tuple[tuple[int, str], ...] = ()


class Cookies:
    def __init__(self, access: Access, store: Store) -> None:
        self._access, self._store = access, store
        self._saved = _Saved(secrets.token_hex(4))
        self._lock = threading.Lock()
        self._refreshed_at = time.monotonic()
        if access.needs_token:
            self._reconcile()

    @property
    def name(self) -> str:
        return f"causaltrace_session_{self._saved.store_id}"

    async def issue(self, token: str) -> str:
        await self._refresh()
        session = f"{int(time.time()) + SESSION_S}.{secrets.token_hex(8)}"
        return f"{session}.{self._signature(digest(token), session)}"

    async def rights(self, connection: HTTPConnection) -> Right:
        if not (self._access.needs_token and connection.cookies):
            return Right.NONE
        await self._refresh()
        return Right.READ if self._session(connection) else Right.NONE

    async def sign_out(self, connection: HTTPConnection) -> None:
        if session := self._session(connection):
            await asyncio.to_thread(self._reconcile, session)

    def _session(self, connection: HTTPConnection) -> tuple[int, str] | None:
        """The expiry and the random part of the connection's cookie, if that is good."""
        cookie = connection.cookies.get(self.name, "")
        text, _, signature = cookie.rpartition(".")
        if not cookie.isascii() or not any(
            hmac.compare_digest(signature, self._signature(key, text))
            for key in self._access.reading_keys()
        ):
            return None
        expires, _, random = text.partition(".")
        session, signed_out = (int(expires), random), self._saved.signed_out
        # Once the list is full, every cookie that is older than all of it counts as signed out.
        forgotten = len(signed_out) >= MAX_SIGN_OUTS and session < signed_out[0]
        return None if session[0] <= time.time() or forgotten or session in signed_out else session

    def _signature(self, key: bytes, session: str) -> str:
        return hmac.new(key, f"{self.name} {session}".encode(), "sha256").hexdigest()

    async def _refresh(self) -> None:
        if time.monotonic() - self._refreshed_at > _REFRESH_S and not self._lock.locked():
            self._refreshed_at = time.monotonic()
            await asyncio.to_thread(self._reconcile)

    def _reconcile(self, *signed_out: tuple[int, str]) -> None:
        """Make our sign-outs and the store's the same. If the store is away, a later call does."""
        with self._lock, contextlib.suppress(Unavailable):
            self._saved = _joined(self._saved, signed_out)
            data = self._store.load(_STATE)
            stored = msgspec.json.decode(data, type=_Saved) if data else None
            if stored:
                self._saved = _joined(stored, self._saved.signed_out)
            if self._saved != stored:
                self._store.save(_STATE, msgspec.json.encode(self._saved))


def _joined(saved: _Saved, more: tuple[tuple[int, str], ...]) -> _Saved:
    return _Saved(saved.store_id, tuple(sorted({*saved.signed_out, *more})[-MAX_SIGN_OUTS:]))
