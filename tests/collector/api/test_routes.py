import gzip
import json

import pytest

from tests.collector.served import MS, call, calls, collector, protobuf

SKEWED = calls("web-1", "db/1", skew_ns=-100 * MS)
HEALTHY = calls("web-1", "cache-1")
ASKED, ANSWERED = SKEWED[:2]
ANSWERED.attributes = {"user": "<b>a=b</b>"}
ANSWERED.error = True
ANSWERED.events = {
    "exception": {"exception.type": "Deadlock", "exception.message": 'no "lock" left'}
}
TRACE = f"/api/traces/{ASKED.trace_id}"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with collector(tmp_path_factory.mktemp("data")) as served:
        served.send(SKEWED + HEALTHY)
        yield served


def test_the_report_names_the_skewed_host(served):
    report = served.get("/api/report")
    assert (report["spans"], report["traces"], report["violation_count"]) == (80, 40, 20)
    assert (report["writes"], report["unanswered"], report["files"]) == ([], [], [])
    host = report["hosts"][0]
    assert (host["host"], host["status"]) == ("db/1", "skewed")
    assert host["low_ns"] <= -100 * MS <= host["high_ns"]


def test_lists_are_paged_and_counts_are_whole(served):
    whole, page = served.get("/api/report"), served.get("/api/report", offset=1, limit=2)
    assert page["violations"] == whole["violations"][1:3]
    assert (page["violation_count"], page["hosts"]) == (20, whole["hosts"])


def test_a_host_is_found_by_a_name_that_holds_a_slash(served):
    assert served.get("/api/hosts/db%2F1")["history"]


def test_a_trace_has_both_times_and_orders_its_events(served):
    first, second = f"{ASKED.span_id}:start", f"{ANSWERED.span_id}:start"
    trace = served.get(TRACE, a=first, b=second)
    parent, child = trace["spans"]
    assert child["start_ns"] < parent["start_ns"]
    assert child["corrected_start_ns"] >= parent["corrected_start_ns"]
    assert [violation["kind"] for violation in trace["violations"]] == ["request"]
    assert trace["order"]["order"] == "before"
    assert served.get(f"{TRACE}/order", a=second, b=first)["order"] == "after"
    relations = served.get(f"{TRACE}/cone", event=first)["relations"]
    assert sorted(relations) == ["after", "after", "after", "equal"]


def test_a_span_gives_its_attributes(served):
    assert "<b>a=b</b>" in json.dumps(served.get(f"{TRACE}/spans/{ANSWERED.span_id}"))


