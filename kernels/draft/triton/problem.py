"""Sorting a captured kernel's numbers into sizes, strides, derived constants and the tiles that may be tuned."""

import ast
from collections.abc import Sequence

from ....records.base import Value
from ....records.capture import SeenLaunch
from ...expr import parse
from ...languages.triton.options import OPTIONS
from .body import Body, divisors
from .descriptors import blocks_of
from .grid import grid_dividers, grid_of
from .site import Site, spelled
from .sizes import Sizes, names_in
from .space import listed_values
from .tensors import Layouts, is_stride, tensors_of


class Problem:
    """A problem holds the formulas of one kernel's numbers. Each of them is right on all the given launches."""

    def __init__(self, launches: Sequence[SeenLaunch], body: Body, site: Site | None) -> None:
        """The first launch is the one that matters most."""
        self._launches, self._body, self._site = launches, body, site
        self.sizes = sizes = Sizes([each.call for each in launches if each.call])
        self.call = call = sizes.calls[0]
        self.listed = listed_values(call.configurations)
        self.blocks = blocks_of(sizes.calls, body, site)
        """Of its descriptors."""
        whole = [name for name, value in call.arguments.items() if type(value) is int and name not in OPTIONS]
        own = [name for name in whole if name not in self.listed and name not in call.computed]
        self.free = [name for name in whole if name not in call.computed and self._is_free(name, whole)]
        strides = [name for name in own if is_stride(name, site) and name not in self.free]
        self.formulas: dict[str, str] = {name: name for name in whole if name in self.listed or name in self.free}
        """For each whole-number parameter of the kernel."""
        self.derived: dict[str, str] = {}
        """The constants that follow the sizes."""
        self.follows: dict[str, str] = {}
        """Likewise for the tiles that could take other values."""
        plain = [name for name in own if name not in (*strides, *self.free)]
        for name in sorted(plain, key=lambda name: name in call.constants):
            if not self._is_rounded(name):
                self._add(name)
        self.layouts = Layouts(sizes, site)
        for name in [each for each in self.free if self._counts_a_buffer(each)]:
            self.free.remove(name)
            del self.formulas[name]
        for name in strides:
            if formula := self.layouts.stride(name):
                self.formulas[name] = formula
                self.derived |= {name: formula} if name in call.constants else {}
        for name in whole:
            if name not in self.listed and (name in self.free or name not in self.formulas):
                self._place(name)
        tuned = {*self.listed, *self.free} & {*self.listed, *grid_dividers(launches[0])}
        self.grid = grid_of(launches, sizes, site, self.formulas, tuned)
        self.free = [name for name in self.free if name in {*body.steps, *body.orders, *names_in(self.grid)}]

    def _add(self, name: str) -> None:
        sizes, node = self.sizes, self._site and self._site.given.get(name)
        spellings = self._site.spellings(node) if self._site and node else []
        same = sizes.spelled((each for each in spellings if each in sizes.by_spelling), sizes.argument(name))
        self.formulas[name] = same or sizes.add(name, sizes.argument(name), is_argument=True)
        if self.formulas[name] != name and name in self.call.constants and name not in self.call.computed:
            self.derived[name] = self.formulas[name]
        for text in spellings:
            sizes.by_spelling.setdefault(text, self.formulas[name])

    def _source(self, name: str) -> ast.expr | None:
        node = self._site and self._site.given.get(name)
        return self._site.resolved(node) if self._site and node else None

    def _is_axis(self, name: str) -> bool:
        source = self._source(name)
        return isinstance(source, ast.Subscript | ast.Call) and spelled(source).partition("[")[0].endswith(".shape")

    def _is_free(self, name: str, whole: Sequence[str]) -> bool:
        """A tile that a loop or the grid steps by covers the same problem at any size."""
        body, site = self._body, self._site
        tiles = {*body.tiles, *body.orders, *names_in(axis for each in self.blocks.values() for axis in each)}
        if name not in self.call.constants or name not in tiles or self._is_axis(name):
            return False
        axes = site.grid({each: each for each in whole}, lambda _: "size") if site else []
        dividers = grid_dividers(self._launches[0]).union(*(divisors(parse(each)) for each in axes if each))
        return name in {*body.steps, *body.orders, *dividers} and not (site and site.is_shared(name, self.blocks))

    def _counts_a_buffer(self, name: str) -> bool:
        """Whether some tensor has an axis with one item for each tile, such as a buffer of partial sums."""
        sizes = self.sizes
        if name in self.listed:
            return False
        for tensor, layout in self.layouts.of.items():
            for axis in (at for at, each in enumerate(layout.axes) if each not in self.call.arguments):
                column = sizes.column(lambda call, t=tensor, at=axis: tensors_of(call)[t].shape[at])
                told = (each for each in sizes.columns if each in self.call.arguments)
                is_grid = any(column == tuple(each.grid[at] for each in self._launches) for at in range(3))
                if is_grid and set(column) != {1} and any(sizes.gives(f"ceil_div({n}, {name})", column) for n in told):
                    return True
        return False

    def _is_rounded(self, name: str) -> bool:
        """Whether it is a tile that the program makes from a size, and so no size of its own."""
        if name not in self.call.constants or self._is_axis(name):
            return False
        source = self._source(name)
        if source and "next_power_of" in ast.unparse(source):
            return True
        return name in self._body.tiles and not isinstance(source, ast.Constant) and bool(self._rounding(name))

    def _rounding(self, name: str) -> str | None:
        formulas = (f"next_power_of_2({each})" for each in self.sizes.columns if each != name)
        return next((each for each in formulas if self.sizes.gives(each, self.sizes.argument(name))), None)

    def _place(self, name: str) -> None:
        """Gives a formula to a number that is no size yet, or makes it one."""
        sizes, site, column = self.sizes, self._site, self.sizes.argument(name)
        known = {each: text for each, text in self.formulas.items() if each != name}
        node = site and site.given.get(name)
        formula = site.formula(node, known, lambda each: self._leaf(each, node)) if site and node else None
        if not sizes.gives(formula, column):
            formula = self._rounding(name)
        if formula and not names_in([formula]):
            formula = None
        if name in self.free:
            self.follows |= {name: formula} if formula else {}
        elif formula and name in self.call.computed:
            self.formulas[name] = formula
        elif formula and name in self.call.constants:
            self.formulas[name], self.derived[name] = name, formula
        else:
            self._add(name)

    def _leaf(self, node: ast.expr, whole: ast.expr) -> str | None:
        """A constant is not explained by the variable that holds it."""
        return None if node is whole else self.sizes.leaf(spelled(node))

    def value(self, name: str, index: int) -> Value:
        """Of a constant or an option, on one of the launches."""
        call = self.sizes.calls[index]
        found = call.arguments.get(name, call.options.get(name, OPTIONS.get(name)))
        return found if isinstance(found, Value) else "None"
