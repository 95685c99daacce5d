import gzip
import io
import json
import re
import sys

import pytest
from google.protobuf.json_format import MessageToJson

from benchmarks import workload
from causaltrace_collector.formats import encode, files, json_pieces, limits
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.formats.unpacking import zstd
from causaltrace_collector.table import CORE, Kind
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
    "jaeger spans": [JAEGER_SPAN],
    "elasticdump": {"_index": "jaeger-span", "_source": JAEGER_SPAN},
    "elasticsearch answer": {"took": 1, "hits": {"total": 1, "hits": [{"_source": JAEGER_SPAN}]}},
}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-16-le": lambda text: f"\n{text}".encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: f"\n\n{text}\r\n \n".encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "zstd": lambda text: zstd.compress(text.encode()),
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
CUT = "traces that are cut short"


def framed(message):
    return len(message).to_bytes(4) + message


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
    for data in PROTOBUF * 2, framed(PROTOBUF) * 2, gzip.compress(PROTOBUF) * 2:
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
    "data",
    [
        framed(zstd.compress(JSON.encode())) * 3,
        framed(zstd.compress(PROTOBUF)) * 3,
        zstd.compress(f"{JSON}\n".encode() * 3),
        zstd.compress(framed(PROTOBUF) * 3),
    ],
    ids=["json", "proto", "native json", "native proto"],
)
def test_zstd_is_read_as_the_opentelemetry_collector_writes_it(data):
    batch = files.read_bytes(data, "t")
    assert (batch.spans["name"].to_pylist(), batch.passed_over) == (["café 😀"] * 3, ())


def flushed(text):
    return zstd.ZstdCompressor().compress(text.encode(), zstd.ZstdCompressor.FLUSH_BLOCK)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (f"{JSON}\n{JSON}\n{JSON[:-9]}".encode(), f"{CUT} (t, line 3)"),
        (f"{JSON}\n{JSON[:50]}\n{JSON}".encode(), f"{CUT} (t, line 2)"),
        (f"{JSON}\n{JSON[:51]}{JSON}\n{JSON}".encode(), "JSON is damaged (t, line 2)"),
        (f"{JSON[50:]}\n{JSON}\n{JSON}".encode(), "(t, line 1)"),
        (f'{JSON}\nINFO "started [\n{JSON}'.encode(), "other text (t, line 2)"),
        (f"[main] a\n[12] b\n12:00 INFO {JSON}\n{JSON}".encode(), "(t, line 1, and 1 more)"),
        (f'{JSON}\n{{"traceId":"a","msg":"b"}}\n{JSON}'.encode(), "JSON that is not OTLP"),
        (f'{JSON}\n{{"resourceLogs":[]}}\n{JSON}'.encode(), "OTLP logs (t, line 2)"),
        (PROTOBUF * 2 + PROTOBUF[:-3], f"{CUT} (t, byte {2 * len(PROTOBUF)})"),
        (gzip.compress(f"{JSON}\n{JSON}".encode())[:-8], "compressed data that is cut short"),
        (flushed(f"{JSON}\n{JSON}\n"), "compressed data that is cut short"),
        ((framed(zstd.compress(PROTOBUF)) * 3)[:-5], "compressed data that is cut short"),
    ],
    ids=range(12),
)
def test_what_is_not_spans_is_passed_over_and_named(data, said):
    batch = files.read_bytes(data, "t")
    assert (len(batch.spans), batch.unusable) == (2, {})
    assert any(said in phrase for phrase in batch.passed_over), batch.passed_over


@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_document_is_found_in_the_middle_of_a_line(document):
    batch = files.read_bytes(f"INFO [main] sent {json.dumps(DOCUMENTS[document])} ok".encode(), "t")
    assert (len(batch.spans), batch.passed_over) == (1, ("other text (t, line 1)",))


