"""NumPy expressions as ClickHouse SQL, so that the analysis is written once for both stores."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_FORMS: dict[object, str] = {
    np.add: "({} + {})",
    np.subtract: "({} - {})",
    np.multiply: "({} * {})",
    np.true_divide: "({} / {})",
    np.floor_divide: "intDiv({}, {})",
    np.remainder: "({} % {})",
    np.equal: "({} = {})",
    np.not_equal: "({} <> {})",
    np.less: "({} < {})",
    np.less_equal: "({} <= {})",
    np.greater: "({} > {})",
    np.greater_equal: "({} >= {})",
    np.bitwise_and: "({} AND {})",
    np.bitwise_or: "({} OR {})",
    np.invert: "(NOT {})",
    np.absolute: "abs({})",
    np.sign: "sign({})",
    np.floor: "floor({})",
    np.log2: "log2({})",
    np.maximum: "greatest({}, {})",
    np.where: "if({}, {}, {})",
}


class Sql(NDArrayOperatorsMixin):
    """Stands in for an array. `&`, `|` and `~` are for truth values only."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **_: Any) -> "Sql":
        return Sql(_FORMS[function].format(*map(sql, operands)))

    def __array_function__(self, function: Any, types: Any, operands: Any, _: Any) -> "Sql":
        return self.__array_ufunc__(function, "__call__", *operands)

    def __bool__(self) -> bool:
        raise TypeError("SQL has no truth value in Python")


class Named:
    """Each attribute is the column of that name."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Sql:
        return Sql(self._prefix + name)


def sql(value: Any) -> str:
    """An expression's text, or a number's."""
    return value.text if isinstance(value, Sql) else repr(np.asarray(value).item() + 0)
