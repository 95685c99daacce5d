"""What a running collector holds: its spans, and what it has worked out from them."""

import math
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry

from causaltrace_collector import budget
from causaltrace_collector.alerts.alerter import Alerter
from causaltrace_collector.alerts.settings import AlertSettings
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.graph import Graph
from causaltrace_collector.analysis.evidence import Evidence
from causaltrace_collector.analysis.offsets import Fleet, Policy, solve
from causaltrace_collector.analysis.report import report
from causaltrace_collector.analysis.shapes import ClockReport, Notice
from causaltrace_collector.api import costs
from causaltrace_collector.api.paced import Paced
from causaltrace_collector.findings.report import Finder
from causaltrace_collector.findings.shapes import Findings
from causaltrace_collector.ingest.intake import Intake, Load
from causaltrace_collector.ingest.tally import Tally
from causaltrace_collector.store.protocol import Store
from causaltrace_collector.table import CORE

T = TypeVar("T")

MAX_DROPPED_FILES = 4


@dataclass(frozen=True)
class Evaluation:
    evidence: Evidence
    fleet: Fleet
    report: ClockReport
    at_ns: int


class Source:
    """A store, live or made of files, with its cached analysis. All methods block."""

    def __init__(
        self,
        store: Store,
        policy: Policy,
        *,
        files: Sequence[str] = (),
        retention_ns: int | None = None,
        notices: Callable[[], list[Notice]] = list,
        load: Callable[[], Load] = lambda: Load.IDLE,
    ) -> None:
        self.store = store
        self.files = list(files)
        self.notices = notices
        # The CPU time that it last took to judge new evidence.
        self.solving_s = 0.0
        self._policy = policy
        self._finder = Finder(store, retention_ns)
        self._evaluation = Paced(self._evaluate, load)
        self._findings = Paced(self._find, load)
        self._graph: tuple[tuple[int, int, bytes], Graph] | None = None

    def evaluation(self, covering_ns: int = 0) -> Evaluation:
        """While spans stream in, a recent one will do, unless it is from before `covering_ns`."""
        recent = self._evaluation.recent()
        return recent if recent and recent.at_ns >= covering_ns else self._evaluation.get()

    def fleet(self, spans: pa.Table | None = None) -> Fleet:
        """One that knows of these spans."""
        return self.evaluation(pc.max(spans["arrived_ns"]).as_py() if spans else 0).fleet

    def findings(self) -> Findings:
        return self._findings.get()[1]

    def graph(self, trace_id: int) -> Graph | None:
        """The last one is kept, since the viewer asks again about each event that is clicked."""
        with budget.passing():
            spans = self.store.traces([trace_id], CORE)
        if not spans.num_rows:
            return None
        budget.charge(costs.answer_bytes(spans))
        edges = edges_of(spans)
        believed = self.fleet(spans).believed(edges)
        # A link may be found faulty, or cleared, after the graph was made.
        key, size = (trace_id, spans.num_rows, believed.tobytes()), costs.graph_bytes(spans)
        if (kept := self._graph) and kept[0] == key:
            return kept[1]
        kept = self._graph = None
        budget.charge(size)
        graph = Graph(spans, edges.filter(believed))
        self._graph = key, graph
        budget.keep(graph, size, self._forget_graph, cheap=True)
        return graph

    def _forget_graph(self) -> None:
        self._graph = None

    @budget.essential("judge")
    def _evaluate(self, previous: Evaluation | None) -> Evaluation:
        at_ns = self.store.now_ns()
        evidence = self.store.evidence()
        if previous and previous.evidence is evidence:
            return replace(previous, at_ns=at_ns)
        began_s = time.thread_time()
        fleet = solve(evidence, self._policy)
        evaluation = Evaluation(evidence, fleet, report(fleet), at_ns)
        self.solving_s = time.thread_time() - began_s
        return evaluation

    @budget.essential("find")
    def _find(self, previous: tuple[Fleet, Findings] | None) -> tuple[Fleet, Findings]:
        fleet = self.fleet()
        if previous and previous[0] is fleet:
            return previous
        return fleet, self._finder.find(fleet)


class Collector:
    """With `files`, the store holds those files, and no spans are received."""

    def __init__(
        self,
        store: Store,
        policy: Policy,
        alerts: AlertSettings,
        *,
        host_attribute: str | None = None,
        files: Sequence[str] = (),
        retention_ns: int | None = None,
        max_memory: float = math.inf,
    ) -> None:
        self.store = store
        self.budget = budget.Budget(max_memory)
        self.policy = policy
        self.host_attribute = host_attribute
        self.registry = CollectorRegistry()
        self.intake = Intake(store, host_attribute, Tally(self.registry), self.budget)
        # Each is asked for every report.
        self.notifiers: list[Callable[[], list[Notice]]] = [
            self.intake.tally.notices,
            self.intake.probing.recorder.notices,
            self._store_notices,
        ]
        self.source = Source(
            store,
            policy,
            files=files,
            retention_ns=retention_ns,
            notices=self._notices,
            load=self.intake.load,
        )
        self.alerter = Alerter(
            store, alerts, report=self.patient(self.report), findings=self.patient(self.findings)
        )
        self._dropped: OrderedDict[str, Source] = OrderedDict()
        self._dropping = threading.Lock()

    def patient(self, work: Callable[[], T]) -> Callable[[], T]:
        """The same work for a background thread, which waits its turn for memory."""
        return partial(self.budget.patiently, work)

    def fleet(self) -> Fleet:
        return self._current().fleet

    def report(self) -> ClockReport:
        return self._current().report

    def _current(self) -> Evaluation:
        return self.source.evaluation(self.store.now_ns())

    def findings(self) -> Findings:
        return self.source.findings()

    def store_probes(self) -> None:
        """Call about once a second. While spans come, the analysis runs with or without probes."""
        idle = self.intake.load() is Load.IDLE
        self.intake.probing.tick(self.source.solving_s if idle else 0)

    def keep_dropped(self, source: Source, size: int) -> str:
        """Hold a dropped file in memory, in place of the oldest, and give its id."""
        file_id = secrets.token_hex(8)
        with self._dropping:
            self._dropped[file_id] = source
            if len(self._dropped) > MAX_DROPPED_FILES:
                self._dropped.popitem(last=False)
        budget.keep(source, size, lambda: self._dropped.pop(file_id, None), cheap=False)
        return file_id

    def dropped(self, file_id: str) -> Source | None:
        return self._dropped.get(file_id)

    def _store_notices(self) -> list[Notice]:
        remedy = "The collector's log has more."
        return [
            Notice(code="store", count=1, hosts=[], text=problem, remedy=remedy)
            for problem in self.store.health()["problems"]
        ]

    def _notices(self) -> list[Notice]:
        return [notice for notifier in self.notifiers for notice in notifier()]
