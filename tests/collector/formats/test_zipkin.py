import itertools
import json

import pytest

from causaltrace_collector.formats import encode, files, zipkin
from causaltrace_collector.formats.details import details
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.table import CORE, Flaw, HostSource, Kind
from tests.collector.formats.decoding import decode_json, decode_zipkin

US = 1_798_000_000_000_123


def record(name, id, host, after=0, **fields):
    return {
        "traceId": "1e223ff1f80f1c69",
        "id": f"{id:016x}",
        "name": name,
        "timestamp": US + after,
        "duration": 100,
        "localEndpoint": {"serviceName": f"service-{host}", "ipv4": f"10.0.0.{host}"},
    } | fields


def under(id):
    return {"parentId": f"{id:016x}"}


ROOT = record("root", 1, 1, kind="SERVER")
CLIENT = record("client", 2, 1, 10, kind="CLIENT", **under(1))
SERVER = record("server", 2, 2, 20, kind="SERVER", shared=True, **under(1))
RETRY = record("retry", 2, 2, 50, kind="SERVER", shared=True, **under(1))
WORK = record("work", 3, 2, 30, **under(2))
MORE_WORK = record("more work", 4, 2, 60, **under(2))
LOCAL = record("local", 5, 1, 15, **under(2))
FRAGMENT = record("fragment", 2, 2, timestamp=None, duration=None, shared=True, tags={"late": "1"})
ALL = [ROOT, CLIENT, SERVER, RETRY, WORK, MORE_WORK, LOCAL, FRAGMENT]


def decode(*records):
    return decode_zipkin(json.dumps(records).encode())


def by_name(*records):
    return {row["name"]: row for row in decode(*records).spans.to_pylist()}


def parents(rows):
    names = {row["span_id"]: name for name, row in rows.items()}
    assert len(names) == len(rows)
    return {name: names.get(row["parent_id"]) for name, row in rows.items()}


@pytest.mark.parametrize("order", [ALL, ALL[::-1]])
def test_every_record_is_a_span_and_children_hang_from_the_half_on_their_host(order):
    assert parents(by_name(*order)) == {
        "root": None,
        "client": "root",
        "server": "client",
        "retry": "client",
        "work": "server",
        "more work": "retry",
        "local": "client",
        "fragment": "server",
    }


def test_ids_do_not_depend_on_how_records_are_split_into_requests():
    together = by_name(*ALL)
    batch, _ = zipkin.decode_many([json.dumps([one]).encode() for one in ALL])
    apart = {row["name"]: row for row in batch.spans.to_pylist()}
    for name, row in apart.items():
        assert row["span_id"] == together[name]["span_id"]
    assert (parents(apart)["server"], parents(apart)["work"]) == ("client", "client")


def test_halves_in_different_files_are_joined(tmp_path):
    for number, one in enumerate(ALL):
        (tmp_path / f"{number}.json").write_text(json.dumps([one]))
    assert files.read([tmp_path]).spans.equals(decode(*ALL).spans)


def test_a_server_half_without_the_shared_flag_is_not_taken_for_a_duplicate():
    for order in itertools.permutations([CLIENT, SERVER | {"shared": None}, WORK]):
        assert parents(by_name(*order)) == {"client": None, "server": "client", "work": "server"}


def test_in_a_file_a_server_half_with_no_client_half_takes_its_place():
    spans = files.read_bytes(json.dumps([ROOT, SERVER, WORK]).encode(), "t").spans
    rows = {row["name"]: row for row in spans.to_pylist()}
    assert parents(rows) == {"root": None, "server": "root", "work": "server"}


def test_a_call_whose_error_came_in_a_fragment_was_not_answered():
    late = record("late", 2, 1, timestamp=None, duration=None, tags={"error": "timeout"})
    rows = by_name(CLIENT, SERVER, late)
    assert (rows["client"]["answered"], rows["server"]["error"]) == (False, False)


@pytest.mark.parametrize("shared", [True, None])
def test_one_server_half_is_never_made_the_cause_of_another(shared):
    halves = [half | {"shared": shared} for half in (SERVER, record("other", 2, 3, kind="SERVER"))]
    spans = files.read_bytes(json.dumps(halves).encode(), "t").spans
    assert set(parents({row["name"]: row for row in spans.to_pylist()}).values()) == {None}


def test_a_record_sent_twice_keeps_one_id():
    assert len(set(decode(CLIENT, SERVER, CLIENT, SERVER).spans["span_id"].to_pylist())) == 2


def test_a_record_without_a_time_or_an_end_is_kept_but_proves_nothing_by_it():
    rows = by_name(FRAGMENT, CLIENT | {"duration": None}, record("done", 9, 1, kind="CLIENT"))
    assert rows["fragment"]["flaw"] == Flaw.NO_TIME
    assert "late=1" in rows["fragment"]["attributes"]
    assert (rows["client"]["flaw"], rows["client"]["answered"]) == (Flaw.NONE, False)
    assert rows["done"]["answered"]


def test_tags_annotations_and_endpoints_are_all_kept():
    more = {
        "tags": {"error": "timeout", "host.name": "web-1"},
        "annotations": [{"timestamp": US + 15, "value": "ws"}],
        "remoteEndpoint": {"serviceName": "db", "ipv6": "2001:db8::1", "port": 5432},
    }
    spans = decode(CLIENT | more).spans
    (row,) = spans.to_pylist()
    assert (row["kind"], row["error"], row["resolution_ns"]) == (Kind.CLIENT, True, 1000)
    assert (row["start_ns"], row["end_ns"]) == ((US + 10) * 1000, (US + 110) * 1000)
    assert (row["host"], row["host_source"]) == ("web-1", HostSource.HOST_NAME)
    assert {"error=timeout", "peer.service=db", "network.peer.port=5432"} <= set(row["attributes"])
    assert details(spans)[0]["events"] == [{"name": "ws", "offset_ns": 5000, "attributes": []}]


def test_a_duration_of_about_two_to_the_64_is_flagged():
    assert by_name(CLIENT | {"duration": 2**64 - 5})["client"]["flaw"] == Flaw.ABSURD_TIME


def test_bad_records_are_counted_and_the_rest_kept():
    bad = [SERVER | {"id": "xyz"}, ROOT | {"timestamp": "noon"}]
    batch = decode(*bad, CLIENT)
    assert (batch.spans["name"].to_pylist(), batch.unusable.total()) == (["client"], 2)


@pytest.mark.parametrize(
    "mark",
    [{"binaryAnnotations": []}, {"annotations": [{"value": "sr", "endpoint": {"port": 80}}]}],
)
def test_version_1_is_refused_and_not_misread(mark):
    with pytest.raises(BadInput, match="Zipkin v1"):
        decode(CLIENT, ROOT | mark)
    with pytest.raises(BadInput, match="Zipkin v1"):
        files.read_bytes(json.dumps([CLIENT, ROOT | mark]).encode(), "t")


def test_written_as_otlp_the_records_mean_the_same():
    spans = decode(*ALL, CLIENT | {"id": "77", "duration": None}).spans
    back = decode_json(encode.to_json(spans)).spans
    assert back.select(CORE.names).sort_by("span_id") == spans.select(CORE.names).sort_by("span_id")
