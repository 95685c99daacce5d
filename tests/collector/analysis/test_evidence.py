"""Evidence is the same however the spans arrive, and stays small."""

import random

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.simulator import random_fleet
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.store.local import distinct, evidence_of, gather
from tests.collector.analysis.solved import SECOND, T0, Solved, star, traffic
from tests.collector.served import CLIENT, MS, SERVER, Span


def reported(evidence):
    return report(solve(evidence, Policy()))


def folded(spans, cuts):
    """The evidence that each further stretch of rows adds."""
    return [gather(spans[:end], start)[0] for start, end in cuts]


@pytest.mark.parametrize("seed", range(5))
def test_folding_in_pieces_and_merging_in_any_order_gives_the_report_of_the_whole(seed):
    spans = distinct(random_fleet(seed, most_hosts=12)[1])
    rng = random.Random(seed)
    ends = [*sorted(rng.sample(range(1, len(spans)), 3)), len(spans)]
    parts = folded(spans, zip([0, *ends], ends, strict=False))
    rng.shuffle(parts)
    merged = Evidence.merge([Evidence.merge(parts[:2]), *parts[2:]])
    assert reported(Evidence.from_bytes(merged.to_bytes())) == reported(evidence_of(spans))


def test_a_late_second_server_takes_back_the_violation_of_the_first():
    client = Span("a", T0, T0 + 10 * MS, kind=CLIENT, attributes={"http.response.status_code": 200})
    servers = [
        Span(
            host,
            T0 + start * MS,
            T0 + (start + 5) * MS,
            client.trace,
            parent=client.id,
            kind=SERVER,
        )
        for host, start in (("b", 100), ("c", 1))
    ]
    spans = Solved([client, *servers]).spans
    first, second = folded(spans, [(0, 2), (2, 3)])
    assert reported(first)["violation_count"] == 1
    assert reported(Evidence.merge([second, first])) == reported(evidence_of(spans))
    assert reported(Evidence.merge([first, second]))["violations"] == []


def arrived_as_recorded(spans):
    at = spans.schema.get_field_index("arrived_ns")
    return spans.set_column(at, "arrived_ns", pa.array(np.array(spans["end_ns"])))


def test_thinning_keeps_the_verdicts_the_counts_and_an_old_step():
    clocks = {"b": lambda s: 200 * MS * (s > 600)}
    spans = arrived_as_recorded(Solved(traffic(star("a", "b"), clocks, 1_800, 500)).spans)
    whole = evidence_of(spans)
    thinned = whole.thinned(T0 + 1_800 * SECOND)
    assert len(thinned.witnesses) < len(whole.witnesses) / 5
    before, after = reported(whole), reported(thinned)
    for key in ("spans", "traces", "violation_count", "links"):
        assert after[key] == before[key]
    for key in ("host", "status", "low_ns", "high_ns"):
        assert after["hosts"][0][key] == before["hosts"][0][key]
    (step,) = after["hosts"][0]["steps"]
    assert int(step["after_ns"]) <= T0 + 600 * SECOND <= int(step["before_ns"])


def test_retention_takes_away_what_arrived_before_it():
    old, new = (
        evidence_of(arrived_as_recorded(Solved(traffic([link], dict.fromkeys(link, at))).spans))
        for link, at in ((("a", "b"), 0), (("c", "d"), 100 * SECOND))
    )
    whole = Evidence.merge([old, new])
    assert whole.since(0) is whole
    assert reported(whole.since(T0 + 50 * SECOND)) == reported(new)


def test_no_evidence_gives_an_empty_report():
    empty = reported(Evidence.empty().thinned(T0))
    assert (empty["spans"], empty["hosts"], empty["notices"]) == (0, [], [])


@pytest.mark.parametrize("by_ns", [300 * MS, -300 * MS])
def test_since_does_not_creep_as_evidence_is_thinned_again_and_again(by_ns):
    clocks = {"b": lambda s: by_ns * (s > 1_234)}
    spans = Solved(traffic([*star("a", "c"), ("a", "b")], clocks, 7_200, 5_000)).spans
    evidence, ends = Evidence.empty(), np.array(spans["end_ns"])
    found = []
    for now in range(T0 + 1_800 * SECOND, T0 + 7_201 * SECOND, 1_800 * SECOND):
        part = spans.filter((ends > now - 1_802 * SECOND) & (ends <= now - 2 * SECOND))
        evidence = Evidence.merge([evidence, evidence_of(arrived_as_recorded(part))]).thinned(now)
        found.append(int(reported(evidence)["hosts"][0]["since_ns"]))
    assert found == pytest.approx([T0 + 1_235 * SECOND] * 4, abs=SECOND)
