"""Which edits make the user's Triton or TileLang program run a rewrite.

The rewrite's kernels go below the old one, with a function that launches them. Each launch of the user's calls that
function on the problem that was checked, and keeps the old kernel for every other.
"""

import ast
import itertools
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....records.base import Configuration
from ....records.errors import InputError
from ....records.rewrite import Rewrite, without_mark
from ....system.text import decode, read_bytes
from ...expr import Expression
from ...languages.tiles.model import TileTarget
from ...languages.tiles.modules import Module
from ...languages.tiles.syntax import keyword_values, parameters_of
from ...languages.tiles.uses import KernelUses
from ...load.rewrite import OWN_KEYS, code_of, credit_of, placed, suffix_of
from ...load.target import read_target
from ...target.argument_schema import Argument
from ...target.model import Target
from ..changes import Patch
from ..target_file import TargetText
from .edits import PythonEdits, Range, UnfinishedError, appended, guarded, line_end
from .launch import Formulas, Launch, kernels_of, launches_of, torch_type
from .splice import Splice
from .workspaces import is_workspace, length


def python_rewrite_patch(
    folder: Path, base: TileTarget, rewrite: Rewrite, new: Configuration, condition: Sequence[str], old: Configuration
) -> Patch:
    """Reads, and writes nothing. `old` is what the rewrite was compared with."""
    edits, before, kernels = PythonEdits(folder), decode(read_bytes(base.path)), kernels_of(folder, base)
    home, old, new = kernels[0].module, base.baseline | old, without_mark(new)
    target = placed(base, rewrite, base.tree.main.with_name(f"rewrite{suffix_of(rewrite)}"))
    after = before
    try:
        if not isinstance(target, TileTarget):
            raise UnfinishedError("your program launches it from Python, and the rewrite is CUDA")
        if any(each.descriptor for each in base.file.args or ()):
            raise UnfinishedError("your program makes the descriptors that it takes")
        code = Module(target.tree.main, code_of(rewrite).encode())
        splice = Splice(edits, kernels[0].modules, home, code, target.program.kernels)
        launcher = _Launcher(edits, base, kernels[0], target, new, splice)
        credit = f"{credit_of(rewrite)}\n" if rewrite.model_written else ""
        end = max(line_end(home, each.function) for each in kernels)
        lead = "\n\n" if home.text[:end].endswith("\n") else "\n\n\n"
        edits.replace(home, {(end, end): f"{lead}{credit}{launcher.text()}\n"})
        for launches in _sequences(edits, base, kernels, old):
            launcher.call_from(launches, condition)
        if not launcher.callers and not edits.to_do:
            raise UnfinishedError("no launch of it was found that runs the problem that was tuned")
        after = _target_file(before, base, target, new, splice.names)
        _require_readable(base, edits.text(home), after)
    except UnfinishedError as error:
        what = f"run rewrite #{rewrite.id}, {rewrite.name}, in place of `{kernels[0].function.name}`"
        edits.to_do.append(f"{edits.place(home, kernels[0].function)}: {what}. That was not done, since {error}.")
    return edits.patch(base.path, before, after)


def _sequences(
    edits: PythonEdits, base: TileTarget, kernels: Sequence[KernelUses], old: Configuration
) -> Iterator[list[Launch]]:
    """Each run of the user's launches that makes up the target's, in order."""
    found = [launches_of(edits, base, kernel, step, old) for step, kernel in enumerate(kernels)]
    for first in (each for each in found[0] if each.settings):
        run, module = [first], first.module
        for launches in found[1:]:
            statement = module.parents[run[-1].running]
            block = module.block_of(statement) if isinstance(statement, ast.Expr) else []
            following = next((after for before, after in itertools.pairwise(block) if before is statement), None)
            adjacent = [each for each in launches if each.module.parents[each.running] is following]
            if not adjacent or not isinstance(following, ast.Expr):
                raise UnfinishedError(f"the target's launches do not follow each other at {first.place}")
            run.append(adjacent[0])
        yield run


