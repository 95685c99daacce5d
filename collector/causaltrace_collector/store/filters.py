"""A condition on an attribute, and how users write one."""

import re
from typing import Literal, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.formats.errors import BadInput

Operator = Literal["exists", "=", "!=", "=~", "!~", "<", "<=", ">", ">="]
COMPARISONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
# Only a value of this form is compared by size.
NUMBER = r"^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?$"

_FILTER = re.compile(r"([^=!<>~]+)(?:(=~|!~|!=|==|<=|>=|=|<|>)(.*))?", re.DOTALL)
_QUOTED = re.compile(r"""(["'])((?:(?!\1)[^\\]|\\.)*)\1""", re.DOTALL)
_MISTYPED_COMPARISON = re.compile(r"[<>]\s*-?[0-9.]+")
_FORMS = "Write key, key=value, key!=value, key>=500, key=/api/* or key=~pattern."


class Attribute(NamedTuple):
    """A span meets it if it, its resource, or one of its events or links has such an attribute."""

    key: str
    operator: Operator = "exists"
    # For `=` and `!=`, the texts that count as equal. Otherwise a number or a pattern, or nothing.
    values: tuple[str, ...] = ()

    @property
    def pattern(self) -> str:
        """In RE2's syntax, which Arrow and ClickHouse share. It must match the whole value."""
        return f"(?s)^(?:{self.values[0]})$"

    def accepts(self, values: pa.Array) -> pa.Array:
        if self.operator == "exists":
            return values.is_valid()
        if self.operator in COMPARISONS:
            numbers = pc.if_else(pc.match_substring_regex(values, NUMBER), values, None)
            limit = float(self.values[0])
            return pc.call_function(COMPARISONS[self.operator], [numbers.cast("double"), limit])
        if self.operator in ("=", "!="):
            found = pc.is_in(values, pa.array(self.values, pa.string()))
        else:
            found = pc.match_substring_regex(values, self.pattern)
        return pc.invert(found) if self.operator.startswith("!") else found


def parse(text: str) -> Attribute:
    """Raises `BadInput` for what could only ever find nothing."""
    if not (parts := _FILTER.fullmatch(text)) or not (key := parts[1].strip()):
        raise BadInput(f"{text[:80]!r} is not a condition on an attribute. {_FORMS}")
    if parts[2] is None:
        return Attribute(key)
    operator, written = cast(Operator, parts[2].replace("==", "=")), parts[3]
    quoted = _QUOTED.fullmatch(value := written.strip())
    if quoted:
        # A pattern's backslashes are its own.
        value = quoted[2] if "~" in operator else re.sub(r"""\\(["'\\])""", r"\1", quoted[2])
    if operator in COMPARISONS:
        if not re.fullmatch(NUMBER, value):
            raise BadInput(f"{key[:80]}{operator} needs a plain number, not {value[:80]!r}.")
        return Attribute(key, operator, (value,))
    if "~" in operator:
        return _checked(Attribute(key, operator, (value,)))
    if _MISTYPED_COMPARISON.fullmatch(written):
        raise BadInput(f"{text[:80]!r} is not understood. Write >= or <=, or quote the value.")
    if "*" in value and not quoted:
        pattern = ".*".join(
            re.sub(r"([^\w\s\x80-\U0010ffff])", r"\\\1", p) for p in value.split("*")
        )
        return _checked(Attribute(key, "=~" if operator == "=" else "!~", (pattern,)))
    # The quotes or the spaces may be part of what was recorded.
    return Attribute(key, operator, tuple(dict.fromkeys([value, written])))


def _checked(attribute: Attribute) -> Attribute:
    try:
        for pattern in (attribute.values[0], attribute.pattern):
            pc.match_substring_regex(pa.array([""]), pattern)
    except pa.ArrowInvalid as error:
        raise BadInput(f"The pattern for {attribute.key[:80]} is refused. {error}"[:300]) from None
    return attribute
