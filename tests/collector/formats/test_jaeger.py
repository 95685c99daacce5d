import json

import httpx
import pytest

from benchmarks import jaeger, workload
from causaltrace_collector.formats import files
from causaltrace_collector.formats.details import details
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.table import Flaw, Kind
from tests.collector.formats.decoding import decode_all
from tests.programs import eventually

US = 1_798_000_000_000_123
TRACE = "1922f0f0d64794a"
ADJUSTED = "This span's timestamps were adjusted by "


def tags(plain):
    names = {str: "string", bool: "bool", int: "int64"}
    return [{"key": k, "type": names[type(v)], "value": v} for k, v in plain.items()]


def read(*spans):
    base = {"traceID": TRACE, "spanID": "a", "startTime": US, "duration": 317, "processID": "p1"}
    process = {"serviceName": "geo", "tags": tags({"hostname": "geo-1", "ip": "10.0.1.7"})}
    trace = {"traceID": TRACE, "spans": [base | s for s in spans], "processes": {"p1": process}}
    return files.read_bytes(json.dumps({"data": [trace], "errors": None}).encode(), "t.json")


def row(**fields):
    return read(fields).spans.to_pylist()[0]


def reference(kind, span_id, trace=TRACE):
    return {"refType": kind, "traceID": trace, "spanID": span_id}


def test_a_span_takes_its_kind_status_and_host_from_tags():
    found = row(tags=tags({"span.kind": "client", "error": True, "http.status_code": 500}))
    assert (found["trace_hi"], found["trace_lo"], found["span_id"]) == (0, int(TRACE, 16), 10)
    assert (found["start_ns"], found["end_ns"]) == (US * 1000, (US + 317) * 1000)
    assert (found["kind"], found["error"], found["answered"]) == (Kind.CLIENT, True, True)
    assert (found["service"], found["host"], found["resolution_ns"]) == ("geo", "geo-1", 1000)


def test_tags_keep_their_declared_types():
    typed = [("int64", str(2**60)), ("float64", 2), ("binary", "/w=="), ("int64", "many")]
    found = row(tags=[{"key": "k", "type": kind, "value": value} for kind, value in typed])
    assert found["attributes"] == [f"k={2**60}", "k=2", "k=/w==", "k=many"]
    assert found["attribute_types"] == "idys"


@pytest.mark.parametrize(
    ("kind", "references", "parent", "links"),
    [
        ("server", [reference("FOLLOWS_FROM", "1"), reference("CHILD_OF", "2")], 2, [1]),
        ("consumer", [reference("FOLLOWS_FROM", "1")], 1, []),
        ("server", [reference("FOLLOWS_FROM", "1")], 0, [1]),
        ("server", [reference("CHILD_OF", "1", trace="ff")], 0, [1]),
    ],
)
def test_references_become_a_parent_and_links(kind, references, parent, links):
    found = row(references=references, tags=tags({"span.kind": kind}))
    assert (found["parent_id"], found["link_span_id"]) == (parent, links)


@pytest.mark.parametrize(
    ("warning", "moved_us"),
    [
        (ADJUSTED + "3.072ms", 3072),
        (ADJUSTED + "-1h2m3.5s", -3_723_500_000),
        (ADJUSTED + "2.2345ms", 2234),
        (ADJUSTED + "-10.5µs", -11),
        ("clock skew adjustment disabled; not applying calculated delta of 3.072ms", 0),
        ("max clock skew adjustment delta of 1s exceeded; not applying calculated delta of 4s", 0),
    ],
)
def test_a_shift_that_jaeger_made_is_undone_and_one_it_only_proposed_is_not(warning, moved_us):
    log = {"timestamp": US + 5, "fields": tags({"event": "retry", "n": 1})}
    spans = read({"warnings": [warning], "logs": [log]}).spans
    (found,) = spans.to_pylist()
    assert (found["start_ns"], found["flaw"]) == ((US - moved_us) * 1000, Flaw.NONE)
    assert found["end_ns"] - found["start_ns"] == 317_000
    (event,) = details(spans)[0]["events"]
    assert (event["name"], event["offset_ns"], len(event["attributes"])) == ("retry", 5000, 1)


@pytest.mark.parametrize(
    ("amount", "span_tags", "flaw"),
    [
        ("a little", {}, Flaw.ADJUSTED),
        ("1..2ms", {}, Flaw.ADJUSTED),
        ("2ms", {"span.kind": "client"}, Flaw.ADJUSTED),
        ("2ms", {"span.kind": "client", "internal.span.format": "proto"}, Flaw.NONE),
    ],
)
def test_a_shift_that_cannot_surely_be_undone_is_flagged(amount, span_tags, flaw):
    assert row(warnings=[ADJUSTED + amount], tags=tags(span_tags))["flaw"] == flaw


def test_absurd_durations_are_flagged_and_bad_spans_counted():
    batch = read({"duration": 2**64 - 9}, {"duration": -9}, {"startTime": "noon"}, {"spanID": ""})
    assert batch.spans["flaw"].to_pylist() == [Flaw.ABSURD_TIME, Flaw.ENDS_BEFORE_START]
    assert batch.unusable.total() == 2


def test_a_saved_error_answer_is_not_taken_for_an_empty_trace():
    answer = b'{"data":null,"total":0,"errors":[{"code":404,"msg":"trace not found"}]}'
    with pytest.raises(BadInput, match=r"t\.json.*trace not found"):
        files.read_bytes(answer, "t.json")


def test_undoing_what_real_jaeger_adjusted_gives_back_the_recorded_times():
    requests = list(workload.requests(300))
    with (
        jaeger.jaeger("--query.max-clock-skew-adjustment=1h") as server,
        httpx.Client(trust_env=False, timeout=30) as http,
    ):
        for request in requests:
            url, batch = f"{server.collector_url}/api/traces", jaeger.thrift(request)
            http.post(url, content=batch, headers=jaeger.HEADERS).raise_for_status()
        eventually(lambda: server.count("spans_saved_by_svc_total") == 300)
        sent = decode_all(requests).to_pylist()
        traces = {f"{span['trace_hi']:016x}{span['trace_lo']:016x}" for span in sent}
        exported = b"".join(http.get(f"{server.query_url}/api/traces/{t}").content for t in traces)
    assert exported.count(b"timestamps were adjusted") > 10
    read = files.read_bytes(exported, "export.json").spans.to_pylist()
    assert {span["flaw"] for span in read} == {Flaw.NONE}
    starts = {span["span_id"]: span["start_ns"] // 1000 * 1000 for span in sent}
    assert {span["span_id"]: span["start_ns"] for span in read} == starts
