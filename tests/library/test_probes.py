"""Probes measure a clock truly, from every process, and trouble neither the app nor a stranger."""

import datetime
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
import time

import pytest
import yaml
from opentelemetry.sdk.resources import Resource

import causaltrace
from causaltrace import instrument, measure_clock
from causaltrace.tracing import machine, prober, snapshots, tracer, trips
from causaltrace.tracing.connection import Unreachable
from causaltrace.tracing.destination import Destination, Undelivered
from causaltrace.tracing.machine import Instant
from causaltrace_collector import kernel
from tests.library.peers import CAUSALTRACE, RUN, call, echo, exported, install_sdk, needs_fork
from tests.library.sink import STEADY_BEHIND_NS, Sink
from tests.programs import ROOT, eventually, faked_offset, postgresql, redis_server, running
from tests.snippets import snippets

SECOND = 10**9
POSTGRESQL, REDIS = snippets("docs/probes.md", "python")


def bounds(trip):
    """The offset from the true time that a trip allows."""
    slack_ns = trip.get("resolution_ns", 0)
    return (
        trip["sent_ns"] - trip["arrived_ns"] - STEADY_BEHIND_NS - slack_ns,
        trip["received_ns"] - trip["answered_ns"] - STEADY_BEHIND_NS + slack_ns,
    )


def assert_measured(sink, offset_ns, clock=None):
    eventually(lambda: len(sink.trips(clock)) >= 3)
    intervals = [bounds(trip) for trip in sink.trips(clock)]
    assert all(low <= offset_ns <= high for low, high in intervals), intervals
    assert not offset_ns or any(not low <= 0 <= high for low, high in intervals)


def refusal(status, *headers):
    head = "\r\n".join([f"HTTP/1.1 {status} X", *headers, "content-length: 2"])
    return lambda handler: handler.wfile.write(f"{head}\r\n\r\n{{}}".encode())


def test_an_idle_app_reports_three_trips_at_once_and_then_keeps_the_collectors_pace(sink):
    sink.pace_s = 600
    causaltrace.set_physical_clock(lambda: time.time_ns() + 5 * SECOND)
    instrument(echo)
    assert_measured(sink, 5 * SECOND)
    time.sleep(0.3)
    assert [len(probe["trips"]) for probe in sink.probes] == [0, 1, 1, 1]
    assert "kernel" not in sink.probes[0]
    example = json.loads(snippets("docs/probes.md", "json")[0])
    assert sink.trips()[0].keys() == example["trips"][0].keys()


@pytest.mark.parametrize("with_sdk", [False, True])
def test_a_probe_names_its_host_as_the_spans_do(sink, monkeypatch, with_sdk):
    monkeypatch.setenv("CAUSALTRACE_TOKEN", "ours")
    sink.pace_s = 0.1
    app = instrument(echo)
    if with_sdk:
        install_sdk(resource=Resource({"k8s.node.name": "node-1", "process.pid": 7}))
    call(app)
    (span,) = exported(sink)
    expected = {key: str(value) for key, value in span.resource.items()}
    eventually(lambda: sink.probes and sink.probes[-1]["resource"] == expected)
    assert sink.probe_headers[0]["authorization"] == "Bearer ours"


def test_an_app_that_exports_elsewhere_probes_only_the_collector(sink, monkeypatch):
    with Sink() as vendor:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", vendor.url)
        instrument(echo)
        assert_measured(sink, 0)
    assert vendor.probes == []