@pytest.mark.parametrize(
    ("conditions", "count"),
    [
        ({}, 40),
        ({"service": "cache"}, 20),
        ({"host": "db/1"}, 20),
        ({"host": "nowhere"}, 0),
        ({"operation": "GET /", "violations": True}, 20),
        ({"attribute": "user=<b>a=b</b>"}, 1),
        ({"attribute": ["user", "host.name=db/1"]}, 1),
        ({"error": True}, 1),
        ({"min_duration_ns": 2 * MS}, 0),
        ({"since_ns": ASKED.start_ns, "service": "web", "until_ns": ASKED.start_ns}, 1),
        ({"trace_id": ASKED.trace_id.upper()}, 1),
        ({"service": "'; DROP TABLE spans; --"}, 0),
        ({"offset": 35}, 5),
        ({"attribute": "http.response.status_code >= 200", "service": "cache"}, 20),
        ({"attribute": "http.response.status_code>200"}, 0),
        ({"attribute": "exception.type=Dead*"}, 1),
        ({"attribute": 'exception.message="no \\"lock\\" left"'}, 1),
        ({"attribute": ["error=true", "span.kind=server"]}, 1),
        ({"max_duration_ns": MS - 1}, 0),
        ({"max_span_duration_ns": MS - 1}, 40),
        ({"last_ns": 3600_000 * MS}, 40),
        ({"last_ns": 1}, 0),
    ],
)
def test_search_applies_each_condition(served, conditions, count):
    assert len(served.get("/api/search", **conditions)["traces"]) == count


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/traces/xyz", 400, "trace_id"),
        ("/api/traces/abc", 404, "abc"),
        (f"{TRACE}/spans/1", 404, "span 1"),
        (f"{TRACE}/cone?event=nothing", 404, "nothing"),
        (f"{TRACE}/order?a=1", 400, "b: "),
        (f"{TRACE}?a=1", 400, "both"),
        ("/api/hosts/nowhere", 404, "nowhere"),
        ("/api/search?limit=0", 400, "limit"),
        ("/api/search?minDuration=2s", 400, "'minDuration' is no parameter here"),
        ("/api/search?service=a&service=b", 400, "only once"),
        ("/api/search?sort=size", 400, "'duration'"),
        ("/api/search?since_ns=yesterday", 400, "'yesterday' is not a moment"),
        ("/api/search?since_ns=2&until_ns=1", 400, "begins after it ends"),
        ("/api/search?attribute=status>=high", 400, "needs a plain number"),
        ("/api/search?attribute=status=>500", 400, "Write >="),
        ("/api/search?attribute=path~api", 400, "not a condition"),
        ("/api/search?attribute=path=~(", 400, "pattern for path"),
        ("/api/search?trace_id=nonsense", 400, "names no trace"),
        ("/api/services?group=x", 400, "split"),
        ("/api/report?file=gone", 404, "Drop it again"),
    ],
    ids=lambda value: str(value).replace(TRACE, "TRACE"),
)
def test_a_refusal_names_its_cause(served, path, status, cause):
    response = served.http.get(path)
    assert response.status_code == status
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("text", "with_span"),
    [
        (ASKED.trace_id.lstrip("0")[:8], False),
        (f"{ASKED.trace_id.lstrip('0')[:8]}/{ANSWERED.span_id}", True),
        (f" {ASKED.trace_id.upper()}/{ANSWERED.span_id}:start ", True),
        (f"traceparent: 00-{ASKED.trace_id}-{ANSWERED.span_id}-01", True),
        (
            f"https://ops.example/#/traces/{ASKED.trace_id}?time=causal&span={ANSWERED.span_id}",
            True,
        ),
        (ANSWERED.span_id, True),
    ],
    ids=["short", "short and span", "event", "traceparent", "address", "span"],
)
def test_whatever_names_a_trace_can_be_pasted_back(served, text, with_span):
    span_id = ANSWERED.span_id if with_span else None
    assert served.get("/api/locate", text=text) == {"trace_id": ASKED.trace_id, "span_id": span_id}
    (row,) = served.get("/api/search", trace_id=text)["traces"]
    assert row["trace_id"] == ASKED.trace_id
    if with_span:
        assert served.get("/api/order", a=ASKED.span_id, b=text)["order"] == "before"


@pytest.mark.parametrize(("corrected", "violations"), [(False, 1), (True, 0)])
def test_a_downloaded_trace_can_be_dropped_back(served, corrected, violations):
    download = served.http.get(f"{TRACE}/otlp", params={"corrected": corrected})
    assert "attachment" in download.headers["content-disposition"]
    dropped = served.http.post("/api/files", content=download.content).json()
    trace = served.get(TRACE, file=dropped["id"])
    assert (len(trace["violations"]), trace["already_corrected"]) == (violations, corrected)


def test_a_dropped_file_never_reaches_the_store(served):
    spans = call("laptop-1", "laptop-2")
    body = gzip.compress(protobuf(spans))
    dropped = served.http.post("/api/files", params={"name": "a b.gz"}, content=body).json()
    assert (dropped["spans"], dropped["traces"]) == (2, 1)
    assert served.get("/api/report", file=dropped["id"])["files"] == ["a b.gz"]
    assert list(served.get("/api/facets", file=dropped["id"])["services"]) == ["laptop"]
    assert "laptop-1" not in served.hosts()
    assert served.http.get(f"/api/traces/{spans[0].trace_id}").status_code == 404


def test_only_the_latest_dropped_files_are_held(served):
    body = protobuf(call("a-1", "b-1"))
    ids = [served.http.post("/api/files", content=body).json()["id"] for _ in range(5)]
    statuses = [served.http.get("/api/facets", params={"file": i}).status_code for i in ids]
    assert statuses == [404, 200, 200, 200, 200]


def test_an_unreadable_file_is_named(served):
    response = served.http.post("/api/files", params={"name": "notes.json"}, content=b'{"data": [')
    assert response.status_code == 400
    assert "notes.json" in response.json()["detail"]


def test_the_page_may_load_nothing_from_elsewhere(served):
    page = served.http.get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert "default-src 'self'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert served.http.get("/docs").status_code == 404