@dataclass
class _Launcher:
    """The function that runs the rewrite as it was timed."""

    edits: PythonEdits
    base: TileTarget
    kernel: KernelUses
    target: TileTarget
    params: Configuration
    splice: Splice
    callers: int = 0

    def __post_init__(self) -> None:
        self._home, self._sizes = self.kernel.module, list[str]()
        self._own_name = self.splice.names[self.target.program.kernels[0]]
        self._name = self.splice.free_name(f"{'launch' if self.kernel.is_triton else 'build'}_{self._own_name}")
        self._formulas = Formulas(self.edits, self._home, self.target, self.params, self._size)
        used = {each.name for step in self.target.program.steps for each in step.arguments}
        listed = [each for each in self.base.file.args or () if each.name in used and self.kernel.is_triton]
        self._passed = [each for each in listed if self._is_passed(each)]
        """The buffers, and the scalars that no formula gives."""

    def _is_passed(self, argument: Argument) -> bool:
        if argument.is_pointer:
            return not argument.null
        if argument.shape is not None:
            return argument.role != "scratch" or not self.base.space.tuned_in(argument.shape)
        return isinstance(argument.value, Expression) and not argument.value.names

    def _size(self, name: str) -> str:
        if name in {each.name for each in self._passed}:
            raise UnfinishedError(f"`{name}` names both an argument and a size")
        self._sizes += [] if name in self._sizes else [name]
        return name

    def text(self) -> str:
        more: dict[Range, str] = {}
        if self.target.language == "triton":
            if not self.kernel.is_triton:
                raise UnfinishedError("your program expects a TileLang kernel from it, and the rewrite is Triton")
            lines = [*self._allocations(), *self._triton_launches()]
        elif self.kernel.is_triton:
            lines = [*self._allocations(), f"{self._built()}({', '.join(self._tensors())})"]
        else:
            lines, more = [self._built()], self._same_interface()
        lines[-1] = f"return {lines[-1]}"
        head = f"def {self._name}({', '.join([*(each.name for each in self._passed), *self._sizes])}):"
        if shadowed := {*(each.name for each in self.target.file.args or ()), *self._sizes} & {self._own_name}:
            raise UnfinishedError(f"`{shadowed.pop()}` names both the kernel and an argument")
        return f"{self.splice.text(more)}\n\n\n" + "\n    ".join([head, *lines])

    def _allocations(self) -> Iterator[str]:
        used = {each.name for step in self.target.program.steps for each in step.arguments}
        device = next(each.name for each in self._passed if each.is_address)
        for each in self.target.file.args or ():
            if each.shape is None or each.name not in used:
                continue
            if each.name in {passed.name for passed in self._passed}:
                tuned = self.base.space.tuned_in(each.shape)
                if any(self.params.get(name) not in (None, self.base.baseline[name]) for name in tuned):
                    raise UnfinishedError(f"the rewrite gives `{each.name}` another size than your program does")
            else:
                make = f"{self.edits.library(self._home, 'torch')}.{'zeros' if each.init == 'zeros' else 'empty'}"
                if each.init not in (None, "zeros", "poison"):
                    raise UnfinishedError(f"`{each.name}` must be filled before the launch")
                shape, dtype = self._formulas.grid(each.shape), torch_type(self.edits, self._home, each)
                yield f"{each.name} = {make}({shape}, dtype={dtype}, device={device}.device)"

    def _argument(self, argument: Argument) -> str:
        if argument.null:
            return "None"
        if not isinstance(argument.value, Expression) or argument.name in {each.name for each in self._passed}:
            return argument.name
        return self._formulas(argument.value.text)

    def _triton_launches(self) -> Iterator[str]:
        for step, wiring in zip(self.target.program.steps, self.target.wirings, strict=False):
            given = {name: self._argument(each) for name, each in wiring.passed}
            order = parameters_of(self.splice.function(wiring.kernel))
            plain = [given.pop(name) for name in list(itertools.takewhile(given.__contains__, order))]
            given |= {name: self._formulas(name) for name in wiring.named}
            words = ", ".join([*plain, *(f"{name}={text}" for name, text in given.items())])
            yield f"{self.splice.names[wiring.kernel]}[{self._formulas.grid(step.table.grid)}]({words})"

    def _built(self) -> str:
        """The call that gives TileLang's compiled kernel."""
        wiring = self.target.wirings[0]
        function = self.splice.function(wiring.kernel)
        if not any("jit" in ast.unparse(each) for each in function.decorator_list) or not _program_of(function):
            raise UnfinishedError("the rewrite is no `@tilelang.jit` function that returns a `@T.prim_func`")
        given = {name: self._argument(each) for name, each in wiring.passed if each.shape is None}
        names = (name for name in parameters_of(function) if name in {*given, *wiring.named})
        return f"{self._own_name}({', '.join(f'{n}={given.get(n) or self._formulas(n)}' for n in names)})"

    def _tensors(self) -> Iterator[str]:
        """For a TileLang kernel, which checks each tensor's axes."""
        function = self.splice.function(self.target.wirings[0].kernel)
        if _out_idx(function):
            raise UnfinishedError("the rewrite makes its own outputs with `out_idx`")
        for argument, axes in _interface(function, self.target):
            if argument.shape is None:
                yield self._argument(argument)
            elif axes not in (1, len(argument.shape)):
                raise UnfinishedError(f"the rewrite gives `{argument.name}` other axes than the target does")
            else:
                yield f"{argument.name}.view({'-1' if axes == 1 else self._formulas.grid(argument.shape)})"

    def _same_interface(self) -> dict[Range, str]:
        """The user's code calls what the function returns, so that must take and make the same tensors."""
        old, new = self.kernel.function, self.splice.function(self.target.wirings[0].kernel)
        ours, theirs = (
            [(each.name, axes) for each, axes in _interface(*pair)] for pair in ((old, self.base), (new, self.target))
        )
        is_jit = any("jit" in ast.unparse(each) for each in old.decorator_list)
        if ours != theirs or not is_jit:
            raise UnfinishedError("the rewrite does not take the same tensors, in the same order and with as many axes")
        code, wanted, own = self.splice.code, _out_idx(old), _out_idx(new)
        text = ast.unparse(wanted) if wanted else "None"
        if own or not wanted:
            return {code.span(own): text} if own else {}
        decorator = next(each for each in new.decorator_list if "jit" in ast.unparse(each))
        if isinstance(decorator, ast.Call):
            return appended(code, decorator, [f"out_idx={text}"])
        end = code.span(decorator)[1]
        return {(end, end): f"(out_idx={text})"}

    def call_from(self, launches: Sequence[Launch], condition: Sequence[str]) -> None:
        first = launches[0]
        try:
            if (guards := self._guards(launches, condition)) is None:
                return
            tensors = {each.name: text for launch in launches for text, each in launch.arguments}
            if lacking := [each.name for each in self._passed if each.name not in tensors]:
                raise UnfinishedError(f"what it passes for `{lacking[0]}` cannot be passed on")
            words = [*(tensors[each.name] for each in self._passed), *(_size_at(launches, n) for n in self._sizes)]
            new, calls = f"{self._spelled(first)}({', '.join(words)})", [each.running for each in launches]
            span = first.module.span(calls[0])[0], first.module.span(calls[-1])[1]
            self.edits.replace(first.module, guarded(first.module, calls, new, guards) if guards else {span: new})
            self.callers += 1
        except UnfinishedError as error:
            self.edits.to_do.append(f"{first.place}: call `{self._name}` here. It was not edited, since {error}.")

    def _guards(self, launches: Sequence[Launch], condition: Sequence[str]) -> list[str] | None:
        """A rewrite may take for granted whatever the target holds fixed: types, strides and constant arguments."""
        guards: list[str] = []
        for launch in launches:
            if (own := launch.guards(launch.old, (), checks_types=True)) is None:
                return None
            if launch.kernel.is_triton:
                launch.require_replaceable_grid()
            launch.require_skippable_autotuner()
            if self.target.language == "tilelang" and launch.kernel.is_triton:
                own += (f"{text}.is_contiguous()" for text, _ in launch.buffers)
            formulas = Formulas(self.edits, launch.module, self.base, launch.old, lambda n: _size_at(launches, n))
            own += self._workspace_guards(launch, formulas)
            for name, expression in launch.kernel.expressions.items():
                if name in launch.given and name not in launch.kernel.names and not self._is_handed_on(launch, name):
                    if not (text := launch.passed(name)):
                        raise UnfinishedError(f"its `{name}` cannot be compared with the one that was tuned")
                    expected = formulas(expression.text)
                    own += [] if text.strip("()") == expected.strip("()") else [f"{text} == {expected}"]
            guards += own
        formulas = Formulas(self.edits, launches[0].module, self.target, self.params, lambda n: _size_at(launches, n))
        return list(dict.fromkeys([*map(formulas.test, condition), *guards]))

    def _workspace_guards(self, launch: Launch, formulas: Formulas) -> Iterator[str]:
        """A rewrite may use all of the length that the target gives a buffer, which the old kernel need not."""
        scope = launch.kernel.scope(self.base.space.shapes.index(self.base.space.timed_shapes[0]), launch.old)
        for name, argument in launch.kernel.wiring.passed:
            if is_workspace(argument) and argument in self._passed and (tensor := launch.passed(name)):
                wanted = " * ".join(f"({each.text})" for each in argument.shape or ()) or "1"
                given, needed = length(launch, name, scope, {}), Expression(wanted).whole(scope)
                if given is not None and (given < needed or (given > needed and argument.reduce)):
                    raise UnfinishedError(f"it gives `{name}` {given} items, and the rewrite was checked with {needed}")
                yield f"{tensor}.numel() {'==' if argument.reduce else '>='} {formulas(wanted)}"

    def _is_handed_on(self, launch: Launch, name: str) -> bool:
        """Whether the rewrite gets the program's own value of a scalar, and reads it."""
        argument = dict(launch.kernel.wiring.passed).get(name)
        if argument is None or argument not in self._passed:
            return False
        for wiring in self.target.wirings:
            body = self.splice.function(wiring.kernel).body
            read = {node.id for each in body for node in ast.walk(each) if isinstance(node, ast.Name)}
            if any(each.name == argument.name and parameter in read for parameter, each in wiring.passed):
                return True
        return False

    def _spelled(self, launch: Launch) -> str:
        """The launcher's name in the file of that launch."""
        module, node, modules = launch.module, launch.site.kernel, self.kernel.modules
        if module is self._home:
            return self._name
        if isinstance(node, ast.Attribute) and modules.resolve(module, node.value) == (self._home, ""):
            return f"{module.source(node.value)}.{self._name}"
        for statement in (each for each in module.imports if isinstance(each, ast.ImportFrom)):
            is_visible = module.scope_of(statement) in (module.tree, module.scope_of(node))
            has_room = statement.names[0].name != "*" and self._name not in module.names
            origin = modules.imported(module, statement.module or "", statement.level)
            if is_visible and has_room and origin is self._home:
                end = module.span(statement.names[-1])[1]
                self.edits.replace(module, {(end, end): f", {self._name}"})
                return self._name
        raise UnfinishedError(f"its file does not import from {self._home.path.name} by name")


