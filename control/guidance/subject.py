"""What guidance is about: a target, or the target that a bare source would get."""

import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from ...kernels.compile.flags import macros_of
from ...kernels.cpp.names import kernel_parts
from ...kernels.cpp.project_files import Neighbours
from ...kernels.cpp.source import absolute
from ...kernels.cpp.translation_unit import TranslationUnit
from ...kernels.draft.blanks import blanks, with_stand_ins
from ...kernels.draft.compose import MAX_ENTRIES, compose, survey
from ...kernels.languages.cuda.reachable import Reach
from ...kernels.languages.cuda.repository import HEADERS, Repository
from ...kernels.languages.cuda.traits import Traits, traits_of
from ...kernels.load.target import read_target
from ...kernels.pytorch import makes_its_inputs
from ...kernels.target.model import Target
from ...records.base import spell
from ...records.errors import InputError
from ...records.plan import Plan, TaskRequest
from ...system.text import read_text
from ..planning.kernel import plan_kernel
from ..project.project import Project

SOURCES = (".cu", *HEADERS)
_MAX_LOOKED_AT = 40  # Of a project's target files, and of its sources.


@dataclass(frozen=True)
class Subject:
    """The subject is one kernel, with all that can be read of it without the ledger."""

    plan: Plan
    target: Target | None
    """None for a command target or a recording."""
    traits: Traits | None = None
    """Of a kernel in CUDA C++."""
    drafted: Target | None = None
    """What `mctl init` would propose for that kernel today."""
    source: str = ""
    """As the user would type it. Set only where there is no target file yet."""
    blanks: tuple[str, ...] = ()
    """What the draft of that source leaves to the user."""
    others: tuple[str, ...] = ()


def find_subject(project: Project, path: str | None, kernel: str | None) -> Subject:
    """With no `path`: the latest task's target, or else the project's first target file or kernel."""
    if path is None:
        return _of_project(project, kernel)
    file = next((each for each in (project.folder / path, Path(path)) if os.path.isfile(each)), None)  # noqa: PTH113
    if file and file.suffix == ".py" and not makes_its_inputs(read_text(file)):
        problem = f"{path} is Python, whose kernels take their types and sizes from the running program"
        raise InputError(problem, "run `mctl init -- python PROGRAM`, and name the target file that it writes")
    if Path(path).suffix in SOURCES:
        return _of_source(project, absolute(file or project.folder / path), kernel)
    return _of_target(project, path)


def _of_project(project: Project, kernel: str | None) -> Subject:
    tuned = (project.task(each).plan.target for each in project.task_ids()[:_MAX_LOOKED_AT])
    files = Neighbours([project.folder], MAX_ENTRIES, (".toml", *SOURCES))
    tables = (_name(project, each) for each in files.mentioning("kernel") if each.suffix == ".toml")
    targets = list(dict.fromkeys((*tuned, *tables)))[:_MAX_LOOKED_AT]
    sources = [_name(project, each) for each in files.mentioning("__global__") if each.suffix in SOURCES]
    first_error: InputError | None = None
    for name in (*targets, *sources[:_MAX_LOOKED_AT]):
        try:
            found = find_subject(project, name, kernel)
        except InputError as error:
            first_error = first_error or error
            continue
        if kernel is None or kernel_parts(found.plan.kernel)[1] == kernel_parts(kernel)[1]:
            own = found.target and _name(project, found.target.tree.main)
            return replace(found, others=(*found.others, *(each for each in sources if each != own)))
    problem = f"{project.folder} has no task, no target file and no CUDA kernel" + (f" `{kernel}`" if kernel else "")
    fix = "name a .cu file or an example, or see which kernels your program runs with `mctl profile -- COMMAND`"
    raise (None if kernel else first_error) or InputError(problem, fix)


def _of_target(project: Project, name: str) -> Subject:
    try:
        plan = project.plan(TaskRequest(target=name))
    except InputError as error:
        try:
            plan = project.plan(TaskRequest(target=name, objective="registers"))
        except InputError:
            raise error from None
    if not plan.has_kernel:
        return Subject(plan, None)
    target = read_target(Path(plan.file))
    if target.language != "cuda" or target.tree.main.suffix not in SOURCES:
        return Subject(plan, target)
    short_name = kernel_parts(target.program.kernels[0])[1]
    try:
        drafted = _draft(project, target.tree.main, short_name)[0]
    except InputError:  # The target may name header folders or an overload that a draft cannot find by itself.
        drafted = None
    return Subject(plan, target, _traits(target), drafted)


def _of_source(project: Project, source: Path, kernel: str | None) -> Subject:
    others: list[str] = []
    if kernel is None and source.is_file():
        unit = Repository(Neighbours([project.folder], MAX_ENTRIES)).read(source)[0]
        own = [each for each in unit.kernels if each.path == source] or unit.kernels
        names = [each.label if unit.is_overloaded(each) else each.name for each in own]
        kernel, others = next(iter(names), None), names[1:]
    if existing := _target_for(project, source, kernel):
        return replace(_of_target(project, existing), others=tuple(others))
    target, left = _draft(project, source, kernel)
    name, budget = target.path.name, project.settings.budget
    try:
        plan = plan_kernel(TaskRequest(target=name), target, name, budget)
    except InputError:
        plan = plan_kernel(TaskRequest(target=name, objective="registers"), target, name, budget)
    return Subject(plan, target, _traits(target), target, _name(project, source), left, tuple(others))


def _target_for(project: Project, source: Path, kernel: str | None) -> str | None:
    """The latest task's target for that kernel, or else a target file that names it."""
    if kernel is None:
        return None
    short_name = kernel_parts(kernel)[1]
    plans = (project.task(each).plan for each in project.task_ids()[:_MAX_LOOKED_AT])
    tuned = (Path(plan.file) for plan in plans if plan.has_kernel and short_name in plan.kernel)
    for path in dict.fromkeys((*tuned, *Neighbours([project.folder], MAX_ENTRIES, [".toml"]).mentioning(short_name))):
        try:
            target = read_target(path)
        except InputError:
            continue
        if source in target.tree.texts and kernel_parts(target.program.kernels[0])[1] == short_name:
            return _name(project, path)
    return None


def _draft(project: Project, source: Path, kernel: str | None) -> tuple[Target, tuple[str, ...]]:
    surveyed = survey(source, kernel, project.folder)
    path = project.folder / f"{surveyed.kernel.short_name}.toml"
    tables = tomllib.loads(compose(surveyed, path))
    return read_target(path, tables=with_stand_ins(tables)), tuple(blanks(tables))


def _traits(target: Target) -> Traits | None:
    macros = {name: spell(value) for name, value in target.baseline.items() if target.bindings[name] == "macro"}
    unit = TranslationUnit(target.tree, {**macros_of(target.flags), **macros})
    name = kernel_parts(target.program.kernels[0])[1]
    return next((traits_of(Reach(each, unit)) for each in unit.kernels if each.short_name == name), None)


def _name(project: Project, path: Path) -> str:
    return str(path.relative_to(project.folder) if path.is_relative_to(project.folder) else path)
