"""A FastAPI app and a Flask app beside another tracer, whose exports are off or go to a mock.

    python beside.py logfire|sentry|ddtrace [instrument]

It serves one visit, which passes through both apps and all three clients, and prints what the
visitor saw and the headers of each call that left.
"""

# ruff: noqa: E402

import sys

TRACER = sys.argv[1]
if TRACER == "ddtrace" and "ddtrace" not in sys.modules:
    import ddtrace.auto  # noqa: F401

import json
import os
import socket
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import aiohttp
import fastapi
import flask
import httpx
import requests
import uvicorn
from werkzeug.serving import make_server

if TRACER == "sentry":
    import sentry_sdk

    dsn = os.environ["MOCK_URL"].replace("//", "//key@") + "/1"
    sentry_sdk.init(dsn=dsn, traces_sample_rate=1, release="1", shutdown_timeout=0)

front, back, calls = fastapi.FastAPI(), flask.Flask("back"), []


class Outside(BaseHTTPRequestHandler):
    def do_GET(self):
        calls.append({name.lower(): value for name, value in self.headers.items()})
        self.send_response_only(204)
        self.end_headers()


@back.get("/back")
def answer():
    return {"outside": requests.get(OUTSIDE, timeout=30).status_code}


@front.get("/front")
async def visit():
    seen = []
    async with httpx.AsyncClient(verify=False) as client, aiohttp.ClientSession() as session:
        for url in (BACK, OUTSIDE):
            by_httpx = await client.get(url)
            async with session.get(url) as by_aiohttp:
                seen += by_httpx.text, sorted(by_httpx.headers), sorted(by_aiohttp.headers)
    return seen


@front.get("/crash")
def crash():
    raise KeyError


if TRACER == "logfire":
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    logfire.instrument_fastapi(front)
    logfire.instrument_flask(back)
    logfire.instrument_httpx()
    logfire.instrument_requests()
if "instrument" in sys.argv:
    import causaltrace

    front, back = causaltrace.instrument(front), causaltrace.instrument(back)
if TRACER == "logfire":
    logfire.info("signing in", password="hunter" + "2")

outside, inner = HTTPServer(("127.0.0.1", 0), Outside), make_server("127.0.0.1", 0, back)
OUTSIDE = f"http://127.0.0.1:{outside.server_port}/"
BACK = f"http://127.0.0.1:{inner.server_port}/back"
listener = socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(front, log_level="critical", date_header=False))
for each in (outside, inner):
    threading.Thread(target=each.serve_forever, daemon=True).start()
serving = threading.Thread(target=server.run, args=[[listener]])
serving.start()
visits = []
for path in ("/front", "/crash"):
    try:
        response = urllib.request.urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}{path}")
    except urllib.error.HTTPError as error:
        response = error
    visits.append([response.status, response.headers.items(), response.read().decode()])
server.should_exit = True
serving.join()
print(json.dumps({"visits": visits, "calls": calls}))
