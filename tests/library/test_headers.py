import ipaddress
import json
import random

import pytest
from fastapi import FastAPI
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider

from causaltrace import instrument
from causaltrace.clocks.process import ProcessClock
from causaltrace.headers import stamps
from causaltrace.headers.trust import Trust
from causaltrace.tracing import propagation, tracer
from causaltrace.tracing.light_span import PlainSpan
from causaltrace.tracing.traits import Traits
from tests.library import fuzzing
from tests.library.peers import (
    TRACEPARENT,
    call,
    cause,
    echo,
    exported,
    install_sdk,
    response_headers,
    stamp_headers,
)

quick = settings(
    deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def test_the_largest_signed_stamp_fits_in_512_bytes():
    clock = ProcessClock(lambda: 2**63 - 2)
    for _ in range(40):
        name, _, _, vector = ProcessClock().tick()
        clock.receive(name, vector)
    event, _ = clock.receive(b"%d.%d@0123456789ab" % (2**63 - 2, 2**32 - 2), vector)
    lines = b"".join(b"%b: %b\r\n" % header for header in stamps.write(event[0], event[3], [b"k"]))
    assert 480 < len(lines) <= 512


@pytest.mark.parametrize(
    ("peer", "headers", "inside"),
    [
        ("127.0.0.1", {}, True),
        ("10.1.2.3", {}, True),
        ("100.64.0.1", {}, True),
        ("fe80::1%eth0", {}, True),
        (None, {}, True),
        ("testclient", {}, True),
        ("8.8.8.8", {}, False),
        ("::ffff:8.8.8.8", {}, False),
        ("2001:4860::1", {}, False),
        ("9.9.9.9", {}, True),
        ("10.0.0.1", {"x-forwarded-for": "10.0.0.2, 9.9.9.9:443"}, True),
        ("10.0.0.1", {"x-forwarded-for": "10.0.0.2, 8.8.8.8"}, False),
        ("10.0.0.1", {"x-forwarded-for": "8.8.8.8:443,10.0.0.2"}, False),
        ("10.0.0.1", {"x-forwarded-for": "unknown"}, False),
        ("10.0.0.1", {"x-forwarded-for": "10.0.0.2," * 500 + "10.0.0.2"}, False),
        ("10.0.0.1", {"x-real-ip": "8.8.8.8"}, False),
        ("10.0.0.1", {"forwarded": 'for="[::1]:80";proto=http, for=10.0.0.2;by=8.8.8.8'}, True),
        ("10.0.0.1", {"forwarded": 'for=10.0.0.2, For="[2001:4860::1]"'}, False),
        ("10.0.0.1", {"forwarded": "for=_hidden"}, False),
    ],
)
def test_only_private_or_listed_addresses_are_inside(peer, headers, inside):
    fields = {name.encode(): value.encode() for name, value in headers.items()}
    assert Trust([ipaddress.ip_network("9.9.9.0/24")]).request(peer, fields) is inside


@pytest.mark.parametrize(
    ("environment", "headers", "peer", "ignored"),
    [
        ({}, stamp_headers(), "10.0.0.1", None),
        ({}, stamp_headers(keys=[b"any"]), "10.0.0.1", None),
        ({}, stamp_headers(), "8.8.8.8", "untrusted"),
        ({}, stamp_headers() | {"X-Forwarded-For": "8.8.8.8"}, "10.0.0.1", "untrusted"),
        ({"CAUSALTRACE_TRUSTED_NETWORKS": "::1, 8.8.0.0/16"}, stamp_headers(), "8.8.8.8", None),
        ({}, stamp_headers() | {"causal-vector": "?"}, "10.0.0.1", "malformed"),
        ({}, {"causal-hlc": "1.0@0123456789ab"}, "10.0.0.1", "malformed"),
        ({}, [*stamp_headers().items(), *stamp_headers().items()], "10.0.0.1", "malformed"),
        ({"CAUSALTRACE_KEY": "k"}, stamp_headers(keys=[b"k"]), "8.8.8.8", None),
        ({}, {k.title(): v for k, v in stamp_headers().items()}, "10.0.0.1", None),
        ({"CAUSALTRACE_KEY": "k"}, [*stamp_headers(keys=[b"k"]).items()] * 2, None, "malformed"),
        ({"CAUSALTRACE_KEY": "k"}, stamp_headers(), "10.0.0.1", "unsigned"),
        ({"CAUSALTRACE_KEY": "k"}, stamp_headers(keys=[b"other"]), "10.0.0.1", "bad_signature"),
        (
            {"CAUSALTRACE_KEY": "k"},
            stamp_headers(keys=[b"k"]) | {"causal-hlc": "1.0@0123456789ab"},
            "10.0.0.1",
            "bad_signature",
        ),
    ],
)
def test_an_ignored_stamp_is_no_message_gets_no_answer_and_is_logged_once(
    sink, monkeypatch, caplog, environment, headers, peer, ignored
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    app = instrument(echo)
    answers = [response_headers(app, "/", headers, client=(peer, 1)) for _ in range(2)]
    for answer, span in zip(answers, exported(sink), strict=True):
        assert span.attributes.get("causal.ignored") == ignored
        assert bool(answer) == bool(cause(span)) == (ignored is None)
        assert span.attributes["causal.recv.vector"].startswith(".") == bool(ignored)
    assert [ignored in message for message in caplog.messages] == ([True] if ignored else [])


def test_a_stamp_too_far_ahead_is_a_message_whose_time_is_not_adopted(sink, monkeypatch):
    monkeypatch.setenv("CAUSALTRACE_MAX_OFFSET", "500ms")
    stamp = stamp_headers(ProcessClock(lambda: 2**62))
    answer = response_headers(instrument(echo), "/", stamp)
    (span,) = exported(sink)
    assert (span.attributes["causal.ignored"], cause(span)) == (
        "too_far_ahead",
        stamp["causal-hlc"],
    )
    assert answer["causal-hlc"] < stamp["causal-hlc"]


def test_keys_rotate_with_no_stamp_ignored():
    steps = [[b"old"], [b"old", b"new"], [b"new", b"old"], [b"new"]]
    name, _, _, vector = ProcessClock().tick()
    for step, keys in enumerate(steps):
        (_, _), (_, value) = stamps.write(name, vector, keys)
        for neighbour in steps[max(step - 1, 0) : step + 2]:
            assert stamps.read(name, value, neighbour) == vector
    with pytest.raises(stamps.Ignored):
        stamps.read(name, value, steps[0])


def hex_ids(digits):
    return st.text("0af", min_size=digits, max_size=digits) | st.just("0" * digits)


traceparents = st.builds(
    "{}-{}-{}-{}{}".format,
    st.sampled_from(["00", "00", "01", "ff"]),
    hex_ids(32),
    hex_ids(16),
    st.sampled_from(["00", "01", "02", "03", "09", "0A", "1"]),
    st.sampled_from(["", "", " ", "-more"]),
)


@quick
@given(traceparents)
def test_our_reading_of_traceparent_agrees_with_opentelemetry(sink, header):
    ours = propagation.extract({b"traceparent": header.encode()})
    theirs = propagate.extract({"traceparent": header})
    assert (
        trace.get_current_span(ours).get_span_context()
        == trace.get_current_span(theirs).get_span_context()
    )


@pytest.mark.parametrize("with_sdk", [False, True])
@pytest.mark.parametrize(
    ("lines", "kept"),
    [
        (["a=1, ,b=2", "c= 3"], "a=1,b=2,c= 3"),
        (["a=1,a=2", "b=2"], "a=1,b=2"),
        (["0a@=1,a@b@c=2"], "0a@=1,a@b@c=2"),
        (["t" * 254 + "@v=1"], "t" * 254 + "@v=1"),
        (["a=1", "t" * 257 + "=1"], ""),
        (["a=1,@b=2"], ""),
        (["a=1,b=2=3"], ""),
        ([f"k{number}=1" for number in range(33)], ""),
    ],
)
def test_tracestate_is_read_as_the_w3c_prescribes(sink, with_sdk, lines, kept):
    if with_sdk:
        install_sdk()
    app = instrument(FastAPI())
    app.get("/")(lambda: propagate.inject(carrier := {}) or carrier.get("tracestate", ""))
    messages, _ = call(app, "/", [*TRACEPARENT.items(), *(("tracestate", line) for line in lines)])
    assert json.loads(messages[1]["body"]) == kept


@pytest.mark.parametrize("with_sdk", [False, True])
def test_a_repeated_traceparent_starts_a_new_trace(sink, with_sdk):
    if with_sdk:
        install_sdk()
    call(instrument(FastAPI()), "/", [*TRACEPARENT.items()] * 2)
    assert exported(sink, "server")[0].parent_id == ""


@pytest.mark.parametrize("prefix", ["", "parentbased_"])
@pytest.mark.parametrize("name", ["always_on", "always_off", "traceidratio"])
def test_our_sampling_agrees_with_the_sdk(sink, monkeypatch, prefix, name):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", prefix + name)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.3")
    sampler, recorder = TracerProvider(shutdown_on_exit=False).sampler, tracer.current().recorder()
    for number in range(150):
        trace_id = (number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128
        header = b"00-%032x-0000000000000001-0%d" % (trace_id, number % 2)
        parent = propagation.extract({b"traceparent": header}) if number % 3 else Context()
        span = PlainSpan(Traits("any", {}), {})
        ids = recorder.start(span, trace.SpanKind.SERVER, 0, parent).get_span_context()
        expected = sampler.should_sample(parent, ids.trace_id, "").decision.is_sampled()
        assert ids.trace_flags.sampled == expected


def test_the_apps_propagators_are_used(sink):
    propagate.set_global_textmap(propagate.composite.CompositePropagator([]))
    response_headers(instrument(echo), "/", TRACEPARENT)
    assert exported(sink)[0].parent_id == ""


def test_damaged_headers_are_refused_or_read_soundly():
    rng, accepted = random.Random(0), 0
    for _ in range(2000):
        data = bytearray(fuzzing.EXAMPLE)
        for _ in range(3):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choices(fuzzing.EXAMPLE + b"\0\xff", k=1)
        accepted += fuzzing.check(bytes(data))
    assert 0 < accepted < 2000
