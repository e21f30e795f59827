"""A target's configurations: which are allowed, and the value of every name under one."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...records.base import Configuration, Value, describe
from ...records.errors import InputError
from ..expr import Expression, ExpressionError
from .column import Column

MAX_COUNTED = 50_000  # Larger spaces are sampled: counting one must not delay the first compile.
SAMPLES = 10_000
MAX_SCANNED = 1_000_000
MAX_WORK = 5_000_000  # Characters of restrictions that one count may evaluate: under a second.
FEWEST_SAMPLES = 200  # Where even these are too much work, they are tried on only some of the shapes.
_FEW_SHAPES = 16  # Up to here, taking them one by one is as fast as a Column.
_CALL_CHARACTERS = 10  # What starting an evaluation costs.


@dataclass(frozen=True)
class Shape:
    """One set of the problem's sizes."""

    sizes: Configuration
    timed: bool = True
    weight: float = 1.0
    scalars: Configuration = field(default_factory=dict)
    """On a probe: values in place of the target's, by the names that `lane_names` gives."""

    @property
    def label(self) -> str:
        return describe(self.sizes) if self.sizes else "the only shape"


class Scope(dict[str, Value]):
    """The value of every name. Derived ones are computed on first use, so that a restriction can guard them."""

    __slots__ = ("derived", "scalars")
    derived: Mapping[str, Expression]
    scalars: Configuration

    def __missing__(self, name: str) -> Value:
        value = self[name] = self.derived[name](self)
        return value


def _gives(restriction: Expression, scope: Scope) -> bool | None:
    """None where it has no one value, as when an earlier restriction should have guarded it."""
    try:
        return bool(restriction(scope))
    except ValueError:
        return None


