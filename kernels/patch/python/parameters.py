"""Which edits make a configuration the one that the user's Triton or TileLang program runs."""

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ....records.base import Configuration, Value, describe
from ....system.text import decode, read_bytes
from ...expr import Expression
from ...languages.tiles.evaluation import Evaluation
from ...languages.tiles.model import TileTarget
from ...languages.tiles.modules import Module
from ...languages.tiles.syntax import keyword_values, parameters_of
from ...languages.tiles.uses import KernelUses
from ...languages.tiles.values import Object, as_value
from ...target.model import whole_if_exact
from ..changes import Patch, may_write
from ..target_file import TargetText
from .edits import Alternative, PythonEdits, Range, UnfinishedError, appended, guarded, removed, spliced
from .flags import flag_guards
from .launch import Launch, hook_sets_blocks, kernels_of, launches_of, pre_hook, varies
from .workspaces import require_length, resized

_CONFIG_OPTIONS = ("num_warps", "num_stages", "maxnreg")


def python_patch(
    folder: Path, target: TileTarget, new: Configuration, condition: Sequence[str], old: Configuration
) -> Patch:
    """Reads, and writes nothing. `old` is what the champion was compared with."""
    edits = PythonEdits(folder)
    # A program gains nothing from a longer list, which it would try at each start. That is the last resort.
    for pins in (True, False) if target.file.program else (False,):
        edits = PythonEdits(folder)
        _Patcher(edits, target, target.baseline | old, target.baseline | new, condition, pins).run()
        if not edits.to_do:
            break
    file = TargetText(before := decode(read_bytes(target.path)))
    file.set_baseline(new, new.keys())
    return edits.patch(target.path, before, file.text)


def guarded_launch(launch: Launch, new: Configuration, condition: Sequence[str]) -> Alternative | None:
    """What runs `new` in the place of this launch. None if it does so already, or never may. Raises UnfinishedError."""
    return _Patcher(launch.edits, launch.target, launch.old, new, condition, pins=True).alternative(launch)


@dataclass
class _Plan:
    """A launch that is to run the champion."""

    launch: Launch
    guards: list[str]
    wanted: dict[str, Expression]
    """The kernel's parameters and options that it must be given anew."""
    followed: dict[ast.expr, set[str]] = field(default_factory=dict)
    """Its arguments that read an edited variable, each with the tuned names that so reach it."""


