"""A search's conditions on one span, for arrays in memory and for SQL alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from causaltrace_collector.analysis.causality.rules import Column
from causaltrace_collector.store.filters import Attribute
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.table import Kind, attribute_term, resource_term

_KINDS = {kind.name.lower(): kind for kind in Kind}


class Searched(Protocol):
    def __getattr__(self, name: str) -> Any:
        """A column of numbers or truth values."""

    def among(self, name: str, texts: Sequence[str]) -> Column:
        """Whether the column holds one of the texts."""

    def has(self, attribute: Attribute) -> Column: ...


def attribute_terms(key: str, value: str | None = None) -> tuple[str, str]:
    """What a span and a resource with the attribute hold; with no value, how that begins."""
    own, shared = attribute_term(key, value or ""), resource_term(key, value or "")
    return own, shared.removesuffix('"') if value is None else shared


def resource_pattern(key: str) -> str:
    """Its one group is the attribute's value in the `resource` column, as JSON escapes it."""
    beginning = attribute_terms(key)[1].replace("\\E", "\\E\\\\E\\Q")
    return rf'[\[,]\Q{beginning}\E(?P<value>(?:[^"\\]|\\.)*)"'


def names(query: Query) -> dict[str, Sequence[str]]:
    """For each column that the query names a value of, the values that it accepts."""
    single = {"service": query.service, "name": query.operation}
    wanted = {column: [text] for column, text in single.items() if text is not None}
    return {**wanted} if query.hosts is None else {**wanted, "host": query.hosts}


def conditions(query: Query) -> Iterator[Callable[[Searched], Column]]:
    """The cheapest first. Those on the whole trace are not among them."""
    if query.error:
        yield lambda spans: spans.error
    for name, texts in names(query).items():
        yield partial(_among, name, texts)
    if query.since_ns is not None:
        yield lambda spans: spans.start_ns >= query.since_ns
    if query.until_ns is not None:
        yield lambda spans: spans.start_ns <= query.until_ns
    if query.min_span_ns is not None:
        yield lambda spans: spans.end_ns - spans.start_ns >= query.min_span_ns
    if query.max_span_ns is not None:
        yield lambda spans: spans.end_ns - spans.start_ns <= query.max_span_ns
    for attribute in query.attributes:
        yield partial(_has, attribute)


def as_column(attribute: Attribute) -> Callable[[Searched], Column] | None:
    """Jaeger's users know a span's failure and its kind as tags, which for us are columns."""
    match attribute:
        case ("error", "=", ("true", *_)):
            return lambda spans: spans.error
        case ("span.kind", "=", (name, *_)) if name in _KINDS:
            return lambda spans: spans.kind == _KINDS[name]
    return None


def _among(name: str, texts: Sequence[str], spans: Searched) -> Column:
    return spans.among(name, texts)


def _has(attribute: Attribute, spans: Searched) -> Column:
    column = as_column(attribute)
    return column(spans) | spans.has(attribute) if column else spans.has(attribute)
