"""What spans prove about clocks, in a form that is small and can be merged in any order."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import column
from causaltrace_collector.analysis.causality.edges import bounds
from causaltrace_collector.analysis.evidence import tables
from causaltrace_collector.analysis.evidence.cells import SECOND, tightest
from causaltrace_collector.analysis.evidence.probes import Probe, tabulated
from causaltrace_collector.table import Flaw, Kind

# Runs SQL that suits both DuckDB and ClickHouse. It reads one relation, `spans`: the core columns
# without duplicates, and `fresh`, which is true for the spans that no earlier fold has counted.
Run = Callable[[str], pa.Table]


@dataclass(frozen=True, eq=False)
class Evidence:
    witnesses: pa.Table
    # Edges that later spans took back. Kept so that merging in any order gives one result.
    withdrawn: pa.Table
    violations: pa.Table
    anchors: pa.Table
    roster: pa.Table
    probed: pa.Table
    links: pa.Table
    counts: pa.Table

    def _tables(self) -> dict[str, pa.Table]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def _of(cls, **given: pa.Table) -> Self:
        return cls(
            **{
                name: tables.conformed(given[name], schema)
                if name in given
                else schema.empty_table()
                for name, schema in tables.SCHEMAS.items()
            }
        )

    @classmethod
    def empty(cls) -> Self:
        return cls._of()

    @classmethod
    def merge(cls, parts: Iterable[Self]) -> Self:
        each = [part._tables() for part in (cls.empty(), *parts)]
        whole = cls(**{name: pa.concat_tables(t[name] for t in each) for name in each[0]})
        return cls(
            witnesses=tightest(tables.without(whole.witnesses, whole.withdrawn)),
            withdrawn=whole.withdrawn,
            violations=tables.largest(tables.without(whole.violations, whole.withdrawn)),
            anchors=whole.anchors,
            roster=tables.totalled(whole.roster),
            probed=tables.totalled(whole.probed.sort_by("arrived_ns")),
            links=tables.totalled(whole.links),
            counts=tables.totalled(whole.counts),
        )

    @classmethod
    def of_probes(cls, probes: Sequence[Probe]) -> Self:
        witnesses, probed = tabulated(probes)
        return cls._of(witnesses=tightest(witnesses), probed=tables.totalled(probed))

    def since(self, arrived_ns: int) -> Self:
        """Without what arrived earlier; the same object if nothing did."""
        before = self._tables()
        after = {n: t.filter(pc.field("arrived_ns") >= arrived_ns) for n, t in before.items()}
        unchanged = all(len(after[name]) == len(before[name]) for name in before)
        return self if unchanged else type(self)(**after)

    def thinned(self, now_ns: int) -> Self:
        """Ever coarser with age, so that size grows with the logarithm of the time covered."""
        evidence = tables.without_oldest_devices(self._tables())
        return type(self)(
            witnesses=tables.sampled(evidence["witnesses"], now_ns),
            withdrawn=self.withdrawn.filter(pc.field("arrived_ns") > now_ns - 600 * SECOND),
            violations=self.violations,
            anchors=tables.turning_points(self.anchors, now_ns),
            roster=tables.coarsened(evidence["roster"], now_ns, 3600 * SECOND),
            probed=self.probed,
            links=tables.coarsened(evidence["links"], now_ns, 86400 * SECOND),
            counts=tables.coarsened(evidence["counts"], now_ns, 3600 * SECOND),
        )

    def to_bytes(self) -> bytes:
        def stream(table: pa.Table) -> memoryview:
            sink = pa.BufferOutputStream()
            options = pa.ipc.IpcWriteOptions(compression="zstd")
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_table(table.combine_chunks())
            return memoryview(sink.getvalue())

        return msgspec.msgpack.encode({name: stream(t) for name, t in self._tables().items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        streams = msgspec.msgpack.decode(data, type=dict[str, bytes])
        return cls._of(**{name: pa.ipc.open_stream(s).read_all() for name, s in streams.items()})


def _roster(run: Run) -> pa.Table:
    sound = f"flaw = {Flaw.NONE}"
    return run(
        f"""SELECT host, host_name, host_source, service, pod, flaw, ignored,
            CASE WHEN dropped > 0 THEN instance ELSE '' END AS dropping, count(*) AS span_count,
            min(CASE WHEN {sound} THEN start_ns ELSE {2**62} END) AS first_ns,
            max(CASE WHEN {sound} THEN start_ns ELSE 0 END) AS last_ns,
            sum(CASE WHEN kind < {Kind.SERVER} THEN 1 ELSE 0 END) AS kindless,
            max(dropped) AS most_dropped, max(arrived_ns) AS latest_ns
        FROM spans WHERE fresh
        GROUP BY host, host_name, host_source, service, pod, flaw, ignored, dropping"""
    ).rename_columns({"latest_ns": "arrived_ns"})


def _anchors(run: Run) -> pa.Table:
    """The first and last event of each second in which a run's wall clock did not step."""
    events = " UNION ALL ".join(
        f"""SELECT host, instance, {side}_anchor_ns AS anchor, arrived_ns AS arrived,
            resolution_ns AS tick, {side}_wall_ns - {side}_anchor_ns AS mono
        FROM spans WHERE fresh AND {side}_anchor_ns <> 0"""
        for side in ("send", "recv")
    )
    found = run(
        f"""SELECT host, instance, min(anchor) AS anchor_ns, max(arrived) AS arrived_ns,
            max(tick) AS resolution_ns, min(mono) AS first, max(mono) AS last FROM ({events})
        GROUP BY host, instance, anchor - anchor % {tables.NOISE_NS}, mono - mono % {SECOND}"""
    )
    lasting = found.filter(pc.field("first") < pc.field("last"))
    return pa.concat_tables(
        [
            found.drop_columns("last").rename_columns({"first": "monotonic_ns"}),
            lasting.drop_columns("first").rename_columns({"last": "monotonic_ns"}),
        ]
    )


