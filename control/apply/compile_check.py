"""Compiling a patch before it is written: the kernel must be the champion, and the program must still build."""

import io
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ...kernels.builder import Builder
from ...kernels.compile.cubin import first_error
from ...kernels.cpp.source import SourceTree
from ...kernels.limits import nominal_limits
from ...kernels.load.target import read_target
from ...kernels.patch.changes import Patch
from ...kernels.target.model import Target
from ...records.base import Configuration, spell
from ...records.build import CompileJob
from ...records.device import Candidate
from ...records.errors import InputError
from ...records.protocols import Compiler
from ...records.task import Task
from ...records.trial import Outcome
from ...system.text import decode
from ..benches.tuned_kernel import kept_name, read_kept
from ..project.project import Project
from .champion import ConfirmedChampion, as_a_rewrite, own_arch, rewrite_behind

EMPTY_KERNEL = "mctl_empty"
_DATA = (".nv.global", ".nv.constant3", ".nv.constant4")


def rebuild(
    project: Project, task: Task, target: Target, params: Configuration, arch: str | None = None
) -> tuple[Outcome, Candidate | None]:
    """Builds one of a task's configurations again, outside any task. The caller holds the approval."""
    assert task.environment and task.environment.arch
    arch, device = arch or task.environment.arch, task.environment.device
    limits = device.limits.replace(arch=arch) if device else nominal_limits(arch)
    compiler = project.backend.compiler()
    with closing(compiler), closing(Builder(target, limits, compiler, task.plan.budget.compile_seconds)) as builder:
        return builder.build(params)


def unaided(target: Target, patch: Patch) -> Target:
    """A task gives each tuned name its value, whatever the source says. The user's build does not."""
    return replace(target, bindings={**target.bindings, **dict.fromkeys(patch.in_source, "launch")})


def other_than_champion(
    project: Project, champion: ConfirmedChampion, task: Task, target: Target, patch: Patch
) -> Outcome | None:
    """None if the target's source, as it stands, gives the champion. Otherwise what it gives.

    A fingerprint also counts the file's data, which other kernels add to, and the line that an `assert` names. So
    where there is data, the code need only be as long, use the same resources, and have the champion's values.
    """
    rewrite = rewrite_behind(project, champion.task, champion.trial.params)
    target, arch = as_a_rewrite(target, rewrite), own_arch(champion.task, rewrite)
    outcome, built = rebuild(project, task, unaided(target, patch), target.baseline, arch)
    if outcome.fingerprint == champion.trial.fingerprint:
        return None
    if built is None or not (kept := project.artifact(champion.task.id, kept_name(champion.trial))):
        return outcome
    saved = read_kept(kept)
    (then, has_data), (now, _) = _code(saved), _code(built)
    if built.launches != saved.launches or not then:
        return outcome
    if has_data and list(map(len, then)) == list(map(len, now)) and built.binary.resources == saved.binary.resources:
        aided, _ = rebuild(project, task, target, target.baseline, arch)
        return None if aided.fingerprint == outcome.fingerprint else outcome
    return None if then == now else outcome


def _code(candidate: Candidate) -> tuple[list[bytes], bool]:
    try:
        sections = {each.name: each for each in ELFFile(io.BytesIO(candidate.cubin)).iter_sections()}
    except ELFError:
        return [], False
    used = {step.kernel for launch in candidate.launches for step in launch.steps}
    names = (f".text.{each.entry}" for at, each in enumerate((candidate.binary, *candidate.others)) if at in used)
    has_data = any(name.startswith(_DATA) for name in sections)
    return [sections[name].data() for name in names if name in sections], has_data


def problems(project: Project, champion: ConfirmedChampion, base: Target, patch: Patch) -> Iterator[str]:
    """The caller holds an approval to compile. Nothing of the user's is written."""
    texts = {change.path: decode(change.after) for change in patch.changes}
    with tempfile.TemporaryDirectory() as folder:
        try:
            target = _patched(base, texts, patch.headers, Path(folder))
        except InputError as error:
            yield f"With the patch, the target file could not be read: {error.problem.replace(folder, '')}."
            return
        other = other_than_champion(project, champion, champion.task, target, patch)
    source, own = os.path.relpath(base.tree.main, project.folder), unaided(target, patch)
    if other and not other.fingerprint:
        yield f"{source} would no longer compile: {_in_the_project(other.detail, project.folder)}"
    elif other:
        names = ", ".join(f"`{name}`" for name in sorted(patch.in_source))
        advice = f" Check each place that sets {names}." if names else ""
        yield f"{source} would compile to other code than the champion.{advice}"
    elif units := [each for each in patch.units if each != base.tree.main]:
        with closing(project.backend.compiler()) as compiler, ThreadPoolExecutor(compiler.slots) as pool:
            found = pool.map(lambda unit: _new_error(compiler, champion, base, own, unit, texts), units)
            yield from (_in_the_project(each, project.folder) for each in found if each)


