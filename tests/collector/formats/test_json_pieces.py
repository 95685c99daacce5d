import itertools
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from causaltrace_collector.formats import json_pieces

awkward = st.text('\\"[]{},x\n', max_size=6)
objects = st.dictionaries(awkward, awkward | st.lists(awkward, max_size=2), max_size=2)
lists = st.lists(objects, max_size=4)
scopes = st.fixed_dictionaries({"scope": objects, "spans": lists})
resources = st.permutations(["resource", "scopeSpans"]).flatmap(
    lambda keys: st.tuples(objects, st.lists(scopes, max_size=3)).map(
        lambda both: {key: both[key != "resource"] for key in keys}
    )
)
documents = st.one_of(
    lists,
    st.fixed_dictionaries({"data": lists}),
    st.fixed_dictionaries({"spans": lists, "processes": objects}),
    st.fixed_dictionaries({"resourceSpans": st.lists(resources, max_size=3)}),
)


def meaning(document):
    match document:
        case list() | {"data": _}:
            return document["data"] if isinstance(document, dict) else document
        case {"resourceSpans": groups}:
            return [
                (group["resource"], span)
                for group in groups
                for scope in group["scopeSpans"]
                for span in scope["spans"]
            ]
    return [document]


def cut(text, window, deep=True):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_pieces, "_PIECE_BYTES", 0)
        windows = [text[start : start + window] for start in range(0, len(text), window)]
        return list(json_pieces.Pieces(windows, deep))


@settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(documents, max_size=3), st.integers(3, 60), st.sampled_from([None, 1]))
def test_the_pieces_mean_what_the_stream_meant_wherever_it_is_cut(stream, window, indent):
    text = "\n".join(json.dumps(document, indent=indent) for document in stream).encode()
    pieces = cut(text, window)
    found = [item for piece in pieces for item in meaning(json.loads(piece.text))]
    assert found == [item for document in stream for item in meaning(document)]
    for piece in pieces:
        assert text[piece.offset] == piece.text[piece.added]
        assert piece.line == 1 + text.count(b"\n", 0, piece.offset)


def test_one_resource_is_cut_only_where_that_is_allowed():
    group = {"resource": {}, "scopeSpans": [{"spans": [{"name": "x" * 50}] * 20}]}
    text = json.dumps({"resourceSpans": [group]}).encode()
    assert len(cut(text, 100)) > 10
    assert len(cut(text, 100, deep=False)) == 1


@pytest.mark.parametrize("window", [7, 50, 10_000])
def test_the_rest_of_the_stream_can_be_had_after_any_piece(window, monkeypatch):
    monkeypatch.setattr(json_pieces, "_PIECE_BYTES", 0)
    text = "\n".join([json.dumps({"data": [{"n": n} for n in range(20)]}, indent=1)] * 3).encode()
    windows = [text[start : start + window] for start in range(0, len(text), window)]
    for count in range(len(cut(text, window))):
        pieces = json_pieces.Pieces(windows, deep=True)
        piece = next(itertools.islice(pieces, count, None))
        line, rest = pieces.rest()
        assert (line, b"".join(rest)) == (piece.line, text[piece.offset :])
