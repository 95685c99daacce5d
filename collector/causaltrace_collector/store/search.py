"""From the spans that match a search to a page of traces or a plot, the same way in every store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.causality import rules
from causaltrace_collector.analysis.causality.pairing import Columns
from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.sparse import joined
from causaltrace_collector.store import local
from causaltrace_collector.store.identity import TraceIds, of_traces
from causaltrace_collector.store.limits import MAX_TRACE_SPANS
from causaltrace_collector.store.matching import MATCH, matches
from causaltrace_collector.store.protocol import MAX_PAGE, Match, Page, Query, TraceRow
from causaltrace_collector.store.timing import (
    RANK_UNIT,
    TIMED,
    by_trace,
    lasted,
    rank,
    whole_traces,
)
from causaltrace_collector.table import SCHEMA

# What a trace's row and its violations are worked out from.
_SUMMARISED = (*rules.READ, "name", "host_name", "error")

_SUMMARY = """
SELECT trace_hi, trace_lo, count(*) AS spans, count(*) FILTER (error) AS errors,
       list_sort(list(DISTINCT service)) AS services,
       min({'rank': -rank, 'start_ns': start_ns, 'span_id': span_id, 'service': service,
            'name': name}) AS head
FROM spans GROUP BY trace_hi, trace_lo
"""
_DURATION = f"rank % {RANK_UNIT}"
_ORDERS = {
    "arrival": "arrived_ns DESC, start_ns DESC",
    "time": "start_ns DESC",
    "duration": f"{_DURATION} DESC",
    "span_duration": "longest_ns DESC",
}
# A plot's cells: this many across its whole range, and this many for each doubling of a duration.
_COLUMNS, _ROWS = 120, 3

SpansOf = Callable[[TraceIds, pa.Schema], pa.Table]


def page_end(query: Query) -> int:
    """Once more traces than this are found among the latest arrivals, older ones do not matter."""
    return query.offset + query.limit


def needs_every_match(query: Query) -> bool:
    """If not, `latest` can stop once it has a page."""
    return query.sort != "arrival" or (query.min_duration_ns, query.max_duration_ns) != (None, None)


def latest(query: Query, where: str = "true") -> str:
    """SQL over spans: the traces up to the page's end, and one more."""
    # By each trace's latest match alone, so that reading further back never changes the order.
    arrival = f"max(CAST(arrived_ns AS Int128) * {2**62} + start_ns)"
    return f"""
        SELECT trace_hi, trace_lo, count(*) AS matches FROM spans WHERE {where}
        GROUP BY trace_hi, trace_lo
        ORDER BY {arrival} DESC, trace_hi, trace_lo
        LIMIT {page_end(query) + 1:d}
    """


def latest_of(query: Query, found: Iterable[pa.Table]) -> pa.Table:
    """`latest` of the matching spans. They come in parts, each earlier than the last."""
    parts, traces = [], set[int]()
    for part in found:
        parts.append(part)
        traces.update(TraceIds.of(part).distinct_keys[: page_end(query) + 1].tolist())
        if len(traces) > page_end(query):
            break
    return local.select(latest(query), joined(parts, MATCH))


def _lasting(query: Query) -> str:
    most_ns = RANK_UNIT if query.max_duration_ns is None else query.max_duration_ns
    return f"{_DURATION} BETWEEN {query.min_duration_ns or 0:d} AND {most_ns:d}"


def ranking(query: Query, traces: str = "spans") -> str:
    """The same as `latest` in any order, from a relation with the columns of `timing.TRACES`."""
    return f"""
        SELECT trace_hi, trace_lo, matches FROM {traces} WHERE {_lasting(query)}
        ORDER BY {_ORDERS[query.sort]}, trace_hi, trace_lo LIMIT {page_end(query) + 1:d}
    """


def traces_in(spans: pa.Table, query: Query) -> pa.Table:
    """`timing.TRACES` of those that match, among whole traces in memory."""
    found = _matching(spans, query, TIMED)
    return whole_traces([by_trace(found)], [by_trace(spans.select(TIMED.names))])


