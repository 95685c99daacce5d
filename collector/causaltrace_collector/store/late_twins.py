"""Correcting the evidence when a late span turns out to share its id with a folded one.

A server span that arrives alone is folded as the child of its recorded parent. When the client
span with the same id follows, the server span moves below that, and its earlier edges are wrong.
So are those of the spans, in any trace, that link to its recorded id.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.analysis.evidence import Evidence, tables
from causaltrace_collector.store.identity import TraceIds, linking_to, of_traces
from causaltrace_collector.store.local import evidence_of


def corrected(parts: list[Evidence], recorded: pa.Table, now: pa.Table) -> list[Evidence]:
    """The evidence so far, as if the folded spans had always been arranged as `now`.

    Both tables hold the folded spans, in the same order. `recorded` has their recorded ids. They
    must include the traces that link to a moved span, and all the traces that any of these link to.
    """
    before = arranged(recorded)
    moved = pc.or_(*(pc.not_equal(before[name], now[name]) for name in ("span_id", "parent_id")))
    if not pc.any(moved).as_py():
        return parts
    traces = TraceIds.of(recorded.select(["trace_hi", "trace_lo"]).filter(moved))
    traces += linking_to(recorded, traces)
    traces += TraceIds.linked_from(of_traces(recorded, traces))
    before, now = of_traces(before, traces), of_traces(now, traces)
    undone, redone = evidence_of(before), evidence_of(now)
    # An edge may come back, or another take its ids. So the old ones are taken out, not withdrawn.
    counted, holding = edges_of(before), edges_of(now)
    cleared = [
        replace(
            part,
            witnesses=tables.without(part.witnesses, counted),
            violations=tables.without(part.violations, counted),
            withdrawn=tables.without(part.withdrawn, holding),
        )
        for part in parts
    ]
    correction = replace(
        Evidence.empty(),
        witnesses=redone.witnesses,
        violations=redone.violations,
        links=_difference(redone.links, undone.links, "edges", "calls", "violations"),
        counts=_difference(redone.counts, undone.counts, "count"),
    )
    return [*cleared, correction]


def _difference(added: pa.Table, taken: pa.Table, *tallies: str) -> pa.Table:
    for name in tallies:
        taken = taken.set_column(taken.schema.get_field_index(name), name, pc.negate(taken[name]))
    return pa.concat_tables([added, taken])
