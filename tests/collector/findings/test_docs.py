"""The first example of docs/writes.md. The cure is run on PostgreSQL, in tests/live."""

import time
from unittest import mock

import causaltrace
from tests.snippets import snippets

MARKING, _ = snippets("docs/writes.md", "python")


def test_a_write_is_marked_with_the_time_that_the_store_is_given():
    library, store = mock.create_autospec(causaltrace.mark_write), mock.Mock()
    page = {"time": time, "causaltrace": mock.Mock(mark_write=library)}
    exec(MARKING, page)
    page["save_profile"](store, 42, {})
    library.assert_called_once_with("user/42", at=store.put.call_args.kwargs["timestamp"])
