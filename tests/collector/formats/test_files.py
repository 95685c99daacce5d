import gzip
import io
import json
import sys

import pytest

from benchmarks import workload
from causaltrace_collector.formats import encode, files
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.table import CORE
from tests.collector.formats.decoding import decode_all, decode_json
from tests.collector.formats.spans import as_json, field, raw_request, request, span
from tests.programs import sample

MESSAGE = request(span(name="café 😀"), resource={"host.name": "web-1"})
PROTOBUF, JSON = MESSAGE.SerializeToString(), as_json(MESSAGE).decode()
PLAIN = json.loads(JSON)
ZIPKIN = [{"traceId": "a", "id": "b", "name": "café 😀", "timestamp": 5, "duration": 1}]
JAEGER_SPAN = {"traceID": "a", "spanID": "b", "operationName": "café 😀", "startTime": 5}
JAEGER = {"traceID": "a", "spans": [JAEGER_SPAN], "processes": {}}
CONSOLE = {"name": "café 😀", "context": {"trace_id": "0xa", "span_id": "0xb"}, "start_time": None}
OLD = JSON.replace("scopeSpans", "instrumentationLibrarySpans")
DOCUMENTS = {
    "otlp": PLAIN,
    "old otlp": json.loads(OLD),
    "tempo": {"batches": PLAIN["resourceSpans"]},
    "tempo v2": {"trace": PLAIN, "metrics": {}},
    "jaeger v3": {"result": PLAIN},
    "jaeger": {"data": [JAEGER], "total": 0},
    "bare jaeger": JAEGER,
    "zipkin": ZIPKIN,
    "zipkin traces": [ZIPKIN],
    "console": CONSOLE,
    "jq --slurp": [PLAIN],
}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-16-le": lambda text: f"\n{text}".encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: f"\n\n{text}\r\n \n".encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
}
# Spans, traces, hosts and cross-host parents, as counted by an independent script.
RECORDINGS = {
    "zipkin-skew.json": (4, 1, 2, 1),
    "zipkin-ascend.json": (8, 1, 3, 2),
    "zipkin-yelp.json": (16, 1, 6, 7),
    "zipkin-messaging-kafka.json": (28, 1, 2, 3),
    "zipkin-messaging2.json": (11, 1, 4, 2),
    "zipkin-smartthings-install.json": (1041, 1, 136, 320),
    "zipkin-smartthings-oauth.json": (175, 1, 41, 64),
    "jaeger-hotel-one.json": (11, 1, 6, 5),
    "jaeger-hotel-behind.json": (1100, 100, 6, 500),
    "jaeger-hotel-ahead.json": (1100, 100, 6, 500),
    "jaeger-ui-download.json": (66, 2, 12, 22),
    "jaeger-bare-async.json": (5, 1, 1, 0),
    "otlp-example.json": (1, 1, 1, 0),
    "otlp-lines.jsonl": (4, 1, 1, 0),
    "otlp-demo-lines.jsonl": (19, 19, 1, 0),
    "tempo-kiali.json": (8, 1, 5, 4),
}


def names(data):
    return files.read_bytes(data, "t").spans["name"].to_pylist()


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_real_recording_loads_whole_and_is_written_back_whole(name):
    batch = files.read([sample(name)])
    counts = [len(batch.spans[column].unique()) for column in ("span_id", "trace_lo", "host")]
    assert (len(batch.spans), batch.unusable) == (counts[0], {})
    timed = [row for row in batch.spans.to_pylist() if row["start_ns"]]
    hosts = {row["span_id"]: row["host"] for row in timed}
    crossing = sum(hosts.get(row["parent_id"], row["host"]) != row["host"] for row in timed)
    assert (*counts, crossing) == RECORDINGS[name]
    back = decode_json(encode.to_json(batch.spans)).spans
    assert back.sort_by("span_id").equals(batch.spans.sort_by("span_id"))
    core = files.read([sample(name)], core_only=True).spans
    assert core.select(CORE.names).equals(batch.spans.select(CORE.names))


