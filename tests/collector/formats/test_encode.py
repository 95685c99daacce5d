import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks import workload
from causaltrace_collector.formats import encode, files
from causaltrace_collector.table import CORE, SCHEMA, Flaw
from tests.collector.formats.decoding import decode_all, decode_json, decode_protobuf
from tests.collector.formats.spans import START, as_json, decode, from_json, pairs, request, span

WRITERS = {
    "protobuf": lambda *given: TracesData.FromString(encode.to_protobuf(*given)),
    "json": lambda *given: from_json(encode.to_json(*given)),
}
MOVED = ("start_ns", "end_ns", "send_wall_ns", "recv_wall_ns")

texts = st.text(max_size=6) | st.sampled_from(["a=b", "%3D", "%", '"\\', "\n", "values"])
counts = st.sampled_from([0, 0, 1, 2**32 - 1])
scalars = st.none() | texts | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats()
values = st.recursive(
    scalars | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
attributes = st.dictionaries(texts, values, max_size=3).map(pairs)
times = st.integers(0, 2**62 - 1)


def ids(size):
    return st.binary(min_size=size, max_size=size).filter(any)


def record(**fields):
    return st.fixed_dictionaries(fields)


common = {"attributes": attributes, "dropped_attributes_count": counts}
context = {"trace_id": ids(16), "span_id": ids(8), "trace_state": texts, "flags": counts}
spans = record(
    **common,
    **context,
    parent_span_id=st.just(b"") | ids(8),
    name=texts,
    kind=st.integers(0, 5),
    start_time_unix_nano=times,
    end_time_unix_nano=times,
    events=st.lists(record(**common, name=texts, time_unix_nano=times), max_size=2),
    links=st.lists(record(**common, **context), max_size=2),
    dropped_events_count=counts,
    dropped_links_count=counts,
    status=record(code=st.integers(0, 2), message=texts),
)
scopes = record(
    scope=record(**common, name=texts, version=texts),
    schema_url=texts,
    spans=st.lists(spans, min_size=1, max_size=2),
)
entities = st.lists(record(type=texts, id_keys=st.lists(texts, max_size=2)), max_size=1)
resources = record(
    resource=record(**common, entity_refs=entities),
    schema_url=texts,
    scope_spans=st.lists(scopes, min_size=1, max_size=2),
)
requests = st.lists(resources, min_size=1, max_size=2).map(lambda r: TracesData(resource_spans=r))


def each_span(message):
    """Every span with its resource and scope, whatever their grouping and order."""
    found = []
    for resource in message.resource_spans:
        for scope in resource.scope_spans:
            for one in scope.spans:
                one.status.SetInParent()
                parts = resource.resource, resource.schema_url, scope.scope, scope.schema_url, one
                found.append([str(part) for part in parts])
    return sorted(found)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(requests)
def test_any_request_comes_back_whole_by_every_route(message):
    read = decode_protobuf(message.SerializeToString()), decode_json(as_json(message))
    for batch in read:
        assert not batch.unusable
        for write in WRITERS.values():
            assert each_span(write(batch.spans)) == each_span(message)


@pytest.fixture(scope="module")
def stamped():
    return decode_all(workload.requests(300, stamped=True))


def reread(spans, shift_ns, write="json"):
    back = decode(WRITERS[write](spans, shift_ns)).spans
    order = {span_id: row for row, span_id in enumerate(back["span_id"].to_pylist())}
    return back.take([order[span_id] for span_id in spans["span_id"].to_pylist()])


@pytest.mark.parametrize("write", WRITERS)
def test_unmoved_spans_are_unchanged(stamped, write):
    assert reread(stamped, np.zeros(len(stamped), np.int64), write).equals(stamped)


@pytest.mark.parametrize("write", WRITERS)
def test_a_shift_moves_every_wall_reading_and_no_other_core_column(stamped, write):
    # The largest takes the monotonic readings below zero.
    shift_ns = np.resize([0, 100_000_007, -(10**15)], len(stamped))
    back = reread(stamped, shift_ns, write)
    for name in CORE.names:
        if name in MOVED:
            before = stamped[name].to_numpy()
            assert (back[name].to_numpy() == np.where(before, before + shift_ns, 0)).all()
        else:
            assert back[name].equals(stamped[name]), name
    for shift, terms in zip(shift_ns, back["attributes"].to_pylist(), strict=True):
        recorded = [term for term in terms if term.startswith("causal.shift_ns")]
        assert recorded == ([f"causal.shift_ns={shift}"] if shift else [])


def test_events_move_with_their_span():
    events = [{"time_unix_nano": START + 5, "name": "retry"}, {"name": "untimed"}]
    table = decode(request(span(events=events))).spans
    (written,) = WRITERS["json"](table, np.array([70])).resource_spans[0].scope_spans[0].spans
    assert [event.time_unix_nano for event in written.events] == [START + 75, 0]


def test_a_moved_span_keeps_its_resolution_and_a_second_move_records_the_sum():
    table = decode(request(span(start_time_unix_nano=START // 10**6 * 10**6))).spans
    (twice,) = reread(reread(table, np.array([123])), np.array([-23])).to_pylist()
    assert twice["resolution_ns"] == 10**6
    assert twice["attributes"] == ["causal.shift_ns=100", "causal.resolution_ns=1000000"]


def test_a_shift_does_not_make_a_flawed_span_look_sound():
    flawed = span(start_time_unix_nano=0), span(number=2, end_time_unix_nano=2**64 - 1)
    back = reread(decode(request(*flawed)).spans, np.array([5, -5]))
    assert back["flaw"].to_pylist() == [Flaw.NO_TIME, Flaw.ABSURD_TIME]


def test_json_lines_hold_every_span_of_a_large_table_once():
    table = decode_all(workload.requests(9000))
    lines = list(encode.to_json_lines(pa.concat_tables([table[:7], table[7:]])))
    assert {line.count(b"\n") for line in lines} == {1}
    back = files.read_bytes(b"".join(lines), "out.jsonl").spans
    assert back.sort_by("span_id").equals(table.sort_by("span_id"))


@pytest.mark.parametrize("write", WRITERS)
def test_no_spans_make_an_empty_request(write):
    assert WRITERS[write](SCHEMA.empty_table()) == TracesData()
