"""The tables in ClickHouse, and the SQL that finds spans in them.

Spans are ordered by a ten-second slot of arrival and then by trace id, so that both a stretch of
time and a trace are a few ranges of the primary key. `traces` says which slots hold a trace.
"""

from dataclasses import dataclass

import pyarrow as pa

from causaltrace_collector.analysis.causality.shared_ids import DISTINGUISHING, START_GRAIN_NS
from causaltrace_collector.table import CORE, SCHEMA, WRITE

FORMAT = 1
SECOND = 10**9
SLOT_NS = 10 * SECOND

TYPES = {
    pa.bool_(): "Bool",
    pa.uint8(): "UInt8",
    pa.int8(): "Int8",
    pa.int16(): "Int16",
    pa.uint32(): "UInt32",
    pa.int64(): "Int64",
    pa.uint64(): "UInt64",
    pa.string(): "String",
    pa.binary(): "String",
}
_FEW_VALUES = {"service", "name", "host", "host_name", "pod", "instance", "resource", "scope"}
ARRIVAL = "toDateTime(intDiv(arrived_ns, 1000000000), 'UTC')"
_BY_TRACE = "cityHash64(trace_hi, trace_lo)"
_SYNCED = "fsync_after_insert = 1, fsync_part_directory = 1"
_TRACE = "trace_hi UInt64, trace_lo UInt64"


def _columns(schema: pa.Schema) -> str:
    def declared(field: pa.Field) -> str:
        if pa.types.is_list(field.type):
            return f"Array({TYPES[field.type.value_type]})"
        if field in WRITE:
            return f"Nullable({TYPES[field.type]})"
        return "LowCardinality(String)" if field.name in _FEW_VALUES else TYPES[field.type]

    return ", ".join(f"{field.name} {declared(field)} CODEC(ZSTD(1))" for field in schema)


@dataclass(frozen=True)
class Table:
    name: str
    columns: str
    order: str
    engine: str = "MergeTree"
    # Small tables are all on the first shard.
    shard: str = "0"
    partition: str = "tuple()"
    # Seconds after `arrived_ns`. None is the retention, and 0 for ever.
    lifetime: int | None = None
    settings: str = _SYNCED
    # A SELECT from `{spans}` that fills it.
    view: str | None = None
    # The columns that tell the view's rows apart, if those of `order` do not.
    entry_key: str | None = None
    # Columns that the first release lacked. It still reads and writes a table that has them.
    added: tuple[str, ...] = ()


_DAILY = f"toDate({ARRIVAL})"
_WHOLE_PARTS = f"{_SYNCED}, ttl_only_drop_parts = 1"
_LOOK_UP = f"{_SYNCED}, index_granularity = 256"
TABLES = [
    Table(
        "span_rows",
        f"{_columns(SCHEMA)}, writer UInt64 CODEC(ZSTD(1)), "
        f"slot Int64 MATERIALIZED intDiv(arrived_ns, {SLOT_NS}) CODEC(ZSTD(1))",
        order="slot, trace_lo",
        shard=_BY_TRACE,
        partition=_DAILY,
        settings=_WHOLE_PARTS,
    ),
    Table(
        "traces",
        f"{_TRACE}, slot Int64, arrived_ns Int64",
        order="trace_lo, trace_hi, slot",
        engine="ReplacingMergeTree(arrived_ns)",
        shard=_BY_TRACE,
        settings=_LOOK_UP,
        view=f"""SELECT trace_hi, trace_lo, own_slot AS slot, latest AS arrived_ns FROM (
            SELECT trace_hi, trace_lo, intDiv(arrived_ns, {SLOT_NS}) AS own_slot,
                max(arrived_ns) AS latest FROM {{spans}} GROUP BY trace_hi, trace_lo, own_slot)""",
    ),
    Table(
        "links",
        f"link_hi UInt64, link_lo UInt64, {_TRACE}, arrived_ns Int64",
        order="link_lo",
        entry_key="link_hi, link_lo, trace_hi, trace_lo",
        shard=_BY_TRACE,
        settings=_LOOK_UP,
        view="""SELECT link_hi, link_lo, trace_hi, trace_lo, arrived_ns FROM {spans}
            ARRAY JOIN link_trace_hi AS link_hi, link_trace_lo AS link_lo""",
    ),
    Table(
        "operations",
        "service String, name String, arrived_ns Int64",
        order="service, name",
        engine="ReplacingMergeTree(arrived_ns)",
        view="""SELECT service, name, latest AS arrived_ns FROM (
            SELECT service, name, max(arrived_ns) AS latest FROM {spans} GROUP BY service, name)""",
    ),
    Table("violated", f"{_TRACE}, arrived_ns Int64", order="trace_lo", shard=_BY_TRACE),
    # An append counts once its row is here, by when all its spans are on their shards.
    Table(
        "appends",
        "writer UInt64, arrived_ns Int64, span_count UInt64, exports String CODEC(ZSTD(1))",
        order="arrived_ns",
        added=("previous_ns Int64", "earlier_spans UInt64"),
        partition=_DAILY,
        settings=_WHOLE_PARTS,
    ),
    # What each fold reads, gathered once for the several queries of the analysis.
    Table(
        "folding",
        f"fold UInt64, made DateTime('UTC') DEFAULT now(), {_columns(CORE)}, fresh Bool",
        order="fold",
        added=("total UInt64",),
        shard=_BY_TRACE,
        partition="toStartOfFiveMinutes(made)",
        lifetime=900,
        settings="ttl_only_drop_parts = 1, merge_with_ttl_timeout = 300",
    ),
    Table(
        "collectors",
        "id UInt64, arrived_ns Int64, since_ns Int64, settled_ns Int64, gone Bool",
        order="id",
        added=("written String",),
        engine="ReplacingMergeTree(arrived_ns)",
        lifetime=3600,
        settings="merge_with_ttl_timeout = 3600",
    ),
    Table(
        "state",
        "name String, version Int64, data String CODEC(ZSTD(1))",
        order="name",
        engine="ReplacingMergeTree(version)",
        lifetime=0,
    ),
]


def arrived(after_ns: int, until_ns: int | None = None) -> str:
    """A condition on `span_rows`."""
    condition = f"slot >= {after_ns // SLOT_NS:d} AND arrived_ns > {after_ns:d}"
    if until_ns is None:
        return condition
    return f"{condition} AND slot <= {until_ns // SLOT_NS:d} AND arrived_ns <= {until_ns:d}"


def of_traces(trace_ids: str, first_recent: int) -> str:
    """A condition on `span_rows`, given a list or a SELECT of (trace_hi, trace_lo).

    A replica may get a span before its row in `traces`, so the recent slots are searched without.
    """
    places, wanted = "SELECT slot, trace_lo, trace_hi", f"(trace_hi, trace_lo) IN ({trace_ids})"
    return f"""(slot, trace_lo, trace_hi) IN ({places} FROM traces WHERE {wanted}
        UNION ALL {places} FROM span_rows WHERE slot >= {first_recent} AND {wanted})"""


def span_identity(grains_later: str = "0") -> str:
    """Rows that agree in these are copies of one span, as are those that are one grain apart."""
    start = f"intDiv(start_ns, {START_GRAIN_NS}) + {grains_later}"
    columns = ("trace_hi", "trace_lo", "span_id", *DISTINGUISHING)
    return ", ".join(start if name == "start_ns" else name for name in columns)


def names(schema: pa.Schema) -> str:
    return ", ".join(schema.names)
