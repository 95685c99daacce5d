"""The analysis's rules and cells, as one query over `spans`: the core columns and `fresh`."""

import pyarrow as pa

from causaltrace_collector.analysis.causality import rules
from causaltrace_collector.analysis.evidence import Run, cells
from causaltrace_collector.store.clickhouse.expressions import Named, sql
from causaltrace_collector.store.clickhouse.schema import TYPES

_SPAN, _CAUSE, _EFFECT = Named(), Named("c."), Named("e.")


def _effects(rule: rules.Rule) -> str:
    links = f"ARRAY JOIN {', '.join(rule.keys.values())}" if rule.each_link else ""
    return f"FROM spans {links} WHERE {sql(rule.effects(_SPAN))}"


def _edges(rule: rules.Rule) -> str:
    columns = ", ".join(
        f"CAST({sql(value)} AS {TYPES[cells.NOTABLE.field(name).type]}) AS {name}"
        for name, value in rules.columns(rule, _CAUSE, _EFFECT).items()
    )
    every = "*, intDiv(cityHash64(service, instance), 4) * 2 + (instance <> '') AS run"
    same_key = f"OVER (PARTITION BY {', '.join(rule.keys)})"
    siblings = f", count(*) {same_key} AS siblings, sum(NOT fresh) {same_key} AS earlier_siblings"
    return f"""SELECT {columns}
        FROM (SELECT {every}{siblings if rule.counts_siblings else ""} FROM spans
            WHERE {sql(rule.causes(_SPAN))}) c
        JOIN (SELECT {every} {_effects(rule)}) e
        ON {" AND ".join(f"c.{cause} = e.{effect}" for cause, effect in rule.keys.items())}
        WHERE {sql(rule.applies(_CAUSE, _EFFECT))}"""


def _needed(run: Run) -> list[rules.Rule]:
    """The rules that have an effect here. Joining for the others would cost more than asking."""
    # As a column, EXISTS is wrongly false on ClickHouse 25.8.
    asked = (
        f"(SELECT count(*) FROM (SELECT 1 {_effects(rule)} LIMIT 1)) AS r{n}"
        for n, rule in enumerate(rules.RULES)
    )
    (found,) = run(f"SELECT {', '.join(asked)}").to_pylist()
    return [rule for rule, needed in zip(rules.RULES, found.values(), strict=True) if needed]


def notable(run: Run) -> pa.Table:
    """What `cells.notable` gives for spans in memory."""
    if not (needed := _needed(run)):
        return cells.NOTABLE.empty_table()
    found = run(
        f"""SELECT * FROM (
            SELECT *, row_number() OVER cell AS place, first_value(trace_lo) OVER cell AS best,
                lag(trace_lo) OVER cell AS previous,
                if(place = 1, sum(change) OVER whole, 0) AS edges,
                if(place = 1, sum({sql(cells.calls_added(_SPAN))}) OVER whole, 0) AS calls
            FROM ({" UNION ALL ".join(map(_edges, needed))}) WHERE {sql(cells.counted(_SPAN))}
            WINDOW cell AS (PARTITION BY cause_host, host, {sql(cells.moment_of(_SPAN))}
                    ORDER BY holds DESC, {sql(cells.looseness(_SPAN))}, trace_lo, span_id),
                whole AS (cell ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING))
        WHERE place = 1 OR (previous = best AND trace_lo <> best)
            OR {sql(cells.always_notable(_SPAN))}"""
    )
    return found.select(cells.NOTABLE.names).cast(cells.NOTABLE)
