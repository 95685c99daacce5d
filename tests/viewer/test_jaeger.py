"""Our answers beside real Jaeger's on the same spans, and Jaeger's real page reading from us."""

import json
import re
import time

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks import jaeger as real
from benchmarks import workload
from tests.collector.served import PROTOBUF, collector
from tests.programs import eventually
from tests.snippets import snippets
from tests.viewer.browser import LAPTOP, nginx

SPANS = 400
START_US = time.time_ns() // 1000 - 60_000_000
# Grafana's data source and Jaeger's page always send these.
RANGE = {"start": START_US - 1_000_000, "end": START_US + 60_000_000}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with collector(tmp_path_factory.mktemp("jaeger")) as ours, real.jaeger() as jaeger:
        for body in workload.requests(SPANS, start_ns=START_US * 1000):
            ours.http.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()
            address = f"{jaeger.collector_url}/api/traces"
            httpx.post(address, content=real.thrift(body), headers=real.HEADERS, trust_env=False)
        eventually(lambda: jaeger.count("spans_saved_by_svc_total") == SPANS)
        with httpx.Client(base_url=jaeger.query_url, trust_env=False) as theirs:
            yield ours, theirs


def answers(both, path, **parameters):
    ours, theirs = both
    one = ours.http.get(f"/jaeger/api/{path}", params=parameters)
    other = theirs.get(f"/api/{path}", params=parameters)
    assert one.status_code == other.status_code
    assert one.json().keys() == other.json().keys()
    return one.json(), other.json()


def comparable(trace):
    """Without what only OTLP has, and what only Jaeger's collector or the Thrift batch adds."""

    def tags(listed):
        own = re.compile(r"otel\.|internal\.span\.format|event$|service\.name")
        return sorted(
            json.dumps(tag, sort_keys=True) for tag in listed if not own.match(tag["key"])
        )

    def described(span):
        process = trace["processes"][span["processID"]]
        logs = [(log["timestamp"], tags(log["fields"])) for log in span["logs"]]
        return span | {
            "tags": tags(span["tags"]),
            "logs": logs,
            "processID": (process["serviceName"], tags(process["tags"])),
        }

    return trace | {"spans": {s["spanID"]: described(s) for s in trace["spans"]}, "processes": None}


@pytest.mark.parametrize("path", ["services", "services/cart/operations", "services/no/operations"])
def test_the_same_names_are_listed(both, path):
    ours, theirs = answers(both, path)
    assert ours == theirs | {"data": sorted(theirs["data"] or [])}


@pytest.mark.parametrize(
    "conditions",
    [
        {},
        {"operation": "GET /cart/{item}", "lookback": "1h", "maxDuration": "", "minDuration": ""},
        {"service": "frontend", "minDuration": "0m0.015s"},
        {"service": "stock", "maxDuration": "500us"},
        {"service": "payments", "tags": '{"error":"true"}'},
        {"service": "payments", "tags": '{"exception.type":"KeyError","span.kind":"server"}'},
        {"tag": "host.name:host-4"},
        {"end": START_US + 100_000},
    ],
    ids=lambda conditions: "+".join(conditions),
)
def test_a_search_finds_the_same_traces(both, conditions):
    ours, theirs = answers(both, "traces", **RANGE | {"service": "cart"} | conditions)
    assert {t["traceID"] for t in ours["data"]} == {t["traceID"] for t in theirs["data"]} != set()


def test_recorded_traces_are_the_same_and_corrected_ones_say_what_moved(both):
    moved = 0
    for found in answers(both, "traces", service="checkout", **RANGE)[0]["data"][:8]:
        ours, theirs = answers(both, f"traces/{found['traceID']}", raw="true")
        recorded = comparable(ours["data"][0])
        assert recorded == comparable(theirs["data"][0])
        spans = comparable(found)["spans"]
        for span_id, span in spans.items():
            by_us = span["startTime"] - recorded["spans"][span_id]["startTime"]
            assert bool(span["warnings"]) == bool(by_us)
            if "host-3" in str(span["processID"]):
                assert by_us == pytest.approx(100_000, abs=1000)
                assert re.fullmatch(r".* by \+[\d.]+ ms, .* of host-3", span["warnings"][0])
                moved += 1
            for parent in filter(None, (spans.get(r["spanID"]) for r in span["references"])):
                assert parent["startTime"] <= span["startTime"]
    assert moved


def test_dependencies_are_the_same(both):
    ours, theirs = answers(both, "dependencies", endTs=RANGE["end"] // 1000, lookback=3_600_000)
    assert sorted(ours["data"], key=str) == sorted(theirs["data"], key=str) != []


@pytest.mark.parametrize(
    ("path", "parameters"),
    [
        ("traces/abc", {}),
        ("traces/xyz", {}),
        ("traces", {}),
        ("traces", {"traceID": "abc"}),
        ("traces", {"service": "cart", "minDuration": "2"}),
        ("traces", {"service": "cart", "minDuration": "2s", "maxDuration": "1s"}),
        ("traces", {"service": "cart", "tags": "a=b"}),
        ("traces", {"service": "cart", "start": "now"}),
        ("operations", {}),
    ],
)
def test_the_same_requests_are_refused(both, path, parameters):
    ours, theirs = answers(both, path, **parameters)
    (one,), (other,) = ours["errors"], theirs["errors"]
    assert (one.keys(), one.get("code")) == (other.keys(), other.get("code"))


def test_jaegers_own_page_finds_a_trace_and_shows_the_warning(both, browser, tmp_path):
    ours, theirs = both
    (documented,) = snippets("docs/jaeger.md", "nginx")
    locations = documented.replace(":4318", f":{ours.port}")
    locations = locations.replace(":16686", f":{theirs.base_url.port}")
    with nginx(tmp_path, locations) as url, browser.new_context(viewport=LAPTOP) as context:
        page = context.new_page()
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(f"{url}/search?service=cart")
        page.get_by_placeholder("http.status_code=200 error=true").fill("host.name=host-4")
        page.get_by_role("button", name="Find Traces").click()
        expect(page.locator(".ResultItem").first).to_contain_text("frontend")

        query = {"service": "catalog", "tag": "host.name:host-3"}
        trace = ours.get("/jaeger/api/traces", **query)["data"][0]
        page.goto(f"{url}/trace/{trace['traceID']}")
        page.locator(".span-name", has_text="GET /catalog").click()
        page.get_by_text("Warnings").click()
        expect(page.get_by_text("to correct the clock of host-3")).to_be_visible()


def test_a_link_made_for_jaeger_opens_the_trace(both, page):
    ours, _ = both
    row = ours.get("/api/search")["traces"][0]
    page.goto(f"{ours.url}/trace/{row['trace_id']}")
    expect(page.get_by_role("treeitem")).to_have_count(row["spans"])
