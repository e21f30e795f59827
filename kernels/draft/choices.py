"""Where a kernel's launches differ, as the cases of a switch do, a draft must not pass one off as the only one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...records.base import Value, describe, spell
from ..cpp.arithmetic import tidy
from .launch import Size


@dataclass(frozen=True)
class Launched:
    """What one launch gives the kernel."""

    sizes: Mapping[str, Value | None]
    baseline: Mapping[str, Value]
    grid: Size
    block: Size
    shared: Size | None


@dataclass(frozen=True)
class Choices:
    """The launches of one instance of a kernel. The draft follows the first."""

    launches: Sequence[Launched]

    @property
    def sizes(self) -> dict[str, str]:
        """Those for which the launches have several numbers, each with a list of them."""
        listed = {name: _listed([each.sizes.get(name) for each in self.launches]) for name in self.launches[0].sizes}
        return {name: values for name, values in listed.items() if values}

    @property
    def baseline(self) -> dict[str, str]:
        """For each parameter with several values, a comment on which goes with which sizes."""
        found: dict[str, str] = {}
        for name in self.launches[0].baseline:
            if values := _listed([each.baseline.get(name) for each in self.launches]):
                own = (each for each in self.launches if name in each.baseline)
                cases = dict.fromkeys(f"{spell(each.baseline[name])} where {self._case(each)}" for each in own)
                found[name] = "; ".join(cases) if self.sizes else f"the first of what you ship: {values}"
        return found

    def needs(self, grid: Sequence[str | None]) -> dict[str, str]:
        """The restrictions of a grid that divides by a parameter whose baseline is left to the user."""
        halves = (each.rpartition(" // ") for each in grid if each and self.sizes)
        rules = (tidy(f"({size}) % {by} == 0") for size, _, by in halves if size and by in self.baseline)
        return dict.fromkeys(rules, "the grid leaves out the rest")

    def general(self, part: str) -> Size | None:
        """The grid, the block or the shared memory, with no number in it that holds for the first launch alone."""
        sizes: list[Size | None] = [getattr(each, part) for each in self.launches]
        if (first := sizes[0]) is None or not self.sizes or len({each and each.axes for each in sizes}) == 1:
            return first
        pairs = zip(self.launches, sizes, strict=True)
        named = {tuple(self._named(axis, each) for axis in size.axes) if size else () for each, size in pairs}
        if len(named) == 1:
            return Size(named.pop(), "as each launch has it")
        if any(re.search(rf"\b{name}\b", axis or "") for name in self.sizes for axis in first.axes):
            return first
        return Size(
            (None,) * len(first.axes), f"{', '.join(map(str, first.axes))} where {self._case(self.launches[0])}"
        )

    def _case(self, launch: Launched) -> str:
        return describe({name: value for name in self.sizes if (value := launch.sizes.get(name)) is not None})

    def _named(self, axis: str | None, launch: Launched) -> str | None:
        for name in self.sizes:
            axis = axis and re.sub(rf"\b{launch.sizes.get(name)}\b", name, axis)
        return axis


def _listed(values: Sequence[Value | None]) -> str:
    """Empty unless there are several."""
    distinct = [spell(each) for each in dict.fromkeys(values) if each is not None]
    return " or ".join(distinct) if len(distinct) > 1 else ""
