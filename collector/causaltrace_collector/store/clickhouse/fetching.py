"""Fetching a result that may be large, so that the memory budget knows of it beforehand."""

from functools import partial

import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.store.clickhouse.connection import Connection, Overflow
from causaltrace_collector.store.clickhouse.replicas import caught_up
from causaltrace_collector.store.protocol import Parameters

_SMALL_BYTES = 8 * 10**6
# The server counts a text that many rows share only once, so their number is limited too.
ROW_BYTES = 200
# The answer as it is received, the table, and one copy of that.
_COPIES = 3


def fetch(
    connection: Connection, sql: str, parameters: Parameters | None = None, likely_bytes: int = 0
) -> pa.Table:
    """The server refuses a result that is larger than is likely, which is then weighed first.

    This also waits for a replica that lags. The SQL is a SELECT with no SETTINGS.
    """

    def run(statement: str) -> pa.Table:
        return caught_up(partial(connection.query, statement, parameters))

    with budget.passing():
        budget.charge(_COPIES * likely_bytes)
    most = max(likely_bytes, _SMALL_BYTES)
    limits = f"max_result_rows = {most // ROW_BYTES}, max_result_bytes = {most}"
    try:
        rows = run(f"{sql} SETTINGS {limits}, result_overflow_mode = 'throw'")
    except Overflow:
        budget.charge(_COPIES * run(f"SELECT sum(byteSize(*)) FROM ({sql})")[0][0].as_py())
        return run(sql)
    budget.charge(_COPIES * rows.nbytes)
    return rows