def ranked_in(spans: pa.Table, query: Query) -> pa.Table:
    if needs_every_match(query):
        return local.select(ranking(query), traces_in(spans, query))
    return latest_of(query, [_matching(spans, query, MATCH)])


def _matching(spans: pa.Table, query: Query, schema: pa.Schema) -> pa.Table:
    found = matches(spans, query, schema.names)
    return (
        of_traces(found, TraceIds.of(local.violated_traces(spans))) if query.violations else found
    )


def plotting(query: Query, extent: tuple[int, int], traces: str = "spans") -> str:
    """SQL over such a relation: a grid of start against duration, with each cell's slowest trace.

    `extent` is the range of starts to divide. Any outside it share the cells at its ends.
    """
    first_ns, last_ns = extent
    width_ns = (last_ns - first_ns) // _COLUMNS + 1
    slowest = f"CAST({_DURATION} AS Int128) * {2**32} * {2**32} + trace_lo"
    return f"""
        SELECT count(*) AS traces, error, argMax(trace_hi, {slowest}) AS hi,
            argMax(trace_lo, {slowest}) AS lo, argMax(start_ns, {slowest}) AS began_ns,
            max({_DURATION}) AS duration_ns
        FROM {traces} WHERE {_lasting(query)}
        GROUP BY error, floor(log2({_DURATION} + 1000) * {_ROWS}),
            least(greatest(floor((start_ns - {first_ns:d}) / {width_ns:d}), -1), {_COLUMNS})
    """


def page(query: Query, found: pa.Table, spans_of: SpansOf) -> Page:
    """`found` is the result of `latest` or of `ranking`. `spans_of` reads whole traces."""
    end, rows = page_end(query), []
    by_span = query.sort == "span_duration"
    searched = ("attributes", "resource", "extra") if by_span and query.attributes else ()
    schema = pa.schema(SCHEMA.field(name) for name in (*_SUMMARISED, *searched))
    for group in _groups(found[query.offset : end].to_pylist()):
        with budget.passing():
            summaries = _summaries(spans_of(TraceIds.from_ints(group), schema), query)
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


def _summaries(spans: pa.Table, query: Query) -> dict[int, TraceRow]:
    spans = arranged(local.distinct(spans)).combine_chunks()
    own = spans.select(_SUMMARISED)
    violations = {
        _trace_id(row): row["count_all"]
        for row in local.violated_traces(own, query.counted).to_pylist()
    }
    longest = _longest_matches(spans, query) if query.sort == "span_duration" else {}
    ranked = own.append_column("rank", pa.array(rank(Columns.of(own)), pa.int64()))
    return {
        _trace_id(row): {
            "trace_id": f"{_trace_id(row):032x}",
            "service": row["head"]["service"],
            "name": row["head"]["name"],
            "start_ms": row["head"]["start_ns"] / 1e6,
            "duration_ns": -row["head"]["rank"] % RANK_UNIT,
            "spans": row["spans"],
            "errors": row["errors"],
            "violations": violations.get(_trace_id(row), 0),
            "services": row["services"],
            "match": longest.get(_trace_id(row)),
        }
        for row in local.select(_SUMMARY, ranked).to_pylist()
    }


def _longest_matches(spans: pa.Table, query: Query) -> dict[int, Match]:
    found = matches(spans, query, _SUMMARISED)
    durations = lasted(Columns.of(found))
    order = np.argsort(-durations, kind="stable")
    rows = order[np.unique(TraceIds.of(found).keys[order], return_index=True)[1]]
    named = found.select(["trace_hi", "trace_lo", "span_id", "service", "name"]).take(rows)
    return {
        _trace_id(row): Match(
            span_id=f"{row['span_id']:016x}",
            service=row["service"],
            name=row["name"],
            duration_ns=duration_ns,
        )
        for row, duration_ns in zip(named.to_pylist(), durations[rows].tolist(), strict=True)
    }


def _trace_id(row: dict[str, int]) -> int:
    return row["trace_hi"] << 64 | row["trace_lo"]
