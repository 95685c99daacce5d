"""Spans in, through the real reader, and the analysis out."""

import random

from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.graph import Graph
from causaltrace_collector.analysis.offsets import Policy, solve
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.analysis.report import host_detail, report
from causaltrace_collector.analysis.report.trace import trace
from causaltrace_collector.store.local import evidence_of
from tests.collector.formats.decoding import decode_protobuf
from tests.collector.served import MS, call, protobuf

SECOND = 1_000 * MS
# Odd, so that no coarse resolution is inferred.
T0 = 1_800_000_000 * SECOND + 1


class Solved:
    def __init__(self, spans, **policy):
        self.spans = decode_protobuf(protobuf(spans)).spans if isinstance(spans, list) else spans
        self.fleet = solve(evidence_of(self.spans), Policy(**policy))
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