def _in_the_project(message: str, folder: Path) -> str:
    """A compiler names the copy that it was given."""
    return re.sub(rf"\S*{re.escape(str(folder))}/", "", message)


def _patched(base: Target, texts: Mapping[Path, str], headers: Mapping[Path, str], root: Path) -> Target:
    """As it will be read once the files are written."""
    tree = replace(base.tree, texts={**headers, **base.tree.texts})
    copy_of = tree.write(root, {path: text for path, text in texts.items() if path in tree.texts}).copy_of
    tables = tomllib.loads(texts[base.path]) if base.path in texts else dict(base.tables)
    include = [*map(copy_of, tree.include), *tree.system]
    given: dict[str, object] = {"source": str(copy_of(tree.main)), "include": list(map(str, include))}
    flags = [each for each in tables.get("flags", ()) if not str(each).startswith("-I")]  # pyright: ignore[reportGeneralTypeIssues]
    given |= {"flags": flags, "compile_commands": False, "compiler": base.compiler}
    # Read as a rewrite is, with no search for what is shipped: that would find other files' launches unpatched.
    target = read_target(base.path, base.space.sm_count, tables | given, is_rewrite=True)
    own = {flag.partition("=")[0] for flag in target.flags} - {"-Xptxas", "--ptxas-options"}
    inherited = [flag for flag in base.flags if flag.partition("=")[0] not in own]
    inherited += (
        f"-D{name}={value}"
        for name, value in base.recipe.defined.items()
        if name not in target.space.values and f"-D{name}" not in own
    )
    include, first, linked = (list(map(copy_of, each)) for each in (tree.include, tree.first, tree.linked))
    read = SourceTree.read(target.tree.main, include, tree.system, first, linked)
    recipe = replace(target.recipe, tree=read, flags=tuple(dict.fromkeys((*inherited, *target.flags))))
    return replace(target, recipe=recipe)


def _new_error(
    compiler: Compiler,
    champion: ConfirmedChampion,
    base: Target,
    patched: Target,
    unit: Path,
    texts: Mapping[Path, str],
) -> str | None:
    """A file that needs headers or flags that only its own build knows fails before the patch too, and is let be."""
    task = champion.task
    assert task.environment and task.environment.arch
    try:
        tree = SourceTree.read(unit, (*base.tree.include, base.tree.main.parent), base.tree.system, base.tree.first)
    except InputError:
        return None
    errors: list[set[str]] = []
    first = ""
    for target, edited in ((patched, {path: text for path, text in texts.items() if path in tree.texts}), (base, {})):
        values = target.space.scope(target.baseline, target.space.shapes[0])
        given = (name for name in target.bound("macro") if name in target.recipe.defined or target is patched)
        forced = "".join(f'#include "{each}"\n' for each in tree.first)
        main = f"{forced}#line 1\n{edited.get(unit, tree.texts[unit])}\n__global__ void {EMPTY_KERNEL}() {{}}\n"
        with tempfile.TemporaryDirectory() as folder:
            job = CompileJob(
                sources=tree.write(Path(folder), {**edited, unit: main}),
                kernel=EMPTY_KERNEL,
                front="nvcc",
                options=(*target.flags, *(f"-D{name}={spell(values[name])}" for name in given)),
                arch=target.arch or task.environment.arch,
            )
            build = compiler.compile(job, task.plan.budget.compile_seconds)
        if build.status == "ok" and target is patched:
            return None
        first = first or first_error(build.log)
        errors.append({line.partition("error")[2] for line in build.log.splitlines() if "error:" in line})
    return f"{unit} would no longer compile: {first}" if errors[0] - errors[1] else None
