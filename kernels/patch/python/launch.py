"""One launch in the user's Python: the target's formulas in its terms, and when it runs the problem that was tuned."""

import ast
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ....records.base import Configuration, Value
from ...expr import Expression, ExpressionError, Names, parse
from ...languages import language_named
from ...languages.tiles.evaluation import Evaluation
from ...languages.tiles.model import TileTarget
from ...languages.tiles.modules import Module, Modules, project_folders
from ...languages.tiles.reader import TileReader
from ...languages.tiles.syntax import arguments_of, keyword_values, parameters_of
from ...languages.tiles.uses import SPEED_ONLY, CallSite, KernelUses, Setting, Values
from ...languages.tiles.values import Object, as_value
from ...languages.triton.descriptors import hooked_blocks
from ...target.argument_schema import Argument
from ...target.model import whole_if_exact
from ...target.space import Shape
from .edits import PythonEdits, UnfinishedError
from .grid_stride import reads_its_grid, strided_axes

_HARMLESS = ("numel", "nelement", "size", "stride", "dim", "element_size", "len", "min", "max", "int", "cdiv")
_HARMLESS += ("next_power_of_2", "view", "reshape", "contiguous", "flatten", "t", "prod", "bool", "float")
_LARGER = 64  # Grids are also compared on sizes this many times larger, where two tile sizes cannot agree by rounding.
_ODD_MULTIPLES = (1, *(3 << power for power in range(30)))  # On these a grid that rounds down, or has a cap, shows it.


def kernels_of(folder: Path, target: TileTarget) -> list[KernelUses]:
    """One for each of the target's launches."""
    modules = Modules([*project_folders(target.path, target.tree.main, target.tree.include), folder])
    wirings = target.wirings[: max(1, len(target.program.steps))]
    reader = language_named(target.language).reader
    assert issubclass(reader, TileReader)
    kernels = [reader.uses(modules, target.tree.main, wiring, target.space) for wiring in wirings]
    for each in kernels:
        each.other_uses += ((user, node) for user, node, _ in modules.computed((each.module, each.function.name)))
    return kernels


@dataclass
class Formulas:
    """Writes the target's expressions as Python for one file, with a configuration's values filled in."""

    edits: PythonEdits
    module: Module
    target: TileTarget
    params: Configuration
    size: Callable[[str], str]
    """The Python for one of the shapes' sizes, or for `sm_count`."""

    def __call__(self, text: str) -> str:
        return ast.unparse(self._translated(parse(text)))

    def test(self, text: str) -> str:
        """Fit to be joined to others with `and`."""
        node = self._translated(parse(text))
        return f"({ast.unparse(node)})" if isinstance(node, ast.BoolOp | ast.IfExp) else ast.unparse(node)

    def grid(self, axes: Sequence[Expression]) -> str:
        sizes = [f"int({self(each.text)})" if self._divides(each) else self(each.text) for each in axes]
        return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"

    def _divides(self, expression: Expression) -> bool:
        return any(isinstance(each, ast.Div) for each in ast.walk(self._translated(parse(expression.text))))

    def _translated(self, node: ast.expr) -> ast.expr:
        space, expression = self.target.space, Expression(node)
        if not varies(self.target, expression):
            value = whole_if_exact(expression(space.scope(self.params, space.shapes[0])), derived=not _is_plain(node))
            text = self.edits.literal(self.module, value)
            return ast.Name(text) if text.startswith('"') else ast.parse(text, mode="eval").body
        match node:
            case ast.Name(id=name) if name in space.derived:
                return self._translated(parse(space.derived[name].text))
            case ast.Name(id=name):
                return ast.parse(f"({self.size(name)})", mode="eval").body
            case ast.Call(func=ast.Name(id=name), args=given):
                terms = [self._translated(each) for each in given]
                if name in ("min", "max"):
                    return ast.Call(ast.Name(name), terms, [])
                library = self.edits.library(self.module, self.target.language)
                return ast.Call(ast.Name(f"{library}.{name.replace('ceil_div', 'cdiv')}"), terms, [])
        return type(node)(**{key: self._part(part) for key, part in ast.iter_fields(node)})

    def _part(self, part: Object) -> Object:
        if isinstance(part, list):
            return list(map(self._part, part))
        return self._translated(part) if isinstance(part, ast.expr) else part


