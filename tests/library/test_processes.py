"""Real servers in processes of their own: tracing with no code change, names, forks and exits."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from causaltrace.tracing import service
from tests.library.peers import BIN, RUN, cause, needs_fork, sent, stamp_headers
from tests.programs import eventually, free_port, running

UNTOUCHED_APP = """
import os, httpx
from fastapi import FastAPI, Request

app = FastAPI()

@app.get("/pid")
def pid():
    return os.getpid()

@app.get("/call")
async def call(request: Request):
    async with httpx.AsyncClient(verify=False) as client:
        return (await client.get(str(request.url_for("pid")))).json()
"""
INSTRUMENTED_APP = UNTOUCHED_APP + "import causaltrace; causaltrace.instrument(app)\n"


def get(port, path):
    def attempt():
        try:
            url = f"http://127.0.0.1:{port}{path}"
            return httpx.get(url, headers=stamp_headers(), verify=False, timeout=30)
        except httpx.TransportError:  # a worker is starting or reloading
            return None

    response = eventually(attempt, 90)
    assert "causal-hlc" in response.headers
    return response.json()


def assert_whole_trace(sink):
    (root,) = sink.wait(1, name="GET /call")
    (client,) = sink.wait(1, kind="client", trace_id=root.trace_id)
    (server,) = sink.wait(1, name="GET /pid", trace_id=root.trace_id)
    assert (cause(server), cause(client)) == (sent(client), sent(server))
    return root


WORKERS = "uvicorn orders:app --workers 2 --port {port}"
PRELOAD = "gunicorn orders:app --preload -w 2 -k uvicorn.workers.UvicornWorker -b 127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("command", "source"),
    [
        pytest.param(WORKERS, UNTOUCHED_APP, id="workers"),
        pytest.param(PRELOAD, UNTOUCHED_APP, marks=needs_fork, id="preload"),
        pytest.param(PRELOAD, INSTRUMENTED_APP, marks=needs_fork, id="instrumented before fork"),
    ],
)
def test_run_traces_each_worker_as_a_process_of_its_own(sink, tmp_path, command, source):
    (tmp_path / "orders.py").write_text(source)
    port, pids = free_port(), set()
    words = command.format(port=port).split()
    with running(*RUN, *words, port=port, cwd=tmp_path, env={"HOME": str(tmp_path)}):
        get(port, "/call")
        assert assert_whole_trace(sink).resource["service.name"] == "orders"
        eventually(lambda: pids.add(get(port, "/pid")) or len(pids) == 2, 90)
    spans = sink.wait(4)
    assert len({sent(span).partition("@")[2] for span in spans}) == 2
    assert len({span.resource["causal.clock"] for span in spans}) == 2


def test_run_goes_on_tracing_after_a_reload(sink, tmp_path):
    source = tmp_path / "orders.py"
    source.write_text(UNTOUCHED_APP)
    port = free_port()
    with running(*RUN, "uvicorn", "orders:app", "--reload", "--port", port, cwd=tmp_path):
        first = get(port, "/pid")
        eventually(lambda: source.touch() or get(port, "/pid") != first, 90)
        get(port, "/call")
        assert_whole_trace(sink)


def test_run_keeps_the_exit_code_arguments_and_another_sitecustomize(sink, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("WORD = 'kept'")
    script = "import sys, sitecustomize; print(sitecustomize.WORD, *sys.argv[1:]); sys.exit(7)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [*RUN, sys.executable, "-c", script, "--help", "--", "a b"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (7, "kept --help -- a b\n")
    (announcement,) = result.stderr.splitlines()
    assert announcement.startswith("causaltrace: tracing fastapi, starlette, flask, django")
    assert f"spans go to 127.0.0.1:{sink.server_port}" in announcement


@pytest.mark.parametrize(
    ("program", "offset", "named"),
    [("no-such-program", "1s", "no-such-program"), ("python", "x", "CAUSALTRACE_MAX_OFFSET")],
)
def test_run_names_what_is_wrong(sink, monkeypatch, program, offset, named):
    monkeypatch.setenv("CAUSALTRACE_MAX_OFFSET", offset)
    result = subprocess.run([*RUN, program], capture_output=True, text=True)
    assert result.returncode == 2
    assert named in result.stderr


def test_opentelemetry_instrument_stamps_the_stock_spans(sink, tmp_path, monkeypatch):
    (tmp_path / "orders.py").write_text(UNTOUCHED_APP)
    monkeypatch.delenv("CAUSALTRACE_ENDPOINT")
    environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
    }
    port = free_port()
    command = [BIN / "opentelemetry-instrument", BIN / "uvicorn", "orders:app", "--port", port]
    with running(*command, port=port, cwd=tmp_path, env=environment):
        get(port, "/call")
        assert assert_whole_trace(sink).scope == "opentelemetry.instrumentation.fastapi"
    assert [span.kind for span in sink.spans].count("server") == 2


def test_a_server_that_is_told_to_stop_delivers_first_under_its_folders_name(sink, tmp_path):
    (folder := tmp_path / "billing").mkdir()
    (folder / "main.py").write_text(INSTRUMENTED_APP)
    port, slow = free_port(), {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    with running(BIN / "uvicorn", "main:app", "--port", port, port=port, cwd=folder, env=slow):
        get(port, "/pid")
    assert [span.resource["service.name"] for span in sink.spans] == ["billing.main"]


@pytest.mark.parametrize(
    ("argv", "file", "expected"),
    [
        (["uvicorn", "orders:app"], "/srv/orders.py", "orders"),
        (["uvicorn", "shop:billing"], "/srv/shop.py", "shop.billing"),
        (["gunicorn", "-b", "localhost:80", "shop.main:create_app()"], "/x/main.py", "shop"),
        (["uvicorn", "app.main:app"], "/srv/stock/src/app/main.py", "stock.app.main"),
        (["fastapi", "run", "orders.py"], "/srv/orders.py", "orders"),
        (["gunicorn", "shop.wsgi"], "/srv/shop/wsgi.py", "shop"),
        (["celery", "-A", "shop.celery"], "/srv/shop/celery.py", "shop"),
        (["flask", "--app", "orders"], "/srv/orders.py", "orders"),
        (["fastapi", "dev"], "/srv/stock/main.py", "stock.main"),
    ],
)
def test_a_service_is_named_after_how_it_was_started(monkeypatch, argv, file, expected):
    target = argv[-1].partition(":")[0] if argv[0] != "fastapi" else Path(file).stem
    module = type(sys)(target)
    module.__file__ = file
    monkeypatch.setattr(sys, "argv", argv)
    monkeypatch.setitem(sys.modules, target, module)
    assert service.guess_name(target) == expected


def test_run_names_a_library_that_it_cannot_trace(sink, tmp_path):
    (tmp_path / "pymongo.py").touch()
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [*RUN, sys.executable, "-c", "import pymongo"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "; not pymongo, which needs opentelemetry-instrumentation-pymongo" in result.stderr
