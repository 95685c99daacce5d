"""What `causaltrace run` must not upset: an app's own use of an instrumentor, and gevent."""

import os
import subprocess
import sys

import httpx
import pytest

from tests.library.peers import RUN, cause, sent
from tests.library.sink import Sink
from tests.programs import free_port, redis_server, running

IMPORTS = ["import redis", "from opentelemetry.instrumentation.redis import RedisInstrumentor"]


@pytest.mark.parametrize("imports", [IMPORTS, IMPORTS[::-1]], ids=["library first", "library last"])
def test_an_app_that_calls_an_instrumentor_itself_gets_its_options_and_one_span(imports):
    script = (
        "\n".join(imports)
        + """
import sys
RedisInstrumentor().instrument(request_hook=lambda span, *_: span.set_attribute("hooked", True))
redis.Redis.from_url(sys.argv[1]).get("key")
"""
    )
    with Sink() as sink, redis_server() as url:
        env = os.environ | {"CAUSALTRACE_ENDPOINT": sink.url}
        command = [*RUN, sys.executable, "-c", script, url]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert [(span.name, span.attributes["hooked"]) for span in sink.spans] == [("GET", True)]
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("flags", [[], ["--preload"]])
def test_a_gevent_worker_can_call_itself(tmp_path, flags):
    (tmp_path / "shop.py").write_text("""
import flask

app = flask.Flask("shop")
app.add_url_rule("/inner", "inner", lambda: "fine")

@app.get("/outer")
def outer():
    import requests
    return requests.get(flask.url_for("inner", _external=True)).text
""")
    port = free_port()
    command = [*RUN, "gunicorn", "shop:app", "-k", "gevent", "-b", f"127.0.0.1:{port}", *flags]
    with Sink() as sink:
        env = {"CAUSALTRACE_ENDPOINT": sink.url, "HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        with running(*command, port=port, cwd=tmp_path, env=env):
            for count in (1, 2):
                url = f"http://127.0.0.1:{port}/outer"
                assert httpx.get(url, timeout=60, trust_env=False).text == "fine"
                inner, calls = sink.wait(count, name="GET /inner"), sink.wait(count, kind="client")
    assert list(map(cause, calls)) == list(map(sent, inner))
    assert sink.trips()
