"""A search's conditions as SQL. Users' texts travel as parameters."""

from collections.abc import Sequence

from causaltrace_collector.store.clickhouse.expressions import Named, Sql, sql
from causaltrace_collector.store.conditions import conditions
from causaltrace_collector.store.protocol import Parameters, Query

_VIOLATED = """(trace_hi, trace_lo) IN (SELECT trace_hi, trace_lo FROM violated
    WHERE trace_lo IN (SELECT trace_lo FROM spans))"""


class _Spans(Named):
    def __init__(self) -> None:
        super().__init__()
        self.parameters: dict[str, str] = {}

    def _bound(self, text: str) -> str:
        self.parameters[name := f"p{len(self.parameters)}"] = text
        return f"${name}"

    def among(self, name: str, texts: Sequence[str]) -> Sql:
        either = " OR ".join(f"{name} = {self._bound(text)}" for text in texts)
        return Sql(f"({either or 'false'})")

    def has_attribute(self, term: str, whole: bool) -> Sql:
        if whole:
            return Sql(f"has(attributes, {self._bound(term)})")
        return Sql(f"arrayExists(term -> startsWith(term, {self._bound(term)}), attributes)")

    def in_resource(self, text: str) -> Sql:
        return Sql(f"(position(resource, {self._bound(text)}) > 0)")


def where(query: Query) -> tuple[str, Parameters]:
    spans = _Spans()
    parts = [sql(condition(spans)) for condition in conditions(query)]
    parts += [_VIOLATED] if query.violations else []
    return " AND ".join(parts) or "true", spans.parameters
