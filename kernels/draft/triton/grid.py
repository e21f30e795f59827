"""A captured kernel's grid as formulas: from the text where that agrees with every launch, or else from the numbers."""

import ast
import itertools
from collections.abc import Collection, Mapping, Sequence

from ....records.capture import SeenLaunch
from ...expr import Expression, ExpressionError, parse
from .site import Site, spelled
from .sizes import Sizes, product

_MOST_FITS = 20_000


def grid_of(
    launches: Sequence[SeenLaunch], sizes: Sizes, site: Site | None, known: Mapping[str, str], tuned: Collection[str]
) -> list[str]:
    """`known` holds the formula of each whole-number parameter, and `tuned` those that a grid function reads."""
    read = site.grid(known, lambda node: sizes.leaf(spelled(node))) if site else []
    axes = [_axis(launches, sizes, axis, (*read, None, None, None)[axis], tuned) for axis in range(3)]
    while len(axes) > max(1, len(read)) and axes[-1] == "1":
        axes.pop()
    return axes


def divisibility(grid: Sequence[str], sizes: Sizes, tuned: Collection[str]) -> list[str]:
    """A grid that rounds down covers only the sizes that its tile divides."""
    rules: list[str] = []
    for node in (node for axis in grid for node in ast.walk(parse(axis))):
        match node:
            case ast.BinOp(left=ast.Name(id=size), op=ast.FloorDiv(), right=ast.Name(id=tile)) if tile in tuned:
                rules.append(f"{size} % {tile} == 0")
    return [each for each in dict.fromkeys(rules) if sizes.gives(each, (True,) * len(sizes.calls))]


def grid_dividers(launch: SeenLaunch) -> set[str]:
    """The constants whose value 1 would make the grid larger, or whose double would make it smaller."""
    assert launch.call
    changes = ((*change.items(), grid) for change, grid in launch.call.grids if len(change) == 1)
    return {name for (name, value), grid in changes if (grid > launch.grid if value == 1 else grid < launch.grid)}


def _axis(launches: Sequence[SeenLaunch], sizes: Sizes, axis: int, read: str | None, tuned: Collection[str]) -> str:
    column = tuple(each.grid[axis] for each in launches)
    if read and sizes.gives(read, column) and _follows(sizes, read, axis, tuned):
        return read
    first = sizes.calls[0]
    moved = {name for change, grid in first.grids if len(change) == 1 and grid[axis] != column[0] for name in change}
    tiles = [name for name in first.arguments if name in moved and name in tuned]
    whole = [name for name, own in sizes.columns.items() if all(type(each) is int and each > 0 for each in own)]
    extents = [*whole, *map(" * ".join, itertools.combinations(whole, 2))]
    terms = [[*(f"ceil_div({each}, {tile})" for each in extents), tile] for tile in tiles]
    for chosen in itertools.islice(itertools.product(*terms), _MOST_FITS) if tiles else ():
        formula = " * ".join(chosen)
        counts = [Expression(formula).whole(sizes.scope(index)) for index in range(len(column))]
        if all(count and size % count == 0 for size, count in zip(column, counts, strict=True)):
            rest = tuple(size // count for size, count in zip(column, counts, strict=True))
            factor = sizes.fitted(rest) or str(rest[0])
            formula = formula if factor == "1" else f"{product([factor])} * {formula}"
            if sizes.gives(formula, column) and _follows(sizes, formula, axis, tuned):
                return formula
    return sizes.fitted(column) or sizes.add(f"grid_{'xyz'[axis]}", column)


def _follows(sizes: Sizes, formula: str, axis: int, tuned: Collection[str]) -> bool:
    """Whether it gives what the program's grid function gave for other values of the `tuned` names."""
    expression = Expression(formula)
    try:
        for index, call in enumerate(sizes.calls):
            for change, grid in call.grids:
                is_relevant = any(name in tuned for name in change)
                if is_relevant and expression(sizes.scope(index) | change) != grid[axis]:
                    return False
    except (ExpressionError, KeyError):
        return False
    return True
