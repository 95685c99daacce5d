"""However a process ends, its spans are delivered first, and it is not held up for long."""

import os
import signal
import subprocess
import sys
import threading

import httpx
import pytest
import redis
import rq

import causaltrace
from causaltrace.tracing import tracer
from tests.library.peers import BIN, needs_fork
from tests.programs import eventually, free_port, redis_server, running

NEVER_BY_ITSELF = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}


def run_script(folder, source):
    (folder / "script.py").write_text(source)
    environment = os.environ | NEVER_BY_ITSELF
    subprocess.run([sys.executable, "script.py"], cwd=folder, env=environment, check=True)


@needs_fork
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_that_ends_its_workers_loses_no_span(sink, tmp_path, method):
    source = f"""
import multiprocessing, causaltrace

def work(number):
    causaltrace.mark(str(number))

if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        pool.map(work, range(100))
"""
    run_script(tmp_path, source)
    assert sorted(int(span.name) for span in sink.spans) == list(range(100))


@needs_fork
def test_a_pool_still_ends_a_worker_that_is_stuck_in_c(sink, tmp_path):
    source = """
import itertools, multiprocessing, causaltrace

def work(stuck):
    causaltrace.mark("work")
    if stuck:
        started.set()
        sum(itertools.repeat(1))

fork = multiprocessing.get_context("fork")
started = fork.Event()
with fork.Pool(1) as pool:
    pool.apply(work, [False])
    pool.apply_async(work, [True])
    started.wait()
    (worker,) = multiprocessing.active_children()
assert worker.exitcode == -15
"""
    run_script(tmp_path, source)


@needs_fork
def test_each_job_of_rqs_forking_worker_delivers_its_spans(sink):
    with redis_server() as url, redis.Redis.from_url(url) as connection:
        for number in range(5):
            rq.Queue(connection=connection).enqueue("causaltrace.mark", str(number))
        with running(BIN / "rq", "worker", "--quiet", "--url", url, env=NEVER_BY_ITSELF) as worker:
            sink.wait(5)
            worker.kill()
    assert [span.name for span in sink.spans] == list("01234")


@needs_fork
@pytest.mark.parametrize("lifespan", ["auto", "off"])
def test_an_app_with_no_lifespan_delivers_on_sigterm(sink, tmp_path, lifespan):
    (tmp_path / "bare.py").write_text("""
import causaltrace

@causaltrace.instrument
async def app(scope, receive, send):
    assert scope["type"] == "http"
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})
""")
    port = free_port()
    command = [BIN / "uvicorn", "bare:app", "--port", port, "--lifespan", lifespan]
    with running(*command, port=port, cwd=tmp_path, env=NEVER_BY_ITSELF) as server:
        for _ in range(30):
            httpx.get(f"http://127.0.0.1:{port}", verify=False)
    assert (len(sink.spans), server.returncode) == (30, -signal.SIGTERM)


def start_script(folder, source):
    (folder / "script.py").write_text("import os, signal, causaltrace\n" + source)
    command = [sys.executable, "script.py"]
    return running(*command, cwd=folder, env=NEVER_BY_ITSELF, stdout=subprocess.PIPE)


@needs_fork
@pytest.mark.parametrize(
    "busy",
    [
        "while True: pass",
        # As in a long query, the main thread stays in C, where no signal interrupts it.
        "import ctypes; c = ctypes.CDLL(None); lock = ctypes.c_buffer(64)\n"
        "c.pthread_mutex_lock(lock); c.pthread_mutex_lock(lock)",
    ],
    ids=["in Python", "in C"],
)
def test_a_script_with_no_handler_delivers_and_dies_of_sigterm(sink, tmp_path, busy):
    source = "causaltrace.mark('last'); assert signal.getsignal(15) is signal.SIG_DFL\n"
    with start_script(tmp_path, f"{source}print(flush=True)\n{busy}") as script:
        script.stdout.readline()
        script.terminate()
        assert script.wait() == -signal.SIGTERM
    assert [span.name for span in sink.spans] == ["last"]


@needs_fork
def test_a_script_that_ends_just_after_sigterm_does_not_seem_to_have_succeeded(sink, tmp_path):
    with start_script(tmp_path, "causaltrace.mark('last'); signal.raise_signal(15)") as script:
        assert (script.wait(), len(sink.spans)) == (-signal.SIGTERM, 1)


