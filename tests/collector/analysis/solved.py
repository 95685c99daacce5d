"""Spans in, through the real reader, and the analysis out."""

import random

import numpy as np

from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.graph import Graph
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.analysis.report import host_detail, report
from causaltrace_collector.analysis.report.trace import trace
from causaltrace_collector.store.local import evidence_of
from tests.collector.formats.decoding import decode_protobuf
from tests.collector.served import CLIENT, MS, SERVER, Span, call, protobuf

SECOND = 1_000 * MS
# Odd, so that no coarse resolution is inferred.
T0 = 1_800_000_000 * SECOND + 1


class Solved:
    def __init__(self, spans, probes=(), **policy):
        self.spans = decode_protobuf(protobuf(spans)).spans if isinstance(spans, list) else spans
        if probes:
            at = self.spans.schema.get_field_index("arrived_ns")
            arrived = np.full(len(self.spans), max(probe.seen_ns for probe in probes))
            self.spans = self.spans.set_column(at, "arrived_ns", [arrived])
        evidence = Evidence.merge([evidence_of(self.spans), Evidence.of_probes(probes)])
        self.fleet = solve(evidence, Policy(**policy))
        self.report = report(self.fleet)
        self.hosts = {host["host"]: host for host in self.report["hosts"]}
        self.notices = {notice["code"]: notice for notice in self.report["notices"]}

    def having(self, status):
        return {name for name, host in self.hosts.items() if host["status"] == status}

    def contains(self, name, offset_ns):
        host = self.hosts[name]
        return host["low_ns"] <= offset_ns <= host["high_ns"]

    def detail(self, name):
        return host_detail(self.fleet, self.report, name)

    def shifts(self):
        return shifts(self.spans, edges_of(self.spans), self.fleet)

    def graph(self, trace_id):
        spans = self.spans.filter(self.spans["trace_lo"].to_numpy() == trace_id % 2**64)
        return Graph(spans, edges_of(spans))

    def trace(self, trace_id):
        return trace(self.graph(trace_id), self.fleet)


def traffic(links, clocks=None, seconds=5, every_ms=50):
    """Calls along each (client, server) link. A clock is an offset, or one by elapsed seconds."""
    spans, rng = [], random.Random(0)

    def offset(host, elapsed_ns):
        clock = (clocks or {}).get(host, 0)
        return round(clock(elapsed_ns / SECOND) if callable(clock) else clock)

    for tick in range(0, seconds * SECOND, every_ms * MS):
        for client, server in links:
            at = tick + 2 * rng.randrange(MS)
            ahead = offset(client, at)
            spans += call(client, server, offset(server, at) - ahead, T0 + at + ahead)
    return spans


def star(*leaves):
    return [("hub", leaf) for leaf in leaves]


def relayed(client, server, delays_ms, status=200, client_ms=20, every_ms=1_000, seconds=40):
    """Calls that an untraced relay answers, and delivers after a delay in that range."""
    rng, spans = random.Random(1), []
    for at in range(T0, T0 + seconds * SECOND, every_ms * MS):
        answered = {"http.response.status_code": status} if status else {}
        asked = Span(client, at, at + client_ms * MS, kind=CLIENT, attributes=answered)
        start = at + 2 * round(rng.uniform(*delays_ms) * MS / 2)
        spans += [
            asked,
            Span(server, start, start + 10 * MS, asked.trace, parent=asked.id, kind=SERVER),
        ]
    return spans


def sides(solved):
    return [(split["ahead"], split["behind"]) for split in solved.report["splits"]]
