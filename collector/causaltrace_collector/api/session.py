"""The viewer's sign-in."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field, ValidationError
from typing_extensions import TypedDict

from causaltrace_collector.api.access import Access, Right
from causaltrace_collector.api.cookies import SESSION_S, Cookies
from causaltrace_collector.api.routing import Json, read_body

PATH = "/api/session"
# Anyone may try to sign in, so the body is capped before it is parsed.
_MAX_BODY_BYTES = 8192


class Session(TypedDict):
    required: bool
    signed_in: bool


class Credentials(BaseModel):
    token: Annotated[str, Field(max_length=1024)]


def router(access: Access, cookies: Cookies) -> APIRouter:
    routes = APIRouter(prefix=PATH, tags=["sign-in"])
    body = {"content": {"application/json": {"schema": Credentials.model_json_schema()}}}

    @routes.get("", response_model=Session)
    async def session(request: Request) -> Json:
        """Whether this collector needs a token, and whether this browser has signed in."""
        signed_in = bool(await cookies.rights(request))
        return Json(Session(required=access.needs_token, signed_in=signed_in))

    @routes.post("", status_code=204, openapi_extra={"requestBody": body | {"required": True}})
    async def sign_in(request: Request) -> Response:
        """Trade a token that may read for a cookie."""
        try:
            credentials = Credentials.model_validate_json(await read_body(request, _MAX_BODY_BYTES))
        except ValidationError:
            raise HTTPException(400, 'Send JSON such as {"token": "..."}.') from None
        token = credentials.token.strip()
        if Right.READ not in access.of_token(token):
            raise HTTPException(401, "That token may not read this collector.")
        response = Response(status_code=204)
        if access.needs_token:
            # Behind a proxy that ends TLS, only the page's origin shows that there is any.
            secure = request.headers.get("origin", request.url.scheme).startswith("https")
            cookie = await cookies.issue(token)
            response.set_cookie(
                cookies.name,
                cookie,
                SESSION_S,
                secure=secure,
                httponly=True,
                samesite="strict",
            )
        return response

    @routes.delete("", status_code=204)
    async def sign_out(request: Request) -> Response:
        await cookies.sign_out(request)
        response = Response(status_code=204)
        response.delete_cookie(cookies.name)
        return response

    return routes