@dataclass(frozen=True)
class Space:
    """The values that a target's parameters may take, and the restrictions on them."""

    file: Path
    values: Mapping[str, tuple[Value, ...]]
    """Parameters, then option sets."""
    derived: Mapping[str, Expression]
    restrictions: Sequence[Expression]
    shapes: Sequence[Shape]
    sm_count: int

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in self.values.values())

    @property
    def timed_shapes(self) -> list[Shape]:
        return [shape for shape in self.shapes if shape.timed]

    def scope(self, params: Mapping[str, Value], shape: Shape) -> Scope:
        scope = Scope(params, **shape.sizes, sm_count=self.sm_count)
        scope.derived, scope.scalars = self.derived, shape.scalars
        return scope

    def inputs_of(self, *expressions: Expression) -> set[str]:
        """The names that they depend on, through derived values too."""
        names, waiting = set[str](), [name for expression in expressions for name in expression.names]
        while waiting:
            if (name := waiting.pop()) not in names:
                names.add(name)
                waiting.extend(self.derived[name].names if name in self.derived else ())
        return names

    def tuned_in(self, expressions: Iterable[Expression]) -> list[str]:
        """The parameters that they depend on."""
        names = self.inputs_of(*expressions)
        return [name for name in self.values if name in names]

    def variations(self, params: Configuration, names: Sequence[str]) -> Iterator[Configuration]:
        """`params` with every combination of these parameters' values, allowed or not. Raises ExpressionError."""
        if math.prod(len(self.values[name]) for name in names) > MAX_COUNTED:
            raise ExpressionError(f"depends on too many values of {', '.join(names)}", "write it with shape sizes")
        for row in itertools.product(*(self.values[name] for name in names)):
            yield params | dict(zip(names, row, strict=True))

    @cached_property
    def _sized(self) -> list[tuple[int, Expression]]:
        """The restrictions that read a size. Any other holds on all shapes if it holds on the first."""
        sizes = self.shapes[0].sizes
        return [each for each in enumerate(self.restrictions) if not self.inputs_of(each[1]).isdisjoint(sizes)]

    @cached_property
    def _all_shapes(self) -> Shape:
        columns: Any = {name: Column(shape.sizes[name] for shape in self.shapes) for name in self.shapes[0].sizes}
        return Shape(columns)

    def _tests(self, params: Mapping[str, Value]) -> Iterator[tuple[Shape, Iterable[tuple[int, Expression]]]]:
        """The restrictions to try on each shape, less those that are seen to hold on all shapes at once."""
        yield self.shapes[0], enumerate(self.restrictions)
        rest = self._sized
        if len(self.shapes) > _FEW_SHAPES:
            scope = self.scope(params, self._all_shapes)
            rest = [each for each in rest if _gives(each[1], scope) is not True]
        yield from ((shape, rest) for shape in (self.shapes[1:] if rest else ()))

    def violation(self, params: Mapping[str, Value]) -> str | None:
        """The first restriction that is false."""
        return (found := self._broken(params)) and f"the restriction `{found[0].text}` is false for {found[1].label}"

    def _broken(self, params: Mapping[str, Value]) -> tuple[Expression, Shape] | None:
        for shape, restrictions in self._tests(params) if self.restrictions else ():
            scope = self.scope(params, shape)
            for index, restriction in restrictions:
                try:
                    if not restriction(scope):
                        return restriction, shape
                except ExpressionError as error:
                    problem, fix = error.args
                    problem = f"{problem} at {describe(params)}"
                    raise InputError.at(self.file, f"restrictions[{index}]", problem, fix) from None
        return None

    def allowed(self, fixed: Mapping[str, Value]) -> Iterator[Configuration]:
        """In the order of the file, with the `fixed` names held. Of a vast space, its start and then a sample: the
        first million in order may all share one value that is ruled out."""
        choices = [(fixed[name],) if name in fixed else values for name, values in self.values.items()]
        rows: Iterable[Sequence[Value]] = itertools.product(*choices)
        if math.prod(map(len, choices)) > MAX_SCANNED:
            choose = random.Random(0).choice
            sample = ([choose(values) for values in choices] for _ in range(MAX_COUNTED))
            rows = itertools.chain(itertools.islice(rows, MAX_COUNTED), sample)
        last: tuple[Expression, Shape] | None = None
        for row in rows:
            params = dict(zip(self.values, row, strict=True))
            # What ruled out the one before may rule out this one, and may be the last of a million tests.
            if last and _gives(last[0], self.scope(params, last[1])) is False:
                continue
            if (last := self._broken(params)) is None:
                yield params

    def count(self) -> tuple[int, bool]:
        """How many configurations the restrictions allow, and whether that is an estimate."""
        if not self.restrictions:
            return self.size, False
        if self.size <= MAX_COUNTED and self.size * self._work() <= MAX_WORK:
            return sum(1 for _ in self.allowed({})), False
        space = self
        if (shapes := len(self.shapes) * MAX_WORK // (FEWEST_SAMPLES * self._work())) < len(self.shapes):
            space = replace(self, shapes=self._telling_shapes()[: max(2, shapes)])
        draws = min(SAMPLES, max(10, MAX_WORK // space._work()))
        if self.size <= draws:
            return sum(1 for _ in space.allowed({})), True
        choose = random.Random(0).choice
        samples = ({name: choose(values) for name, values in self.values.items()} for _ in range(draws))
        passed = sum(space._broken(params) is None for params in samples)
        return self.size * passed // draws if passed or draws == SAMPLES else self.size // (2 * draws), True

    def _work(self) -> int:
        """Of testing one configuration, at most."""
        derived = [self.derived[name] for name in self.inputs_of(*self.restrictions) if name in self.derived]

        def work(restrictions: list[tuple[int, Expression]]) -> int:
            return sum(len(each.text) + _CALL_CHARACTERS for each in (*derived, *(rule for _, rule in restrictions)))

        return work(list(enumerate(self.restrictions))) + (len(self.shapes) - 1) * work(self._sized)

    def _telling_shapes(self) -> list[Shape]:
        """All of them, but first those with the least and the greatest of each size that the restrictions read."""
        order = random.Random(0).sample(range(len(self.shapes)), len(self.shapes))
        for name in sorted(self.inputs_of(*self.restrictions) & self.shapes[0].sizes.keys()):
            sizes = [shape.sizes[name] for shape in self.shapes]
            order[:0] = (sizes.index(pick(sizes)) for pick in (min, max))
        return [self.shapes[at] for at in dict.fromkeys(order)]
