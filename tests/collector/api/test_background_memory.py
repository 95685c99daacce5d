"""Folding, the findings and forwarding draw on the budget, wait for it, and divide their work."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from causaltrace_collector import budget
from causaltrace_collector.alerts.settings import AlertSettings
from causaltrace_collector.analysis.offsets import Policy
from causaltrace_collector.api.state import Collector
from causaltrace_collector.formats.otlp import decode_protobufs
from causaltrace_collector.ingest.forward import Forwarder
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.table import Kind
from tests.collector.store.spans import DAY, MS, in_memory, span, table, verdict

ROOM = 100_000
TRACES = range(1, 7)


def call(trace, number, **columns):
    asked = span(trace, 2 * number, at_ns=number * 9 * MS, lasts_ns=3 * MS, kind=Kind.CLIENT)
    served = span(trace, 2 * number + 1, "db-1", (number * 9 + 1) * MS, parent_id=2 * number)
    return [asked | {"answered": True, "peer": "db:80"} | columns, served | {"kind": Kind.SERVER}]


EARLY = [row for trace in TRACES for number in range(1, 11) for row in call(trace, number)]
LATE = [row | {"resource": ""} for trace in TRACES for row in call(trace, 11, answered=False)]


@pytest.fixture
def collector(tmp_path, monkeypatch):
    """Its budget holds some of the traces, but not all. They have just grown."""
    monkeypatch.setattr(budget, "_resident_bytes", lambda: 0)
    for name in ("_LEAST_BYTES", "_SMALL_BYTES", "_SMALL_ESSENTIAL_BYTES"):
        monkeypatch.setattr(budget, name, 0)
    with closing(EmbeddedStore(tmp_path)) as store:
        store.append(table(EARLY))
        store.evidence()
        most = budget.ORDINARY_BYTES + ROOM
        made = Collector(store, Policy(), AlertSettings(), retention_ns=DAY, max_memory=most)
        made.sent = []
        target = SimpleNamespace(send=lambda request: made.sent.append(request) or 0)
        made.forward = Forwarder(store, made.fleet, target, 0, made.registry).forward
        store.append(table(LATE))
        yield made


def in_its_turn(collector, monkeypatch, work):
    """The result of the work, which must wait while the budget is taken and then stay within it."""
    with collector.budget.account(ROOM), pytest.raises(budget.NoRoom):
        work()
    drawn, give_back = [], collector.budget._give_back
    monkeypatch.setattr(
        collector.budget,
        "_give_back",
        lambda size: drawn.append(collector.budget._drawn) or give_back(size),
    )
    result = collector.budget.patiently(work)
    assert 0 < max(drawn) <= ROOM
    return result


def test_a_fold(collector, monkeypatch):
    in_its_turn(collector, monkeypatch, collector.store.evidence)
    assert verdict(collector.store) == verdict(in_memory(EARLY + LATE))


def test_the_findings(collector, monkeypatch):
    collector.fleet()
    assert in_its_turn(collector, monkeypatch, collector.findings)["unanswered_count"] == len(
        TRACES
    )


def test_a_trace_whose_attributes_can_never_fit_is_examined_without_them(collector, monkeypatch):
    collector.store.append(table([span(1, 99, attributes={"prompt": "x" * ROOM})]))
    test_the_findings(collector, monkeypatch)


def test_forwarding(collector, monkeypatch):
    collector.fleet()
    in_its_turn(collector, monkeypatch, collector.forward)
    spans = decode_protobufs(collector.sent)[0].spans.to_pylist()
    starts = {(row["trace_lo"], row["span_id"]): row["start_ns"] for row in spans}
    assert len(spans) == len(starts) == len(LATE)
    assert all(starts[trace, 22] <= starts[trace, 23] for trace in TRACES)