@dataclass
class _Patcher:
    edits: PythonEdits
    target: TileTarget
    old: Configuration
    new: Configuration
    condition: Sequence[str]
    pins: bool
    """Whether the champion must run with no autotuning."""
    replaced: dict[ast.AST, Object] = field(default_factory=dict)
    """The values of the variables that are edited."""

    def run(self) -> None:
        kernels = kernels_of(self.edits.folder, self.target)
        plans: list[_Plan] = []
        for step, kernel in enumerate(kernels):
            with self._at(self.edits.place(kernel.module, kernel.function), kernel):
                if sum(each.function is kernel.function for each in kernels) > 1:
                    raise UnfinishedError("the target launches it twice, and your launches cannot be told apart")
                launches = launches_of(self.edits, self.target, kernel, step, self.old)
                if not (len(kernels) == 1 and self._set_in_decorator(kernel, launches)):
                    plans += self._plans(kernel, launches)
        if len(kernels) > 1 and len({tuple(each.guards) for each in plans}) > 1:
            places = ", ".join(each.launch.place for each in plans)
            self.edits.to_do.append(f"{places}: put these launches under one guard, since they work together.")
        self._set_variables([each for each in plans if not each.guards])
        for plan in plans:
            with self._at(plan.launch.place, plan.launch.kernel):
                self._set_in_call(plan)

    def alternative(self, launch: Launch) -> Alternative | None:
        if self._is_done(launch) or (guards := self._guards(launch, self.condition)) is None:
            return None
        if launch.running is not launch.site.call:
            raise UnfinishedError("the kernel is compiled there, and launched elsewhere")
        changes, _ = self._changed_call(_Plan(launch, guards, self._wanted(launch)))
        return Alternative(guards, spliced(launch.module.text, changes, launch.module.span(launch.site.call)))

    @contextmanager
    def _at(self, place: str, kernel: KernelUses) -> Iterator[None]:
        try:
            yield
        except UnfinishedError as error:
            where = f" where {' and '.join(self.condition)}" if self.condition else ""
            what = f"run `{kernel.function.name}` with {describe(self.new)}{where}"
            self.edits.to_do.append(f"{place}: {what}. It was not edited, since {error}.")

    def _moved(self, expressions: Sequence[Expression]) -> set[str]:
        return {name for name in self.target.space.tuned_in(expressions) if self.new[name] != self.old[name]}

    def _value(self, kernel: KernelUses, name: str, params: Configuration) -> Value:
        return whole_if_exact(kernel.expressions[name](kernel.scope(0, params)), name in self.target.file.derived)

    def _resizes(self, kernel: KernelUses, launches: Sequence[Launch]) -> bool:
        """Whether the champion changes the size of a buffer."""
        is_stated = any(self._moved(argument.shape or ()) for _, argument in kernel.wiring.passed)
        return is_stated or any(resized(each, self.new) for each in launches if each.settings)

    def _guards(self, launch: Launch, condition: Sequence[str]) -> list[str] | None:
        guards = launch.guards(self.new, condition, self._needs_room)
        return None if guards is None else list(dict.fromkeys([*guards, *flag_guards(launch, self.new)]))

    def _set_in_decorator(self, kernel: KernelUses, launches: Sequence[Launch]) -> bool:
        """False where the list of configurations cannot say it, so that the calls must."""
        node, lists = kernel.configs_node, kernel.config_lists
        if kernel.autotune and kernel.autotune not in kernel.function.decorator_list:
            raise UnfinishedError("its autotuner is a variable, which other kernels may share")
        if node is None or self._resizes(kernel, launches):
            return False
        if not hook_sets_blocks(kernel):
            return False
        tuned = [each for each in launches if not each.site.is_direct]
        passed = {name for each in tuned for name in (*each.given, *each.spread)}
        settable = [name for name in kernel.names if name in kernel.expressions and name not in passed]
        settable = [name for name in settable if not varies(self.target, kernel.expressions[name])]
        rest = [each for name, each in kernel.expressions.items() if name not in settable]
        in_grids = self._moved([axis for each in launches for axis in each.grid])
        if in_grids - self._moved([kernel.expressions[name] for name in settable]):
            return False
        if self.condition or self._moved(rest) or (launches and not any(each.settings for each in tuned)):
            return False
        old, new = ({name: self._value(kernel, name, each) for name in settable} for each in (self.old, self.new))
        held = [{**kernel.defaults, **{n: as_value(v) for n, v in each.items()}} for each in kernel.configs]
        is_alone = lists is not None and all(len(each) == 1 for each in lists)
        if any(new.items() <= each.items() for each in held) and (is_alone or not self.pins):
            return True
        if self.pins and not is_alone:
            if kernel.other_uses:  # A launch that cannot be seen may need another configuration.
                return False
            is_alone = True
        proven = {name: value for name, value in old.items() if name not in _CONFIG_OPTIONS}
        # A launch that cannot be seen may take for granted a value that every configuration has.
        if kernel.other_uses and any(new[n] != old[n] and len({each.get(n) for each in held}) < 2 for n in proven):
            return False
        if lists is not None and not any(proven.items() <= each.items() for each in held):
            return False
        # With a second configuration Triton starts to run the kernel many times over, on the program's own tensors.
        reruns = kernel.is_triton and (lists is None or any(len(each) < 2 for each in lists))
        reached = {each.view or each.name for _, each in kernel.wiring.passed}
        buffers = (each for each in self.target.file.args or () if each.name in reached)
        accumulates = any(each.role == "inout" or (each.role != "in" and each.init) for each in buffers)
        if reruns and accumulates and not is_alone:
            return False
        if is_alone and any(self._guards(each, ()) != [] or not each.settings for each in tuned):
            return False
        live = (each for each in tuned if each.settings)
        if any(
            flag_guards(each, self.new) or (each.depends_on_grid and each.may_have_another_grid(self.new))
            for each in live
        ):
            return False
        if not all(each.grid_follows(self.new, {}) for each in tuned):
            if not is_alone:
                return False
            for each in (each for each in tuned if not each.grid_follows(self.new, {})):
                self.edits.replace(each.module, self._new_grid(each) | self._unused_grid(each))
        self._write_config(kernel, node, self._config(kernel, self._kept_keys(kernel) | new), is_alone)
        return True

    def _write_config(self, kernel: KernelUses, node: ast.expr, config: str, is_alone: bool) -> None:
        module, evaluation = kernel.module, Evaluation(kernel.modules)
        given = evaluation.outcomes(lambda: evaluation.frame_at(module, kernel.function, [node]).value(node)) or []
        if isinstance(node, ast.List):
            is_replaced = is_alone and len(node.elts) == 1 and not isinstance(node.elts[0], ast.Starred)
            if is_replaced or not is_alone:
                edit = {module.span(node.elts[0]): config} if is_replaced else appended(module, node, [config])
                return self.edits.replace(module, edit)
        if is_alone:
            text = f"[{config}]"
        elif any(map(callable, given)):
            text = f"lambda *args, **kwargs: [*({module.source(node)})(*args, **kwargs), {config}]"
        else:
            is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.ListComp)
            text = f"[*{module.source(node) if is_atom else f'({module.source(node)})'}, {config}]"
        return self.edits.replace(module, {module.span(node): text})

    def _kept_keys(self, kernel: KernelUses) -> Configuration:
        """What the decorator's configurations set and the target does not name."""
        tables, kept = kernel.configs, dict[str, Value]()
        for name in (each for each in kernel.names if each not in kernel.expressions):
            values = {as_value(each[name]) if name in each else kernel.defaults.get(name) for each in tables}
            if any(name in each for each in tables) and kernel.defaults.get(name, False) not in values - {None}:
                if len(values) > 1 or (value := values.pop()) is None:
                    raise UnfinishedError(f"its configurations set `{name}`, which is not under [params]")
                kept[name] = value
        return kept

    def _config(self, kernel: KernelUses, values: Configuration) -> str:
        texts = {name: self.edits.literal(kernel.module, value) for name, value in values.items()}
        options = [f"{name}={texts.pop(name)}" for name in _CONFIG_OPTIONS if kernel.is_triton and name in texts]
        table = "{" + ", ".join(f'"{name}": {text}' for name, text in texts.items()) + "}"
        if not kernel.is_triton:
            return table
        options += [f"pre_hook={hook}"] if (hook := pre_hook(kernel)) else []
        return f"{self.edits.library(kernel.module, 'triton')}.Config({', '.join([table, *options])})"

    @property
    def _needs_room(self) -> bool:
        """Tiles of `tl.dot` that fit the shared memory in one type may not fit in a wider one."""
        return any("dot(" in text for text in self.target.kept.values())

    def _plans(self, kernel: KernelUses, launches: Sequence[Launch]) -> list[_Plan]:
        live = [each for each in launches if each.settings]
        done = [each for each in live if self._is_done(each)]
        plans: list[_Plan] = []
        failures = len(self.edits.to_do)
        for launch in (each for each in live if each not in done and not _is_alternative(each, done)):
            with self._at(launch.place, kernel):
                if (guards := self._guards(launch, self.condition)) is not None:
                    plans.append(_Plan(launch, guards, self._wanted(launch)))
        if not (plans or done) and len(self.edits.to_do) == failures:
            self._set_defaults(kernel, launches)
        for module, node in kernel.other_uses:
            with self._at(self.edits.place(module, node), kernel):
                if not (plans or done):
                    raise UnfinishedError("it is handed to other code there")
        return plans

    def _wanted(self, launch: Launch) -> dict[str, Expression]:
        own = {name: each for name, each in launch.kernel.expressions.items() if name in launch.kernel.names}
        wanted = {
            name: each
            for name, each in own.items()
            if (self._moved([each]) if varies(self.target, each) else launch.is_tuned(each, self.new))
            and not launch.holds(name, self.new)
        }
        if wanted:  # One that holds on the timed shapes may still differ on others.
            wanted |= {name: each for name, each in own.items() if name in launch.autotuned or self._moved([each])}
        return wanted

    def _is_done(self, launch: Launch) -> bool:
        """A parameter may reach a launch through its grid alone."""
        only_in_grid = self._moved(launch.grid) - self._moved(list(launch.kernel.expressions.values()))
        blocks = [axis for block in launch.blocks(self.new).values() for axis in block]
        if self._moved(blocks) - self._moved(list(launch.kernel.expressions.values())):
            return False
        return not self._wanted(launch) and (not only_in_grid or launch.has_grid_of(self.new))

    def _set_defaults(self, kernel: KernelUses, launches: Sequence[Launch]) -> None:
        """A TileLang function that the project does not call holds its own launches, and ships its defaults."""
        defaults = parameters_of(kernel.function)
        moved = [name for name, each in kernel.expressions.items() if self._moved([each])]
        if not moved and not (launches and self._moved(launches[0].grid)) and len(self.target.program.steps) > 1:
            return
        is_fixed = all(defaults.get(name) and not varies(self.target, kernel.expressions[name]) for name in moved)
        if (
            kernel.is_triton
            or launches
            or kernel.autotune
            or self.condition
            or not is_fixed
            or self._resizes(kernel, ())
        ):
            which = "none of its launches runs the problem that was tuned" if launches else "no launch of it was found"
            raise UnfinishedError(which)
        for name in moved:
            text = self.edits.literal(kernel.module, self._value(kernel, name, self.new))
            self.edits.replace(kernel.module, {kernel.module.span(node): text for node in [defaults[name]] if node})

    def _set_variables(self, plans: Sequence[_Plan]) -> None:
        """A variable is edited where it is set, if nothing reads it but the launches and what must follow it."""
        claims: dict[tuple[Module, ast.Assign | ast.AnnAssign], dict[ast.expr, tuple[_Plan, str]]] = {}
        for plan in plans:
            module = plan.launch.module
            for name, expression in plan.wanted.items():
                node = plan.launch.given.get(name)
                if node and not varies(self.target, expression) and (statement := module.assignment(node)):
                    claims.setdefault((module, statement), {})[node] = plan, name
        for (module, statement), own in claims.items():
            variable, (first, name) = next(iter(own.items()))
            kernel = first.launch.kernel
            values = {self._value(plan.launch.kernel, each, self.new) for plan, each in own.values()}
            assert isinstance(variable, ast.Name) and statement.value
            if len(values) > 1 or not isinstance(statement.value, ast.Constant):
                continue
            followers = {node: plan for plan in plans if plan.launch.module is module for node in self._followers(plan)}
            reached = _reached(kernel, module, variable, {*own, *followers})
            if reached is not None and may_write(self.edits.folder, module.path):
                self.replaced[statement.value] = value = values.pop()
                self.edits.replace(module, {module.span(statement.value): self.edits.literal(module, value)})
                names = set(self.target.space.tuned_in([kernel.expressions[name]]))
                for node in reached:
                    (own[node][0] if node in own else followers[node]).followed.setdefault(node, set()).update(names)

    def _followers(self, plan: _Plan) -> Iterator[ast.expr]:
        """The launch's expressions that the target too works out from a changed value."""
        launch = plan.launch
        names = [*resized(launch, self.new), *(n for n, each in plan.wanted.items() if varies(self.target, each))]
        yield from (launch.given[name] for name in names if name in launch.given)
        yield from [launch.site.grid] if launch.site.grid and self._moved(launch.grid) else []

    def _set_in_call(self, plan: _Plan) -> None:
        module, call = plan.launch.module, plan.launch.site.call
        changes, outside = self._changed_call(plan)
        if plan.guards:
            test = " and ".join(plan.guards)
            outside = {at: f"{new} if {test} else ({module.text[slice(*at)]})" for at, new in outside.items()}
            changes = guarded(module, [call], spliced(module.text, changes, module.span(call)), plan.guards)
        self.edits.replace(module, changes | outside)

    def _changed_call(self, plan: _Plan) -> tuple[dict[Range, str], dict[Range, str]]:
        """The edits inside the call, and those outside it."""
        launch, module, call = plan.launch, plan.launch.module, plan.launch.site.call
        for name, axes in resized(launch, self.new).items():
            moved = self._moved(axes)
            if name not in launch.given or not moved <= plan.followed.get(launch.given[name], set()):
                raise UnfinishedError(f"the size of `{name}` must follow {', '.join(sorted(moved))}")
            require_length(launch, name, axes, self.new, self.replaced)
        if ast.unparse(call.func).endswith(".warmup"):
            if plan.wanted.keys() & dict(launch.kernel.wiring.passed).keys():
                raise UnfinishedError("a tuned value is an argument of the compiled kernel's launch")
            if plan.guards and (self.condition or self._moved(launch.grid)) and _is_kept(module, call):
                raise UnfinishedError("the compiled kernel is kept, and may be launched for other sizes")
        launch.require_skippable_autotuner()
        kept = self._kept_keys(launch.kernel) if launch.autotuned else {}  # The call goes round the decorator.
        texts = {name: self.edits.literal(module, value) for name, value in kept.items()}
        for name, expression in plan.wanted.items():
            node = launch.given.get(name)
            if not (node in plan.followed and self._moved([expression]) <= plan.followed[node]):
                texts[name] = launch.formulas(self.new)(expression.text)
        for name, block in launch.blocks(self.new, plan.wanted).items():
            if name not in launch.given or launch.running is not call:
                raise UnfinishedError(f"the block shape of `{name}` must change too")
            axes = ", ".join(launch.formulas(self.new)(each.text) for each in block)
            replace = f"{self.edits.library(module, 'dataclasses')}.replace"
            texts[name] = f"{replace}({module.source(launch.given[name])}, block_shape=[{axes}])"
        changes = _with_arguments(launch, texts)
        if launch.autotuned and launch.kernel.is_triton:
            changes[module.span(launch.site.kernel)] = self._untuned(launch)
        outside: dict[Range, str] = {}
        if not launch.grid_follows(self.new, self.replaced):
            (changes if launch.running is call else outside).update(self._new_grid(launch))
            outside |= {} if plan.guards else self._unused_grid(launch)
        return changes, outside

    def _untuned(self, launch: Launch) -> str:
        """The kernel without its autotuner, and with the heuristics that stand above that."""
        kernel, name = launch.kernel, launch.module.source(launch.site.kernel)
        above = list(itertools.takewhile(lambda each: each is not kernel.autotune, kernel.function.decorator_list))
        if isinstance(launch.site.kernel, ast.Call):
            raise UnfinishedError("the kernel is wrapped there, with its `@triton.autotune`")
        if not kernel.autotune or ast.unparse(kernel.autotune.func) not in ("triton.autotune", "autotune"):
            raise UnfinishedError("its autotuner is not Triton's own, so no guard can go round it")
        if not above:
            return f"{name}.fn"
        if len(above) > 1 or not ast.unparse(above[0]).startswith("triton.heuristics("):
            raise UnfinishedError("another decorator stands above `@triton.autotune`")
        return f"{self.edits.library(launch.module, 'triton')}.heuristics({name}.values)({name}.fn.fn)"

    def _new_grid(self, launch: Launch) -> dict[Range, str]:
        launch.require_replaceable_grid()
        assert launch.site.grid
        return {launch.module.span(launch.site.grid): launch.formulas(self.new).grid(launch.grid)}

    def _unused_grid(self, launch: Launch) -> dict[Range, str]:
        """The local variable that held the old grid goes, unless something else reads it."""
        module, grid = launch.module, launch.site.grid
        statement = module.assignment(grid) if isinstance(grid, ast.Name) else None
        if not statement or not isinstance(grid, ast.Name) or module.scope_of(statement) is module.tree:
            return {}
        return removed(module, statement) if len(module.uses(grid)) == 2 else {}


