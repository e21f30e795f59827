"""A Triton target with no blanks, made from the launches that were captured in the user's program."""

import os
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....records.base import Configuration, Value
from ....records.capture import CapturedDraft, SeenLaunch, Tensor, TritonCall
from ....records.errors import InputError
from ...languages.tiles.environments import chosen_python, unless_own
from ...languages.triton.language import set_by_heuristics
from ...languages.triton.options import OPTIONS, UNLAUNCHABLE
from ...load.target import read_target
from .. import document as d
from . import space
from .buffers import Buffers
from .grid import divisibility
from .problem import Problem
from .regions import regions_on
from .site import Site
from .sizes import names_in
from .subject import Source, Subject
from .tensors import groups_of, tensors_of

_MOST_LAUNCHES = 64  # Formulas are held against this many, the longest first.


def draft_captured(
    captured: Sequence[SeenLaunch], surveyed: Sequence[SeenLaunch], source: Path, project: Path, path: Path, ask: object
) -> CapturedDraft:
    """For one kernel, whose target file will be `path`. Raises InputError. Triton needs no rebuild, so `ask` is unused.

    One target holds the launches that have the same types, constants and options as the longest one.
    """
    usable = sorted((each for each in captured if each.call and not each.obstacle), key=lambda each: -each.time_ms)
    if not usable:
        obstacle = next((each.obstacle for each in captured if each.obstacle), None)
        raise InputError(obstacle.problem, obstacle.fix) if obstacle else InputError("no launch was captured", "")
    call = _call(usable[0])
    subject = _subject(call, source, project)
    file, _, line = call.caller.rpartition(":")
    caller = subject.source.modules.at(Path(file))
    if (computed := set_by_heuristics(subject.function)) is not None:
        usable, surveyed = ([_with_computed(each, computed) for each in own] for own in (usable, surveyed))
    alike = [each for each in usable if variant(each) == variant(usable[0])]
    keys = {each.key for each in alike}
    others = [each for each in surveyed if each.call and each.call.caller == call.caller and not each.obstacle]
    others = [each for each in others if each.key not in keys and variant(each) == variant(usable[0])]
    site = caller and Site.at(caller, int(line), subject.function)
    composed = _Composition(subject, [*alike, *others[:_MOST_LAUNCHES]], len(alike), site)
    text = composed.text([*subject.head(path, [Path(file).parent]), *_python(call, project, path)], path)
    target = read_target(path, tables=tomllib.loads(text))
    shapes = tuple(regions_on(target, alike[index], shape) for shape, index in enumerate(composed.rows))
    left = len(usable) - len(composed.kept)
    note = f"{left} of the {len(usable)} captured launches had other types, constants or options, and were left out"
    return CapturedDraft(text=text, shapes=shapes, notes=(note,) if left else ())


def variant(launch: SeenLaunch) -> object:
    """It is equal for the launches that can be shapes of one target."""
    call = _call(launch)
    tuned = {*call.computed, *(name for each in call.configurations for name in each)}

    def kind(name: str, value: Tensor | Value | None) -> object:
        if isinstance(value, Tensor):
            return value.dtype, len(value.shape), bool(value.block), value.padding
        is_number = type(value) is int or (type(value) in (float, bool) and name not in call.constants)
        return type(value) if is_number else value

    kinds = tuple((name, kind(name, value)) for name, value in call.arguments.items() if name not in tuned)
    return call.file, call.function, kinds, tuple(groups_of(launch)), bool(call.configurations)


def _call(launch: SeenLaunch) -> TritonCall:
    assert launch.call
    return launch.call


def _python(call: TritonCall, project: Path, path: Path) -> list[d.Line]:
    """The program's own Triton must build the kernel. A program that shares mctl's environment needs no key."""
    if call.python is None or not (unless_own(call.python) or chosen_python("triton", path.parent)):
        return []
    is_inside = call.python.is_relative_to(project)
    return [d.Line("python", os.path.relpath(call.python, path.parent) if is_inside else str(call.python))]


def _with_computed(launch: SeenLaunch, names: set[str]) -> SeenLaunch:
    """The target gives every value that the kernel's own decorators do not."""
    return launch.replace(call=launch.call.replace(computed=tuple(sorted(names)))) if launch.call else launch


def _subject(call: TritonCall, source: Path, project: Path) -> Subject:
    for name, (usual, what) in UNLAUNCHABLE.items():
        if call.options.get(name, usual) != usual:
            raise InputError(f"{what} cannot be launched", f"run the kernel without `{name}`")
    file = Source(call.file if call.file.is_relative_to(project) else source, project)
    if call.function not in file.module.functions:
        problem = f"`{call.function}` is not defined at the top level of {file.path.name}"
        raise InputError(problem, "move its definition there")
    return Subject(file, file.module.functions[call.function])


