"""Different spans that were recorded under one id."""

import random

import pytest

from causaltrace_collector.analysis.causality.shared_ids import arranged, in_context
from causaltrace_collector.table import Kind
from tests.collector.store.spans import MS, span, table

ROOT = span(1, 1, "web-1", name="root", kind=Kind.SERVER)
CLIENT = span(1, 2, "web-1", MS, name="client", kind=Kind.CLIENT, parent_id=1)
SERVER = span(1, 2, "api-1", 2 * MS, name="server", kind=Kind.SERVER, parent_id=1)
RETRY = span(1, 2, "api-1", 5 * MS, name="retry", kind=Kind.SERVER, parent_id=1)


def child(name, host, at_ms):
    return span(1, 100 + at_ms, host, at_ms * MS, name=name, parent_id=2)


def parents(spans):
    rows = spans.to_pylist()
    names = {row["span_id"]: row["name"] for row in rows}
    assert len(names) == len(rows)
    return {row["name"]: names.get(row["parent_id"]) for row in rows if row["name"] != "root"}


STORIES = {
    "the server half hangs from the client half, and a child from the half on its host": (
        [CLIENT, SERVER, child("query", "api-1", 3), child("connect", "web-1", 4)],
        {"client": "root", "server": "client", "query": "server", "connect": "client"},
    ),
    "a child of a retried call hangs from the attempt that it ran in": (
        [
            CLIENT,
            SERVER,
            RETRY,
            child("a", "api-1", 1),
            child("b", "api-1", 3),
            child("c", "api-1", 5),
        ],
        {"client": "root", "server": "client", "retry": "client"}
        | {"a": "server", "b": "server", "c": "retry"},
    ),
    "a child on a third host hangs from the client half": (
        [CLIENT, SERVER, child("far", "api-2", 3)],
        {"client": "root", "server": "client", "far": "client"},
    ),
    "a server half that names itself as its parent": (
        [CLIENT, SERVER | {"parent_id": 2}],
        {"client": "root", "server": "client"},
    ),
    "of twins on one host, the earliest is the parent of a child elsewhere": (
        [SERVER, RETRY, child("far", "api-2", 9)],
        {"server": "root", "retry": "root", "far": "server"},
    ),
    "a child that could belong to either of two calls belongs to neither": (
        [CLIENT, CLIENT | {"name": "another"}, child("far", "api-2", 9)],
        {"client": "root", "another": "root", "far": None},
    ),
    "unrelated twins on two hosts": (
        [
            CLIENT | {"kind": 0},
            SERVER | {"kind": 0},
            child("a", "api-1", 3),
            child("b", "api-2", 4),
        ],
        {"client": "root", "server": "root", "a": "server", "b": None},
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_who_hangs_from_whom_in_any_order(story):
    rows, expected = STORIES[story]
    ids = set()
    for seed in range(5):
        spans = arranged(table(random.Random(seed).sample([ROOT, *rows], len(rows) + 1)))
        assert parents(spans) == expected
        ids.add(frozenset(spans["span_id"].to_pylist()))
    assert len(ids) == 1


def test_spans_with_ids_of_their_own_are_left_alone():
    spans = table([ROOT, CLIENT, SERVER | {"trace_lo": 2}])
    assert arranged(spans) is spans


@pytest.mark.parametrize("own", [[SERVER], [CLIENT], [SERVER, CLIENT, ROOT]])
def test_recorded_spans_take_their_places_in_an_arranged_trace(own):
    whole = arranged(table([ROOT, CLIENT, SERVER, child("query", "api-1", 3)]))
    found = in_context(table(own), whole)
    assert found["name"].to_pylist()[: len(own)] == [row["name"] for row in own]
    assert found.sort_by("name") == whole.sort_by("name")
