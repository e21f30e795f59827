"""The value of each size in each launch that was seen, against which every expression of a draft is tested."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from ....records.base import Configuration, Value, spell
from ....records.capture import SeenLaunch
from ...cpp.arithmetic import tidy
from ...expr import Expression, ExpressionError
from ..scalars import Sizes

_MOST_FACTORS = 4
_MOST_NAMES = 12  # That a product is sought among. With more, one would fit by chance.

Column = Sequence[Value | None]
"""One value for each launch. None where a launch does not show it."""


class Facts:
    """These are one kernel's launches, the captured ones first, and the values that names have in them."""

    def __init__(self, launches: Sequence[SeenLaunch], captured: int, names: Sizes) -> None:
        self.launches, self.captured, self.names = launches, captured, names
        self.baseline: Configuration = {}
        self.columns: dict[str, Column] = {}
        self.countable: list[str] = []
        """The sizes that a formula may be made of."""

    def add(self, wanted: str, column: Column, is_countable: bool = False) -> str:
        name = self.names.add(wanted)
        self.columns[name] = column
        if is_countable:
            self.countable.append(name)
        return name

    def remove(self, name: str) -> None:
        del self.columns[name]
        self.countable = [each for each in self.countable if each != name]

    def stated(self, wanted: str, column: Column) -> str:
        """The number itself where the captured launches agree on it, and else a new size."""
        first, *others = column[: self.captured]
        return spell(first) if first is not None and all(each == first for each in others) else self.add(wanted, column)

    def row(self, index: int) -> Configuration:
        return {name: value for name, column in self.columns.items() if (value := column[index]) is not None}

    def values(self, expression: str | None, params: Mapping[str, Value] | None = None) -> list[Value | None]:
        found: list[Value | None] = [None] * len(self.launches)
        with suppress(ExpressionError):
            evaluate = Expression(expression or "")
            for index in range(len(found)):
                with suppress(ExpressionError, KeyError):
                    found[index] = evaluate({**self.row(index), **self.baseline, **(params or {})})
        return found

    def holds(self, expression: str | None, column: Column) -> bool:
        """Whether it gives what every launch had, at the baseline."""
        return all(seen is None or seen == own for own, seen in zip(self.values(expression), column, strict=True))

    def products(self, names: Iterable[str], most: int = _MOST_FACTORS) -> Iterator[tuple[str, ...]]:
        """Those of the most distinct factors first, and then those that have a factor twice."""
        listed = list(names)[:_MOST_NAMES]
        for count in range(most, 0, -1):
            yield from itertools.combinations(listed, count)
        for name in listed if most > 1 else ():
            yield name, name
            yield from ((name, name, other) for other in listed if most > 2)

    def multiple(self, column: Column, names: Iterable[str], factors: Iterable[int] = (1,)) -> str | None:
        """A product of these sizes and one of the factors that gives every value."""
        products = sorted(self.products(names, 3), key=len)
        for factor, product in itertools.product(factors, products):
            expression = tidy(" * ".join((str(factor), *product)))
            if self.holds(expression, column):
                return expression
        return None

    def sized(self, names: Iterable[str]) -> list[str]:
        """Those that are sizes above 1 in some launch, which alone can show in a product."""
        wanted = set(names)
        large = (name for name in self.countable if any(int(each or 0) > 1 for each in self.columns[name]))
        return [name for name in large if name in wanted]

    def weights(self) -> list[float]:
        """Each launch's time counts for the captured launch that is nearest to it in size."""
        sizes = [math.log(math.prod(each.grid) * math.prod(each.block)) for each in self.launches]
        times = [each.time_ms for each in self.launches[: self.captured]]
        for size, launch in list(zip(sizes, self.launches, strict=True))[self.captured :]:
            times[min(range(self.captured), key=lambda index: abs(sizes[index] - size))] += launch.time_ms
        return [each / sum(times) if sum(times) else 1 / len(times) for each in times]
