"""Beside Logfire, Sentry and ddtrace, an app behaves as it does without us, and stamps flow."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.library.peers import cause, sent
from tests.library.sink import Sink
from tests.programs import ROOT, unavailable

BIN = ROOT / ".venv-tracers" / "bin"  # .ci/run makes it
SCRIPT = Path(__file__).with_name("beside.py")
SILENCED = {
    "DD_CRASHTRACKING_ENABLED": "false",
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
    "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    "DD_TRACE_OTEL_ENABLED": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def accept(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")


def outcome(command, folder):
    with Sink() as ours, Sink() as theirs:
        theirs.fault = accept
        env = {"CAUSALTRACE_ENDPOINT": ours.url, "HOME": str(folder), **SILENCED}
        env |= {"MOCK_URL": theirs.url, "DD_TRACE_AGENT_URL": theirs.url}
        env |= {"DD_DOGSTATSD_URL": f"unix://{folder}/statsd"}
        done = subprocess.run(
            command, env=os.environ | env, cwd=folder, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    assert "Tracing failed" not in done.stderr
    return json.loads(done.stdout), ours


@pytest.mark.parametrize("tracer", ["logfire", "sentry", "ddtrace"])
def test_in_either_order_of_set_up_only_stamps_are_added(tracer, tmp_path):
    if not BIN.exists():
        unavailable("the environment with the other tracers")
    plain = [BIN / "python", SCRIPT, tracer]
    launcher = [BIN / "ddtrace-run"] if tracer == "ddtrace" else []
    commands = [
        [*launcher, *plain],
        [*launcher, *plain, "instrument"],
        [BIN / "causaltrace", "run", "--", *plain],
    ]
    with ThreadPoolExecutor() as pool:
        (alone, _), *beside = pool.map(lambda command: outcome(command, tmp_path), commands)
    assert [status for status, _, _ in alone["visits"]] == [200, 500]
    for seen, sink in beside:
        assert seen["visits"] == alone["visits"]
        for call, without in zip(seen["calls"], alone["calls"], strict=True):
            assert call.keys() >= {*without, "causal-hlc"}
            if "x-datadog-parent-id" in call:
                assert f"-{int(call['x-datadog-parent-id']):016x}-" in call["traceparent"]
                assert call["tracestate"].startswith("dd=")
            assert ("sentry-" in call.get("baggage", "")) == (
                "sentry-" in without.get("baggage", "")
            )
        servers = [span for span in sink.spans if span.kind == "server"]
        names = sorted(span.name for span in servers)
        assert names == ["GET /back", "GET /back", "GET /crash", "GET /front"]
        clients = {sent(span): span for span in sink.spans if span.kind == "client"}
        assert len(clients) == 6
        for server in (span for span in servers if span.name == "GET /back"):
            assert cause(clients[cause(server)]) == sent(server)
        assert len({span.resource["causal.clock"] for span in sink.spans}) == 1
        assert b"hunter2" not in b"".join(sink.bodies)
