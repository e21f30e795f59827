"""The sizes of a kernel's calls, and formulas in them that give the right number on every call."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from ....records.base import Configuration, Value
from ....records.capture import TritonCall
from ...expr import RESERVED, Expression, ExpressionError
from ...languages.triton.options import OPTIONS

Column = tuple[Value, ...]
"""One quantity's value on each call."""
_TAKEN = frozenset({*RESERVED, *OPTIONS, "timed", "weight"})
_MOST_FACTORS = 16


class Sizes:
    """This table holds each named size with its value on every call that was seen."""

    def __init__(self, calls: Sequence[TritonCall]) -> None:
        self.calls = calls
        self.columns: dict[str, Column] = {}
        self.unnamed: list[str] = []
        """The sizes that are the axes of tensors, and for which the program has no name."""
        self.by_spelling: dict[str, str] = {}
        """The formula of what the launching function calls by that name or expression."""

    def column(self, value: Callable[[TritonCall], object]) -> Column:
        found = tuple(map(value, self.calls))
        return tuple(each for each in found if isinstance(each, Value))

    def argument(self, name: str) -> Column:
        return self.column(lambda call: call.arguments[name])

    def add(self, wish: str, column: Column, is_argument: bool = False) -> str:
        """Returns the name that it got. A kernel's parameter would take the value of a size that has its name."""
        name = re.sub(r"\W+", "_", wish.replace(".shape", ""), flags=re.ASCII).strip("_") or "size"
        name = wish if is_argument and wish.isascii() else name
        while name in _TAKEN or name in self.columns or (name in self.calls[0].arguments and not is_argument):
            name += "_size"
        self.columns[name] = column
        return name

    def scope(self, index: int) -> Configuration:
        call = self.calls[index]
        given = {name: each for name, each in call.arguments.items() if isinstance(each, Value)}
        return given | {name: column[index] for name, column in self.columns.items()}

    def gives(self, formula: str | None, column: Column) -> bool:
        try:
            expression = Expression(formula or "")
            return len(column) == len(self.calls) and all(
                expression(self.scope(index)) == value for index, value in enumerate(column)
            )
        except (ExpressionError, KeyError):
            return False

    def spelled(self, spellings: Iterable[str], column: Column) -> str | None:
        """The formula of the first spelling that has these values."""
        known = (self.by_spelling.get(e, e if e.isdigit() or e in self.columns else None) for e in spellings)
        return next((each for each in known if each and self.gives(each, column)), None)

    def fitted(
        self, column: Column, unlike: Collection[str | None] = (), rank: Callable[[str], int] = lambda _: 0
    ) -> str | None:
        """A size or a product of sizes, going by the values alone. The lowest `rank` decides between equal sizes."""
        if set(column) == {1}:
            return "1"
        whole = {
            name: own
            for name, own in self.columns.items()
            if name not in unlike and set(own) != {1} and all(map(_divides, own, column))
        }
        for count in (1, 2, 3):
            for names in itertools.combinations(sorted(whole, key=rank)[:_MOST_FACTORS], count):
                rows = zip(*(whole[name] for name in names), strict=True)
                if tuple(math.prod(map(int, row)) for row in rows) == column:
                    return " * ".join(names)
        return None

    def proven(self, column: Column) -> str | None:
        """As `fitted`, but only where too many values agree for chance. Two sizes must not be taken for one."""
        return self.fitted(column) if len(set(column)) > 2 else None

    def leaf(self, text: str) -> str | None:
        """The formula for something that the launching function held. A new size, unless more shows what it is."""
        if text.endswith((".numel()", ".nelement()")) and text not in self.by_spelling:
            axes = [f"{text.rpartition('.')[0]}.shape[{axis}]" for axis in range(8)]
            factors = [self.leaf(each) for each in axes if each in self.calls[0].variables]
            return product([each for each in factors if each]) if factors and all(factors) else None
        if from_end := re.fullmatch(r"(.*)\[-(\d)\]", text):
            rank = sum(name.startswith(f"{from_end[1]}[") for name in self.calls[0].variables)
            text = f"{from_end[1]}[{rank - int(from_end[2])}]"
        column = self.column(lambda call: call.variables.get(text))
        if len(column) != len(self.calls):
            return self.by_spelling.get(text)
        if text.endswith(".element_size()"):
            return str(column[0])
        unnamed = [name for name in self.unnamed if self.columns[name] == column]
        found = self.spelled([text], column) or self.proven(column) or (unnamed[0] if len(unnamed) == 1 else None)
        self.by_spelling[text] = found or self.add(text, column)
        return self.by_spelling[text]


def _divides(factor: Value, whole: Value) -> bool:
    return type(factor) is int and factor > 0 and int(whole) % factor == 0


def product(factors: Iterable[str]) -> str:
    terms = [each if re.fullmatch(r"[\w *]+", each) else f"({each})" for each in factors if each != "1"]
    return " * ".join(terms) or "1"


def names_in(formulas: Iterable[Value]) -> set[str]:
    return {name for each in formulas for name in Expression(each).names}
