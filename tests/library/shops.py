"""The same small app in each framework that is not Starlette's kin."""

import sys

import django
import flask
import litestar
import quart
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.urls import path
from opentelemetry import trace

import causaltrace

settings.configure(ROOT_URLCONF=sys.modules[__name__], ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
django.setup()


def work():
    with trace.get_tracer("shop").start_as_current_span("work"):
        causaltrace.mark("inside")
    return "item"


def crash(*_):
    raise KeyError("hunter" + "2")


def pallets(framework):
    app = framework("shop")
    app.add_url_rule("/items/<id>", "item", lambda id: work())
    app.add_url_rule("/crash", "crash", crash)
    app.add_url_rule("/busy", "busy", lambda: ("", 500))
    return app


urlpatterns = [
    path("items/<id>", lambda request, id: HttpResponse(work())),
    path("crash", crash),
    path("busy", lambda request: HttpResponse(status=500)),
]


def litestar_shop():
    @litestar.get("/items/{id:str}")
    async def item() -> str:
        return work()

    @litestar.get("/crash")
    async def crashing() -> None:
        crash()

    @litestar.get("/busy")
    async def busy() -> None:
        raise litestar.exceptions.HTTPException(status_code=500)

    return litestar.Litestar([item, crashing, busy], logging_config=None, openapi_config=None)


def bare_wsgi(environ, start_response):
    """A generator, which does nothing until the server asks for its body."""
    answers = {"/crash": crash, "/busy": lambda: "500 Busy"}
    start_response(answers.get(environ["PATH_INFO"], lambda: work() and "200 OK")(), [])
    yield b"item"


SHOPS = {
    "flask": lambda: pallets(flask.Flask),
    "quart": lambda: pallets(quart.Quart),
    "django wsgi": WSGIHandler,
    "django asgi": ASGIHandler,
    "litestar": litestar_shop,
}
