"""Findings about a store's writes: by stamps where they suffice, else by the stored graph."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector import budget
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.findings.arrivals import Window
from causaltrace_collector.findings.past import events_of, name_columns, send_vectors
from causaltrace_collector.findings.places import Row, SpanKey, key_of
from causaltrace_collector.findings.search import Question, Search
from causaltrace_collector.findings.shapes import WriteFinding
from causaltrace_collector.findings.write_words import describe
from causaltrace_collector.findings.writes import Finding, Key, Write
from causaltrace_collector.store.protocol import Store

# What a live collector keeps and reads. Files are examined whole.
MAX_WRITES = 100_000
SEARCH_BUDGET_SPANS = 200_000
# Later spans can change a verdict, so each pass judges a write again until it is this old.
SETTLE_NS = 120 * 10**9
# A write also reopens the key's settled ones that bear a time up to this much earlier.
_REOPENS_NS = 60 * 10**9

_LEAST_NS = np.iinfo(np.int64).min + _REOPENS_NS
# For the memory budget, beside the write's own columns.
_BYTES_PER_WRITE = 2_000
_DESCRIBING = ["service", "host", "write_key", "write_at_ns"]
_JUDGING = [*name_columns("send"), "send_wall_ns", "resolution_ns", "send_vector", "recv_vector"]


class WriteFindings(NamedTuple):
    findings: list[WriteFinding]
    examined: int
    undecided: int


class _Verdict(NamedTuple):
    arrived_ns: int
    decided: bool
    searched: bool
    finding: WriteFinding | None


class WriteWatch:
    def __init__(self, store: Store, live: bool) -> None:
        self._store = store
        self._live = live
        where = "write_key IS NOT NULL AND send_process <> 0"
        self.window = Window(store, _DESCRIBING + _JUDGING, where, MAX_WRITES if live else None)
        self._verdicts: dict[SpanKey, _Verdict] = {}
        # The writes that arrived before this have had a pass since they settled.
        self._settled_ns = 0

    def find(self, fleet: Fleet, floor_ns: int | None) -> WriteFindings:
        settled_ns = self._store.settled_ns() - SETTLE_NS
        self.window.update(floor_ns)
        arrivals = self.window.spans["arrived_ns"]
        if not len(arrivals):
            self._verdicts = {}
            return WriteFindings([], 0, 0)
        unsettled = arrivals[-1].as_py() >= self._settled_ns
        if unsettled and len(spans := _affected(self.window.spans, self._settled_ns)):
            self._judge(spans, fleet)
        self._settled_ns = settled_ns if self._live else 0
        first_ns = arrivals[0].as_py()
        self._verdicts = {span: v for span, v in self._verdicts.items() if v.arrived_ns >= first_ns}
        verdicts = self._verdicts.values()
        findings = [verdict.finding for verdict in verdicts if verdict.finding]
        return WriteFindings(findings, len(arrivals), sum(not v.decided for v in verdicts))

    def _judge(self, spans: pa.Table, fleet: Fleet) -> None:
        budget.charge(2 * spans.nbytes + _BYTES_PER_WRITE * len(spans))
        rows: list[Row] = spans.drop_columns(_JUDGING).to_pylist()

        def record(write: Write, found: Finding | None, *, decided: bool, searched: bool) -> None:
            span = rows[write.row]
            finding = found and describe(found.kind, span, rows[found.rival.row], fleet)
            self._verdicts[key_of(span)] = _Verdict(span["arrived_ns"], decided, searched, finding)

        questions = []
        for writes in _by_key(spans, fleet):
            key = Key(writes, fleet.difference)
            by_stamps = dict(key.judge(key.writes))
            for write in writes:
                decided = write in by_stamps
                if not decided:
                    questions.append(Question(*key.stretch(write), (key, write)))
                # What a search decided stands, if this pass's budget does not reach it again.
                earlier = self._verdicts.get(key_of(rows[write.row]))
                if decided or not (earlier and earlier.searched):
                    record(write, by_stamps.get(write), decided=decided, searched=False)

        for replay, run in self._search(spans).replays(questions):
            asked = defaultdict(list)
            for key, write in run:
                asked[key].append(write)
            for key, writes in asked.items():
                by_graph = dict(key.judge(sorted(writes), replay.past))
                for write in writes:
                    record(write, by_graph.get(write), decided=write in by_graph, searched=True)

    def _search(self, spans: pa.Table) -> Search:
        if not self._live:
            return Search(self._store)
        after_ns = pc.min(spans["arrived_ns"]).as_py() - SETTLE_NS
        return Search(self._store, SEARCH_BUDGET_SPANS, after_ns)


def _affected(spans: pa.Table, due_ns: int) -> pa.Table:
    """The writes whose verdict may depend on one that arrived since `due_ns`, with `time_ns`.

    A verdict depends only on the key's writes of no earlier time, so these can be judged alone.
    """
    times = pc.coalesce(spans["write_at_ns"], spans["send_wall_ns"])
    time_ns = times.to_numpy()
    keys = spans["write_key"].combine_chunks().dictionary_encode().indices.to_numpy()
    due = spans["arrived_ns"].to_numpy() >= due_ns
    earliest_ns = np.full(len(spans), np.iinfo(np.int64).max)
    np.minimum.at(earliest_ns, keys[due], np.maximum(time_ns[due], _LEAST_NS) - _REOPENS_NS)
    affected = np.isin(keys, keys[due]) & (time_ns >= earliest_ns[keys])
    contended = np.bincount(keys[affected], minlength=len(spans))[keys] > 1
    return spans.append_column("time_ns", times).filter(affected & contended)


def _by_key(spans: pa.Table, fleet: Fleet) -> list[list[Write]]:
    writes = map(
        Write,
        spans["time_ns"].to_pylist(),
        filter(None, events_of(spans, "send")),
        send_vectors(spans),
        map(fleet.name, spans["host"].to_pylist()),
        spans["send_wall_ns"].to_pylist(),
        spans["resolution_ns"].to_pylist(),
        range(len(spans)),
    )
    by_key = defaultdict(list)
    for key, write in zip(spans["write_key"].to_pylist(), writes, strict=True):
        by_key[key].append(write)
    return list(by_key.values())
