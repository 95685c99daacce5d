"""Correcting the evidence when a late span turns out to share its id with a folded one.

A server span that arrives alone is folded as the child of its recorded parent. When the client
span with the same id follows, the server span moves below that, and its earlier edges are wrong.
"""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.analysis.evidence import Evidence, tables
from causaltrace_collector.store.identity import TraceIds, of_traces


def corrections(
    recorded: pa.Table, now: pa.Table, evidence_of: Callable[[pa.Table], Evidence]
) -> list[Evidence]:
    """What to merge so that the folded spans count as if they had always been arranged as `now`.

    Both tables hold the folded spans, in the same order. `recorded` has their recorded ids.
    """
    before = arranged(recorded)
    moved = pc.or_(*(pc.not_equal(before[name], now[name]) for name in ("span_id", "parent_id")))
    if not pc.any(moved).as_py():
        return []
    traces = TraceIds.of(recorded.select(["trace_hi", "trace_lo"]).filter(moved))
    before, now = of_traces(before, traces), of_traces(now, traces)
    undone, redone, counted = evidence_of(before), evidence_of(now), edges_of(before)
    ids = [name for name in redone.withdrawn.column_names if name != "arrived_ns"]
    gone = tables.without(counted, edges_of(now)).select(ids)
    gone = gone.append_column("arrived_ns", pa.repeat(pc.max(now["arrived_ns"]), len(gone)))
    correction = replace(
        Evidence.empty(),
        witnesses=tables.without(redone.witnesses, counted),
        withdrawn=gone,
        violations=tables.without(redone.violations, counted),
        links=_difference(redone.links, undone.links, "edges", "calls", "violations"),
        counts=_difference(redone.counts, undone.counts, "count"),
    )
    return [correction]


def _difference(added: pa.Table, taken: pa.Table, *tallies: str) -> pa.Table:
    for name in tallies:
        taken = taken.set_column(taken.schema.get_field_index(name), name, pc.negate(taken[name]))
    return pa.concat_tables([added, taken])
