"""Carrying bounds through time, against clocks whose whole course is known."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from causaltrace_collector.analysis.offsets import intervals
from causaltrace_collector.analysis.offsets.model import TUNING

MS = 1e6
SLACK = st.sampled_from([0, 1, 7, 40, np.inf])
VISITS = st.lists(st.tuples(st.integers(1, 3_000), SLACK, SLACK), min_size=1, max_size=14)


def series(visits, offsets):
    at = np.cumsum([gap for gap, _, _ in visits]) * MS
    slack = np.array([sides for _, *sides in visits], float).T * MS
    return np.zeros(len(at), int), at, slack + np.array([-offsets(at), offsets(at)])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(VISITS)
def test_a_still_clock_gets_the_tightest_of_all_earlier_bounds_widened_by_their_age(visits):
    key, at, bounds = series(visits, lambda at: 0 * at)
    carried = intervals.carried(key, at, bounds, intervals.known(bounds))
    for row in range(len(at)):
        earlier = bounds[:, :row] + TUNING.drift * (at[row] - at[:row])
        np.testing.assert_allclose(carried[:, row], earlier.min(axis=1, initial=np.inf), atol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(VISITS, st.integers(0, 20_000), st.integers(1, 9_000), st.integers(-2_000, 2_000))
def test_what_both_sides_show_holds_through_any_one_move_to_within_the_margin(
    visits, start_ms, lasting_ms, by_ms
):
    def offsets(at):
        return by_ms * MS * np.clip((at / MS - start_ms) / lasting_ms, 0, 1)

    key, at, bounds = series(visits, offsets)
    arguments = key, at, bounds, intervals.known(bounds)
    shown = intervals.shown_by_both(
        intervals.carried(*arguments), intervals.carried_back(*arguments)
    )
    assert (shown + TUNING.unseen_move_ns + 1 >= [-offsets(at), offsets(at)]).all()