class _Composition:
    """This puts one target file together. Of its launches, the first `captured` have their data."""

    def __init__(self, subject: Subject, launches: Sequence[SeenLaunch], captured: int, site: Site | None) -> None:
        self._subject, self._launches = subject, launches
        self._problem = problem = Problem(launches, subject.body, site)
        self._buffers = Buffers(launches, problem.sizes, problem.layouts, subject.body).entries()
        self._buffers |= {name: self._described(name, block) for name, block in problem.blocks.items()}
        self._derived = dict(problem.derived)
        for name, formula in problem.follows.items():  # A tile with one value on all shapes can be tuned.
            if name not in problem.free or len({problem.value(name, index) for index in range(captured)}) > 1:
                self._derived[name] = formula
        fixed = [name for name in self._settings() if name not in problem.listed]
        self.kept = [at for at in range(captured) if all(problem.value(n, at) == problem.value(n, 0) for n in fixed)]
        self.rows: list[int] = []
        """For each shape of the file, its launch."""

    def _described(self, name: str, block: Sequence[str]) -> d.Entry:
        """A buffer's entry, with its descriptor."""
        keys, padding = self._buffers[name].keys, tensors_of(self._problem.call)[name].padding
        if "view" in keys:
            raise InputError(f"the descriptor `{name}` overlaps another argument", "write its target by hand")
        table: dict[str, d.Data] = {"block": list(map(d.as_data, block))}
        table |= {} if padding == "zero" else {"padding": padding}
        return d.Entry(
            {**keys, "shape": list(map(d.as_data, self._problem.layouts.of[name].axes)), "descriptor": table}
        )

    def _settings(self) -> list[str]:
        """The constants and the options that are neither sizes nor made from them."""
        problem, call = self._problem, self._problem.call
        names = [
            name
            for name, value in call.arguments.items()
            if isinstance(value, str) or name in problem.listed or name in OPTIONS or name in call.constants
        ]
        names = [name for name in names if name not in tensors_of(call)]
        names += ("num_warps", "num_stages")
        names += ["maxnreg"] if self._subject.body.has_loop or "maxnreg" in problem.listed else []
        names += (name for name in call.options if name in OPTIONS)
        others = {*call.computed, *self._derived, *problem.sizes.columns}
        return [name for name in dict.fromkeys(names) if name not in others]

    def text(self, head: list[d.Line], path: Path) -> str:
        problem, sizes, call = self._problem, self._problem.sizes, self._problem.call
        for name, value in call.arguments.items():
            if type(value) in (float, bool) and name not in (*call.constants, *call.computed, *problem.listed):
                problem.formulas[name] = sizes.add(name, sizes.argument(name), is_argument=True)
        formulas: list[Value] = [*problem.grid, *self._derived.values()]
        formulas += (axis for block in problem.blocks.values() for axis in block)
        formulas += (text for name, text in problem.formulas.items() if name not in (text, *call.computed))
        for keys in (each.keys for each in self._buffers.values()):
            listed = [*shape] if isinstance(shape := keys.get("shape"), list) else [keys["start"]]
            formulas += (each for each in listed if isinstance(each, Value))
        needed = names_in(formulas)
        named = [n for n, own in sizes.columns.items() if n in needed or len({own[at] for at in self.kept}) > 1]
        named = [name for name in named if name in needed or name in problem.formulas.values()]
        unused = [n for n in sizes.columns if n not in named and n in call.constants and n not in call.computed]
        baseline = {name: problem.value(name, 0) for name in (*self._settings(), *unused)}
        rules = divisibility(problem.grid, sizes, [n for n in (*problem.free, *problem.listed) if n in baseline])
        sections = [
            d.lines([*head, d.Line("capture", f"{path.stem}.data")])
            + d.entries("args", list(self._arguments(named, baseline)))
            + d.entries("shapes", [d.Entry(each) for each in self._shapes(named)])
            + (d.texts("restrictions", dict.fromkeys(rules, "the grid rounds down")) if rules else ""),
            *space.tables(self._subject.body, baseline, [n for n in problem.free if n in baseline], problem.listed),
            d.table("derived", [d.Line(name, d.as_data(formula)) for name, formula in self._derived.items()]),
            d.table("launch", [d.Line("grid", list(map(d.as_data, problem.grid)))]),
        ]
        return "\n".join(filter(None, sections))

    def _arguments(self, named: Sequence[str], baseline: Configuration) -> Iterator[d.Entry]:
        problem, call = self._problem, self._problem.call
        for name, value in call.arguments.items():
            if name in call.computed:
                continue
            if isinstance(value, Tensor):
                yield self._buffers[name]
            elif name in call.constants or isinstance(value, str):
                continue
            elif value is None:
                yield d.Entry({"name": name, "null": True})
            else:
                formula = name if name in baseline else problem.formulas[name]
                is_constant = formula == name and name not in (*named, *baseline)
                dtype = _dtype(problem.sizes.argument(name))
                yield d.Entry({"name": name, "dtype": dtype, "value": value if is_constant else d.as_data(formula)})
        yield from (entry for name, entry in self._buffers.items() if name not in call.arguments)

    def _shapes(self, named: Sequence[str]) -> list[Configuration]:
        """Launches with the same sizes are one shape."""
        columns, times = self._problem.sizes.columns, dict[tuple[Value, ...], float]()
        for index in self.kept:
            row = tuple(columns[name][index] for name in named)
            self.rows += [] if row in times else [index]
            times[row] = times.get(row, 0.0) + self._launches[index].time_ms
        total = sum(times.values())
        shapes: list[Configuration] = [dict(zip(named, row, strict=True)) for row in times]
        if len(shapes) == 1 or not total:
            return shapes
        weights = (max(0.001, round(time_ms / total, 3)) for time_ms in times.values())
        return [shape | {"weight": weight} for shape, weight in zip(shapes, weights, strict=True)]


def _dtype(values: Sequence[Value]) -> str:
    """Triton narrows a whole number to 32 bits where it fits, whatever this says."""
    if type(values[0]) is not int:
        return "bool" if isinstance(values[0], bool) else "float32"
    if all(-(2**31) <= int(each) < 2**31 for each in values):
        return "int32"
    return "int64" if max(map(int, values)) < 2**63 else "uint64"