def _with_arguments(launch: Launch, texts: Mapping[str, str]) -> dict[Range, str]:
    module, call = launch.module, launch.site.call
    changes = {module.span(launch.given[name]): text for name, text in texts.items() if name in launch.given}
    if spread := {name: text for name, text in texts.items() if name in launch.spread}:
        tables = keyword_values(call, None)
        if len(tables) > 1:
            raise UnfinishedError("it passes several tables with `**`")
        entries = "".join(f', "{name}": {text}' for name, text in spread.items())
        changes[module.span(tables[0])] = f"{{**{module.source(tables[0])}{entries}}}"
    added = (f"{name}={text}" for name, text in texts.items() if name not in {*launch.given, *launch.spread})
    return changes | appended(module, call, added)


def _is_kept(module: Module, warmup: ast.Call) -> bool:
    """Whether what it compiles may outlive the function, as in a cache."""
    match module.parents[warmup]:
        case ast.Assign(targets=[ast.Name() as compiled]) as statement if module.assignment(compiled) is statement:
            uses = (module.parents[each] for each in module.uses(compiled) if each is not compiled)
            return not all(isinstance(each, ast.Attribute | ast.Subscript) for each in uses)
    return True


def _is_alternative(launch: Launch, done: Sequence[Launch]) -> bool:
    """Whether it is the old code that a guard keeps beside a launch of the champion."""
    module = launch.module
    branches = [each for each in module.around(launch.site.call) if isinstance(each, ast.If | ast.IfExp)][:1]
    return any(
        each.module is module and branch in module.around(each.site.call) for branch in branches for each in done
    )


