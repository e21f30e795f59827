"""A table by shape as a Python module, whose decorator takes the place of `@triton.autotune`."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...kernels.expr import Expression
from ...kernels.languages.tiles.model import TileTarget
from ...kernels.languages.tiles.uses import SPEED_ONLY, KernelUses
from ...kernels.patch.python.launch import kernels_of, may_have_pre_hook, varies
from ...kernels.target.model import whole_if_exact
from ...records.base import Configuration, Value
from ...records.errors import InputError
from ..probes.conditions import filled_in
from .base import Export
from .table_subject import TableSubject, comment

_OTHERWISE = "put it in with `mctl apply --table`, or export a .h or .json file"
_GRID = "As with the autotuner, the grid must be a function of the values. A launch with another gets the baseline."
_FUNCTIONS = {"ceil_div": "triton.cdiv", "next_power_of_2": "triton.next_power_of_2", "min": "min", "max": "max"}
_DECORATOR = '''
@functools.lru_cache(maxsize=None)
def _card(device):
    return torch.cuda.get_device_name(device)


def _is_as_tuned(named):
    """Whether a launch with these arguments is of the kind that the table was made for."""
    return (
        torch.cuda.is_available()
        and _card(torch.cuda.current_device()) == CARD
        and all(str(getattr(named.get(name), "dtype", None)) == dtype for name, dtype in TYPES.items())
        and all(named.get(name, default) == value for name, (default, value) in FIXED.items())
    )


def _follows(grid, meta, expected):
    """Whether the launch's own grid is right for these values."""
    if expected is None:
        return callable(grid)
    try:
        return (*(grid(meta) if callable(grid) else grid), 1, 1)[:3] == (*expected, 1, 1)[:3]
    except KeyError:
        return False


class by_shape(triton.KernelInterface):
    """Put this in the place of `@triton.autotune`. Or put it just above, to keep the autotuner for other cases."""

    def __init__(self, fn):
        self.fn, self.arg_names = fn, fn.arg_names
        self.autotunes = isinstance(fn, triton.runtime.Autotuner)
        if self.autotunes and any(each.pre_hook for each in fn.configs):
            raise TypeError("by_shape would skip a configuration's pre_hook: do its work before the launch")

    def run(self, *args, grid, **kwargs):
        named = {**dict(zip(self.arg_names, args)), **kwargs}
        kernel, values = self.fn, {} if self.autotunes else BASELINE
        if _is_as_tuned(named) and (found := choose(sizes_of(named))):
            own, expected = found
            agrees = all(named.get(name, value) == value for name, value in own.items())
            if agrees and _follows(grid, {**named, **own}, expected):
                kernel, values = self.fn.fn if self.autotunes else self.fn, own
        return kernel.run(*args, grid=grid, **kwargs, **{name: values[name] for name in values if name not in named})
