from contextlib import closing

import pytest

from causaltrace_collector.store import limits
from causaltrace_collector.store.embedded import EmbeddedStore
from tests.collector.store.spans import span, table


def refused(store, rows):
    return {reason: places.tolist() for reason, places in store.append(table(rows)).items()}


def test_a_trace_is_cut_exactly_at_its_limit_with_no_fold_and_copies_add_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_TRACE_SPANS", 10)
    rows = [span(7, n) for n in range(1, 15)]
    with closing(EmbeddedStore(tmp_path)) as store:
        assert refused(store, rows[:8]) == refused(store, rows[:8]) == {}
        assert refused(store, [*rows[6:12], span(8, 1)]) == {limits.TOO_MANY_SPANS: [4, 5]}
        assert refused(store, rows[12:]) == {limits.TOO_MANY_SPANS: [0, 1]}
        assert len(store.trace(7)) == 10


def test_a_restart_does_not_start_a_traces_count_again(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACE_SPANS", 100)
    for first in 1, 81:
        with closing(EmbeddedStore(tmp_path)) as store:
            for start in range(first, first + 80, 4):
                store.append(table(span(7, n) for n in range(start, start + 4)))
            count = len(store.trace(7))
    assert count == 100


@pytest.mark.parametrize("name", ["service", "pod"])
def test_names_without_number_are_refused_and_known_ones_go_on(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, f"MAX_{name.upper()}S", 2)
    with closing(EmbeddedStore(tmp_path)) as store:
        found = refused(store, [span(7, n) | {name: text} for n, text in enumerate("abca", 1)])
    assert found == {getattr(limits, f"TOO_MANY_{name.upper()}S"): [2]}
