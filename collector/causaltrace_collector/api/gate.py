"""The outermost ASGI app: checks every request, and hands exports past the framework."""

from collections.abc import Callable

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from causaltrace_collector.api.access import Access, Right
from causaltrace_collector.api.cookies import Cookies
from causaltrace_collector.api.routing import Json
from causaltrace_collector.ingest.http import Headers, Reply, is_export, receive_export
from causaltrace_collector.ingest.intake import Intake

_POLICY = (
    b"default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
    b"form-action 'self'; frame-ancestors 'none'"
)
_PROTECTIONS = (
    (b"content-security-policy", _POLICY),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
)
_CHALLENGE = "Bearer"


class Gate:
    """`public` says which paths need no token. With no `intake`, exports are refused."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        cookies: Cookies,
        public: Callable[[str], bool],
        intake: Intake | None,
    ) -> None:
        self._app = app
        self._access = access
        self._cookies = cookies
        self._public = public
        self._intake = intake

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif is_export(scope):
            await self._export(scope, dict(scope["headers"]), receive, send)
        else:
            await self._query(scope, dict(scope["headers"]), receive, send)

    def _rights(self, headers: Headers) -> Right:
        return self._access.of_authorization(headers.get(b"authorization", b"").decode("latin-1"))

    async def _export(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        reply = Reply(headers, send)
        if objection := self._access.objection(scope["method"], headers):
            await reply.refuse(403, objection)
        elif self._intake is None:
            await reply.refuse(404, "this viewer shows files; start `causaltrace collector`")
        elif Right.WRITE in (rights := self._rights(headers)):
            await receive_export(self._intake, scope, headers, receive, reply)
        else:
            self._intake.tally.refused("unauthorized")
            await reply.refuse(
                403 if rights else 401,
                "send a token that may write, as `Authorization: Bearer <token>`",
                (b"www-authenticate", _CHALLENGE.encode()),
            )

    async def _query(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        public = self._public(scope["path"])

        async def protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = (b"cache-control", b"no-cache" if public else b"no-store")
                message["headers"] = [*message.get("headers", ()), *_PROTECTIONS, caching]
            await send(message)

        app = self._app
        rights = self._rights(headers) | await self._cookies.rights(HTTPConnection(scope))
        if objection := self._access.objection(scope["method"], headers):
            app = Json({"detail": objection}, 403)
        elif not public and Right.READ not in rights:
            app = Json(
                {"detail": "Sign in, or send a token that may read as `Authorization: Bearer`."},
                403 if rights else 401,
                {"www-authenticate": _CHALLENGE},
            )
        await app(scope, receive, protected)
