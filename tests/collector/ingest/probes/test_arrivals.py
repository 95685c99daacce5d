import random
import time

import numpy as np
import pytest

from causaltrace_collector.analysis.evidence import ProbeKind
from causaltrace_collector.formats.otlp import decode_protobufs
from causaltrace_collector.ingest.probes.probing import Probing
from tests.collector.ingest.probes.recorded import Keeping
from tests.collector.served import Span, protobuf

HOUR = 3600 * 10**9


def note(probing, spans, arrived_ns, stored=True):
    table = decode_protobufs([protobuf(spans)])[0].spans
    probing.arrivals.note(table, np.full(len(table), arrived_ns), np.full(len(table), stored))


@pytest.mark.parametrize("seed", range(5))
def test_each_host_keeps_the_furthest_span_of_its_two_furthest_traces(seed):
    rng, probing = random.Random(seed), Probing(store := Keeping(), None)
    leads = {}
    for _ in range(4):
        arrived_ns, spans = time.time_ns(), []
        for _ in range(30):
            host, trace = f"web-{rng.randrange(12)}", rng.randrange(1, 5)
            lead_ns = rng.choice([-1, -1, 1]) * rng.randrange(HOUR, 2 * HOUR)
            spans.append(Span(host, arrived_ns + lead_ns - 1, arrived_ns + lead_ns, trace))
            if lead_ns > 0:
                leads.setdefault(host, {}).setdefault(trace, []).append((lead_ns, spans[-1].id))
        note(probing, spans, arrived_ns)
    probing.tick()
    probing.tick()
    found = [(p.host, p.sent_ns - p.arrived_ns, p.span_id) for p in store.probes(ProbeKind.ARRIVAL)]
    assert sorted(found) == sorted(
        (host, *best)
        for host, traces in leads.items()
        for best in sorted(map(max, traces.values()))[-2:]
    )


def test_a_flawed_span_a_refused_one_and_a_browsers_are_no_probes():
    probing, now_ns = Probing(store := Keeping(), None), time.time_ns()
    backwards = Span("web-1", now_ns + 2 * HOUR, now_ns + HOUR)
    browser = Span("page-1", now_ns, now_ns + HOUR, resource={"browser.name": "Firefox"})
    note(probing, [backwards, browser], now_ns)
    note(probing, [Span("web-2", now_ns, now_ns + HOUR)], now_ns, stored=False)
    probing.tick()
    assert store.probes(ProbeKind.ARRIVAL) == []


def test_prompt_spans_count_only_for_a_host_whose_spans_came_early():
    probing, now_ns = Probing(store := Keeping(), None), time.time_ns()
    note(probing, [Span("web-1", now_ns, now_ns + HOUR)], now_ns)
    probing.tick()
    note(probing, [Span(host, now_ns - 9, now_ns - 5) for host in ("web-1", "web-2")], now_ns)
    probing.tick()
    found = [(p.host, p.sent_ns - p.arrived_ns) for p in store.probes(ProbeKind.ARRIVAL)]
    assert found == [("web-1", HOUR), ("web-1", -5)]
