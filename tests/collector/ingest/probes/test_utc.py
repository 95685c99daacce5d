import argparse
import contextlib
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causaltrace_collector.analysis.evidence import UTC, ProbeKind
from causaltrace_collector.cli.options import time_server
from causaltrace_collector.ingest.probes import sntp, utc
from causaltrace_collector.ingest.probes.recorder import Recorder
from causaltrace_collector.ingest.probes.utc import TimeServers, agreed
from tests.collector.ingest.probes.recorded import Keeping, offset, recording
from tests.collector.ingest.probes.time_servers import Scripted, chronyd
from tests.collector.served import MS
from tests.programs import eventually

SECOND = 1000 * MS


class Polled:
    """Time servers that are polled on a clock that the test moves."""

    def __init__(self, *addresses):
        self.now, self._store = 0, Keeping()
        self._recorder = Recorder(self._store, None)
        self.servers = TimeServers(addresses, self._recorder, lambda: self.now)

    def round(self, after_s=utc.PAUSE_S):
        """How many seconds UTC was found to be ahead, or None."""
        self.now += after_s
        self.servers.poll()
        self._recorder.flush()
        return next((round(sum(offset(p)) / 2 / SECOND, -2) for p in self._store.appends[-1]), None)

    def notice(self):
        [notice] = self.servers.notices()
        return notice["code"], notice["text"]


@pytest.fixture
def scripted():
    with contextlib.ExitStack() as stack:
        yield lambda **fields: stack.enter_context(Scripted(**fields))


def test_two_real_servers_outvote_a_third_and_give_probes_of_utc(tmp_path):
    with (
        chronyd(tmp_path, -3600) as wrong,
        chronyd(tmp_path, 300) as first,
        chronyd(tmp_path, 300) as second,
        recording(tmp_path, "--ntp", wrong, "--ntp", first, "--ntp", second) as served,
    ):
        for probe in served.probes(ProbeKind.ROUND_TRIP, UTC, count=2):
            low_ns, high_ns = offset(probe)
            assert 290 * SECOND < low_ns < 300 * SECOND + 20 * MS
            assert 300 * SECOND - 20 * MS < high_ns < 310 * SECOND
        outvoted = f"{wrong} was outvoted"
        eventually(lambda: outvoted in str(served.get("/api/report")["notices"]))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 8)), max_size=6), st.integers(0, 2))
def test_the_agreed_interval_spans_every_point_that_has_a_majority(starts_and_widths, silent):
    intervals = [(low, low + width) for low, width in starts_and_widths]
    voters = len(intervals) + silent
    points = [p for p in range(30) if sum(a <= p <= b for a, b in intervals) > voters / 2]
    assert agreed(intervals, voters) == ((points[0], points[-1]) if points else None)


@pytest.mark.parametrize("ahead_s", [0, -40 * 365 * 86_400, 40 * 365 * 86_400])
def test_a_sample_is_widened_by_the_servers_own_error_in_any_era(scripted, ahead_s):
    server = scripted(ahead_s=ahead_s, delay_s=0.5, dispersion_s=0.25)
    before_ns = time.time_ns()
    sample = sntp.query(*server.address, time.time_ns)
    took_ns = time.time_ns() - before_ns
    for beyond_ns in (ahead_s * SECOND - sample.low_ns, sample.high_ns - ahead_s * SECOND):
        assert 500 * MS <= beyond_ns <= 501 * MS + took_ns


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"first": 0xE4}, "not synchronised"),
        ({"stratum": 16}, "not synchronised"),
        ({"stratum": 0, "code": b"INIT"}, "not synchronised"),
        ({"first": 0x25}, "as a time server does"),
        ({"dispersion_s": 10}, "over a second"),
        ({"held_s": -1}, "impossible times"),
        ({"held_s": 60}, "impossible times"),
        ({"silent": True}, "did not answer"),
    ],
)
def test_an_answer_that_fails_a_check_gives_no_probe_and_a_notice(scripted, fields, cause):
    polled = Polled(scripted(**fields).address)
    assert polled.round() is None
    assert polled.notice()[0] == "ntp_silent"
    assert cause in polled.notice()[1]


def test_two_servers_that_disagree_give_no_probe_even_if_one_has_two_names(scripted):
    right, wrong = scripted(), scripted(ahead_s=500)
    polled = Polled(right.address, wrong.address, ("127.1", wrong.address[1]))
    assert (polled.round(), polled.notice()[0], wrong.asked) == (None, "ntp_disagree", 2)
    wrong.ahead_s = 0
    assert (polled.round(), polled.servers.notices()) == (0, [])


def test_a_server_that_was_outvoted_is_not_believed_when_the_others_fail(scripted):
    servers = scripted(), scripted(), scripted(ahead_s=500)
    polled = Polled(*(server.address for server in servers))
    assert polled.round() == 0
    servers[0].stratum = servers[1].stratum = 16
    assert [polled.round() for _ in range(6)] == [None] * 6


def test_a_server_that_is_down_loses_its_seat_during_the_burst(scripted):
    with Scripted() as gone:
        polled = Polled(gone.address, scripted().address)
    assert [polled.round(2) for _ in range(4)] == [None, None, 0, 0]
    assert "cannot be reached" in polled.notice()[1]


def test_servers_are_asked_in_a_burst_then_seldom_and_as_they_wish(scripted):
    servers = (
        scripted(),
        scripted(stratum=0, code=b"RATE"),
        scripted(stratum=0, code=b"DENY"),
        scripted(stratum=16),
    )
    polled = Polled(*(server.address for server in servers))
    for _ in range(660):
        polled.round(1)
    assert [server.asked for server in servers] == [4 + 40, 5, 1, 8 + 9]


def test_a_time_server_is_a_host_with_a_port_or_without():
    given = ["ntp.internal", "10.0.0.1:1123", "::1", "[::1]:5"]
    expected = [("ntp.internal", 123), ("10.0.0.1", 1123), ("::1", 123), ("::1", 5)]
    assert [*map(time_server, given)] == expected
    for bad in ("ntp://host", "host:0", "host:x", ":123"):
        with pytest.raises(argparse.ArgumentTypeError, match="not a time server"):
            time_server(bad)
