"""One size on many shapes, as a number that an expression can be evaluated on once for all of them."""

import operator
from collections.abc import Callable, Iterable
from functools import partialmethod
from itertools import repeat
from typing import Any


class Column:
    """Each operation applies to each shape's value. Where the shapes would part ways, it raises ValueError."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = list(values)

    def __bool__(self) -> bool:
        if all(self._values):
            return True
        if any(self._values):
            raise ValueError("it holds on only some shapes")
        return False

    def _unary(self, apply: Callable[[Any], Any]) -> "Column":
        return Column(map(apply, self._values))

    def _left(self, apply: Callable[[Any, Any], Any], other: object) -> "Column":
        return Column(map(apply, self._values, other._values if isinstance(other, Column) else repeat(other)))

    def _right(self, apply: Callable[[Any, Any], Any], other: object) -> "Column":
        return Column(map(apply, repeat(other), self._values))


for _name in ("neg", "pos", "abs"):
    setattr(Column, f"__{_name}__", partialmethod(Column._unary, getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
    setattr(Column, f"__r{_name}__", partialmethod(Column._right, getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Column, f"__{_name}__", partialmethod(Column._left, getattr(operator, _name)))
