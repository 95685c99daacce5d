"""The commonest fleets page the right host, and no other.

These are some of the stories. `python -m benchmarks.paging` runs them all.
"""

import contextlib

import pytest

from tests.live.stories import STORIES, firing
from tests.programs import eventually


@pytest.mark.parametrize(
    "name",
    [
        "stock_queue_consumer",
        "whole_fleet_off_with_a_time_server",
        "database_measured_once",
        "slewing_collector",
    ],
)
def test_the_wrong_clock_pages_and_no_other(name, tmp_path):
    # Long enough for every host of the story to have been heard from.
    with STORIES[name](tmp_path, "--alert-after", "4s") as (served, expected):
        with contextlib.suppress(AssertionError):
            eventually(lambda: firing(served) >= expected, 60)
        assert firing(served) == expected