@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_file_as_people_save_it_reads_as_a_clean_one(document):
    clean = files.read_bytes(json.dumps(DOCUMENTS[document]).encode(), "t").spans
    assert clean["name"].to_pylist() == ["café 😀"]
    pretty = json.dumps(DOCUMENTS[document], indent=2, ensure_ascii=False)
    for how, save in SAVED.items():
        assert files.read_bytes(save(pretty), "t").spans.equals(clean), how


def test_one_file_may_mix_formats_and_other_signals():
    lines = [*DOCUMENTS.values(), {"resourceMetrics": [{}]}, {}, [], {"data": []}]
    assert len(names("\n".join(map(json.dumps, lines)).encode())) == len(DOCUMENTS)


def test_protobuf_is_read_plain_joined_framed_and_gzipped():
    framed = len(PROTOBUF).to_bytes(4) + PROTOBUF
    for data in PROTOBUF * 2, framed * 2, gzip.compress(PROTOBUF) * 2:
        assert names(data) == ["café 😀"] * 2


def test_protobuf_that_begins_as_json_does_is_not_mistaken_for_it():
    bodies = [raw_request(span().SerializeToString() + field(5, b"x" * n)) for n in range(90)]
    lookalikes = [body for body in bodies if body[:2] in (b"\n{", b"\n[")]
    assert [len(names(body)) for body in lookalikes] == [1, 1]


def test_folders_files_and_standard_input_mix(tmp_path, monkeypatch):
    folder = tmp_path / "my traces"
    (folder / "day 2").mkdir(parents=True)
    (folder / "a.json").write_text(JSON)
    (folder / "day 2" / "b.pb.gz").write_bytes(gzip.compress(PROTOBUF))
    (folder / "console.log").write_text(json.dumps(CONSOLE))
    (folder / "notes.md").write_text("[a link](to.somewhere)")
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(JSON.encode("utf-16"))))
    batch = files.read([folder, "-", str(folder / "a.json")])
    assert (len(batch.spans), batch.skipped) == (5, (str(folder / "notes.md"),))


@pytest.mark.parametrize("shape", ["lines", "document", "protobuf"])
def test_a_file_of_many_pieces_reads_as_its_requests_do_and_shows_progress(shape, tmp_path):
    bodies = list((workload.requests if shape == "protobuf" else workload.json_requests)(5000))
    if shape == "document":
        bodies = [b'{"resourceSpans":[%b]}' % b",".join(body[18:-2] for body in bodies)]
    size = (path := tmp_path / "big").write_bytes(b"".join(bodies))
    expected = decode_all(workload.requests(5000))
    seen = []
    assert files.read([path], progress=lambda *now: seen.append(now)).spans.equals(expected)
    assert (len(seen) > 5, seen == sorted(seen), seen[-1]) == (True, True, (size, size))
    core = files.read([path], core_only=True).spans
    assert core.select(CORE.names).equals(expected.select(CORE.names))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{JSON}\n\n{JSON[:50]}".encode(), "line 3.*truncated"),
        (f'{JSON}\n{{"resourceSpans":\n [oops]}}'.encode(), "line 3, byte .*malformed"),
        (f"{JSON}\nINFO started\n{JSON}".encode(), "line 2.*INFO started"),
        (b'\n{"resourceSpans": {}}', r"line 2.*Expected `array.*resourceSpans"),
        (b'{"users": []}', "line 1: not OTLP.*users"),
        (b"[1, 2]", "line 1: not OTLP"),
        (b"<html>\x1b[2J", r"not OTLP.*<html>\\x1b"),
        (PROTOBUF + PROTOBUF[:-3], f"byte {len(PROTOBUF)}.*cut short"),
        (gzip.compress(JSON.encode())[:-9], "damaged gzip"),
    ],
)
def test_a_file_that_cannot_be_read_names_file_place_and_cause(data, message, tmp_path):
    (path := tmp_path / "bad.json").write_bytes(data)
    with pytest.raises(BadInput, match=rf"bad\.json: .*{message}"):
        files.read([path])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"absent\.json: No such file"):
        files.read([tmp_path / "absent.json"])
