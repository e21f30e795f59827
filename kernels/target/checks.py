"""What the readers of a kernel's and of a command's target file check alike."""

import graphlib
import keyword
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NoReturn

from ...records.base import Configuration, describe
from ...records.errors import InputError, suggest
from ..expr import RESERVED, Expression
from .space import MAX_SCANNED, Shape, Space


@contextmanager
def at(path: Path, key: str) -> Iterator[None]:
    """A ValueError raised inside holds the problem and the fix, and becomes an InputError at that key."""
    try:
        yield
    except ValueError as error:
        raise InputError.at(path, key, *error.args) from None


class FileReader:
    """This is the base of a reader whose errors name its file and a key."""

    path: Path

    def fail(self, key: str, problem: str, fix: str) -> NoReturn:
        raise InputError.at(self.path, key, problem, fix)

    def at(self, key: str) -> AbstractContextManager[None]:
        return at(self.path, key)

    def shapes_of(self, tables: Iterable[Configuration]) -> list[Shape]:
        shapes: list[Shape] = []
        for index, table in enumerate(tables):
            key, sizes = f"shapes[{index}]", dict(table)
            timed, weight = sizes.pop("timed", True), sizes.pop("weight", 1.0)
            if not isinstance(timed, bool):
                self.fail(f"{key}.timed", f"cannot be {timed!r}", "write true or false")
            if isinstance(weight, str) or weight <= 0:
                self.fail(f"{key}.weight", f"cannot be {weight!r}", "write a number above 0")
            if text := [name for name, size in sizes.items() if isinstance(size, str)]:
                self.fail(f"{key}.{text[0]}", f"cannot be {sizes[text[0]]!r}", "write a number, without quotes")
            if shapes and (odd := sorted(set(sizes) ^ set(shapes[0].sizes))):
                self.fail(f"{key}.{odd[0]}", "is not in every shape", "give every shape the same names")
            if any(sizes == shape.sizes for shape in shapes):
                self.fail(key, "repeats an earlier shape", "remove it, or give that one a `weight`")
            shapes.append(Shape(sizes, timed, float(weight)))
        if not any(shape.timed for shape in shapes):
            self.fail("shapes", "no shape is timed", "give at least one shape without `timed = false`")
        return shapes


class Checks(FileReader):
    """These are the checks of a space's names and expressions, and the choice of its baseline."""

    space: Space

    def distinct_names(self, tables: Mapping[str, Iterable[str]]) -> list[str]:
        known: dict[str, str] = {}
        for table, names in tables.items():
            for name in names:
                if name in RESERVED or keyword.iskeyword(name):
                    self.fail(f"{table}.{name}", "this name has a meaning in expressions", "choose another")
                if known.setdefault(name, table) != table:
                    self.fail(f"{table}.{name}", f"`{name}` is also in `{known[name]}`", "rename one of them")
        return list(known)

    def check_expressions(self, expressions: Iterable[tuple[str, Expression]], known: list[str]) -> None:
        for key, expression in expressions:
            for name in sorted(expression.names.difference(known)):
                self.fail(key, f"unknown name `{name}` in `{expression.text}`", suggest(name, known))
        try:
            graphlib.TopologicalSorter({name: each.names for name, each in self.space.derived.items()}).prepare()
        except graphlib.CycleError as error:
            self.fail("derived", f"these depend on each other: {' > '.join(error.args[1])}", "break the cycle")

    def first_allowed(self, fixed: Configuration) -> Configuration:
        """The baseline, given the values that the user has stated."""
        baseline = next(self.space.allowed(fixed), None)
        return self._explain_no_baseline(fixed) if baseline is None else baseline

    def _explain_no_baseline(self, fixed: Configuration) -> NoReturn:
        first = {name: fixed.get(name, values[0]) for name, values in self.space.values.items()}
        why = f"at {describe(first)}, {self.space.violation(first)}"
        if next(self.space.allowed({}), None) is None:
            if self.space.size > MAX_SCANNED:
                problem = f"no configuration that was tried passes, and there are too many to try all: {why}"
                self.fail("restrictions", problem, "set [baseline] to an allowed configuration")
            self.fail("restrictions", f"no configuration passes: {why}", "loosen them, or add values to [params]")
        self.fail("baseline", f"the restrictions rule it out: {why}", "set [baseline] to an allowed configuration")
