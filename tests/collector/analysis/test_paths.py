"""Shortest paths against Floyd-Warshall."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from causaltrace_collector.analysis.offsets.paths import Paths, relax

SIZE = 6
PAIRS = list(itertools.permutations(range(SIZE), 2))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.sampled_from(PAIRS), st.integers(-20, 100), min_size=1))
def test_bounds_close_as_brute_force_closes_them_or_a_true_negative_cycle_is_shown(bounds):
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
        paths, hosts = Paths(feasible, cause, effect, weight), np.arange(SIZE)
        np.testing.assert_allclose(paths.above(hosts), truth, atol=0.01)
        np.testing.assert_allclose(paths.below(hosts), truth.T, atol=0.01)
