"""All the findings about a store."""

from typing import get_args

from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.findings.call_watch import CallWatch
from causaltrace_collector.findings.shapes import Findings, Verdict, WriteKind
from causaltrace_collector.findings.write_watch import WriteWatch
from causaltrace_collector.store.protocol import Store

__all__ = ["Finder", "Findings", "find"]

MAX_WINDOW_NS = 24 * 3600 * 10**9

_KINDS: tuple[WriteKind, ...] = get_args(WriteKind)
_VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


class Finder:
    """Follows what arrived in the last `window_ns`, or with None everything. Not thread-safe."""

    def __init__(self, store: Store, window_ns: int | None = None) -> None:
        self._store = store
        self._window_ns = window_ns and min(window_ns, MAX_WINDOW_NS)
        self._writes = WriteWatch(store, live=window_ns is not None)
        self._calls = CallWatch(store, live=window_ns is not None)

    def find(self, fleet: Fleet) -> Findings:
        floor_ns = None if self._window_ns is None else self._store.now_ns() - self._window_ns
        writes, examined, undecided = self._writes.find(fleet, floor_ns)
        writes.sort(key=lambda w: (_KINDS.index(w["kind"]), -int(w["at_ns"]), w["span_id"]))
        calls = self._calls.find(fleet, floor_ns)
        calls.sort(key=lambda call: (-int(call["at_ns"]), call["span_id"]))
        since_ns = max(floor_ns or 0, self._writes.window.cut_ns(), self._calls.window.cut_ns())
        return {
            "writes": writes,
            "write_count": len(writes),
            "write_counts": {kind: sum(w["kind"] == kind for w in writes) for kind in _KINDS},
            "writes_examined": examined,
            "writes_undecided": undecided,
            "unanswered": calls,
            "unanswered_count": len(calls),
            "unanswered_counts": {v: sum(c["verdict"] == v for c in calls) for v in _VERDICTS},
            "handled_twice_count": sum(call["handled_twice"] for call in calls),
            "findings_since_ns": str(since_ns) if since_ns else None,
        }


def find(store: Store, fleet: Fleet) -> Findings:
    """The findings about everything in a store."""
    return Finder(store).find(fleet)
