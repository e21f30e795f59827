"""T1, the JSON in which Kernel Tuner and KTT describe a tuning problem, read as a target."""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from ...records.base import Value
from ...records.errors import InputError, suggest
from ...records.plan import Binding
from ...system.jsonfile import parse_json
from ...system.text import read_text
from ...system.tomlfile import MAX_TABLES_BYTES, validate
from ..cpp.binding import Usage
from ..expr import Expression
from ..target.checks import FileReader
from ..target.key_types import MAX_VALUES, check_count, parameter_value
from ..target.model import Target
from ..target.schema import MAX_NAMES, BudgetTable
from .python_text import parse_values, translate
from .t1_data import KERNEL, Data
from .t1_schema import Parameter, T1File, unused_keys

_PARAMETERS = "ConfigurationSpace.TuningParameters"
_DEFAULT_BLOCK = {"block_size_x": 256, "block_size_y": 1, "block_size_z": 1}  # Kernel Tuner's.
# The reader's advice speaks of the tables of a target file.
_IN_T1_WORDS = {
    "[params]": "TuningParameters",
    "say under [baseline]": "say with `Default`",
    "set [baseline] to": "change or remove each `Default` that stands in the way of",
    "write it with shape sizes": "write it with max(parameter)",
    "the target file": "the T1 file",
    "restrictions": "conditions",
    "restriction": "condition",
}


def read_t1(path: Path, read: Callable[[dict[str, object]], Target]) -> Target:
    """`read` makes a target of tables. Raises InputError, which names the T1 key."""
    top = parse_json(read_text(path, MAX_TABLES_BYTES), path)
    if not isinstance(top, dict) or not top.keys() & {"ConfigurationSpace", "KernelSpecification"}:
        fix = "name a T1 file, a Kernel Tuner cache, T4 results or KTT's JSON output"
        raise InputError.at(path, "", "it has no ConfigurationSpace or KernelSpecification, so it is no T1 file", fix)
    translation = _Translation(path, validate(T1File, top, path))
    tables = translation.tables()
    try:
        target = read(tables)
    except InputError as error:
        raise translation.reworded(error) from None
    return translation.complete(target)


