"""A search's conditions as SQL. Users' texts travel as parameters."""

from collections.abc import Sequence

from causaltrace_collector.formats.events import NAME_KEY
from causaltrace_collector.store.clickhouse.expressions import Named, Sql, sql
from causaltrace_collector.store.conditions import attribute_terms, conditions
from causaltrace_collector.store.filters import COMPARISONS, NUMBER, Attribute
from causaltrace_collector.store.protocol import Query

_VIOLATED = """(trace_hi, trace_lo) IN (SELECT trace_hi, trace_lo FROM violated
    WHERE trace_lo IN (SELECT trace_lo FROM spans))"""
_RESOURCE_TERMS = "JSONExtract(resource, 'attributes', 'Array(String)')"
# In protobuf: an event, its length and its time, and then the tag of its name.
_BEFORE_EVENT_NAME = r"(?s)\x5a\C{1,4}?\x09\C{8}\x12"


def _varint_size(text: str) -> str:
    return f"arrayFirst(i -> reinterpretAsUInt8(substring({text}, i, 1)) < 128, range(1, 11))"


def _varint(text: str) -> str:
    """The protobuf integer with which the text begins."""
    bits = f"toUInt64(reinterpretAsUInt8(substring({text}, j, 1)) % 128)"
    return f"arraySum(j -> bitShiftLeft({bits}, 7 * (j - 1)), range(1, {_varint_size(text)} + 1))"


def _sized(text: str) -> str:
    """The protobuf field, a length and so many bytes, with which the text begins."""
    return f"substring({text}, {_varint_size(text)} + 1, toUInt32({_varint(text)}))"


# From an AnyValue message, split into its tag and the rest. Arrays and maps read as empty.
_SCALAR = f"""multiIf(tag = 10, {_sized("rest")},
    tag = 16, if({_varint("rest")} = 0, 'false', 'true'),
    tag = 24, toString(reinterpretAsInt64({_varint("rest")})),
    tag = 33, toString(reinterpretAsFloat64(rest)), '')"""


class Spans(Named):
    """`conditions.Searched`. It gathers the parameters of all the SQL that it gives."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: dict[str, str] = {}

    def where(self, query: Query) -> str:
        parts = [sql(condition(self)) for condition in conditions(query)]
        parts += [_VIOLATED] if query.violations else []
        return " AND ".join(parts) or "true"

    def among(self, name: str, texts: Sequence[str]) -> Sql:
        either = " OR ".join(f"{name} = {self._bound(text)}" for text in texts)
        return Sql(f"({either or 'false'})")

    def has(self, attribute: Attribute) -> Sql:
        key, accepts = attribute.key, self._accepts(attribute)
        if attribute.operator == "=":
            terms = (map(self._bound, attribute_terms(key, value)) for value in attribute.values)
            places = [
                f"has(attributes, {own}) OR position(resource, {its}) > 0" for own, its in terms
            ]
        else:
            held = (self._values(terms, key) for terms in ("attributes", _RESOURCE_TERMS))
            places = [f"arrayExists(value -> {accepts}, {values})" for values in held]
        places.append(f"arrayExists(value -> {accepts}, {self._event_values(key)})")
        return Sql(f"({' OR '.join(places)})")

    def split(self, key: str) -> str:
        """A tally's column of that name."""
        both = f"arrayConcat({_RESOURCE_TERMS}, attributes)"
        return f"arrayMap(value -> concat('=', value), {self._values(both, key)})[-1]"

    def _bound(self, text: str) -> str:
        self.parameters[name := f"p{len(self.parameters)}"] = text
        return f"${name}"

    def _accepts(self, attribute: Attribute) -> str:
        """`Attribute.accepts`, of `value`."""
        if attribute.operator == "exists":
            return "true"
        if attribute.operator in COMPARISONS:
            limit = f"toFloat64OrZero({self._bound(attribute.values[0])})"
            compared = f"toFloat64OrZero(value) {attribute.operator} {limit}"
            return f"match(value, {self._bound(NUMBER)}) AND {compared}"
        if attribute.operator in ("=", "!="):
            found = sql(self.among("value", attribute.values))
        else:
            found = f"match(value, {self._bound(attribute.pattern)})"
        return f"NOT {found}" if attribute.operator.startswith("!") else found

    def _values(self, terms: str, key: str) -> str:
        beginning = self._bound(attribute_terms(key)[0])
        theirs = f"arrayFilter(term -> startsWith(term, {beginning}), {terms})"
        return f"arrayMap(term -> substring(term, length({beginning}) + 1), {theirs})"

    def _event_values(self, key: str) -> str:
        """What `events.values` gives. The protobuf is cut wherever the key's encoding occurs."""
        size = len(key.encode())
        length = [size] if size < 128 else [size % 128 + 128, size // 128]
        encoded = bytes([0x0A, *length]) + key.encode() + b"\x12"
        after = f"arrayPopFront(splitByString(unhex('{encoded.hex()}'), extra))"
        messages = f"arrayMap(tail -> {_sized('tail')}, {after})"
        halves = (
            f"arrayMap(m -> {h}, {messages})" for h in ("reinterpretAsUInt8(m)", "substring(m, 2)")
        )
        values = f"arrayMap((tag, rest) -> {_SCALAR}, {', '.join(halves)})"
        if key != NAME_KEY:
            return values
        after = f"arrayPopFront(splitByRegexp({self._bound(_BEFORE_EVENT_NAME)}, extra))"
        return f"arrayConcat({values}, arrayMap(tail -> {_sized('tail')}, {after}))"