def test_a_broken_line_costs_only_itself_however_much_follows(monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", 2 * json_pieces.WINDOW_BYTES)
    batch = files.read_bytes("\n".join([JSON[:50], *[JSON] * 4000]).encode(), "t")
    assert (len(batch.spans), batch.passed_over) == (4000, (f"{CUT} (t, line 1)",))


def test_of_a_long_last_line_that_is_cut_the_loss_is_named():
    line = json.dumps({"resourceSpans": PLAIN["resourceSpans"] * 8000})
    batch = files.read_bytes(f"{line}\n{line[:-50]}".encode(), "t")
    assert 8000 < len(batch.spans) < 16_000
    assert batch.passed_over == (f"{CUT} (t, line 2)",)


@pytest.mark.parametrize("kept", ["", "resourceSpans", r"\w+Spans|\w+Id|\w+Nano"])
def test_otlp_json_is_read_with_its_keys_in_snake_case(kept):
    attributes = {"trace_id": '{"span_id": 1}', "list": [1, True]}
    message = request(span(attributes, events=[{"time_unix_nano": 7}]))
    text = MessageToJson(message, preserving_proto_field_name=True)
    for camel in re.findall(f'"({kept})":', MessageToJson(message)):
        text = text.replace(re.sub("[A-Z]", r"_\g<0>", f'"{camel}":').lower(), f'"{camel}":')
    expected = decode_all([message.SerializeToString()])
    assert decode_json(text.encode()).spans == expected
    assert files.read_bytes(text.encode(), "t").spans == expected


@pytest.mark.parametrize("kind", [2, "2", "SERVER", "SPAN_KIND_SERVER"])
def test_a_kind_is_read_however_it_is_spelled(kind):
    text = JSON.replace('"name":', f'"kind": {json.dumps(kind)}, "name":')
    assert decode_json(text.encode()).spans["kind"].to_pylist() == [Kind.SERVER]


def test_jaegers_spans_are_read_as_elasticsearch_holds_them():
    stored = JAEGER_SPAN | {
        "tags": [{"key": "cached", "type": "bool", "value": "true"}],
        "tag": {"span@kind": "client", "http@status_code": 200},
        "process": {"serviceName": "shop", "tag": {"host@name": "web-1"}},
    }
    batch = files.read_bytes(f'{{"index":{{}}}}\n{json.dumps(stored)}\n'.encode(), "t")
    (row,) = batch.spans.to_pylist()
    assert (row["host"], row["kind"], row["response_status"]) == ("web-1", Kind.CLIENT, 200)
    assert (row["attribute_types"], batch.passed_over) == ("bi", ())


@pytest.mark.parametrize(
    ("name", "spans"),
    [
        ("jaeger-elasticsearch.json.gz", 379),
        ("jaeger-anonymizer.json", 2),
        ("jaeger-same-span-id.json", 5),
        ("jaeger-social-no-kinds.json.gz", 660),
    ],
)
def test_more_real_recordings_load_whole(name, spans):
    batch = files.read([sample(f"more/{name}")])
    assert (len(batch.spans), batch.unusable, batch.passed_over) == (spans, {}, ())


@pytest.mark.parametrize(
    ("data", "seems"),
    [
        (b"", "empty"),
        (b"[]", "an empty list"),
        (b'{"data": [], "errors": null}', "an empty list or answer"),
        (b'{"resourceLogs": [{}]}', "OTLP logs"),
        (b'{"resource_metrics": [{}]}', "OTLP metrics"),
        (b'{"data": [{"id": 1}]}', "JSON that is not OTLP"),
        (b'{"data": {"user": 1}, "result": "ok"}', "JSON that is not OTLP"),
        (b"[1, 2]", "JSON that is not OTLP"),
        (b'{"traces": [{"traceID": "a"}], "metrics": {}}', "a Tempo search answer.*/api/v2/traces"),
        (JSON[:50].encode(), CUT),
        (b"<html>\x1b[2J", "an HTML or XML page"),
        (b"name,start\nwork,5\n", "text with no traces"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary data"),
        (b"PK\x03\x04" + JSON.encode(), "a zip archive"),
    ],
    ids=range(14),
)
def test_input_without_spans_is_refused_as_what_it_seems_to_be(data, seems):
    with pytest.raises(BadInput, match=f"^no spans found: t seems to be {seems}") as refusal:
        files.read_bytes(data, "t")
    assert str(refusal.value).isprintable()
    assert "\\" not in str(refusal.value)


def test_input_whose_spans_are_all_unusable_is_refused_with_the_reason():
    with pytest.raises(BadInput, match="1 unusable, as the trace id is missing"):
        files.read_bytes(request(span(trace_id=b"")).SerializeToString(), "t")


def test_a_file_without_spans_among_others_is_named(tmp_path):
    (empty := tmp_path / "a.json").touch()
    (tmp_path / "b.json").write_text(JSON)
    batch = files.read(sorted(tmp_path.iterdir()))
    assert (len(batch.spans), batch.skipped) == (1, (str(empty),))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f'{JSON}\n{{"resourceSpans":\n [oops]}}'.encode(), "line 3, byte .*malformed"),
        (json.dumps(PLAIN, indent=1)[:-9].encode(), r"line \d+, byte .*truncated"),
        (b'\n{"resourceSpans": {}}', r"line 2.*Expected `array.*resourceSpans"),
        (gzip.compress(JSON.encode()) + b"\xfe\xff", "damaged gzip data$"),
        (zstd.compress(JSON.encode()) + b"\xfe" * 9, "damaged zstd data"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_names_file_place_and_cause(data, message, tmp_path):
    (path := tmp_path / "bad.json").write_bytes(data)
    with pytest.raises(BadInput, match=rf"bad\.json: .*{message}"):
        files.read([path])


@pytest.mark.parametrize("save", [bytes, gzip.compress])
def test_an_upload_is_weighed_as_it_grows_and_can_be_stopped(save):
    def weigh(spans, size):
        if spans and size > 2 * limits.MIB:
            raise MemoryError(spans)

    with pytest.raises(MemoryError) as stopped:
        files.read_bytes(save(JSON.encode() * 20_000), "t", weigh=weigh)
    assert stopped.value.args[0] < 10_000


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"absent\.json: No such file"):
        files.read([tmp_path / "absent.json"])
