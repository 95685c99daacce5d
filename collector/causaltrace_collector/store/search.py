"""From the spans that match a search to a page of traces, the same way in every store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.causality import rules
from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.sparse import joined
from causaltrace_collector.store import local
from causaltrace_collector.store.identity import TraceIds
from causaltrace_collector.store.limits import MAX_TRACE_SPANS
from causaltrace_collector.store.matching import MATCH
from causaltrace_collector.store.protocol import MAX_PAGE, Counted, Page, Query, TraceRow
from causaltrace_collector.table import CORE

# What a trace's row and its violations are worked out from.
SUMMARISED = pa.schema(CORE.field(name) for name in (*rules.READ, "name", "host_name", "error"))

_SUMMARY = """
SELECT trace_hi, trace_lo, count(*) AS spans, count(*) FILTER (error) AS errors,
       list_sort(list(DISTINCT service)) AS services,
       min({'child': parent_id <> 0, 'start_ns': start_ns, 'span_id': span_id, 'end_ns': end_ns,
            'service': service, 'name': name}) AS root
FROM spans GROUP BY trace_hi, trace_lo
"""


def page_end(query: Query) -> int:
    """Once more traces than this are found among the latest arrivals, older ones do not matter."""
    return query.offset + query.limit


def ranking(query: Query, where: str = "true") -> str:
    # By each trace's latest match alone, so that reading further back never changes the order.
    latest = f"max(CAST(arrived_ns AS Int128) * {2**62} + start_ns)"
    return f"""
        SELECT trace_hi, trace_lo, count(*) AS matches FROM spans WHERE {where}
        GROUP BY trace_hi, trace_lo
        ORDER BY {latest} DESC, trace_hi, trace_lo
        LIMIT {page_end(query) + 1:d}
    """


def ranked(query: Query, matches: Iterable[pa.Table]) -> pa.Table:
    """`ranking` of the matching spans. They come in parts, each earlier than the last."""
    parts, traces = [], set[int]()
    for part in matches:
        parts.append(part)
        traces.update(TraceIds.of(part).distinct_keys[: page_end(query) + 1].tolist())
        if len(traces) > page_end(query):
            break
    return local.select(ranking(query), joined(parts, MATCH))


def page(query: Query, found: pa.Table, spans_of: Callable[[TraceIds], pa.Table]) -> Page:
    """`found` is the result of `ranking`; `spans_of` gives `SUMMARISED` of whole traces."""
    end, rows = page_end(query), []
    for group in _groups(found[query.offset : end].to_pylist()):
        with budget.passing():
            summaries = _summaries(spans_of(TraceIds.from_ints(group)), query.counted)
        # A trace may have expired meanwhile, and a late span can clear a violation.
        rows += [summaries[trace_id] for trace_id in group if trace_id in summaries]
    if query.violations:
        rows = [row for row in rows if row["violations"]]
    return {"traces": rows, "more": len(found) > end}


def full_page(search: Callable[[Query], Page], query: Query) -> Page:
    """Search on until the page is full. Its offset counts only the traces that can be listed."""
    if not query.violations:
        return search(query)
    end, rows = page_end(query), dict[str, TraceRow]()
    examined, step, more = 0, end + 1, True
    while more and len(rows) <= end:
        found = search(replace(query, offset=examined, limit=step))
        # A trace that arrives meanwhile pushes the others back, so one may be found twice.
        rows |= {row["trace_id"]: row for row in found["traces"]}
        examined, step, more = examined + step, 2 * step, found["more"]
    return {"traces": [*rows.values()][query.offset : end], "more": len(rows) > end}


def _groups(found: list[dict[str, int]]) -> Iterator[list[int]]:
    """Trace ids, few enough at a time that a page of huge traces fits in memory."""
    group: list[int] = []
    spans = 0
    for row in found:
        if group and (spans + row["matches"] > MAX_TRACE_SPANS or len(group) == MAX_PAGE):
            yield group
            group, spans = [], 0
        group.append(_trace_id(row))
        spans += row["matches"]
    if group:
        yield group


def _summaries(spans: pa.Table, counted: Counted | None) -> dict[int, TraceRow]:
    spans = arranged(local.distinct(spans)).combine_chunks()
    violations = {
        _trace_id(row): row["count_all"]
        for row in local.violated_traces(spans, counted).to_pylist()
    }
    return {
        _trace_id(row): {
            "trace_id": f"{_trace_id(row):032x}",
            "service": row["root"]["service"],
            "name": row["root"]["name"],
            "start_ms": row["root"]["start_ns"] / 1e6,
            "duration_ns": row["root"]["end_ns"] - row["root"]["start_ns"],
            "spans": row["spans"],
            "errors": row["errors"],
            "violations": violations.get(_trace_id(row), 0),
            "services": row["services"],
        }
        for row in local.select(_SUMMARY, spans).to_pylist()
    }


def _trace_id(row: dict[str, int]) -> int:
    return row["trace_hi"] << 64 | row["trace_lo"]
