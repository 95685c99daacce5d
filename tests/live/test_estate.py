"""Five services that know nothing of us, each under `causaltrace run` alone.

FastAPI calls Flask, which asks a gRPC server and queues a Celery task, which calls Django.
"""

import collections
import contextlib
import subprocess
import sys
import types
from pathlib import Path

import httpx
import pytest

from tests.collector.served import collector
from tests.library.peers import RUN, cause, sent
from tests.library.sink import Sink
from tests.live.fleet import statuses
from tests.programs import (
    eventually,
    faked_offset,
    free_port,
    listening,
    postgresql,
    redis_server,
    running,
)

APPS = Path(__file__).with_name("estate")
# Under libfaketime `time.sleep` fails, so the wrong clocks are those of services that never sleep.
OFFSETS_MS = {"front": 400, "orders": 0, "prices": 0, "shipping": 0, "stock": -2000}


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    ports = {name: free_port() for name in ("front", "orders", "prices", "stock")}
    commands = {
        "front": f"uvicorn front:app --port {ports['front']}",
        "orders": f"gunicorn orders:app --bind 127.0.0.1:{ports['orders']}",
        "prices": f"{sys.executable} prices.py",
        "shipping": "celery -A shipping worker --concurrency 1 --without-mingle --without-gossip",
        "stock": f"uvicorn stock:application --port {ports['stock']}",
    }
    with contextlib.ExitStack() as stack:
        served = stack.enter_context(collector(tmp_path_factory.mktemp("data")))
        copy = stack.enter_context(Sink())
        shared = {
            "CAUSALTRACE_ENDPOINT": served.url,
            "OTEL_EXPORTER_OTLP_ENDPOINT": copy.url,  # only so that the test can read every span
            "DATABASE_URL": stack.enter_context(postgresql()),
            "REDIS_URL": stack.enter_context(redis_server()),
            "ORDERS_URL": f"http://127.0.0.1:{ports['orders']}",
            "STOCK_URL": f"http://127.0.0.1:{ports['stock']}",
            "PRICES_ADDRESS": f"127.0.0.1:{ports['prices']}",
            "HOME": str(tmp_path_factory.mktemp("home")),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        processes = []
        for name, command in commands.items():
            # One machine stands in for five, so each service is told which it is on.
            env = shared | {"OTEL_RESOURCE_ATTRIBUTES": f"host.name={name}"}
            env |= faked_offset(OFFSETS_MS[name] / 1000) if OFFSETS_MS[name] else {}
            started = running(*RUN, *command.split(), cwd=APPS, env=env, stdout=subprocess.DEVNULL)
            processes.append(stack.enter_context(started))
        eventually(lambda: all(map(listening, ports.values())), 120)

        def order(item):
            url = f"http://127.0.0.1:{ports['front']}/checkout/{item}"
            return httpx.post(url, timeout=120, trust_env=False).status_code

        yield types.SimpleNamespace(order=order, served=served, copy=copy)
        for process in processes:
            process.terminate()


def test_one_order_is_one_connected_trace(estate):
    assert estate.order("book") == 201
    (task,) = estate.copy.wait(1, name="run/ship")

    def whole():
        spans = [span for span in estate.copy.spans if span.trace_id == task.trace_id]
        ids = {span.span_id for span in spans}
        services = {span.resource["service.name"] for span in spans}
        return len(services) == 5 and sum(s.parent_id not in ids for s in spans) == 1 and spans

    spans = eventually(whole)
    counts = collections.Counter((s.resource["service.name"], s.kind, s.name) for s in spans)
    for expected in [
        ("front", "server", "POST /checkout/{item}"),
        ("front", "client", "POST"),
        ("orders", "server", "POST /orders/<item>"),
        ("orders", "internal", "price the order"),
        ("orders", "client", "/shop.Prices/Get"),
        ("prices", "server", "/shop.Prices/Get"),
        ("prices", "client", "GET"),
        ("orders", "producer", "apply_async/ship"),
        ("shipping", "consumer", "run/ship"),
        ("shipping", "client", "POST"),
        ("stock", "server", "POST /stock/<item>"),
    ]:
        assert counts[expected] == 1, (expected, counts)
    statements = [span.attributes.get("db.statement", "") for span in spans]
    assert [sum(word in each for each in statements) for word in ("ordered", "taken")] == [1, 1]
    sends = {sent(span) for span in spans if "causal.send" in span.attributes}
    causes = [cause(span) for span in spans if "causal.recv" in span.attributes]
    # Two HTTP calls and their answers, the gRPC call and the task.
    assert len(sends.intersection(causes)) == 6


def test_a_500_shows_the_line_that_raised(estate):
    assert estate.order("unpriced") == 500
    (span,) = estate.copy.wait(1, name="POST /orders/<item>", failed=True)
    (exception,) = span.exceptions
    assert exception["exception.type"] == "ZeroDivisionError"
    assert "price = 100 // int(" in exception["exception.stacktrace"]


def test_both_wrong_clocks_are_named(estate):
    for _ in range(5):
        assert estate.order("book") == 201
    wrong = {name for name, offset in OFFSETS_MS.items() if offset}

    def named():
        return {name for name, status in statuses(estate.served).items() if status == "skewed"}

    eventually(lambda: named() >= wrong, 60)
    assert named() == wrong
    hosts = estate.served.hosts()
    assert hosts["front"]["low_ns"] > 0 > hosts["stock"]["high_ns"]
