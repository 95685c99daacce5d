"""What every store promises. All methods block and may be called from any thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from typing_extensions import TypedDict

from causaltrace_collector.table import SCHEMA

if TYPE_CHECKING:
    from causaltrace_collector.analysis.evidence import Evidence, Probe
    from causaltrace_collector.store.filters import Attribute
    from causaltrace_collector.store.tally import Grouping

MAX_PAGE = 1_000
# The most that `arrived_between` gives at a time.
BATCH_ROWS = 20_000
DEFAULT_RETENTION_NS = 7 * 86_400 * 10**9
DEFAULT_MAX_BYTES = 10 * 10**9

Counted = Callable[[pa.Table], NDArray[np.bool_]]
# The latest to arrive, the latest to start, the slowest, or those with the slowest matching span.
Sort = Literal["arrival", "time", "duration", "span_duration"]
Parameters = Mapping[str, str | int]
# The numbers of the rows that were refused, by reason.
Refused = dict[str, NDArray[np.intp]]


class Unavailable(Exception):
    """The store cannot do this now, and the caller should try again."""


class CannotOpen(Exception):
    """The store cannot be used until someone acts. The message says what to do."""


@dataclass(frozen=True)
class Query:
    """A trace matches if one of its spans meets all the conditions that are set."""

    service: str | None = None
    operation: str | None = None
    hosts: Sequence[str] | None = None  # values of the `host` column, as `Fleet.keys` gives them
    attributes: Sequence[Attribute] = ()
    min_span_ns: int | None = None  # these two bound the span's duration
    max_span_ns: int | None = None
    error: bool = False
    since_ns: int | None = None  # these two bound the span's recorded start
    until_ns: int | None = None
    # The rest are conditions on the whole trace.
    trace_id: int | None = None
    min_duration_ns: int | None = None
    max_duration_ns: int | None = None
    violations: bool = False
    # Given violated edges, says which of them count. By default all do.
    counted: Counted | None = None
    sort: Sort = "arrival"
    offset: int = 0
    limit: int = 50

    def on_spans_at_any_time(self) -> Query:
        """Only the conditions on a span, apart from its start. The result can be hashed."""
        return Query(
            self.service,
            self.operation,
            None if self.hosts is None else tuple(self.hosts),
            tuple(self.attributes),
            self.min_span_ns,
            self.max_span_ns,
            self.error,
        )

    def clipped(self, first_ns: int, last_ns: int) -> tuple[int, int] | None:
        """The part of a stretch of time that is in the query's range, if any."""
        first_ns = max(first_ns, self.since_ns or 0)
        last_ns = last_ns if self.until_ns is None else min(last_ns, self.until_ns)
        return (first_ns, last_ns) if first_ns <= last_ns else None


class Match(TypedDict):
    span_id: str
    service: str
    name: str
    duration_ns: int


class TraceRow(TypedDict):
    """A trace in a list. It is named and timed by its root, or else by its longest span."""

    trace_id: str
    service: str
    name: str
    start_ms: float
    duration_ns: int
    spans: int
    errors: int
    violations: int
    services: list[str]
    # When sorted by it: the longest span that meets the conditions.
    match: Match | None


class Page(TypedDict):
    traces: list[TraceRow]
    more: bool


class Facets(TypedDict):
    """What there is to search for: each service with its operations."""

    services: dict[str, list[str]]


class Health(TypedDict):
    kind: str
    disk_bytes: int
    # Acknowledged but not yet folded into the evidence. It grows when the store falls behind.
    unfolded_spans: int
    # Sentences for the operator, such as the name of a damaged file that was set aside.
    problems: list[str]


class Store(Protocol):
    def append(self, spans: pa.Table, exports: Sequence[Probe] = ()) -> Refused:
        """Set `arrived_ns` and return once the spans are durable, or raise `Unavailable`.

        The table may be packed. Spans past a limit are left out and reported. The others share
        one arrival time.
        """

    def evidence(self) -> Evidence:
        """Covers all that was acknowledged before the call. One object while nothing changes."""

    def trace(self, trace_id: int) -> pa.Table:
        """Every column of the trace's spans, each span once. Empty if the trace is unknown."""

    def traces(self, trace_ids: Sequence[int], schema: pa.Schema = SCHEMA) -> pa.Table:
        """The same for many traces at once. `schema` is `table.SCHEMA` or `table.CORE`."""

    def search(self, query: Query) -> Page:
        """Traces with no violation that counts leave gaps, which `search.full_page` closes."""

    def extent(self, query: Query) -> tuple[int, int] | None:
        """A stretch, within the query's range, that holds the start of every span in that range.

        It is None if there is no such span. Spans with no usable time are left out.
        """

    def plot(self, query: Query, extent: tuple[int, int]) -> pa.Table:
        """`search.plotting` of all the traces that match. It takes no `trace_id`."""

    def tally(self, query: Query, grouping: Grouping) -> pa.Table:
        """`tally.TALLY` of the matching spans, each once. It takes no condition on traces."""

    def facets(self) -> Facets: ...

    def select(
        self, sql: str, parameters: Parameters | None = None, after_ns: int | None = None
    ) -> pa.Table:
        """Run a SELECT over `spans`, or over those of them that arrived after `after_ns`.

        A span that was sent twice may be there twice. The SQL must suit both DuckDB and
        ClickHouse. Write a parameter as `$name`.
        """

    def arrived_between(self, after_ns: int, until_ns: int) -> Iterator[pa.Table]:
        """Spans whose first arrival is in (after, until], in tables of bounded size."""

    def now_ns(self) -> int:
        """The clock that arrival times are read from. It never goes back."""

    def settled_ns(self) -> int:
        """An arrival time up to which nothing more will be added."""

    def load(self, name: str) -> bytes | None: ...

    def save(self, name: str, data: bytes) -> None:
        """Keep a small piece of state, durably and whole."""

    def lead(self) -> bool:
        """Whether this collector is the one that alerts and forwards now."""

    def maintain(self) -> None:
        """Fold, compact and expire. Call about once a second."""

    def health(self) -> Health: ...

    def close(self) -> None: ...