def test_an_app_whose_own_provider_exports_to_the_collector_probes_it(sink, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", os.environ.pop("CAUSALTRACE_ENDPOINT"))
    install_sdk()
    instrument(echo)
    assert_measured(sink, 0)


def test_a_provider_with_no_named_receiver_or_a_disabled_sdk_means_no_probes(sink, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert tracer.Tracer().prober is None
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    monkeypatch.delenv("CAUSALTRACE_ENDPOINT")
    install_sdk()
    assert tracer.Tracer().prober is None


def test_a_clock_that_moves_is_measured_three_times_at_once(sink):
    offsets_ns = [0]
    answer = sink.RequestHandlerClass.answer_probe

    def step_after_the_first_burst(handler):
        sink.pace_s = 600 if len(sink.probes) > 5 else 0.1
        if len(sink.probes) == 5:
            offsets_ns[0] = 100 * SECOND
        answer(handler)

    sink.probe_fault = step_after_the_first_burst
    causaltrace.set_physical_clock(lambda: time.time_ns() + offsets_ns[0])
    eventually(lambda: sum(bounds(trip)[0] > 50 * SECOND for trip in sink.trips()) >= 3)


def stop_the_machine(monkeypatch, seconds):
    """As if it had just stood still for so long, and its wall clock had then been set right."""
    for name in ("_awake_or_not", "_unslewed"):
        read = getattr(machine, name)
        monkeypatch.setattr(machine, name, lambda read=read: read() - seconds * SECOND)


@pytest.mark.skipif(sys.platform != "linux", reason="no boot id here")
@pytest.mark.parametrize("with_sdk", [False, True])
def test_a_resumed_snapshot_is_a_new_run_on_a_new_host_at_its_first_event(
    sink, monkeypatch, with_sdk
):
    sink.pace_s = 600
    if with_sdk:
        install_sdk()
    instrument(echo)
    assert_measured(sink, 0)
    snapshot = sink.probes[-1]["resource"]["causal.clock"]
    stop_the_machine(monkeypatch, 60)
    causaltrace.now()
    eventually(lambda: sink.probes[-1]["resource"]["causal.clock"] != snapshot)
    causaltrace.mark("resumed")
    resumed = exported(sink)[0].resource["causal.clock"]
    assert resumed == sink.probes[-1]["resource"]["causal.clock"]
    same = [a == b for a, b in zip(snapshot.split(";"), resumed.split(";"), strict=True)]
    assert same == [False, True, False, True]  # run, resolution, boot and hostname


def test_a_clone_whose_wall_clock_is_not_set_right_is_a_new_process_too(sink, monkeypatch):
    sink.pace_s = 0.1
    before = causaltrace.now()
    assert_measured(sink, 0)
    monkeypatch.setattr("tests.library.sink.STEADY_BEHIND_NS", STEADY_BEHIND_NS - 60 * SECOND)
    eventually(lambda: causaltrace.now().process != before.process)
    assert before.compare(causaltrace.now()) is causaltrace.Order.BEFORE


def test_clones_get_epochs_apart_but_the_processes_of_one_share_theirs(monkeypatch):
    def epoch(stopped_s, stepped_s=0, probed_s=2, collector="a"):
        def probe(name, true_s, own_s):
            reply, own = (
                trips.Reply(name, *[true_s * SECOND] * 2, 2),
                Instant(*[own_s * SECOND] * 2),
            )
            return detector.new_epoch(reply, own, own)

        monkeypatch.setattr(snapshots, "_anchor_ns", lambda: 0)
        detector = snapshots.StopDetector()
        assert probe("a", 100, 0) is None
        monkeypatch.setattr(snapshots, "_anchor_ns", lambda: stepped_s * SECOND)
        return probe(collector, 100 + stopped_s + probed_s, probed_s)

    assert epoch(60) == epoch(60, stepped_s=60, probed_s=5) == epoch(60, 60, collector="b")
    assert len({epoch(60), epoch(61), None}) == 3
    # Neither a step, nor a long outage, nor another collector's clock is a stop.
    assert {epoch(0, stepped_s=60), epoch(5, probed_s=86400), epoch(60, collector="b")} == {None}


@pytest.mark.parametrize("status", [200, 401, 404, 405])
def test_a_receiver_that_is_not_ours_gets_one_probe_and_all_the_spans(sink, status, caplog):
    sink.probe_fault = refusal(status)
    call(instrument(echo))
    eventually(lambda: tracer.current().prober.is_refused)
    measure_clock("db", time.time_ns)
    causaltrace.flush(30)
    time.sleep(0.3)
    assert (len(sink.probes), len(sink.spans), caplog.messages) == (1, 1, [])


@pytest.mark.parametrize(
    ("is_collector", "failure", "first_s", "last_s"),
    [
        (False, Unreachable("refused", 0), 0.25, 4),
        (False, Undelivered("hung up", 0), 0.25, 3600),
        (False, Undelivered("HTTP 404", None), 300, 3600),
        (True, Undelivered("hung up", 0), 0.25, 4),
        (True, Undelivered("HTTP 503", 30), 30, 30),
        (True, Undelivered("HTTP 404", None), 300, 3600),
    ],
)
def test_the_pause_after_a_failure_fits_who_failed(is_collector, failure, first_s, last_s):
    idle = prober.Prober(Destination("", is_collector=is_collector), time.time_ns, dict, print)
    pauses = [idle._back_off(failure) for _ in range(30)]
    assert (pauses[0], pauses[-1]) == (first_s, last_s)


def test_a_collector_that_hangs_delays_nothing_and_is_measured_once_it_is_back(sink):
    released = threading.Event()
    sink.probe_fault = lambda handler: released.wait() and setattr(handler, "close_connection", 1)
    app = instrument(echo)
    eventually(lambda: sink.probes)
    assert call(app)[0][0]["status"] == 200
    measure_clock("db", lambda: time.time_ns() - 3 * SECOND)
    sink.probe_fault = None
    released.set()
    assert_measured(sink, 0)
    assert_measured(sink, -3 * SECOND, "db")


@needs_fork
def test_under_run_an_idle_process_and_its_forked_child_probe_with_the_clock_they_see(sink):
    script = "import os, signal; os.fork(); signal.pause()"
    with running(*RUN, sys.executable, "-c", script, env=faked_offset(-5)):
        eventually(lambda: len({p["resource"]["causal.clock"] for p in list(sink.probes)}) == 2)
        assert_measured(sink, -5 * SECOND)


def test_one_call_measures_postgresql_and_another_redis(sink):
    with postgresql(faked_offset(2)) as database, redis_server() as cache:
        for example, url in [(POSTGRESQL, database), (REDIS, cache)]:
            subprocess.run([sys.executable, "-c", example, url], check=True)
        frozen = POSTGRESQL.replace("clock_timestamp", "now").replace("True", "False")
        command = [sys.executable, "-c", frozen.replace("orders-db", "frozen"), database]
        assert "stood still" in subprocess.run(command, capture_output=True, text=True).stderr
    assert_measured(sink, 2 * SECOND, "orders-db")
    assert_measured(sink, 0, "cache")
    assert sink.trips("frozen") == []


@pytest.mark.parametrize(
    ("read", "resolution_ns"),
    [
        (time.time, 1000),
        (lambda: datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=9))), 1000),
        (lambda: (time.time_ns() // SECOND, 0), SECOND),
    ],
)
def test_a_reading_is_believed_only_as_finely_as_it_is_told(sink, read, resolution_ns):
    measure_clock("db", read)
    assert causaltrace.flush(30)
    assert_measured(sink, 0, "db")
    assert sink.trips("db")[0]["resolution_ns"] >= resolution_ns


@pytest.mark.parametrize(
    ("name", "read", "cause"),
    [
        ("db", datetime.datetime.now, "time zone"),
        ("db", lambda: int(time.time() * 1000), "nanoseconds"),
        ("db", lambda: time.time() * 1000, "between 1970"),
        ("db", lambda: "noon", "not 'noon'"),
        ("", time.time, "name"),
    ],
)
def test_a_reading_that_could_be_misread_is_refused(sink, name, read, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        measure_clock(name, read)


def test_measuring_a_clock_all_the_time_does_not_quicken_the_pace(sink):
    sink.pace_s = 600
    measure_clock("db", time.time_ns)
    assert_measured(sink, 0)
    for _ in range(30):
        measure_clock("db", time.time_ns)
        time.sleep(0.01)
    assert len(sink.probes) <= 5


@pytest.mark.parametrize(("slewed", "raw"), [(1.083, 1), (0.917, 1), (1, 0.001)])
def test_a_reading_is_placed_truly_through_a_slew_or_a_sleep(slewed, raw):
    def instant(true_ns):
        return Instant(int(true_ns * slewed), int(true_ns * raw))

    reading = trips.Reading(1, 1, instant(SECOND), instant(SECOND))
    reply = trips.Reply("c", 9 * SECOND, 9 * SECOND, 2)
    trip = trips.other("db", reading, reply, instant(9 * SECOND), instant(9 * SECOND))
    assert trip["answered_ns"] <= SECOND <= trip["arrived_ns"]


def test_the_daemonsets_beacon_reports_its_node_and_its_kernels_claim(sink):
    manifest = yaml.safe_load((ROOT / "deploy/kubernetes/beacon.yaml").read_text())
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    given = {each["name"]: each.get("value", "given") for each in container["env"]}
    env = {name: value.replace("$(NODE_NAME)", "node-1") for name, value in given.items()}
    arguments = [word.replace("http://causaltrace:4318", sink.url) for word in container["args"]]
    command = [*CAUSALTRACE, *container["command"][1:], *arguments]
    with running(*command, env=env | {"CAUSALTRACE_ENDPOINT": ""}) as beacon:
        assert_measured(sink, 0)
    assert beacon.returncode == 0
    probe, claim = sink.probes[-1], kernel.claim()
    assert probe["resource"]["k8s.node.name"] == "node-1"
    assert probe.get("kernel", {}).get("synchronised") == (claim and claim[0])
    assert (sink.probe_headers[0]["authorization"], sink.spans) == ("Bearer given", [])


def test_the_units_beacon_says_why_it_is_refused(sink):
    unit = (ROOT / "deploy/systemd/causaltrace-beacon.service").read_text()
    _, *arguments = shlex.split(unit.partition("ExecStart=")[2].splitlines()[0])
    sink.probe_fault = refusal(401)
    result = subprocess.run([*CAUSALTRACE, *arguments], capture_output=True, text=True)
    assert result.returncode == 2
    assert "CAUSALTRACE_TOKEN" in result.stderr
    assert sink.probes[0]["resource"]["host.name"] == socket.gethostname()


def test_a_filter_that_kills_whoever_asks_the_kernel_costs_only_the_claim(monkeypatch, tmp_path):
    (killed := tmp_path / "killed.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(kernel, "__file__", str(killed))
    monkeypatch.setattr(kernel, "_may_ask", kernel._may_ask.__wrapped__)
    assert kernel.claim() is None
