import contextlib
import json
import os
import signal
import socket
import sys
from subprocess import PIPE

import httpx
import psutil
import pytest

from causaltrace_demo.fleet import SERVICES
from tests.collector.served import CAUSALTRACE, command
from tests.programs import eventually, running

MS = 10**6

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@contextlib.contextmanager
def demo(folder, *flags, env=None):
    variables = {"TMPDIR": str(folder)} | (env or {})
    options = {"stdout": PIPE, "stderr": PIPE, "text": True, "start_new_session": True}
    with running(*CAUSALTRACE, "demo", *flags, env=variables, cwd=folder, **options) as process:
        yield process


def addresses(process):
    """Waits until the fleet is up."""
    urls = {}
    for line in process.stderr:
        label, _, url = line.partition(":")
        urls[label] = url.strip().removesuffix("docs")
        if label == "Store":
            return urls
    pytest.fail(f"the demo ended after saying {urls}")


def fleet_of(process):
    """The services, the collector, and the process in which multiprocessing tracks resources."""

    def started():
        children = psutil.Process(process.pid).children(recursive=True)
        return len(children) >= len(SERVICES) + 2 and children

    return eventually(started, 120)


def assert_nothing_left(children, folder):
    def alive(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    eventually(lambda: not any(map(alive, children)))
    assert list(folder.iterdir()) == []


def get(url, **parameters):
    return httpx.get(url, params=parameters, timeout=60, trust_env=False).raise_for_status().json()


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """A running demo that has printed its report, under a user's settings for something else."""
    with socket.create_server(("127.0.0.1", 0)) as users_own:
        elsewhere = f"http://127.0.0.1:{users_own.getsockname()[1]}"
        settings = {"OTEL_TRACES_SAMPLER": "always_off", "CAUSALTRACE_TOKEN": "t" * 32}
        for name in ("CAUSALTRACE_ENDPOINT", "CAUSALTRACE_FORWARD", "http_proxy"):
            settings[name] = elsewhere
        with demo(tmp_path_factory.mktemp("demo"), "--json", env=settings) as process:
            urls = addresses(process)
            yield json.loads(process.stdout.readline()), urls, users_own


def test_every_interval_contains_the_offset_that_was_set(shown):
    hosts = {host["host"]: host for host in shown[0]["hosts"]}
    assert sorted(host["set_offset_ns"] for host in hosts.values()) == [
        *(-30_000 * MS, -100 * MS, -3 * MS, 0, 0, 0, 0, 2000 * MS)
    ]
    for host in hosts.values():
        assert host["low_ns"] <= host["set_offset_ns"] <= host["high_ns"]
    assert {name for name, host in hosts.items() if host["status"] == "skewed"} == {
        "reports-1",
        *("payments-1", "shipping-1"),
    }


def test_the_finding_names_exactly_the_update_that_the_store_discarded(shown):
    report, urls, _ = shown
    (discarded,), (finding,) = get(urls["Store"] + "discarded")[:1], report["writes"]
    kept = get(urls["Store"] + "profiles/42")
    assert "card" in discarded["fields"]
    assert "card" not in kept["fields"]
    assert (finding["kind"], finding["key"], finding["service"]) == ("lost", "user/42", "payments")
    assert (finding["at_ns"], finding["other"]["at_ns"]) == (
        str(discarded["at_ns"]),
        str(kept["at_ns"]),
    )


def test_the_slow_refund_got_no_answer_and_was_paid_twice(shown):
    (call,) = shown[0]["unanswered"]
    assert (call["service"], call["verdict"]) == ("frontend", "handled_late")
    assert [handling["service"] for handling in call["handlings"]] == ["payments", "payments"]
    assert call["handled_twice"]


def test_an_order_is_proven_to_precede_its_receipt_across_the_queue(shown):
    viewer = shown[1]["Viewer"]
    found = eventually(lambda: get(viewer + "api/search", operation="receipt mailed")["traces"])
    trace_id = found[-1]["trace_id"]
    spans = get(f"{viewer}api/traces/{trace_id}")["spans"]
    receipt = next(span["span_id"] for span in spans if span["name"] == "receipt mailed")
    first = get(viewer + "api/search", operation="POST /checkout", limit=1000)["traces"][-1]
    checkout = get(f"{viewer}api/traces/{first['trace_id']}")["spans"][0]["span_id"]
    order = get(viewer + "api/order", a=checkout, b=f"{trace_id}/{receipt}")
    assert order["order"] == "before"
    assert order["path"][-1]["service"] == "mailer"


def test_the_users_own_settings_are_not_used(shown):
    users_own = shown[2]
    users_own.setblocking(False)
    with pytest.raises(BlockingIOError):
        users_own.accept()


@posix
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_process_or_file_is_left_behind(tmp_path, ending):
    with demo(tmp_path) as process:
        addresses(process)
        children = fleet_of(process)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if ending == "SIGINT" else os.kill)(process.pid, signal.Signals[ending])
        assert process.wait(30) == (-signal.SIGKILL if ending == "SIGKILL" else 0)
        assert_nothing_left(children, tmp_path)
        assert "Traceback" not in process.stderr.read()


@posix
def test_a_child_that_dies_ends_the_demo_and_is_named(tmp_path):
    with demo(tmp_path) as process:
        children = fleet_of(process)
        max(children, key=lambda child: (child.create_time(), child.pid)).kill()
        assert process.wait(60) == 2
        assert "ended with status -9" in process.stderr.read()
        assert_nothing_left(children, tmp_path)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = command("demo", "--port", taken.getsockname()[1])
    assert refused.returncode == 2
    assert "cannot listen on port" in refused.stderr