def varies(target: TileTarget, expression: Expression) -> bool:
    """Whether it depends on the problem or on the card."""
    return not target.space.inputs_of(expression).isdisjoint({*target.space.shapes[0].sizes, "sm_count"})


def is_repeatable(node: ast.expr) -> bool:
    """Whether it may be evaluated once more."""
    for each in ast.walk(node):
        is_other_call = isinstance(each, ast.Call) and ast.unparse(each.func).rpartition(".")[2] not in _HARMLESS
        if is_other_call or isinstance(each, ast.NamedExpr | ast.Await | ast.Yield):
            return False
    return True


def _is_plain(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant | ast.Name) and not isinstance(getattr(node, "value", None), int)


@dataclass(eq=False)
class Launch:
    """A site of the user's, held against one of the target's launches."""

    edits: PythonEdits
    target: TileTarget
    kernel: KernelUses
    site: CallSite
    grid: Sequence[Expression]
    old: Configuration
    """The configuration that the champion was compared with."""

    @property
    def module(self) -> Module:
        return self.site.module

    @property
    def place(self) -> str:
        return self.edits.place(self.module, self.site.call)

    @cached_property
    def settings(self) -> list[Setting]:
        """On the timed shapes. Empty if the site runs for none of them."""
        return [each for scope in self._scopes(self.old) for each in self.kernel.settings(self.site, scope)]

    @cached_property
    def autotuned(self) -> frozenset[str]:
        return frozenset[str]().union(*(each.autotuned for each in self.settings))

    @cached_property
    def given(self) -> dict[str, ast.expr]:
        return self.kernel.arguments(self.site)

    @cached_property
    def running(self) -> ast.Call:
        """The call that runs the kernel. After a `warmup` it is a later one."""
        grid = self.site.grid
        call = grid and self.module.parents.get(self.module.parents[grid])
        return call if isinstance(call, ast.Call) else self.site.call

    @cached_property
    def spread(self) -> Values:
        """What `**` passes. Raises UnfinishedError unless its names can be read."""
        if any(isinstance(each, ast.Starred) for each in self.site.call.args):
            raise UnfinishedError("its arguments are passed with `*`")
        nodes = keyword_values(self.site.call, None)
        evaluation = Evaluation(self.kernel.modules, follows_callers=False)

        def read() -> Values | None:
            tables = list(map(evaluation.frame_at(self.module, self.site.call, nodes).value, nodes))
            if not all(isinstance(each, dict) for each in tables):
                return None
            return {name: as_value(value) for each in tables for name, value in each.items()}

        found = evaluation.outcomes(read) if nodes else [{}]
        if not found or None in found:
            raise UnfinishedError("what it passes with `**` is decided at run time")
        tables = [each for each in found if each is not None]
        values = {name: {each.get(name) for each in tables} for table in tables for name in table}
        return {name: own.pop() if len(own) == 1 else None for name, own in values.items()}

    def formulas(self, params: Configuration) -> Formulas:
        return Formulas(self.edits, self.module, self.target, params, self.size)

    def passed(self, name: str) -> str | None:
        """The Python for a parameter of the kernel, if it may be evaluated once more."""
        node = self.given.get(name)
        actual = arguments_of(self.running, self.kernel.function).get(name, node)
        if node is None or actual is None or ast.dump(node) != ast.dump(actual):
            return None
        if not is_repeatable(node):
            return None
        is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.Constant)
        return ast.unparse(node) if is_atom else f"({ast.unparse(node)})"

    @cached_property
    def arguments(self) -> list[tuple[str, Argument]]:
        """Each as Python, with its entry of `args`."""
        listed = ((self.passed(name), each) for name, each in self.kernel.wiring.passed)
        return [(f"{text}.base" if each.descriptor else text, each) for text, each in listed if text]

    def blocks(self, new: Configuration, wanted: Collection[str] = ()) -> dict[str, Sequence[Expression]]:
        """The block shapes of its descriptors that the champion changes, or that hold one of the `wanted` names."""
        own = {name: each.descriptor.block for name, each in self.kernel.wiring.passed if each.descriptor}
        given = set(self.target.space.tuned_in(self.kernel.expressions[name] for name in wanted))
        tuned_in = self.target.space.tuned_in
        return {name: block for name, block in own.items() if self.moved(block, new) or given & {*tuned_in(block)}}

    @property
    def buffers(self) -> list[tuple[str, Argument]]:
        return [(text, argument) for text, argument in self.arguments if argument.shape is not None]

    def size(self, name: str) -> str:
        if name == "sm_count":
            tensors = [text for text, each in self.arguments if each.is_address]
            device = f"{tensors[0]}.device" if tensors else '"cuda"'
            torch = self.edits.library(self.module, "torch")
            return f"{torch}.cuda.get_device_properties({device}).multi_processor_count"
        if text := self._size(name, ()):
            return text
        raise UnfinishedError(f"it passes nothing from which the size `{name}` can be told")

    def _size(self, name: str, asked: Collection[str]) -> str | None:
        """An argument that is the size, or else what a tensor's number of elements leaves for it."""
        own = [parameter for parameter, each in self.kernel.expressions.items() if each.text == name]
        # A row's stride often has the value of a size in the target, and need not in the program.
        own.sort(key=lambda parameter: (parameter.lower() != name.lower(), "stride" in parameter.lower()))
        if own and "stride" not in own[0].lower() and (text := self.passed(own[0])):
            return text
        for tensor, argument in self.buffers:
            factors = [part.strip() for each in argument.shape or () for part in each.text.split("*")]
            if name in factors and argument.role != "scratch":
                factors.remove(name)
                known = [
                    None if f in (*asked, name) else f if f.isdigit() else self._size(f, (*asked, name))
                    for f in factors
                ]
                if all(known):
                    return " // ".join([f"{tensor}.numel()", *(f"max({each}, 1)" for each in known)])
        for tensor, argument in self.buffers:
            axes = [each.text for each in argument.shape or ()]
            # Only a captured target is known to give a tensor the axes that it has in the program.
            if len(axes) > 1 and name in (axes if self.target.file.capture else axes[-1:]):
                return f"{tensor}.shape[{-1 - axes[::-1].index(name)}]"
        return None

    def guards(self, new: Configuration, condition: Sequence[str], checks_types: bool) -> list[str] | None:
        """What must hold for the champion to do what this launch does. None if that is never so.

        The champion was compared with `old` alone. Where the launch runs other values, only the timed sizes are proven.
        """
        guards: list[str] = []
        is_proven = True
        given = {*self.given, *self.spread}
        for name in self.kernel.names:
            expression = self.kernel.expressions.get(name)
            if name in SPEED_ONLY or (expression and varies(self.target, expression)):
                continue
            if expression and name not in {*given, *self.autotuned, *self.kernel.defaults}:
                raise UnfinishedError(f"it does not pass `{name}`, which other code must set")
            expected = expression(self.kernel.scope(0, self.old)) if expression else self.kernel.defaults.get(name)
            values = {each.values[name] for each in self.settings}
            is_tuned = name in self.autotuned or (expression is not None and self.is_tuned(expression, new))
            if not values & {expected, None}:
                if not is_tuned:
                    return None
                is_proven = False
            elif name in given and (expected is None or self._constant(name) != expected):
                if expected is not None and (text := self.passed(name)):
                    relation = "is" if expected == "None" else "=="
                    guards.append(f"{text} {relation} {self.edits.literal(self.module, expected)}")
                elif self.kernel.is_triton or expression or parameters_of(self.kernel.function).get(name):
                    raise UnfinishedError(f"its `{name}` cannot be compared with the one that was tuned")
        formulas = self.formulas(new)
        if self.may_have_another_grid(new):
            same_grid = self._same_grid()
            if not same_grid and self.depends_on_grid and not self.has_grid_of(self.old):
                raise UnfinishedError("the kernel's work depends on its grid, which is not seen to be that of [launch]")
            guards += [same_grid] if same_grid else []
            is_proven = is_proven and bool(same_grid)
        if not is_proven:
            shapes = (each.sizes for each in self.target.space.timed_shapes)
            tests = [" and ".join(f"{name} == {size}" for name, size in sizes.items()) for sizes in shapes]
            condition = [*condition, " or ".join(tests)] if all(tests) else condition
        guards += map(formulas.test, condition)
        if checks_types and self.kernel.is_triton:
            typed = ((text, each) for text, each in self.arguments if each.is_address)
            guards += (f"{text}.dtype == {torch_type(self.edits, self.module, each)}" for text, each in typed)
            guards[:0] = (f"{text} is None" for text, each in self.arguments if each.null and text != "None")
        return list(dict.fromkeys(guards))

    def moved(self, expressions: Sequence[Expression], new: Configuration) -> list[str]:
        """The parameters in them that the champion changes."""
        return [name for name in self.target.space.tuned_in(expressions) if new[name] != self.old[name]]

    def may_have_another_grid(self, new: Configuration) -> bool:
        """Whether the site's grid may differ from the one on which the champion was checked, in a way that matters."""
        is_retiled = any(new[name] != self.old[name] for name in new if name not in SPEED_ONLY)
        if is_retiled and self.depends_on_grid and not self.has_grid_of(self.old):
            return True
        matters = new == self.old or self.moved(self.grid, new) or (is_retiled and self.depends_on_grid)
        return bool(matters) and not all(self._other_sizes.values())

    @cached_property
    def _strided(self) -> set[int]:
        """The axes on which the kernel does the same work with any number of programs."""
        return strided_axes(self.kernel.module, self.kernel.function)

    @cached_property
    def _adapts(self) -> bool:
        return self._strided >= {at for at, each in enumerate(self.grid) if each.names} and bool(self._strided)

    @cached_property
    def depends_on_grid(self) -> bool:
        """As when it divides the work by the number of programs, and a tile must hold each one's share."""
        return reads_its_grid(self.kernel.module, self.kernel.function) and not self._adapts

    @cached_property
    def _other_sizes(self) -> dict[tuple[tuple[str, Value], ...], bool]:
        """Sizes on which the site runs the old values with a readable grid, and whether that grid is the target's."""
        space, found = self.target.space, dict[tuple[tuple[str, Value], ...], bool]()
        timed = space.timed_shapes[0].sizes
        names = [] if self._adapts else sorted(space.inputs_of(*self.grid) & timed.keys())
        tuned = [name for name in space.tuned_in(self.grid) if name in self.kernel.names]
        for sizes in ({**timed, name: size} for name in names for size in _ODD_MULTIPLES):
            with suppress(ExpressionError):
                scope = space.scope(self.old, Shape(sizes))
                settings = self.kernel.settings(self.site, scope)
                if any(all(each.values[name] == self.old[name] for name in tuned) for each in settings):
                    grids = self.kernel.grids(self.site, scope, self._meta(scope))
                    if len(grids) == 1 and None not in grids[0]:
                        found[tuple(sizes.items())] = grids[0] == (*(each.whole(scope) for each in self.grid), 1, 1)[:3]
        return found

    def _same_grid(self) -> str | None:
        """A test that the site's grid is the target's. Where it is smaller, other code may do the rest of the work."""
        node = self.site.grid if self.running is self.site.call else None  # A warmup may come before its grid.
        made = self.module.assignment(node) if node else None
        axes = made.value if made else node
        if node is None or not isinstance(axes, ast.Tuple) or len(axes.elts) != len(self.grid):
            return None
        return f"{ast.unparse(node)} == {self.formulas(self.old).grid(self.grid)}"

    def _constant(self, name: str) -> Value | None:
        return self.spread[name] if name in self.spread else self.kernel.constant(self.module, self.given[name])

    def is_tuned(self, expression: Expression, new: Configuration) -> bool:
        """A parameter with one value states a fact about the problem, such as which activation is applied."""
        listed = self.target.space.values
        names = self.target.space.tuned_in([expression])
        return any(name in SPEED_ONLY or len(listed[name]) > 1 or new[name] != self.old[name] for name in names)

    def holds(self, name: str, params: Configuration) -> bool:
        """Whether the site already gives the kernel this configuration's value, on every timed shape."""
        expression = self.kernel.expressions[name]
        scopes = self._scopes(params)
        return all(each.values[name] == expression(s) for s in scopes for each in self.kernel.settings(self.site, s))

    def may_hold(self, params: Configuration) -> bool:
        """Whether the site or its autotuner has this configuration among others, as far as its values can be read."""
        own = {name: each for name, each in self.kernel.expressions.items() if name in self.kernel.names}
        settings = ((each, s) for s in self._scopes(params) for each in self.kernel.settings(self.site, s))
        return any(all(each.values[name] in (None, own[name](s)) for name in own) for each, s in settings)

    def grid_follows(self, new: Configuration, replaced: Mapping[ast.AST, Object]) -> bool:
        """Whether the site's own grid is right for the champion too."""
        if not (moved := self.moved(self.grid, new)):
            return True
        if self._has_stale_grid():
            return False
        scopes = [each for each in self._scopes(self.old, _LARGER) if self._agrees(each, self.old, {})]
        others = (dict(sizes) for sizes, agrees in self._other_sizes.items() if agrees)
        if not all(self._agrees(each, new, replaced) for each in (*scopes, *others)):
            return False
        return len(scopes) == len(self._scopes(self.old, _LARGER)) or self._meta_names() >= set(moved)

    def has_grid_of(self, params: Configuration) -> bool:
        return all(self._agrees(scope, params, {}) for scope in self._scopes(params))

    def require_replaceable_grid(self) -> None:
        """The target's formula may stand in for the site's if they agree, or if the kernel adapts to any grid."""
        if self.site.grid is None:
            raise UnfinishedError("the grid with which it is launched was not found")
        if self._has_stale_grid():
            raise UnfinishedError("a size changes after its grid is computed")
        own = {name: self.kernel.constant(self.module, node) for name, node in self.given.items()}
        stated = {each.text: own[name] for name, each in self.kernel.expressions.items() if own.get(name) is not None}
        shapes = [each.sizes for each in self.target.space.timed_shapes]
        shapes += [{name: stated.get(name) or size for name, size in shapes[0].items()}]
        tables = [{n: v for n, v in each.values.items() if n in self.old and v is not None} for each in self.settings]
        tiles = [name for name in self.target.space.tuned_in(self.grid) if name in self.kernel.names]
        is_open = any(name not in each for each in tables for name in tiles)
        for sizes in shapes:
            scopes = [self.target.space.scope(self.old | each, Shape(sizes)) for each in tables]
            for scope in scopes:
                grids = self.kernel.grids(self.site, scope, self._meta(scope))
                # Every path counts, but for one whose tile is chosen at run time, which a guard leaves to the old code.
                paths = [each for each in grids if not (is_open and None in each)]
                if any(self._is_targets(each, scope) for each in grids) and all(
                    any(self._is_targets(each, other) for other in scopes) for each in paths
                ):
                    return
        raise UnfinishedError("its grid is not seen to be the one under [launch]")

    def _is_targets(self, grid: Sequence[int | None], scope: Names) -> bool:
        axes = enumerate(zip(grid, (*self.grid, *[Expression(1)] * 3)[:3], strict=True))
        return all(size == axis(scope) or (size is None and at in self._strided) for at, (size, axis) in axes)

    def require_skippable_autotuner(self) -> None:
        if self.autotuned and self.kernel.reads_autotuner:
            raise UnfinishedError("your program reads what `@triton.autotune` chose, and this call would go round it")
        if self.autotuned and may_have_pre_hook(self.kernel):
            raise UnfinishedError("a call that goes round `@triton.autotune` would lose its `pre_hook`")

    def _has_stale_grid(self) -> bool:
        """Whether a size that the launch passes is assigned again after the grid has read it."""
        module, call = self.module, self.running
        changes = module.changes(module.scope_of(call))
        sizes = {ast.unparse(node) for name, node in self.given.items() if name in self.kernel.expressions}
        loops = [{*ast.walk(each)} for each in module.around(call) if isinstance(each, ast.For | ast.While)]

        def comes_between(change: ast.AST, read: ast.expr) -> bool:
            if not isinstance(change, ast.stmt) or isinstance(change, ast.Expr):
                return False
            is_repeated = any(change in each and read not in each for each in loops)
            return is_repeated or module.span(read) < module.span(change) < module.span(call)

        waiting: list[ast.AST] = [self.site.grid] if self.site.grid else []
        for node in waiting:  # It grows by what each part reads. A function reads only when it is called.
            if isinstance(node, ast.expr) and ast.unparse(node) in sizes:
                names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
                if any(comes_between(each, node) for name in names for each in changes.get(name, ())):
                    return True
            elif isinstance(node, ast.Name):
                if (made := module.assignment(node)) and made.value and made.value not in waiting:
                    waiting.append(made.value)
            elif not isinstance(node, ast.Lambda):
                waiting += ast.iter_child_nodes(node)
        return False

    def _agrees(self, scope: Names, params: Configuration, replaced: Mapping[ast.AST, Object]) -> bool:
        sizes = {name: scope[name] for name in self.target.space.shapes[0].sizes}
        try:
            scope = self.target.space.scope(params, Shape(sizes))
            expected = (*(each.whole(scope) for each in self.grid), 1, 1)[:3]
            return self.kernel.grids(self.site, scope, self._meta(scope), replaced) == [expected]
        except ExpressionError:
            return False

    def _meta(self, scope: Names) -> dict[str, Value]:
        return {name: each(scope) for name, each in self.kernel.expressions.items()}

    def _meta_names(self) -> set[str]:
        """The parameters that a grid which is a function takes from its argument."""
        node: ast.AST | None = self.site.grid
        if isinstance(node, ast.Name):
            statements = self.module.changes(self.module.owner(node.id, node)).get(node.id, [])
            node = getattr(statements[0], "value", statements[0]) if len(statements) == 1 else None
        if not isinstance(node, ast.Lambda | ast.FunctionDef):
            return set()
        if "min(" in ast.unparse(node) and not self._adapts:  # A cap does not follow the tile.
            return set()
        keys = (each.slice for each in ast.walk(node) if isinstance(each, ast.Subscript))
        names = (each.value for each in keys if isinstance(each, ast.Constant))
        return set(
            self.target.space.tuned_in(self.kernel.expressions[n] for n in names if n in self.kernel.expressions)
        )

    def _scopes(self, params: Configuration, larger: int = 1) -> list[Names]:
        space = self.target.space
        shapes = space.timed_shapes
        if larger > 1:
            shapes.append(Shape({name: math.ceil(float(size)) * larger for name, size in shapes[0].sizes.items()}))
        return [space.scope(params, shape) for shape in shapes]