def _size_at(launches: Sequence[Launch], name: str) -> str:
    for launch in launches[:-1]:
        with suppress(UnfinishedError):
            return launch.size(name)
    return launches[-1].size(name)


def _program_of(function: ast.FunctionDef) -> ast.FunctionDef | None:
    inner = (each for each in ast.walk(function) if isinstance(each, ast.FunctionDef) and each is not function)
    found = [each for each in inner if any("prim_func" in ast.unparse(mark) for mark in each.decorator_list)]
    return found[0] if len(found) == 1 else None


def _out_idx(function: ast.FunctionDef) -> ast.expr | None:
    calls = (each for each in function.decorator_list if isinstance(each, ast.Call) and "jit" in ast.unparse(each.func))
    given = ([*call.args[:1], *keyword_values(call, "out_idx")] for call in calls)
    return next(itertools.chain.from_iterable(given), None)


def _interface(function: ast.FunctionDef, target: Target) -> list[tuple[Argument, int]]:
    """Each parameter of a TileLang program as its entry of `args`, with its number of axes."""
    if (program := _program_of(function)) is None:
        raise UnfinishedError(f"`{function.name}` does not return one `@T.prim_func`")
    listed = {each.name.lower(): each for each in target.file.args or ()}
    named = {each.arg.lower() for each in program.args.args}
    rest = (each for name, each in listed.items() if name not in named and each.shape is not None)
    shapes = {ast.unparse(each.targets[0]): each.value for each in function.body if isinstance(each, ast.Assign)}
    found: list[tuple[Argument, int]] = []
    for parameter in program.args.args:
        argument = listed.get(parameter.arg.lower()) or next(rest, None)
        shape = parameter.annotation.args[:1] if isinstance(parameter.annotation, ast.Call) else []
        axes = shapes.get(ast.unparse(shape[0]), shape[0]) if shape else ast.Tuple([])
        if argument is None or not isinstance(axes, ast.Tuple | ast.List):
            raise UnfinishedError(f"the shape of `{parameter.arg}` in `{function.name}` cannot be read")
        found.append((argument, len(axes.elts)))
    return found


