"""Fetching a result that may be large, so that the memory budget knows of it beforehand."""

from functools import partial

import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.store.clickhouse.connection import Connection, Overflow
from causaltrace_collector.store.clickhouse.replicas import caught_up
from causaltrace_collector.store.protocol import Parameters

# The server refuses a larger result, which is then weighed before it is asked for again.
SMALL_ROWS, SMALL_BYTES = 20_000, 8 * 10**6
# The answer as it is received, the table, and one copy of that.
_COPIES = 3


def fetch(connection: Connection, sql: str, parameters: Parameters | None = None) -> pa.Table:
    """Also waits for a replica that lags. The SQL is a SELECT with no SETTINGS."""

    def run(statement: str) -> pa.Table:
        return caught_up(partial(connection.query, statement, parameters))

    limits = f"max_result_rows = {SMALL_ROWS}, max_result_bytes = {SMALL_BYTES}"
    try:
        rows = run(f"{sql} SETTINGS {limits}, result_overflow_mode = 'throw'")
    except Overflow:
        budget.charge(_COPIES * run(f"SELECT sum(byteSize(*)) FROM ({sql})")[0][0].as_py())
        return run(sql)
    budget.charge(_COPIES * rows.nbytes)
    return rows
