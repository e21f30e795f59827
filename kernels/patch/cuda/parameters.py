"""Which edits make a configuration the one that a CUDA target's files hold."""

from collections.abc import Collection, Mapping
from pathlib import Path

from ....records.base import Configuration, changes
from ....system.text import decode, read_bytes
from ...cpp.names import IDENTIFIER
from ...cpp.project_files import read_project
from ...languages.cuda.hints import once_written
from ...target.model import Target
from ..changes import Patch, text_change
from ..expected_launch import calls, filled, kernel_names, launch_text
from ..target_file import TargetText
from .champion import Champion
from .edits import ProgramEdits
from .program import UserProgram


def kernel_patch(folder: Path, old: Configuration, champion: Champion) -> Patch:
    """Reads, and writes nothing. `old` is what the champion was measured against."""
    target = champion.target
    files = read_project(folder, target.tree)
    edits = ProgramEdits(UserProgram(folder, files, target, old, champion))
    if edits.selection.build.test:
        in_place = ProgramEdits(UserProgram(folder, files, target, old, champion), is_in_place=True)
        edits = in_place if in_place.changes_only_definitions else edits
    return finished_patch(edits)


def finished_patch(edits: ProgramEdits) -> Patch:
    """With the target file, which comes to describe the champion."""
    program = edits.program
    target, new = program.champion.target, program.champion.params
    file = TargetText(decode(read_bytes(target.path)))
    file.set_defines({name: new[name] for name in target.file.params if name not in edits.names})
    baseline = set_options(program, file, target, new)
    file.set_baseline(baseline, target.file.params.keys() if changes(new, target.baseline) else ())
    give_own_names(file, target, target, edits.names)
    return patch_of(edits, program.files.texts, program.patch.texts(), file, edits.names)


def held_patch(folder: Path, target: Target) -> Patch | None:
    """A patch with no changes, if the program runs the target's baseline as it is. Otherwise None."""
    program = UserProgram(folder, read_project(folder, target.tree), target, {}, Champion(target, target.baseline))
    in_source = frozenset(each.name for each in program.constants if not program.is_given(each))
    return Patch(folder, (), (), in_source) if program.runs_the_baseline() else None


def patch_of(
    edits: ProgramEdits,
    before: Mapping[Path, str],
    texts: Mapping[Path, str],
    file: TargetText,
    names: Mapping[str, str],
) -> Patch:
    program = edits.program
    patch, build, champion, target = program.patch, program.build, program.champion, program.champion.target
    found = [*(text_change(path, before[path], text) for path, text in texts.items()), *build.changes()]
    is_applied = any(found)
    found.append(text_change(target.path, file.old, file.text))
    if not is_applied and not patch.to_do:
        patch.notes.append("Your source already holds the champion, so only the target file changes.")
    own = (each for each in program.constants if each.name in edits.names or not program.is_given(each))
    launches = [launch_text(target, call, champion.params) for call in calls(target)]
    return Patch(
        patch.folder,
        tuple(filter(None, found)),
        tuple(dict.fromkeys(patch.to_do)),
        in_source=frozenset(names.get(program.written[each.name], program.written[each.name]) for each in own),
        launches=tuple(launches) if is_applied and program.moves and not edits.selection.keeps_old_kernel else (),
        notes=tuple(patch.notes),
        units=tuple(patch.code.units_with(path for path in texts if texts[path] != before[path])),
    )


def give_own_names(file: TargetText, base: Target, target: Target, names: Mapping[str, str]) -> None:
    """The target file comes to describe the tuned copy. Its reference kernel and its benchmark stay as they were."""
    if not (own := {name: new for name, new in names.items() if name != new}):
        return
    keep_the_check(file, base, own.keys())
    file.rename(own)
    for name in own.keys() & target.bound("macro", "override", "constant"):
        if name in target.file.bind or name in target.file.derived:
            file.set_binding(own[name], "override")


def keep_the_check(file: TargetText, base: Target, gone: Collection[str]) -> None:
    """What uses a name that the target file loses gets the value that it had."""
    if step := base.program.reference:
        if not set(gone).isdisjoint(IDENTIFIER.findall(kernel := step.table.kernel or "")):
            file.set_key("kernel", filled(base, kernel, base.baseline), within="check")
        for key, sizes in (("grid", step.table.grid), ("block", step.table.block)):
            if any(base.space.inputs_of(size) & set(gone) for size in sizes):
                file.set_key(key, [filled(base, size.text, base.baseline) for size in sizes], within="check")
        if base.space.inputs_of(step.table.shared_bytes) & set(gone):
            file.set_key("shared_bytes", filled(base, step.table.shared_bytes.text, base.baseline), within="check")
    file.keep_the_benchmark(base, gone)


def set_options(program: UserProgram, file: TargetText, target: Target, new: Configuration) -> Configuration:
    """Moves the chosen option sets into `flags` and the build. Returns the baseline that then gives the same code."""
    for name in target.file.options:
        added, dropped = str(new[name]), str(target.baseline[name])
        file.add_flags(added)
        if added != dropped and (missing := program.build.replace_flags(dropped, added, kernel_names(target))):
            program.patch.to_do.append(missing)
    return once_written(target, new) | dict.fromkeys(target.file.options, "")
