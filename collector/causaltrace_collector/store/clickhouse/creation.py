"""Making the tables, or bringing them up to date, on one server or on a cluster."""

import re
from dataclasses import dataclass
from typing import Any

from causaltrace_collector.store.clickhouse.connection import Connection
from causaltrace_collector.store.clickhouse.schema import ARRIVAL, FORMAT, SECOND, TABLES, Table
from causaltrace_collector.store.protocol import CannotOpen

_EXISTING = """SELECT name, comment, engine, create_table_query AS definition
    FROM system.tables WHERE database = $database"""
_COPYING_ENGINES = ("Replicated", "Shared")


@dataclass(frozen=True)
class _Layout:
    database: str
    cluster: str | None
    # Whether a write goes to one replica only, so that the tables must copy it to the others.
    replicated: bool

    @property
    def on(self) -> str:
        return f"ON CLUSTER {self.cluster}" if self.cluster else ""

    def engine(self, table: Table) -> str:
        if not self.replicated:
            return table.engine
        family, *arguments = re.findall(r"\w+", table.engine)
        # A Replicated database chooses the path in Keeper itself.
        if self.cluster:
            path = f"/clickhouse/tables/{{shard}}/{self.database}/{table.name}"
            arguments[:0] = [f"'{path}'", "'{replica}'"]
        return f"Replicated{family}({', '.join(arguments)})"


def stored_name(table: str, cluster: str | None) -> str:
    """On a cluster, the plain name is that of the Distributed table above this one."""
    return f"{table}_shard" if cluster else table


def create(connection: Connection, retention_ns: int) -> bool:
    """Make what is missing, and bring the tables' TTL into line with the retention.

    Returns whether the tables are copied between replicas.
    """
    database = connection.database
    engines = connection.query(
        "SELECT engine FROM system.databases WHERE name = $name", {"name": database}
    )["engine"].to_pylist()
    layout = _Layout(database, connection.cluster, _replicated(connection, engines))
    rows = connection.query(_EXISTING, {"database": database}).to_pylist()
    existing = {row["name"]: row for row in rows}
    if existing:
        _check(layout, existing.get(stored_name("span_rows", layout.cluster), {}))
    # A user may have been given a database, and no right to make one.
    if layout.cluster or not engines:
        connection.command(f"CREATE DATABASE IF NOT EXISTS {database} {layout.on}")
    for table in TABLES:
        for statement in _statements(layout, table, existing, retention_ns):
            connection.command(statement)
    connection.enter_database()
    made = connection.query(_EXISTING, {"database": database})["engine"].to_pylist()
    return any(engine.startswith(_COPYING_ENGINES) for engine in made)


def _replicated(connection: Connection, database_engines: list[str]) -> bool:
    if not connection.cluster and database_engines != ["Replicated"]:
        return False
    # A Replicated database is a cluster of its own name.
    name = connection.cluster or connection.database
    (found,) = connection.query(
        """SELECT max(replica_num) AS replicas, max(internal_replication) AS left_to_tables
        FROM system.clusters WHERE cluster = $name""",
        {"name": name},
    ).to_pylist()
    if connection.cluster and not found["replicas"]:
        raise CannotOpen(f"ClickHouse has no cluster {name}; see its table system.clusters")
    if found["replicas"] < 2:
        return False
    connection.keep_to_first_replicas()
    return bool(found["left_to_tables"]) or not connection.cluster


def _check(layout: _Layout, spans: dict[str, str]) -> None:
    database, words = layout.database, spans.get("comment", "").split()
    if words[:1] != ["causaltrace"]:
        raise CannotOpen(
            f"the ClickHouse database {database} holds other tables, or was made with another "
            "?cluster= setting; name a database of its own in the URL's path"
        )
    if int(words[1]) > FORMAT:
        raise CannotOpen(
            f"the ClickHouse database {database} has format {words[1]}, and this release reads "
            f"up to {FORMAT}; upgrade causaltrace"
        )
    if layout.replicated and not spans["engine"].startswith(_COPYING_ENGINES):
        raise CannotOpen(
            f"the tables of the ClickHouse database {database} are not replicated, so each "
            "replica has only some of the spans. Stop the collectors, and gather the spans in a "
            f"new database with: causaltrace migrate --from-database {database} --clickhouse URL"
        )


def _statements(
    layout: _Layout, table: Table, existing: dict[str, dict[str, Any]], retention_ns: int
) -> list[str]:
    database, on, name = layout.database, layout.on, stored_name(table.name, layout.cluster)
    stored, shared = f"{database}.{name}", f"{database}.{table.name}"
    seconds = -(-retention_ns // SECOND) if table.lifetime is None else table.lifetime
    since = "made" if table.name == "folding" else ARRIVAL
    ttl = f"TTL {since} + INTERVAL {min(seconds, 50 * 365 * 86400)} SECOND" if seconds else ""
    comment, statements = f"causaltrace {FORMAT} {seconds}", []
    if name not in existing:
        statements.append(
            f"""CREATE TABLE IF NOT EXISTS {stored} {on}
            ({", ".join([table.columns, *table.added])})
            ENGINE = {layout.engine(table)} PARTITION BY {table.partition} ORDER BY ({table.order})
            {ttl} SETTINGS {table.settings}, materialize_ttl_recalculate_only = 1
            COMMENT '{comment}'"""
        )
    elif existing[name]["comment"] != comment:
        statements.append(f"ALTER TABLE {stored} {on} MODIFY {ttl}")
        statements.append(f"ALTER TABLE {stored} {on} MODIFY COMMENT '{comment}'")
    statements += [
        f"ALTER TABLE {database}.{old} {on} ADD COLUMN IF NOT EXISTS {column}"
        for old in dict.fromkeys([name, table.name])
        for column in table.added
        if old in existing and f"`{column.split()[0]}`" not in existing[old]["definition"]
    ]
    if layout.cluster and table.name not in existing:
        statements.append(
            f"""CREATE TABLE IF NOT EXISTS {shared} {on} AS {stored}
            ENGINE = Distributed({layout.cluster}, {database}, {name}, {table.shard})"""
        )
    if table.view and f"{table.name}_view" not in existing:
        spans = f"{database}.{stored_name('span_rows', layout.cluster)}"
        statements.append(
            f"""CREATE MATERIALIZED VIEW IF NOT EXISTS {shared}_view {on} TO {stored}
            AS {table.view.format(spans=spans)}"""
        )
    return statements
