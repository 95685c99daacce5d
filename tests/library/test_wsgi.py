"""What is particular to WSGI. The contract that it shares with ASGI is in test_servers.py."""

import io
import warnings
from wsgiref.util import FileWrapper
from wsgiref.validate import validator

import flask
import pytest
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.routing import Mount

import causaltrace
from causaltrace import CausalMiddleware, instrument
from causaltrace.adapters.setup import instrument_process
from tests.library.peers import (
    call,
    call_wsgi,
    cause,
    echo,
    exported,
    response_headers,
    stamp_headers,
)
from tests.library.shops import SHOPS, bare_wsgi


def test_a_flask_app_stays_a_flask_app(sink):
    app = instrument(flask.Flask("shop"))
    app.get("/later")(lambda: "fine")
    assert app.test_client().get("/later").text == "fine"
    assert [span.name for span in exported(sink)] == ["GET /later"]


def test_the_asgi_middleware_refuses_a_wsgi_app_at_once(sink):
    with pytest.raises(TypeError, match="instrument"):
        CausalMiddleware(flask.Flask("shop"))


def test_an_app_whose_signature_tells_nothing_is_served_in_the_way_that_it_is_called(sink):
    for app in (bare_wsgi, echo):
        hidden = instrument(lambda *arguments, app=app: app(*arguments))
        messages, error = (call if app is echo else call_wsgi)(hidden, "/", stamp_headers())
        assert (error, b"causal-hlc" in dict(messages[0]["headers"])) == (None, True)


def test_the_middleware_keeps_to_the_standard_on_both_sides(sink):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain"), ("Causal-HLC", "copied")])
        return [b"fine"]

    checked = validator(instrument(validator(app)))
    messages, error = call_wsgi(checked, "/", stamp_headers(), SCRIPT_NAME="")
    assert (error, messages[1]["body"]) == (None, b"fine")
    names = [name for name, _ in messages[0]["headers"]]
    assert names == [b"content-type", b"causal-hlc", b"causal-vector"]


@pytest.mark.parametrize("body", [[b"all"], FileWrapper(io.BytesIO(b"all"))])
def test_a_list_or_a_file_reaches_the_server_as_it_is(sink, body):
    app = instrument(lambda environ, start_response: body)
    assert app({"REQUEST_METHOD": "GET", "wsgi.file_wrapper": FileWrapper}, None) is body
    assert len(exported(sink)) == 1


@pytest.mark.parametrize("parts_read", [1, 3])
def test_a_streamed_body_is_inside_the_span_but_the_server_is_not(sink, parts_read):
    closed = []

    def app(environ, start_response):
        start_response("200 OK", [])
        try:
            for _ in range(2):
                causaltrace.mark("part")
                yield b"part"
        finally:
            closed.append(True)

    body = instrument(app)({"REQUEST_METHOD": "GET"}, lambda *_: None)
    for _ in range(parts_read):
        next(body, None)
        assert trace.get_current_span() is trace.INVALID_SPAN
    body.close()
    *parts, server = exported(sink)
    assert [part.parent_id for part in parts] == [server.span_id] * min(parts_read, 2)
    assert (closed, server.failed) == ([True], False)


@pytest.mark.parametrize(
    "visitor", [{"REMOTE_ADDR": "8.8.8.8"}, {"HTTP_X_FORWARDED_FOR": "8.8.8.8"}]
)
def test_a_visitors_stamp_is_not_trusted(sink, visitor):
    answer = response_headers(instrument(bare_wsgi), "/", stamp_headers(), **visitor)
    assert (answer, exported(sink, "server")[0].attributes["causal.ignored"]) == ({}, "untrusted")


def test_a_flask_app_that_is_mounted_in_starlette_adds_no_second_span(sink):
    with warnings.catch_warnings(action="ignore"):
        from starlette.middleware.wsgi import WSGIMiddleware
    instrument_process()
    app, stamp = (
        Starlette(routes=[Mount("/old", WSGIMiddleware(SHOPS["flask"]()))]),
        stamp_headers(),
    )
    assert "causal-hlc" in response_headers(app, "/old/items/7", stamp)
    (span,) = exported(sink, "server")
    assert (span.name, cause(span)) == ("GET /items/<id>", stamp["causal-hlc"])
