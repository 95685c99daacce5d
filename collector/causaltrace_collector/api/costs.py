"""What the answers about a trace take in memory, as `python -m benchmarks.memory` checks."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.store.protocol import Store
from causaltrace_collector.table import SCHEMA


def graph_bytes(spans: pa.Table) -> int:
    """The happens-before graph, for as long as it is kept."""
    return int(1_400 * len(spans) + 2 * spans.nbytes)


def answer_bytes(spans: pa.Table) -> int:
    """Building the graph, or describing it, beside the graph itself."""
    return 4_000 * len(spans)


def download_bytes(spans: pa.Table) -> int:
    return int(5 * spans.nbytes)


def jaeger_bytes(spans: pa.Table) -> int:
    """Every attribute becomes Python objects, twice."""
    return int(20 * spans.nbytes)


def reading_file_bytes(spans: int, unpacked_bytes: int) -> int:
    return 800 * spans + 3 * unpacked_bytes


def dropped_file_bytes(spans: pa.Table) -> int:
    return int(2 * spans.nbytes)


class ForGraphs:
    """A store that charges for a graph of all the traces that are read from it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema = SCHEMA) -> pa.Table:
        with budget.passing():
            spans = self._store.traces(trace_ids, schema)
        budget.charge(graph_bytes(spans) + answer_bytes(spans))
        return spans
