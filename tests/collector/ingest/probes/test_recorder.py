import itertools
import time

import pytest

from causaltrace.tracing.machine import describe_clock
from causaltrace_collector import kernel
from causaltrace_collector.analysis.evidence import Probe, ProbeKind
from causaltrace_collector.formats.otlp import decode_protobufs
from causaltrace_collector.ingest.probes import recorder, steady
from causaltrace_collector.ingest.probes.recorder import Recorder
from causaltrace_collector.store.protocol import Unavailable
from tests.collector.ingest.probes.recorded import Keeping, offset, recording
from tests.collector.served import MS, Span, protobuf
from tests.live.fleet import faked_clock
from tests.programs import eventually

SECOND = 1000 * MS


def trips(*hosts):
    return [Probe(host, 1, 1, 2, 3, 4, ProbeKind.ROUND_TRIP) for host in hosts]


@pytest.mark.parametrize(
    ("given", "host_attribute"),
    [("", None), ("host.name=a", None), ("host.name=a,k8s.node.name=n", None), ("rack=r", "rack")],
)
def test_the_collectors_machine_is_named_as_an_app_on_it_is(monkeypatch, given, host_attribute):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", given)
    resource = {"host.name": "", "causal.clock": describe_clock()}
    resource |= dict(pair.split("=") for pair in given.split(",") if pair)
    batch, _ = decode_protobufs([protobuf([Span("app", 1, 2, resource=resource)])], host_attribute)
    [span] = batch.spans.to_pylist()
    Recorder(store := Keeping(), host_attribute).tick()
    [own] = store.probes(ProbeKind.OWN)
    for name in ("host", "host_name", "host_source"):
        assert getattr(own, name) == span[name]
    assert own.synchronised == (kernel.claim() or [None])[0]


def test_no_step_slew_or_restart_moves_the_steady_clock_and_its_own_probes_show_each(tmp_path):
    def set_clock(setting):
        (draft := tmp_path / "draft").write_text(setting)
        draft.replace(tmp_path / "clock")

    def against_ours(served):
        """Bounds on the steady clock minus this process's raw clock."""
        raw = steady.raw_clock()
        before_ns = raw()
        answer = served.http.post("/v1/probes", json={"resource": {}}).json()
        return answer["answered_ns"] - raw(), answer["arrived_ns"] - before_ns

    def shown_s(served):
        return offset(served.probes(ProbeKind.OWN)[-1])[0] / SECOND

    set_clock("+0")
    # libfaketime would otherwise distort the timed wait by which Python's threads take turns.
    env = faked_clock(tmp_path / "clock") | {"FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    with recording(tmp_path, env=env) as served:
        bounds = [against_ours(served)]
        assert abs(shown_s(served)) < 1
        set_clock("-3600")
        eventually(lambda: abs(shown_s(served) + 3600) < 1)
        bounds.append(against_ours(served))
        set_clock("+100 x1.083333")
        slewed_s = eventually(lambda: max(shown_s(served), 0))
        eventually(lambda: shown_s(served) > slewed_s + 0.05)
        bounds.append(against_ours(served))
    with recording(tmp_path, env=env) as served:
        bounds.append(against_ours(served))
        assert shown_s(served) > 99
    lows, highs = zip(*bounds, strict=True)
    assert max(lows) <= min(highs)


def test_a_steady_clock_keeps_its_name_only_as_long_as_its_origin():
    first, again = (steady.SteadyClock("a", store) for store in [Keeping()] * 2)
    assert first.name == again.name != steady.SteadyClock("a", Keeping()).name


@pytest.mark.skipif(not hasattr(time, "CLOCK_BOOTTIME"), reason="fakes the clocks of Linux")
def test_the_steady_clock_runs_on_while_the_machine_sleeps(monkeypatch):
    raw, read = steady.raw_clock(), time.clock_gettime_ns
    before_ns = raw()
    slept = {time.CLOCK_BOOTTIME: 3600 * SECOND}
    monkeypatch.setattr(time, "clock_gettime_ns", lambda clock: read(clock) + slept.get(clock, 0))
    assert (raw() - before_ns) / SECOND == pytest.approx(3600, abs=60)


def test_an_idle_collector_stores_its_own_probes_seldom_and_any_news_at_once(monkeypatch):
    monkeypatch.setattr(recorder, "_MOVED_NS", 60 * SECOND)
    monkeypatch.setattr(recorder, "_IDLE_S", 600)
    probes = Recorder(store := Keeping(), None)
    for _ in range(5):
        probes.tick()
    probes.add(trips("web-1"))
    probes.tick()
    probes.steady.origin_ns += 3600 * SECOND
    probes.tick()
    assert [len(append) for append in store.appends] == [1, 6, 1]


def test_probes_wait_while_the_analysis_is_costly_unless_they_would_overflow(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WAITING", 20)
    monkeypatch.setattr(recorder, "_LONGEST_PAUSE_S", 600)
    probes = Recorder(store := Keeping(), None)
    for _ in range(5):
        probes.add(trips(*"ab"))
        probes.tick(analysis_s=60)
    assert [len(append) for append in store.appends] == [3, 12]


def test_probes_wait_for_a_store_that_is_down_in_bounded_memory(monkeypatch):
    def refuse(*_):
        raise Unavailable("the disk is full")

    monkeypatch.setattr(recorder, "MAX_WAITING", 3)
    probes = Recorder(store := Keeping(), None)
    store.append = refuse
    for hosts in ("ab", "cde"):
        probes.add(trips(*hosts))
        with pytest.raises(Unavailable):
            probes.flush()
    del store.append
    probes.flush()
    assert [probe.host for probe in itertools.chain(*store.appends)] == [*"cde"]
    assert [notice["count"] for notice in probes.notices()] == [2]


def test_hosts_past_the_limit_are_counted_and_known_ones_go_on(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_HOSTS", 2)
    probes = Recorder(store := Keeping(), None)
    for hosts in ("yz", "ay"):
        probes.add(trips(*hosts))
        probes.tick()
    assert [probe.host for probe in store.probes(ProbeKind.ROUND_TRIP)] == [*"yzy"]
    assert len(store.probes(ProbeKind.OWN)) == 2
    assert [notice["count"] for notice in probes.notices()] == [1]
