"""Moving a store into a new ClickHouse database."""

import secrets
from collections import Counter
from collections.abc import Callable

from causaltrace_collector.store.clickhouse.connection import check_name
from causaltrace_collector.store.clickhouse.creation import stored_name
from causaltrace_collector.store.clickhouse.folding import Checkpoint
from causaltrace_collector.store.clickhouse.ledger import Ledger
from causaltrace_collector.store.clickhouse.schema import SLOT_NS, names
from causaltrace_collector.store.clickhouse.store import CHECKPOINT, ClickHouseStore
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.protocol import CannotOpen
from causaltrace_collector.table import SCHEMA

_COPY_S = 7 * 86_400


def _check_unused(target: ClickHouseStore) -> None:
    if target.load(CHECKPOINT) or len(target.connection.query("SELECT 1 FROM appends LIMIT 1")):
        raise CannotOpen(
            f"the ClickHouse database {target.connection.database} is already in use; "
            "migrate into a new one before any collector writes to it"
        )


def migrate(source: EmbeddedStore, target: ClickHouseStore, copied: Callable[[int], None]) -> None:
    """Copy spans with their arrival times, the evidence and the saved state.

    Nothing counts until the checkpoint is saved at the end, so a run that fails can be repeated.
    """
    _check_unused(target)
    evidence, writer, latest_ns = source.evidence(), secrets.randbits(63), 0
    rows: Counter[int] = Counter()
    for spans in source.arrived_between(0, source.settled_ns()):
        target.insert_spans(spans, writer)
        latest_ns = max(latest_ns, int(spans["arrived_ns"].to_numpy().max()))
        rows.update((spans["arrived_ns"].to_numpy() // SLOT_NS).tolist())
        copied(len(spans))
    violated = source.select("SELECT DISTINCT trace_hi, trace_lo FROM spans WHERE violated")
    target.indexes.note_violated(violated, latest_ns)
    for name in source.saved_names():
        if (data := source.load(name)) is not None:
            target.save(name, data)
    if latest_ns:
        target.save_checkpoint(
            Checkpoint(Ledger({writer: latest_ns}, rows=dict(rows)), evidence, appends=1)
        )


def gather_replicas(database: str, target: ClickHouseStore) -> int:
    """Copy what each replica holds in another database on the same servers, and count the spans.

    The evidence is left behind, since it was folded from only some of them. Nothing counts until
    the appends are written at the end, so a run that fails can be repeated.
    """
    check_name(database)
    _check_unused(target)
    connection = target.connection

    def old(table: str) -> str:
        name = stored_name(table, connection.cluster)
        return f"clusterAllReplicas('{connection.cluster or database}', {database}.{name})"

    spans = f"{names(SCHEMA)}, writer"
    for statement in (
        f"INSERT INTO span_rows ({spans}) SELECT {spans} FROM {old('span_rows')}",
        f"INSERT INTO state SELECT * FROM {old('state')} WHERE name <> '{CHECKPOINT}'",
        # Spans that came from an embedded store have no appends yet, and probes have no spans.
        f"""INSERT INTO appends (writer, arrived_ns, span_count, exports)
        SELECT writer, arrived_ns, sum(spans), argMax(probes, length(probes)) FROM (
            SELECT writer, arrived_ns, 1 AS spans, '[]' AS probes FROM {old("span_rows")}
            UNION ALL SELECT writer, arrived_ns, 0, exports FROM {old("appends")})
        GROUP BY writer, arrived_ns""",
    ):
        connection.command(f"{statement} SETTINGS parallel_distributed_insert_select = 0", _COPY_S)
    return int(connection.query(f"SELECT count(*) FROM {old('span_rows')}")[0][0].as_py())
