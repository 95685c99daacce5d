"""Talking to ClickHouse in Arrow tables."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver.exceptions import ClickHouseError

from causaltrace_collector.store.clickhouse.deadlines import Deadlines, started
from causaltrace_collector.store.protocol import CannotOpen, Parameters, Unavailable

T = TypeVar("T")

# The oldest long-term release that has the window function `lag`.
LOWEST_VERSION = "25.8"
# How long a server that is alive may take.
_CONNECT_S, _INSERT_S, _QUERY_S = 30, 20, 60
# The server holds a smaller insert for a moment, to make one part of many collectors' rows. A
# larger one is worth a part of its own. Under load, requests gather while one insert is held, so
# the next is larger and the wait does not limit the rate.
_LARGE_INSERT_BYTES = 2**19
_GATHERED = {"async_insert": 1, "wait_for_async_insert": 1, "async_insert_busy_timeout_max_ms": 100}
_SETTINGS = {
    "async_insert": 0,
    "max_execution_time": _QUERY_S,
    # With this, ClickHouse Cloud shows a statement all that was written before it.
    "select_sequential_consistency": 1,
    "distributed_foreground_insert": 1,
    # A subquery runs once and its result goes to every shard.
    "prefer_global_in_and_join": 1,
    # As in standard SQL.
    "join_use_nulls": 1,
    "prefer_column_name_to_alias": 1,
    "max_query_size": 2**22,
}
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Behind(Unavailable):
    """The replica that answered lacks rows which the statement needs."""


class Overflow(Unavailable):
    """The result is larger than the statement allowed."""


class Connection:
    """Every failure is `Unavailable`. No message holds the URL, which may hold a password."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        self.cluster = options.pop("cluster", None)
        self.database = parts.path.strip("/") or "causaltrace"
        for name in filter(None, [self.cluster, self.database]):
            check_name(name)
        # This only ends the threads of calls that were given up.
        options.setdefault("send_receive_timeout", str(_QUERY_S + 5))
        connecting = started(
            lambda: clickhouse_connect.get_client(
                dsn=parts._replace(path="", query=urlencode(options)).geturl(),
                interface=parts.scheme,
                settings=dict(_SETTINGS),
                # A session runs one query at a time, and ties us to one server.
                autogenerate_session_id=False,
            )
        )
        try:
            with _reaching():
                self._client = connecting.result(_CONNECT_S)
        except TimeoutError:
            raise Unavailable(f"ClickHouse did not answer within {_CONNECT_S} s") from None
        if not self._client.min_version(LOWEST_VERSION):
            raise CannotOpen(
                f"this is ClickHouse {self._client.server_version}, and causaltrace needs "
                f"{LOWEST_VERSION} or later"
            )
        self._deadlines = Deadlines(ping=lambda: self._client.command("SELECT 1"))

    def _call(self, work: Callable[[], T], limit_s: int) -> T:
        with _reaching():
            return self._deadlines.call(work, limit_s)

    def enter_database(self) -> None:
        self._client.database = self.database

    def keep_to_first_replicas(self) -> None:
        """Write to and read from each shard's first live replica, which so has all the rows."""
        with _reaching():
            self._client.set_client_setting("load_balancing", "in_order")
            self._client.set_client_setting("prefer_localhost_replica", 0)

    def command(self, sql: str, limit_s: int = _QUERY_S) -> None:
        settings = {"max_execution_time": limit_s}
        self._call(lambda: self._client.command(sql, settings=settings), limit_s)

    def query(self, sql: str, parameters: Parameters | None = None) -> pa.Table:
        """Texts come back as strings, whatever their bytes."""
        values = dict(parameters or {})
        if values:
            sql = re.sub(r"\$(\w+)", lambda name: f"{{{name[1]}:{_type(values[name[1]])}}}", sql)
        return self._call(
            lambda: self._client.query_arrow(sql, values or None, use_strings=True), _QUERY_S
        )

    def insert(self, table: str, rows: pa.Table, large: bool = False) -> None:
        """Return once the rows are on disk. `large` marks a row that goes with a large insert."""
        settings = {} if large or is_large(rows) else _GATHERED
        self._call(lambda: self._client.insert_arrow(table, rows, settings=settings), _INSERT_S)

    def now_ns(self) -> int:
        return int(self.query("SELECT toUnixTimestamp64Nano(now64(9))")[0][0].as_py())

    def close(self) -> None:
        self._client.close()


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise CannotOpen("ClickHouse's database and cluster must be named in letters, digits and _")


def is_large(rows: pa.Table) -> bool:
    return bool(rows.nbytes >= _LARGE_INSERT_BYTES)


def _type(value: str | int) -> str:
    if isinstance(value, str):
        return "String"
    return "UInt64" if value >= 2**63 else "Int64"


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except ClickHouseError as error:
        if "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO" in str(error):
            raise Behind(
                "ClickHouse does not show all the spans that it acknowledged: a replica lags, or "
                "they are lost. They are awaited for five minutes."
            ) from None
        kind = Overflow if "TOO_MANY_ROWS_OR_BYTES" in str(error) else Unavailable
        raise kind(f"ClickHouse failed: {str(error)[:500]}") from error