class _Translation(FileReader):
    def __init__(self, path: Path, file: T1File) -> None:
        self.path, self.file = path, file
        self.kernel = kernel = file.KernelSpecification
        self.is_kernel_tuners = bool(kernel.ProblemSize)
        """Kernel Tuner cannot run a file without it, and KTT does not know it."""
        self.keys = {
            "source": f"{KERNEL}.KernelFile",
            "kernel": f"{KERNEL}.KernelName",
            "flags": f"{KERNEL}.CompilerOptions",
            "args": f"{KERNEL}.Arguments",
            "launch.block": f"{KERNEL}.LocalSize",
            "launch.grid": f"{KERNEL}.{'ProblemSize' if self.is_kernel_tuners else 'GlobalSize'}",
            "launch.shared_bytes": f"{KERNEL}.SharedMemory",
            "restrictions": "ConfigurationSpace.Conditions",
            "params": _PARAMETERS,
            "baseline": f"{_PARAMETERS}[].Default",
            "budget": "Budget",
        }
        """The T1 key behind each of the tables' keys."""
        if kernel.Language != "CUDA":
            self.fail(f"{KERNEL}.Language", f"`{kernel.Language}` is not supported", "name a CUDA kernel")
        if kernel.SimulationInput:
            fix = f"to replay, name that file in place of this one: {kernel.SimulationInput}. To measure, remove it"
            self.fail(f"{KERNEL}.SimulationInput", "a target is always measured", fix)
        self.values: dict[str, list[Value]] = {}
        self.defaults: dict[str, Value] = {}
        with self.at(_PARAMETERS):
            check_count(file.ConfigurationSpace.TuningParameters, MAX_NAMES)
        for index, parameter in enumerate(file.ConfigurationSpace.TuningParameters):
            self.add_parameter(f"{_PARAMETERS}[{index}]", parameter)
        with self.at(f"{KERNEL}.ProblemSize"):
            if len(kernel.ProblemSize) > 3:
                raise ValueError(f"has {len(kernel.ProblemSize)} dimensions", "give at most three")
            self.problem_size = [translate(size, (), self.values) for size in kernel.ProblemSize]
        self.data = Data(path, kernel, lambda text: translate(text, self.problem_size, self.values))
        self.keys |= self.data.keys

    def expression(self, key: str, text: str) -> str:
        with self.at(key):
            expression = Expression(translate(text, self.problem_size, self.values))
            for name in sorted(expression.names - {*self.values, *(_DEFAULT_BLOCK if self.is_kernel_tuners else ())}):
                raise ValueError(f"unknown name `{name}` in `{text}`", suggest(name, self.values))
        return expression.text

    def add_parameter(self, key: str, parameter: Parameter) -> None:
        name, listed = parameter.Name, parameter.Values
        if name in self.values:
            self.fail(f"{key}.Name", f"`{name}` is used twice", "rename one of them")
        with self.at(f"{key}.Values"):
            if not isinstance(listed, str | list):
                raise ValueError(f"cannot be {repr(listed)[:80]}", 'write a list in quotes, such as "[1, 2, 4]"')
            values = parse_values(listed) if isinstance(listed, str) else listed
            self.values[name] = [_typed(value, parameter.Type) for value in values]
            if not 1 <= len(values) <= MAX_VALUES:
                raise ValueError(f"has {len(values):,} values", f"list between 1 and {MAX_VALUES:,}")
        with self.at(f"{key}.Default"):
            if (default := parameter.Default) is not None:
                if isinstance(default, list) and len(default) == 1:  # As some published files have it.
                    (default,) = default
                self.defaults[name] = _typed(default, parameter.Type)
        self.keys |= {f"params.{name}": key, f"baseline.{name}": f"{key}.Default"}

    def tables(self) -> dict[str, object]:
        kernel, conditions = self.kernel, self.file.ConfigurationSpace.Conditions
        types = f"<{', '.join(kernel.KernelTypeNames)}>" if kernel.KernelTypeNames else ""
        block = list(self.block())
        grid = list(self.grid_of_problem(block) if self.is_kernel_tuners else self.grid_of_global_size(block))
        derived: dict[str, object] = {}
        for kind, sizes in (("block", block), ("grid", grid)) if self.is_kernel_tuners else ():
            for axis, size in zip("xyz", sizes, strict=True):
                if (name := f"{kind}_size_{axis}") not in self.values:
                    derived[name], self.keys[f"derived.{name}"] = size, self.keys[f"launch.{kind}"]
        return {
            "source": self.source(),
            "kernel": kernel.KernelName + types,
            "flags": [*kernel.CompilerOptions, "-Dkernel_tuner=1"] if self.is_kernel_tuners else kernel.CompilerOptions,
            "params": self.values,
            "baseline": self.defaults,
            "derived": derived,
            "restrictions": [
                self.expression(f"ConfigurationSpace.Conditions[{index}].Expression", condition.Expression)
                for index, condition in enumerate(conditions)
            ],
            "launch": {
                "grid": grid,
                "block": block,
                "shared_bytes": self.expression(f"{KERNEL}.SharedMemory", kernel.SharedMemory),
            },
            "check": self.data.tolerance(),
            **(self.data.tables if kernel.Arguments else {}),
        }

    def source(self) -> str:
        """Kernel Tuner also looks one folder up."""
        name = self.kernel.KernelFile
        places = (name, f"../{name}") if self.is_kernel_tuners else (name,)
        return next((place for place in places if os.path.isfile(self.path.parent / place)), name)  # noqa: PTH113

    def block(self) -> Iterator[str]:
        for axis, (name, default) in zip("XYZ", _DEFAULT_BLOCK.items(), strict=True):
            key = f"{KERNEL}.LocalSize.{axis}"
            size = self.expression(key, getattr(self.kernel.LocalSize, axis))
            if not self.is_kernel_tuners:
                yield size
            elif name not in self.values:
                yield str(default) if size == name else size
            elif size == name or [size] == [str(value) for value in self.values[name]]:
                yield name
            else:
                self.fail(key, f"is `{size}`, and Kernel Tuner would use `{name}`", f'write "{name}"')

    def grid_of_problem(self, block: list[str]) -> Iterator[str]:
        """As Kernel Tuner launches. It never reads GlobalSize, and files made for it hold anything there."""
        for axis, size, threads in zip("XYZ", (*self.problem_size, "1", "1"), block, strict=False):
            key = f"GridDiv{axis}"
            divisors = [self.expression(f"{KERNEL}.{key}", each) for each in getattr(self.kernel, key)] or [threads]
            divisor = self.expression(f"{KERNEL}.{key}", " * ".join(f"({each})" for each in divisors))
            yield size if divisor == "1" else f"ceil_div({size}, {divisor})"

    def grid_of_global_size(self, block: list[str]) -> Iterator[str]:
        kernel = self.kernel
        if kernel.GridDivX or kernel.GridDivY or kernel.GridDivZ:
            self.fail(f"{KERNEL}.ProblemSize", "missing, and GridDivX, Y and Z divide it", "add it, or remove them")
        if kernel.GlobalSize is None:
            self.fail(f"{KERNEL}.GlobalSize", "missing", "add `GlobalSize` or `ProblemSize`")
        for axis, threads in zip("XYZ", block, strict=True):
            size = self.expression(f"{KERNEL}.GlobalSize.{axis}", getattr(kernel.GlobalSize, axis))
            yield size if kernel.GlobalSizeType == "CUDA" else f"ceil_div({size}, {threads})"

    def reworded(self, error: InputError) -> InputError:
        starts = [own for own in self.keys if re.match(rf"{re.escape(own)}(?!\w)", error.key)]
        if error.file != str(self.path) or not starts:
            return error
        own = max(starts, key=len)
        index = error.key.removeprefix(own) if own == "restrictions" else ""
        words = re.compile("|".join(map(re.escape, _IN_T1_WORDS)))
        problem, fix = (words.sub(lambda match: _IN_T1_WORDS[match[0]], text) for text in (error.reason, error.fix))
        return InputError.at(self.path, self.keys[own] + index, problem, fix)

    def complete(self, target: Target) -> Target:
        target = self.data.complete(target)
        usage = Usage(target.tree)
        bindings: dict[str, Binding] = {name: self.binding(name, target, usage) for name in target.bindings}
        unused = ", ".join(unused_keys(self.file))
        return replace(
            target,
            file=target.file.replace(budget=self.budget(target)),
            bindings=bindings,
            notes=(*target.notes, f"these T1 keys have no effect: {unused}") if unused else target.notes,
        )

    def binding(self, name: str, target: Target, usage: Usage) -> Binding:
        """Both tuners make a macro of every parameter. One that the source never names is left out, so that
        configurations which differ only in their launch share a compile."""
        automatic = target.bindings[name]
        if not usage.uses(name) or (usage.declares(name) and automatic in ("template", "override")):
            return automatic
        if automatic == "override" and not (self.is_kernel_tuners and usage.uses("kernel_tuner")):
            return automatic  # Otherwise the source keeps its own values under `#ifndef kernel_tuner`.
        return "constant" if self.is_kernel_tuners and "loop_unroll_factor" in name else "macro"

    def budget(self, target: Target) -> BudgetTable:
        """The first limit to be reached ends the search."""
        minutes, trials = list[float](), list[int]()
        for index, limit in enumerate(self.file.Budget):
            if limit.Type == "TuningDuration":
                minutes.append(limit.BudgetValue / 60)
            elif limit.Type == "ConfigurationCount":
                trials.append(math.ceil(limit.BudgetValue))
            elif limit.BudgetValue <= 1:
                trials.append(max(1, math.ceil(Fraction(str(limit.BudgetValue)) * target.space.count()[0])))
            else:
                self.fail(f"Budget[{index}].BudgetValue", f"{limit.BudgetValue:g} is no fraction", "write at most 1")
        return target.file.budget.replace(minutes=min(minutes, default=None), trials=min(trials, default=None))


def _typed(raw: object, kind: str) -> Value:
    value = parameter_value(raw)
    if isinstance(value, str) != (kind == "string"):
        raise ValueError(f"{value!r} is no {kind}", "change it, or the parameter's Type")
    return value
