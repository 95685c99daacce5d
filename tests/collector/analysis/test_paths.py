"""Offsets that meet bounds, against Floyd-Warshall."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from causaltrace_collector.analysis.offsets.paths import relax

SIZE = 6
PAIRS = list(itertools.permutations(range(SIZE), 2))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.sampled_from(PAIRS), st.integers(-20, 100), min_size=1))
def test_the_highest_offsets_that_meet_every_bound_are_found_or_a_true_negative_cycle(bounds):
    cause, effect = np.array(list(bounds)).T
    weight = np.array(list(bounds.values()), float)
    truth = np.where(np.eye(SIZE), 0, np.inf)
    truth[cause, effect] = weight
    for via in range(SIZE):
        truth = np.minimum(truth, truth[:, [via]] + truth[[via]])

    feasible, cycles = relax(np.zeros(SIZE), cause, effect, weight)
    assert bool(cycles) == (truth.diagonal() < 0).any()
    for cycle in cycles:
        assert weight[cycle].sum() < 0
        assert sorted(cause[cycle]) == sorted(effect[cycle])
    if not cycles:
        np.testing.assert_allclose(feasible, truth.min(axis=0), atol=0.01)
