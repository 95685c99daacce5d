"""A search's conditions on one span, for arrays in memory and for SQL alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from causaltrace_collector.analysis.causality.rules import Column
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.table import attribute_term, resource_term


class Searched(Protocol):
    def __getattr__(self, name: str) -> Any:
        """A column of numbers or truth values."""

    def among(self, name: str, texts: Sequence[str]) -> Column:
        """Whether the column holds one of the texts."""

    def has_attribute(self, term: str, whole: bool) -> Column:
        """Whether an attribute is this term, or else begins with it."""

    def in_resource(self, text: str) -> Column: ...


def attribute_terms(key: str, value: str | None) -> tuple[str, str]:
    """What a span and a resource with the attribute hold; with no value, how that begins."""
    own, shared = attribute_term(key, value or ""), resource_term(key, value or "")
    return own, shared.removesuffix('"') if value is None else shared


def names(query: Query) -> dict[str, Sequence[str]]:
    """For each column that the query names a value of, the values that it accepts."""
    single = {"service": query.service, "name": query.operation}
    wanted = {column: [text] for column, text in single.items() if text is not None}
    return {**wanted} if query.hosts is None else {**wanted, "host": query.hosts}


def conditions(query: Query) -> Iterator[Callable[[Searched], Column]]:
    """The cheapest first. The query's `trace_id` and `violations` are not among them."""
    if query.error:
        yield lambda spans: spans.error
    for name, texts in names(query).items():
        yield partial(_among, name, texts)
    if query.since_ns is not None:
        yield lambda spans: spans.start_ns >= query.since_ns
    if query.until_ns is not None:
        yield lambda spans: spans.start_ns <= query.until_ns
    if query.min_duration_ns is not None:
        yield lambda spans: spans.end_ns - spans.start_ns >= query.min_duration_ns
    if query.max_duration_ns is not None:
        yield lambda spans: spans.end_ns - spans.start_ns <= query.max_duration_ns
    for key, value in query.attributes:
        yield partial(_has, key, value)


def _among(name: str, texts: Sequence[str], spans: Searched) -> Column:
    return spans.among(name, texts)


def _has(key: str, value: str | None, spans: Searched) -> Column:
    own, shared = attribute_terms(key, value)
    return spans.has_attribute(own, value is not None) | spans.in_resource(shared)