'''


@dataclass
class _Launch:
    """This is what the module must know of the kernel's launch. Each value is Python."""

    sizes: dict[str, str]
    target: TileTarget | None = None
    given: dict[str, Expression] = field(default_factory=dict)
    """What the decorator gives the kernel."""
    types: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)

    def python(self, text: str, params: Configuration) -> str:
        """An expression of the target file, with this configuration's values filled in."""
        assert self.target is not None
        space = self.target.space
        tree = filled_in(space, {**params, "true": True, "false": False, "sm_count": space.sm_count}, text)
        for name in (each for each in ast.walk(tree) if isinstance(each, ast.Name)):
            name.id = _FUNCTIONS.get(name.id, f"sizes[{name.id!r}]")
        return ast.unparse(tree)

    def values(self, params: Configuration) -> str:
        if self.target:
            scope = self.target.space.scope(params, self.target.space.shapes[0])
            derived = self.target.file.derived
            params = {name: whole_if_exact(each(scope), name in derived) for name, each in self.given.items()}
        return _table({name: _literal(value) for name, value in params.items()})

    def grid(self, params: Configuration) -> str:
        if self.target is None:
            return "None"
        return f"({', '.join(self.python(each.text, params) for each in self.target.program.steps[0].table.grid)},)"


def table_module(found: TableSubject, stem: str) -> Export:
    table, launch = found.table, _launch_of(found)
    branches: list[str] = []
    for branch in (each for each in table.rule if each.trial != 1):
        own = table.configuration(branch.trial)
        tests = [f"sizes[{each.size!r}] {each.relation} {each.value!r}" for each in branch.when]
        tests += (f"({launch.python(each, own.params)})" for each in own.condition)
        branches += (f"    if {' and '.join(tests)}:", f"        return TRIALS[{own.trial}], {launch.grid(own.params)}")
    rows = (f"    {each.trial}: {launch.values(each.params)}," for each in table.configurations if each.trial != 1)
    needed = {name: text for name, text in launch.sizes.items() if f"sizes[{name!r}]" in "".join(branches)}
    if missing := [name for name, text in needed.items() if not text]:
        raise InputError(f"no argument of the kernel tells the size `{missing[0]}`", _OTHERWISE)
    lines = [
        *comment("#", [found.standing]),
        *("import functools", "", "import torch", "import triton", "import triton.language as tl  # noqa: F401", ""),
        f"CARD = {found.card!r}",
        f"COMPILER = {found.compiler!r}",
        f"BASELINE = {launch.values(found.baseline)}",
        *("TRIALS = {", *rows, "}"),
        f"TYPES = {_table(launch.types)}",
        f"FIXED = {_table(launch.fixed)}  # Each constant's default, and the value that was tuned.",
        *("", "", "def sizes_of(named):", f"    return {_table(needed)}", "", ""),
        "def choose(sizes):",
        '    """The values for these sizes, with the grid on which they were checked. None stands for the baseline."""',
        *branches,
        *("    return None", "", _DECORATOR),
    ]
    use = f"Write `from {stem} import by_shape`, and `@by_shape` in the place of `@triton.autotune(...)`."
    return Export("\n".join(lines).encode(), (use, _GRID, *found.notes))


def _launch_of(found: TableSubject) -> _Launch:
    """A recording says nothing of its kernel, so its columns are taken for the kernel's own names."""
    result, sizes = found.result, found.table.entries[0].shape
    if not result.task.plan.has_kernel:
        return _Launch({name: f"named[{name!r}]" for name in sizes})
    if (target := result.target()) is None:
        raise InputError(f"{result.name} has changed since task {result.task.id}", "undo the change, or tune again")
    kernel, *others = kernels_of(result.project.folder, target) if isinstance(target, TileTarget) else [None]
    if not isinstance(target, TileTarget) or not kernel or not kernel.is_triton or others:
        raise InputError(f"this module launches one Triton kernel, and {result.name} is none", _OTHERWISE)
    if may_have_pre_hook(kernel):
        fix = "do the hook's work before the launch and tune again, or export a .json file"
        raise InputError("the kernel's configurations have a `pre_hook`, which this module would lose", fix)
    moved = {
        name for each in found.table.configurations for name in each.params if each.params[name] != found.baseline[name]
    }
    if why := next(_beyond_a_decorator(target, kernel, moved), None):
        raise InputError(f"{why} follows a tuned value, and a decorator cannot change it", _OTHERWISE)
    launch = _Launch({name: _size(target, kernel, name) for name in sizes}, target)
    autotuned = {name for each in kernel.configs for name in each}
    for name in kernel.names:
        expression, default = kernel.expressions.get(name), kernel.defaults.get(name)
        if expression and varies(target, expression):
            continue
        tuned = target.space.tuned_in([expression]) if expression else []
        if expression and (
            name in (*SPEED_ONLY, *autotuned) or any(len(target.space.values[n]) > 1 or n in moved for n in tuned)
        ):
            launch.given[name] = expression
        elif (value := expression(kernel.scope(0, found.baseline)) if expression else default) is not None:
            launch.fixed[name] = f"({'None' if default is None else _literal(default)}, {_literal(value)})"
    for name, argument in kernel.wiring.passed:
        if (argument.is_address and not argument.descriptor) or argument.null:
            launch.types[name] = repr("None" if argument.null else f"torch.{argument.dtype.replace('e4m3', 'e4m3fn')}")
    return launch


def _beyond_a_decorator(target: TileTarget, kernel: KernelUses, moved: set[str]) -> Iterator[str]:
    if moved.intersection(target.space.tuned_in(target.program.steps[0].table.grid)).difference(
        target.space.tuned_in(kernel.expressions.values())
    ):
        yield "the grid alone"
    for name, argument in kernel.wiring.passed:
        if moved.intersection(target.space.tuned_in(argument.shape or ())):
            yield f"the size of `{name}`"
        if argument.descriptor and moved.intersection(target.space.tuned_in(argument.descriptor.block)):
            yield f"the block shape of `{name}`"
    for name, expression in kernel.expressions.items():
        if varies(target, expression) and moved.intersection(target.space.tuned_in([expression])):
            yield f"`{name}`, which your program works out from the sizes,"


def _size(target: TileTarget, kernel: KernelUses, size: str) -> str:
    """An argument that is the size, or else a tensor's axis. Empty if there is neither."""
    own = [name for name, each in kernel.expressions.items() if each.text == size and "stride" not in name.lower()]
    if own:
        return f"named[{min(own, key=lambda name: name.lower() != size.lower())!r}]"
    for name, argument in kernel.wiring.passed:
        axes = [each.text for each in argument.shape or ()]
        if axes == [size]:
            return f"named[{name!r}].numel()"
        if size in (axes if target.file.capture else axes[-1:]):
            return f"named[{name!r}].shape[{-1 - axes[::-1].index(size)}]"
        if len(axes) == 2 and axes[0] == size != axes[1]:
            return f"named[{name!r}].numel() // max(named[{name!r}].shape[-1], 1)"
    return ""


def _literal(value: Value) -> str:
    return value if isinstance(value, str) and re.fullmatch(r"tl\.\w+|None", value) else repr(value)


def _table(texts: dict[str, str]) -> str:
    return "{" + ", ".join(f"{name!r}: {text}" for name, text in texts.items()) + "}"
