"""Instrumentors under `causaltrace run`: those that an app calls or that do not fit, and gevent."""

import os
import subprocess
import sys

import httpx
import pytest

from tests.library.peers import RUN, cause, sent
from tests.library.sink import Sink
from tests.programs import free_port, postgresql, redis_server, running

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


@pytest.fixture(scope="module")
def database():
    with postgresql() as url:
        yield url


@pytest.mark.parametrize(
    ("trouble", "maker", "said"),
    [
        (None, "sqlalchemy", "sqlalchemy; spans go to"),
        ("too new", "psycopg2", "not sqlalchemy, which is of a version that this opentelemetry-"),
        ("fails half-way", "sqlalchemy", "Tracing failed with"),
    ],
)
def test_a_query_gets_one_span_whatever_becomes_of_sqlalchemys_instrumentor(
    database, tmp_path, trouble, maker, said
):
    script = f"""
import sys, psycopg2
if {trouble == "fails half-way"}:  # as with SQLAlchemy 2.1 and no greenlet
    sys.modules["sqlalchemy.ext.asyncio"] = None
import sqlalchemy
psycopg2.connect(sys.argv[1]).cursor().execute("SELECT 'asked directly'")
with sqlalchemy.create_engine(sys.argv[1].replace("://", "+psycopg2://")).connect() as connection:
    connection.execute(sqlalchemy.text("SELECT 'asked through SQLAlchemy'"))
    connection.execute(sqlalchemy.text("SELECT 'asked often', :n"), [{{"n": 1}}, {{"n": 2}}])
"""
    if trouble == "too new":
        (folder := tmp_path / "sqlalchemy-99.0.dist-info").mkdir()
        (folder / "METADATA").write_text("Name: sqlalchemy\nVersion: 99.0\n")
    with Sink() as sink:
        env = os.environ | {"CAUSALTRACE_ENDPOINT": sink.url, "PYTHONPATH": str(tmp_path)}
        command = [*RUN, sys.executable, "-c", script, database]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    asked = [span for span in sink.spans if "asked" in span.attributes.get("db.statement", "")]
    assert [span.scope.rpartition(".")[2] for span in asked] == ["psycopg2", maker, maker]
    assert said in done.stderr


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