def _takes_any_size(module: Module, tensor: ast.Name) -> bool:
    """Whether this use of a buffer is one of torch's own, such as its sum. Other code may count on the old size."""
    match module.parents[tensor]:
        case ast.Attribute(attr=name):
            return name not in ("view", "reshape", "narrow", "data_ptr")
        case ast.Call(func=function):
            return ast.unparse(function).startswith("torch.")
    return False


def _reached(kernel: KernelUses, module: Module, variable: ast.Name, ends: set[ast.expr]) -> set[ast.expr] | None:
    """Which of the `ends` the variable's value flows to. None if it flows anywhere else too."""
    is_global = module.owner(variable.id, variable) is module.tree
    if is_global and any(user is not module for user, _ in kernel.modules.references((module, variable.id))):
        return None
    if is_global and kernel.modules.computed((module, variable.id)):
        return None
    if any(module.scope_of(each) is module.owner(variable.id, variable) for each in module.names.get("locals", ())):
        return None
    found: set[ast.expr] = set()
    for use in (each for each in module.uses(variable) if isinstance(each.ctx, ast.Load)):
        outer = [use, *module.around(use)]
        statement = next(each for each in outer if isinstance(each, ast.stmt))
        if end := next((each for each in outer if each in ends), None):
            found.add(end)
        elif isinstance(statement, ast.Assign) and module.assignment(made := statement.targets[0]) is statement:
            assert isinstance(made, ast.Name)
            is_tensor = isinstance(statement.value, ast.Call) and "torch" in ast.unparse(statement.value.func)
            passed = {each for each in module.uses(made) if each in ends}
            if is_tensor and passed:
                if not all(
                    each is made or each in passed or _takes_any_size(module, each) for each in module.uses(made)
                ):
                    return None
                found |= passed
            elif made.id != variable.id and (onward := _reached(kernel, module, made, ends)):
                found |= onward
            else:
                return None
        else:
            return None
    return found
