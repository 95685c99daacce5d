"""What spans prove about clocks, in a form that is small and can be merged in any order."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis.arrays import column
from causaltrace_collector.analysis.causality.edges import bounds
from causaltrace_collector.analysis.causality.rules import EdgeKind, Point
from causaltrace_collector.analysis.evidence import tables
from causaltrace_collector.analysis.evidence.cells import SECOND, between_runs, tightest
from causaltrace_collector.analysis.evidence.probes import Probe, ProbeKind
from causaltrace_collector.analysis.evidence.tables import COLLECTOR
from causaltrace_collector.table import Flaw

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
    links: pa.Table
    counts: pa.Table

    def _tables(self) -> dict[str, pa.Table]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def _of(cls, **given: pa.Table) -> Self:
        return cls(
            **{
                name: given[name].select(schema.names).cast(schema)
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
            links=tables.totalled(whole.links),
            counts=tables.totalled(whole.counts),
        )

    @classmethod
    def of_probes(cls, exports: Sequence[Probe]) -> Self:
        rows = [
            dict.fromkeys(tables.WITNESSES.names, 0)
            | {
                "cause_host": cause_host,
                "host": host,
                "kind": kind,
                "cause_point": Point.SEND,
                "cause_ns": cause_ns,
                "effect_ns": effect_ns,
                "soft_ns": effect_ns - cause_ns,
                "slack_ns": export.resolution_ns + tables.COLLECTOR_RESOLUTION_NS,
                "doubtful": False,
                # An export is in no trace, but each is evidence of its own.
                "trace_lo": export.arrived_ns,
                "arrived_ns": export.arrived_ns,
            }
            for export in exports
            if export.kind is ProbeKind.EXPORT
            for kind, cause_host, cause_ns, host, effect_ns in (
                (EdgeKind.REQUEST, export.host, export.sent_ns, COLLECTOR, export.arrived_ns),
                (
                    EdgeKind.RESPONSE,
                    COLLECTOR,
                    export.answered_ns,
                    export.host,
                    export.received_ns,
                ),
            )
            if cause_ns > 0 and effect_ns > 0
        ]
        return cls._of(witnesses=tightest(pa.Table.from_pylist(rows, tables.WITNESSES)))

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
            max(dropped) AS most_dropped, max(arrived_ns) AS latest_ns
        FROM spans WHERE fresh
        GROUP BY host, host_name, host_source, service, pod, flaw, ignored, dropping"""
    ).rename_columns({"latest_ns": "arrived_ns"})


def _anchors(run: Run) -> pa.Table:
    """The first and last event of each second in which a run's wall clock did not step."""
    events = " UNION ALL ".join(
        f"""SELECT host, instance, {side}_anchor_ns AS anchor, arrived_ns AS arrived,
            {side}_wall_ns - {side}_anchor_ns AS mono
        FROM spans WHERE fresh AND {side}_anchor_ns <> 0"""
        for side in ("send", "recv")
    )
    found = run(
        f"""SELECT host, instance, min(anchor) AS anchor_ns, max(arrived) AS arrived_ns,
            min(mono) AS first, max(mono) AS last FROM ({events})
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


def _distorted(violated: pa.Table) -> dict[str, int]:
    """For each host, the change in the number of traces with a cross-host violation on it."""
    crossing = violated.filter(pc.field("host") != pc.field("cause_host"))
    holds = crossing["holds"].cast(pa.int8())
    crossing = crossing.drop_columns("holds").append_column("holds", holds)
    crossing = crossing.append_column("held", pc.subtract(holds, crossing["change"]))
    ends = pa.concat_tables(
        crossing.select([end, "trace_hi", "trace_lo", "holds", "held"]).rename_columns({end: "at"})
        for end in ("host", "cause_host")
    )
    traces = ends.group_by(["at", "trace_hi", "trace_lo"])
    hosts = traces.aggregate([("holds", "max"), ("held", "max")]).group_by("at")
    sums = hosts.aggregate([("holds_max", "sum"), ("held_max", "sum")]).to_pylist()
    return {row["at"]: row["holds_max_sum"] - row["held_max_sum"] for row in sums}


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
            "edges": notable["edges"],
            "calls": notable["calls"],
            "violations": column(notable, "change").astype(np.int64) * is_violated,
            "arrived_ns": notable["arrived_ns"],
        }
    )
    counts = [("", what, count) for what, count in _totals(run).items()]
    counts += [(host, "distorted", count) for host, count in _distorted(violated).items()]
    ends = SimpleNamespace(**{name: pc.field(name) for name in notable.column_names})
    part = Evidence._of(
        witnesses=notable.filter(ends.holds & between_runs(ends)),
        withdrawn=notable.filter(pc.field("change") < 0),
        violations=added,
        anchors=_anchors(run),
        roster=tables.in_period(roster, arrived_ns),
        links=tables.in_period(links, arrived_ns),
        counts=tables.in_period(
            pa.table(
                {
                    **dict(zip(("host", "what", "count"), zip(*counts, strict=True), strict=True)),
                    "arrived_ns": [arrived_ns] * len(counts),
                }
            ),
            arrived_ns,
        ),
    )
    traces = added.group_by(["trace_hi", "trace_lo"]).aggregate([])
    return Evidence.merge([part]), traces