def torch_type(edits: PythonEdits, module: Module, argument: Argument) -> str:
    return f"{edits.library(module, 'torch')}.{argument.dtype.replace('e4m3', 'e4m3fn')}"


def launches_of(
    edits: PythonEdits, target: TileTarget, kernel: KernelUses, step: int, old: Configuration
) -> list[Launch]:
    grid = target.program.steps[step].table.grid if target.program.steps and kernel.is_triton else ()
    return [Launch(edits, target, kernel, site, grid, old) for site in kernel.sites]


def may_have_pre_hook(kernel: KernelUses) -> bool:
    """Where the configurations cannot be read, any `pre_hook` in the kernel's file may be theirs."""
    hooked = [each.get("pre_hook") is not None for each in kernel.configs] or ["pre_hook" in kernel.module.text]
    return kernel.is_triton and any(hooked)


def pre_hook(kernel: KernelUses) -> str | None:
    """The Python for the `pre_hook` that all of the decorator's configurations have, which runs before each launch."""
    module, tables = kernel.module, kernel.configs
    if not may_have_pre_hook(kernel):
        return None
    hooked = [each.get("pre_hook") is not None for each in tables]
    nodes = [each.value for each in module.parents if isinstance(each, ast.keyword) and each.arg == "pre_hook"]
    names = (name for each in nodes for name in ast.walk(each) if isinstance(name, ast.Name))
    is_global = all(isinstance(module.owner(each.id, each), ast.Module | ast.Lambda) for each in names)
    if not tables or not all(hooked) or len(set(map(ast.dump, nodes))) != 1 or not is_global:
        raise UnfinishedError("its configurations do not share one `pre_hook`")
    return module.source(nodes[0])


def hook_sets_blocks(kernel: KernelUses) -> bool:
    """Whether the configurations' `pre_hook` gives each descriptor with a tuned block the target's block."""
    blocks = {name: each.descriptor.block for name, each in kernel.wiring.passed if each.descriptor}
    tuned = {name: block for name, block in blocks.items() if kernel.space.tuned_in(block)}
    hook = kernel.module.functions.get(pre_hook(kernel) or "") if tuned else None
    spelled = {name: [ast.unparse(parse(each.text)) for each in block] for name, block in tuned.items()}
    return all(hook and block in hooked_blocks(hook, name) for name, block in spelled.items())