def _target_file(text: str, base: TileTarget, target: Target, params: Configuration, names: Mapping[str, str]) -> str:
    """The target file, made the rewrite's. The problem and its check stay."""

    def renamed(table: object) -> object:
        if isinstance(table, list):
            return list(map(renamed, table))
        return table | {"kernel": names[table["kernel"]]} if isinstance(table, dict) and "kernel" in table else table

    file, tables = TargetText(text), dict[str, Any](target.tables)
    tables |= {"kernel": names.get(str(tables.get("kernel"))), "launch": renamed(tables.get("launch"))}
    if step := base.program.reference:  # The reference kernel keeps the values that it had.
        needed = {*base.wirings[-1].named, *(name for _, each in step.sizes for name in each.names)}
        needed = base.space.inputs_of(*map(Expression, needed))
        needed -= {*target.space.values, *target.file.derived, "num_warps", "num_stages"}
        kept = {name: each.text for name, each in base.file.derived.items() if name in needed}
        fixed = {name: [value] for name, value in base.baseline.items() if name in needed}
        tables |= {"derived": {**tables.get("derived", {}), **kept}, "params": {**tables.get("params", {}), **fixed}}
        if len(target.file.args or ()) > len(base.file.args or ()):
            file.set_key("args", [each.name for each in step.arguments], within="check")
    for key in (each for each in OWN_KEYS if each not in ("baseline", "extra_args", "bind")):
        file.set_key(key, tables.get(key) or None)
    file.set_key("bind", None)
    file.set_key("args", tables["args"])
    file.set_key("baseline", {name: value for name, value in base.file.baseline.items() if name in params} or None)
    file.set_baseline(params, params.keys())
    file.set_key("also_shipped", None)
    gone = {*base.space.values, *base.file.derived} - {*target.space.values, *target.file.derived}
    file.keep_the_benchmark(base, gone)
    return file.text


def _require_readable(base: Target, code: str, text: str) -> None:
    """Nothing is written that would leave the user with a target that cannot be read."""
    with tempfile.TemporaryDirectory() as folder:
        (aside := Path(folder, base.tree.main.name)).write_text(code, encoding="utf-8")
        include = [str(each) for each in (base.tree.main.parent, *base.tree.include)]
        try:
            read_target(
                base.path, base.space.sm_count, tomllib.loads(text) | {"source": str(aside), "include": include}
            )
        except InputError as error:
            raise UnfinishedError(f"the target could then not be read: {error.problem}") from None
