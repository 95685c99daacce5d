"""The tables that hold evidence, and how each is kept small."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import Array, Flags, Ints, column, places, starts
from causaltrace_collector.analysis.causality.edges import bounds, gaps
from causaltrace_collector.analysis.evidence.cells import DRIFT, SECOND
from causaltrace_collector.table import HostSource

# A change smaller than this is latency or rounding, not an event in a clock's life.
NOISE_NS = 2_000_000
MAX_VIOLATIONS = 1_000
MAX_WITNESSES = 400_000
MAX_DEVICES = 1_000

_EDGE_ID = {
    "trace_hi": pa.uint64(),
    "trace_lo": pa.uint64(),
    "span_id": pa.uint64(),
    "cause_span_id": pa.uint64(),
    "cause_ns": pa.int64(),
}
_ENDS = {"cause_host": pa.string(), "host": pa.string()}
_ARRIVED = {"arrived_ns": pa.int64()}
_DOUBTFUL = {"doubtful": pa.bool_()}
_EDGE = _EDGE_ID | _ENDS | {"kind": pa.int8(), "effect_ns": pa.int64(), "slack_ns": pa.int64()}
_EDGE |= _DOUBTFUL
# Tallies are kept by period of arrival, so that retention can take them away again.
_PERIOD = {"period_ns": pa.int64()} | _ARRIVED

WITNESSES = pa.schema(
    _EDGE
    | {"cause_point": pa.int8(), "soft_ns": pa.int64()}
    | dict.fromkeys(("cause_run", "run"), pa.uint64())
    | _ARRIVED
)
SCHEMAS = {
    "witnesses": WITNESSES,
    "withdrawn": pa.schema(_EDGE_ID | _ARRIVED),
    "violations": pa.schema(_EDGE | _ARRIVED),
    "anchors": pa.schema(
        dict.fromkeys(("host", "instance"), pa.string())
        | dict.fromkeys(("monotonic_ns", "anchor_ns", "resolution_ns"), pa.int64())
        | _ARRIVED
    ),
    "roster": pa.schema(
        dict.fromkeys(("host", "host_name", "service", "pod", "ignored", "dropping"), pa.string())
        | dict.fromkeys(("host_source", "flaw"), pa.uint8())
        | dict.fromkeys(("span_count", "first_ns", "last_ns", "most_dropped"), pa.int64())
        # The spans that are no client, server, producer or consumer.
        | {"kindless": pa.int64()}
        | _PERIOD
    ),
    # Who was measured directly. `own` marks a collector's machine. Only a kernel makes a claim.
    "probed": pa.schema(
        dict.fromkeys(("host", "host_name", "service", "pod"), pa.string())
        | {"host_source": pa.uint8(), "own": pa.bool_(), "synchronised": pa.bool_()}
        | dict.fromkeys(("claimed_error_ns", "first_ns", "last_ns"), pa.int64())
        | _ARRIVED
    ),
    "links": pa.schema(
        _ENDS | _DOUBTFUL | dict.fromkeys(("edges", "calls", "violations"), pa.int64()) | _PERIOD
    ),
    # Of traces and orphans; and of each host's distorted traces, by the link that distorts them.
    "counts": pa.schema(
        {"host": pa.string(), "what": pa.string(), "peer": pa.string(), "count": pa.int64()}
        | _DOUBTFUL
        | _PERIOD
    ),
}
_TOTALS = (
    dict.fromkeys(("span_count", "kindless", "edges", "calls", "violations", "count"), "sum")
    | dict.fromkeys(("last_ns", "most_dropped", "arrived_ns"), "max")
    | {"first_ns": "min"}
    | dict.fromkeys(("synchronised", "claimed_error_ns"), "last")
)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With exactly the schema's columns. One that an earlier release did not keep is blank."""
    for field in schema:
        if field.name not in table.column_names:
            blank = pa.scalar("") if field.type == pa.string() else pa.scalar(0).cast(field.type)
            table = table.append_column(field.name, pa.repeat(blank, len(table)))
    return table.select(schema.names).cast(schema)


def totalled(table: pa.Table) -> pa.Table:
    """One row for each distinct combination of the columns that are not tallies."""
    tallies = [(name, _TOTALS[name]) for name in table.column_names if name in _TOTALS]
    keys = [name for name in table.column_names if name not in _TOTALS]
    totals = table.group_by(keys, use_threads=False).aggregate(tallies)
    named = totals.rename_columns({f"{name}_{how}": name for name, how in tallies})
    return named.select(table.column_names)


def in_period(table: pa.Table, period_ns: int) -> pa.Table:
    return table.append_column("period_ns", [np.full(len(table), period_ns)])


def _grain(age_ns: Ints, per_doubling: int) -> Ints:
    """A power of two of seconds that divides each doubling of age into about so many parts."""
    seconds = np.maximum(age_ns / SECOND / per_doubling, 1)
    return np.asarray(SECOND << np.log2(seconds).astype(np.int64))


def coarsened(table: pa.Table, now_ns: int, longest_ns: int) -> pa.Table:
    period = column(table, "period_ns")
    grain = _grain(np.minimum(now_ns - period, 2 * longest_ns), 2)
    at = table.schema.get_field_index("period_ns")
    return totalled(table.set_column(at, "period_ns", [period - period % grain]))


