"""Right clocks give no violation, whatever shape the trace has."""

import pytest

from tests.collector.analysis.solved import SECOND, T0, Solved, star, traffic
from tests.collector.served import CLIENT, CONSUMER, MS, PRODUCER, SERVER, Span

OK = {"http.request.method": "GET", "http.response.status_code": 200}


def pair(parent, child, kinds, *, on_parent=None, on_child=None, error=False):
    """A span on `a` and its child on `b`, each as (start, end) in milliseconds."""
    (start, end), (child_start, child_end) = (
        [T0 + round(t * MS) for t in s] for s in (parent, child)
    )
    first = Span("a", start, end, kind=kinds[0], attributes=on_parent or {}, error=error)
    second = Span("b", child_start, child_end, first.trace, parent=first.id, kind=kinds[1])
    second.attributes = on_child or {}
    return [first, second]


def test_a_late_consumer_gives_a_bound_on_one_side_and_no_violation():
    process = {"messaging.operation.type": "process"}
    solved = Solved(
        pair((0, 1), (4001, 4005), (PRODUCER, CONSUMER), on_child=process), reference="a"
    )
    host = solved.hosts["b"]
    assert solved.report["violation_count"] == 0
    assert (host["status"], host["low_ns"], host["offset_ns"]) == ("unknown", None, None)
    assert host["high_ns"] == pytest.approx(4001 * MS, abs=MS)
    assert "Only traffic to it" in host["text"]


@pytest.mark.parametrize(
    "spans",
    [
        pytest.param(
            pair(
                (500, 501),
                (0, 503),
                (PRODUCER, CONSUMER),
                on_child={"messaging.operation": "receive"},
            ),
            id="a poll that began before its message was produced",
        ),
        pytest.param(
            pair((0, 20), (25, 40), (CLIENT, SERVER), error=True),
            id="a server that began after its client timed out",
        ),
        pytest.param(
            pair(
                (0, 20),
                (25, 40),
                (CLIENT, SERVER),
                on_parent=OK | {"http.response.status_code": 504},
            ),
            id="a proxy that answered for a slow server",
        ),
        pytest.param(
            pair((0, 5), (1, 1001), (CLIENT, SERVER), on_parent=OK),
            id="a server that streams after its client span ended",
        ),
    ],
)
def test_right_clocks_give_no_violation(spans):
    solved = Solved(spans, reference="a")
    assert solved.report["violation_count"] == 0
    assert solved.hosts["b"]["high_ns"] > 0 >= (solved.hosts["b"]["low_ns"] or 0)
    assert not solved.shifts().any()


def test_a_second_server_under_one_client_takes_the_response_edge_away():
    spans = pair((0, 10), (25, 30), (CLIENT, SERVER), on_parent=OK)
    assert [v["kind"] for v in Solved(spans).report["violations"]] == ["response"]
    hedged = Span("c", T0 + MS, T0 + 9 * MS, spans[0].trace, parent=spans[0].id, kind=SERVER)
    assert Solved([*spans, hedged]).report["violation_count"] == 0


@pytest.mark.parametrize(("reported_ms", "violations"), [(10, 0), (9, 1)])
def test_a_millisecond_tracer_is_allowed_its_rounding_and_no_more(reported_ms, violations):
    spans = pair((10.9, 30), (0, 0), (CLIENT, SERVER))
    spans[1].start_ns, spans[1].end_ns = T0 - 1 + reported_ms * MS, T0 - 1 + 20 * MS
    assert Solved(spans).report["violation_count"] == violations


def test_a_poll_that_ends_before_its_message_was_sent_is_a_violation():
    receive = {"messaging.operation.type": "receive"}
    solved = Solved(pair((500, 501), (0, 400), (PRODUCER, CONSUMER), on_child=receive))
    (violation,) = solved.report["violations"]
    assert (violation["kind"], violation["by_ns"]) == ("message", 100 * MS)


def test_an_orphan_is_counted_and_gives_no_evidence():
    solved = Solved(pair((100, 110), (0, 5), (CLIENT, SERVER))[1:])
    assert (solved.report["orphans"], solved.report["violation_count"]) == (1, 0)
    assert solved.notices["orphans"]["count"] == 1
    assert (solved.hosts["b"]["low_ns"], solved.hosts["b"]["high_ns"]) == (None, None)


def test_without_host_attributes_the_service_stands_in_and_the_report_says_so():
    spans = traffic(star("one", "two"), {"two": SECOND})
    for span in spans:
        span.service, span.host = span.host, ""
    solved = Solved(spans)
    assert solved.having("skewed") == {"two"}
    assert solved.hosts["two"]["source"] == "service"
    assert solved.notices["host_fallback_service"]["hosts"] == ["hub", "one", "two"]


@pytest.mark.parametrize(
    ("start_ns", "end_ns", "code"),
    [(T0 - SECOND, T0 - 2 * SECOND, "ends_before_start"), (T0 - SECOND, 2**64 - 1, "absurd_time")],
)
def test_a_span_with_an_impossible_duration_is_flagged_and_bounds_nothing(start_ns, end_ns, code):
    spans = pair((0, 10), (0, 0), (CLIENT, SERVER), on_parent=OK)
    spans[1].start_ns, spans[1].end_ns = start_ns, end_ns
    solved = Solved(spans, reference="a")
    assert solved.notices[code]["hosts"] == ["b"]
    assert (solved.hosts["b"]["low_ns"], solved.hosts["b"]["high_ns"]) == (None, None)
    assert [span["flaw"] for span in solved.trace(spans[0].trace)["spans"]] == [None, code]