@needs_fork
def test_a_script_that_keeps_the_gil_still_dies(sink, tmp_path):
    source = """
import ctypes, itertools, sys
causaltrace.mark("last")
sys.setswitchinterval(600)
c = ctypes.PyDLL(None)  # whose calls keep the GIL
c["raise"](15)
left_s, _ = signal.setitimer(signal.ITIMER_REAL, 0.01)  # so that the test need not wait
c.write(1, b"%2d" % round(left_s), 2)
sum(itertools.repeat(1))
"""
    with start_script(tmp_path, source) as script:
        assert (script.wait(), script.stdout.read()) == (-signal.SIGALRM, b"15")


@needs_fork
@pytest.mark.parametrize("order", [1, -1], ids=["handler last", "handler first"])
def test_a_scripts_own_handler_alone_decides_what_sigterm_does(sink, tmp_path, order):
    steps = ["causaltrace.mark('first')", "old = signal.signal(15, lambda *_: print(int(old)))"]
    source = "\n".join(steps[::order]) + "\nsignal.raise_signal(15); print(signal.alarm(0))"
    with start_script(tmp_path, source) as script:
        assert (script.wait(), script.stdout.read().split()) == (0, [b"0", b"0"])


@needs_fork
def test_sigterm_ends_a_forked_child_alone_however_soon_it_comes(sink, tmp_path):
    source = """
import multiprocessing, time
fork = multiprocessing.get_context("fork")
causaltrace.mark("parent")
for has_marked in [None] * 10 + [fork.Event()]:
    def work():
        if has_marked:
            causaltrace.mark("child")
            has_marked.set()
        time.sleep(600)
    (child := fork.Process(target=work)).start()
    if has_marked:
        has_marked.wait()
    child.terminate()
    child.join()
    assert child.exitcode == -15
"""
    with start_script(tmp_path, source) as script:
        assert script.wait() == 0
    assert [span.name for span in sink.spans] == ["child", "parent"]


@needs_fork
def test_a_signal_handler_may_flush_in_the_middle_of_a_flush(sink, tmp_path):
    source = """
import signal, causaltrace

def flush_again(*_):
    causaltrace.flush(0)
    signal.setitimer(signal.ITIMER_REAL, 0.0001)

causaltrace.mark("first")
signal.signal(signal.SIGALRM, flush_again)
flush_again()
for _ in range(5000):
    causaltrace.flush(0)
signal.signal(signal.SIGALRM, signal.SIG_IGN)
"""
    run_script(tmp_path, source)
    assert len(sink.spans) == 1


def test_the_moments_of_one_shutdown_share_one_wait_for_a_hanging_collector(sink, monkeypatch):
    released, waits = threading.Event(), []
    sink.fault = lambda handler: released.wait()
    monkeypatch.setattr(tracer, "_LAST_FLUSH_S", 0.25)
    causaltrace.mark("last")
    eventually(lambda: sink.requests)
    process, flush = tracer.current(), tracer.current().flush
    monkeypatch.setattr(process, "flush", lambda wait_s: waits.append(wait_s) or flush(wait_s))
    for _ in range(3):
        process.leave()
    released.set()
    assert [max(wait_s, 0) for wait_s in waits] == pytest.approx([0.25, 0, 0])


def test_exit_does_not_wait_for_a_hanging_collector(sink):
    released = threading.Event()
    sink.fault = lambda handler: released.wait()
    script = "import causaltrace; causaltrace.mark('last')"
    environment = os.environ | {
        "CAUSALTRACE_ENDPOINT": "",
        "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "100000",
    }
    try:
        result = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, timeout=120
        )
    finally:
        released.set()
    assert result.returncode == 0
    assert b"1 spans not delivered" in result.stderr


@needs_fork
@pytest.mark.parametrize("with_sdk", [False, True])
def test_a_forked_child_exports_its_own_spans_and_not_its_parents(sink, with_sdk):
    script = f"""
import multiprocessing, causaltrace
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
if {with_sdk}:
    trace.set_tracer_provider(TracerProvider())
causaltrace.mark("parent")
child = multiprocessing.get_context("fork").Process(target=causaltrace.mark, args=["child"])
child.start(); child.join()
causaltrace.mark("parent again")
"""
    slow = os.environ | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    subprocess.run([sys.executable, "-c", script], env=slow, check=True, timeout=120)
    child, parent, again = sorted(sink.spans, key=lambda span: span.name)
    assert child.trace_id != again.trace_id
    runs = [(span.resource | span.attributes)["causal.clock"] for span in (child, parent, again)]
    assert runs[0] != runs[1] == runs[2]