def without(table: pa.Table, withdrawn: pa.Table) -> pa.Table:
    if not len(withdrawn):
        return table
    return table.join(withdrawn.select(list(_EDGE_ID)), list(_EDGE_ID), join_type="left anti")


def largest(violations: pa.Table, most: int | None = MAX_VIOLATIONS) -> pa.Table:
    if most is not None and len(violations) > most:
        violations = violations.filter((gap := gaps(violations)) <= np.partition(gap, most)[most])
    ids = (column(violations, name) for name in ("cause_span_id", "span_id", "trace_lo"))
    return violations.take(np.lexsort((*ids, gaps(violations)))[:most])


def _links(table: pa.Table) -> Ints:
    return np.asarray(column(table, "cause_host").astype(np.int64) << 32 | column(table, "host"))


def violation_size(bound_ns: Array) -> Ints:
    """Zero for no violation or a slight one, and one more for each doubling."""
    return np.asarray(np.log2(np.maximum(-bound_ns / (2 * NOISE_NS), 1)).astype(np.int64))


def sampled(witnesses: pa.Table, now_ns: int) -> pa.Table:
    """Of each link's older witnesses, the last few of ever longer periods.

    Keeping the last, not the tightest, leaves every link with evidence from the same moments. The
    witnesses on each side of a change in a link's violations stay too, since they date a fault.
    """
    if not len(witnesses):
        return witnesses
    link, arrived = _links(witnesses), column(witnesses, "arrived_ns")
    age = now_ns - arrived
    # Newest first; in a backlog that arrived at once, by the spans' own time.
    cause_ns = column(witnesses, "cause_ns")
    order = np.lexsort((-cause_ns, -arrived, link))
    size = violation_size(bounds(witnesses))[order]
    changed = np.flatnonzero(np.append(np.diff(size) != 0, True) | np.roll(starts(link[order]), -1))
    changed = changed[(size[changed] > 0) | (size[(changed + 1) % len(size)] > 0)][::-1]
    for per_doubling, spared_s, kept in ((16, 120, 4), (4, 30, 4), (2, 8, 2), (1, 0, 2)):
        grain = _grain(age, per_doubling)[order]
        period = starts(link[order], arrived[order] // grain, cause_ns[order] // (8 * grain))
        keep = (places(period) < kept) | (age[order] < spared_s * SECOND)
        # The first change to each size in a period, the witness before it, and the one after.
        firsts = np.unique(np.cumsum(period)[changed] * 64 + size[changed], return_index=True)[1]
        keep[np.clip(changed[firsts, None] + [-1, 0, 1], 0, len(keep) - 1)] = True
        if keep.sum() <= MAX_WITNESSES:
            break
    rows = order[keep]
    newest = np.argsort(places(starts(link[rows])), kind="stable")[:MAX_WITNESSES]
    return witnesses.take(rows[newest])


def anchor_moves(anchors: pa.Table, order: Ints) -> Flags:
    """Whether each anchor, in this order, differs from the one before by more than it can wander.

    A coarse wall clock is read up to a tick late, and some monotonic clocks are not disciplined.
    """
    anchor, monotonic, tick = (
        column(anchors, name)[order] for name in ("anchor_ns", "monotonic_ns", "resolution_ns")
    )
    allowed = NOISE_NS + tick + DRIFT * np.abs(np.diff(monotonic, prepend=0))
    return np.asarray(np.abs(np.diff(anchor, prepend=0)) > allowed)


def turning_points(anchors: pa.Table, now_ns: int) -> pa.Table:
    """Without the older points in the midst of a stretch in which the clock did not step."""
    host, run = column(anchors, "host"), column(anchors, "instance")
    order = np.lexsort((column(anchors, "monotonic_ns"), run, host))
    opens = starts(host[order], run[order]) | anchor_moves(anchors, order)
    recent = column(anchors, "arrived_ns")[order] > now_ns - 10 * SECOND
    return anchors.take(order[opens | np.roll(opens, -1) | recent])


def without_oldest_devices(tables: dict[str, pa.Table]) -> dict[str, pa.Table]:
    """Browsers and phones come without number. All but the latest lose their own rows."""
    roster = tables["roster"]
    devices = roster.filter(pc.field("host_source") == HostSource.DEVICE.value)
    seen = totalled(devices.select(["host", "arrived_ns"])).sort_by([("arrived_ns", "descending")])
    gone = seen["host"][MAX_DEVICES:].combine_chunks()
    if not len(gone):
        return tables

    def pooled(table: pa.Table) -> pa.Table:
        for name in {"host", "cause_host"} & set(table.column_names):
            keys = pc.if_else(pc.is_in(table[name], gone), "earlier devices", table[name])
            table = table.set_column(table.schema.get_field_index(name), name, keys)
        return table

    involved = pc.field("host").isin(gone) | pc.field("cause_host").isin(gone)
    tallies = {name: pooled(tables[name]) for name in ("roster", "links", "counts")}
    return tables | tallies | {"witnesses": tables["witnesses"].filter(~involved)}
