from contextlib import closing

from causaltrace_collector.analysis.offsets import Policy
from causaltrace_collector.api import paced
from causaltrace_collector.api.state import Source
from causaltrace_collector.ingest.intake import Load
from causaltrace_collector.store.embedded import EmbeddedStore
from tests.collector.store.spans import span, table


def test_while_spans_stream_in_a_trace_is_still_judged_by_a_fleet_that_knows_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(paced, "_MOMENT_S", 3600)
    with closing(EmbeddedStore(tmp_path)) as store:
        source = Source(store, Policy(), load=lambda: Load.STREAMING)
        store.append(table([span(1, 1, "web-1")]))
        before = source.fleet()
        store.append(table([span(2, 1, "db-1")]))
        assert source.fleet() is source.fleet(store.trace(1)) is before
        assert not before.keys("db-1")
        assert source.fleet(store.trace(2)).keys("db-1")