def _totals(run: Run) -> dict[str, int]:
    """New traces, and the change in the number of spans whose parent is missing."""
    (totals,) = run(
        """SELECT traces, children - adopted AS orphans FROM
        (SELECT count(*) AS traces FROM (SELECT trace_lo FROM spans GROUP BY trace_lo, trace_hi
            HAVING min(CASE WHEN fresh THEN 1 ELSE 0 END) = 1)) t
        CROSS JOIN (SELECT count(*) AS children FROM spans WHERE fresh AND parent_id <> 0) k
        CROSS JOIN (SELECT count(*) AS adopted FROM spans p JOIN spans c ON c.parent_id = p.span_id
            AND c.trace_lo = p.trace_lo AND c.trace_hi = p.trace_hi
            WHERE c.parent_id <> 0 AND (c.fresh OR p.fresh)) a"""
    ).to_pylist()
    return {what: int(count) for what, count in totals.items()}


def _distorted(violated: pa.Table) -> pa.Table:
    """The change in the number of traces with a cross-host violation on each host.

    A trace counts under one of the links that distort it, a firm one if there is any, so that the
    count can leave out links that prove faulty.
    """
    crossing = violated.filter(pc.field("host") != pc.field("cause_host"))
    held = pc.greater(crossing["holds"].cast(pa.int8()), crossing["change"])
    names = ["trace_hi", "trace_lo", "doubtful", "host", "peer"]
    changes = []
    for edges, count in ((crossing.filter(crossing["holds"]), 1), (crossing.filter(held), -1)):
        ends = pa.concat_tables(
            edges.select([*names[:3], *pair]).rename_columns(names)
            for pair in (("host", "cause_host"), ("cause_host", "host"))
        ).sort_by([("doubtful", "ascending"), ("peer", "ascending")])
        traces = ends.group_by(["host", "trace_hi", "trace_lo"], use_threads=False)
        firsts = traces.aggregate([("doubtful", "first"), ("peer", "first")])
        firsts = firsts.select(["host", "peer_first", "doubtful_first"])
        changes.append(firsts.append_column("count", pa.repeat(count, len(firsts))))
    whole = pa.concat_tables(changes).rename_columns(["host", "peer", "doubtful", "count"])
    return whole.append_column("what", pa.repeat("distorted", len(whole)))


def gather(run: Run, notable: pa.Table) -> tuple[Evidence, pa.Table]:
    """What the fresh spans add, and the ids of the traces in which they add a violation.

    `notable` is the `cells.NOTABLE` table of the same spans.
    """
    roster = _roster(run)
    arrived_ns = pc.max(roster["arrived_ns"]).as_py() or 0
    is_violated = bounds(notable) < 0
    violated = notable.filter(is_violated)
    added = violated.filter(pc.field("change") > 0)
    links = pa.table(
        {
            "cause_host": notable["cause_host"],
            "host": notable["host"],
            "doubtful": notable["doubtful"],
            "edges": notable["edges"],
            "calls": notable["calls"],
            "violations": column(notable, "change").astype(np.int64) * is_violated,
            "arrived_ns": notable["arrived_ns"],
        }
    )
    totals = pa.Table.from_pylist([{"what": w, "count": n} for w, n in _totals(run).items()])
    counts = pa.concat_tables(
        tables.conformed(tallies, tables.SCHEMAS["counts"]).drop_columns(
            ["period_ns", "arrived_ns"]
        )
        for tallies in (totals, _distorted(violated))
    )
    counts = counts.append_column("arrived_ns", pa.repeat(arrived_ns, len(counts)))
    # A span that ends before it starts shows a step, which says nothing of any other span.
    apart = pc.field("span_id") != pc.field("cause_span_id")
    part = Evidence._of(
        witnesses=notable.filter(pc.field("holds") & apart),
        withdrawn=notable.filter(pc.field("change") < 0),
        violations=added,
        anchors=_anchors(run),
        roster=tables.in_period(roster, arrived_ns),
        links=tables.in_period(links, arrived_ns),
        counts=tables.in_period(counts, arrived_ns),
    )
    traces = added.group_by(["trace_hi", "trace_lo"]).aggregate([])
    return Evidence.merge([part]), traces
