"""Joining spans in memory."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulator import random_fleet
from causaltrace_collector.analysis.causality import pairing
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.store.local import distinct, evidence_of

KEYS = st.lists(st.tuples(*[st.sampled_from([0, 1, 2**63, 2**64 - 1])] * 2), max_size=8)


def matches(left, right):
    columns = (list(np.array(keys, np.uint64).reshape(-1, 2).T) for keys in (left, right))
    return sorted(zip(*pairing.matches(*columns), strict=True))


@pytest.mark.parametrize("hashes_collide", [False, True])
@settings(derandomize=True, deadline=None)
@given(KEYS, KEYS)
def test_rows_are_paired_exactly_when_their_keys_are_equal(hashes_collide, left, right):
    rows = itertools.product(range(len(left)), range(len(right)))
    with pytest.MonkeyPatch.context() as patch:
        if hashes_collide:
            patch.setattr(pairing, "mixed", lambda first, _: first)
        assert matches(left, right) == [(a, b) for a, b in rows if left[a] == right[b]]


def test_one_row_pairs_with_any_number_but_many_with_many_do_not_grow_as_the_square():
    one, many = [(1, 1)], [(1, 1)] * 5_000
    assert len(matches(one, many)) == len(matches(many, one)) == 5_000
    assert 5_000 <= len(matches(many, many)) < 50_000


def test_the_report_does_not_depend_on_how_many_edges_are_taken_at_once(monkeypatch):
    spans = distinct(random_fleet(3, most_hosts=12)[1])
    whole = report(solve(evidence_of(spans), Policy()))
    monkeypatch.setattr(pairing, "_AT_ONCE", 97)
    assert len(spans) > 500
    assert report(solve(evidence_of(spans), Policy())) == whole
