"""Which edits put a rewrite in the place of a target's own code."""

import os
import re
import tempfile
import tomllib
from pathlib import Path

from ...kernels.target.host_code import host_code
from ...kernels.target.model import PLACE, Target
from ...kernels.target.reader import read_target
from ...kernels.target.rewritten import OWN_KEYS
from ...kernels.text import decode, read_bytes
from ...records.base import Configuration, spell
from ...records.errors import InputError
from ...records.rewrite import Rewrite, without_mark
from ..rewrites.door import SUFFIXES
from ..writes import Change, may_write
from .calls import calls, filled, kernel_names, launch_text
from .constants import set_constants
from .draft import Draft
from .host import set_launches
from .kernel_patch import set_options
from .patch import Patch, text_change
from .program import Program
from .rewritten import code_of, placed
from .target_file import TargetText


def rewrite_patch(folder: Path, base: Target, rewrite: Rewrite, params: Configuration) -> Patch:
    draft, before, new = Draft(folder), decode(read_bytes(base.path)), without_mark(params)
    target = _home(draft, base, rewrite)
    path, in_place = target.tree.main, target.tree.main == base.tree.main
    file = TargetText(before)
    _describe(file, base, target, rewrite)
    _keep_the_check(draft, file, base, target)

    texts = dict(target.tree.texts)
    if rewrite.language == "cuda":
        in_flags = file.set_defines({name: new[name] for name in target.file.params})
        set_constants(draft, target, target.baseline, new, in_flags)
    if in_place and _launches(base, base.baseline) == _launches(target, target.baseline):
        texts = set_launches(draft, target, target.baseline, new)
    else:
        draft.to_do.append(_launch_to_do(target, new, f", in place of {_launches(base, base.baseline)}"))
    unsaid = (name for name in target.bound("macro") if name in new and name not in draft.in_source)
    defined = {name: base.baseline.get(name) for name in base.bound("macro")}
    flags = [
        f"-D{name}={spell(new[name])}" for name in unsaid if target.baseline[name] == new[name] != defined.get(name)
    ]
    if (flags := [*(each for each in target.flags if each not in base.flags), *flags]) and rewrite.language == "cuda":
        draft.to_do.append(f"Compile with `{' '.join(flags)}` in your own build.")
    baseline = set_options(draft, file, target, dict.fromkeys(target.file.options, ""), new)
    file.set_baseline(baseline, target.file.params.keys())

    edited = {path: texts[path], **draft.texts(texts), base.path: file.text}
    _require_readable(base, rewrite, edited[path], file.text)
    olds = {**texts, **base.tree.texts, base.path: before}
    found = (
        Change(each, None, text.encode()) if each == path and not in_place else text_change(each, olds[each], text)
        for each, text in edited.items()
    )
    changed = tuple(filter(None, found))
    return Patch(folder, changed, tuple(draft.to_do), frozenset(draft.in_source), tuple(draft.launches))


def _home(draft: Draft, base: Target, rewrite: Rewrite) -> Target:
    """The code replaces the source if no function is lost by that. Otherwise it becomes a new file beside it."""
    source = base.tree.main
    alike = rewrite.language == "cuda" and source.suffix in (".cu", ".cuh")
    name = re.sub(r"\W+", "_", rewrite.name, flags=re.ASCII).strip("_") or str(rewrite.id)
    folder = source.parent if may_write(draft.folder, source) else base.path.parent
    path = folder / f"{source.stem}_{name}{source.suffix if alike else SUFFIXES[rewrite.language]}"
    target = placed(base, rewrite, path)
    lost = sorted(_functions(base, source) - _functions(target, path)) if alike else []
    if alike and not lost and source not in target.tree.texts and may_write(draft.folder, source):
        return placed(base, rewrite, source)
    if os.path.lexists(path):
        raise InputError(f"rewrite #{rewrite.id} would be written to {path}, which exists", "move that file away")
    why = f", since the rewrite lacks {', '.join(f'`{each}`' for each in lost[:5])}" if lost else ""
    new, old = (os.path.relpath(each, draft.folder) for each in (path, source))
    draft.to_do.append(f"Call {new} from your host code. {old} stays as it is{why}.")
    return target


def held_patch(folder: Path, target: Target, rewrite: Rewrite, params: Configuration) -> Patch | None:
    """For files that already hold the rewrite: a patch with no changes. None if they do not."""

    def outline(text: str) -> str:
        return re.sub(r"\s+|\b(?:\d[\w.]*|true|false)\b", "", text)

    values = without_mark(params) | dict.fromkeys(target.file.options, "")
    if target.baseline != values or outline(target.tree.texts[target.tree.main]) != outline(code_of(rewrite)):
        return None
    return Patch(folder, (), (_launch_to_do(target, values, ", if your program does not yet"),))


def _describe(file: TargetText, base: Target, target: Target, rewrite: Rewrite) -> None:
    """Makes the target file the rewrite's. The problem and its check stay."""
    in_place = target.tree.main == base.tree.main
    for key in (each for each in OWN_KEYS if each not in ("flags", "baseline", "extra_args")):
        file.set_key(key, target.tables.get(key) or None)
    kept = {name: value for name, value in base.file.baseline.items() if name in target.space.values}
    file.set_key("baseline", kept or None)
    if rewrite.tables.get("extra_args"):
        file.set_key("args", target.tables["args"])
    if rewrite.language != "cuda":
        file.set_key("compiler", None)
        file.set_key("flags", None)
    elif base.file.compiler == "auto" and (base.compiler == "nvcc") != bool(host_code(target.tree)):
        file.set_key("compiler", base.compiler)
    file.drop_defines(base.recipe.defined.keys() - target.file.params.keys())
    if not in_place:  # No compile_commands.json knows the new file.
        file.set_key("source", os.path.relpath(target.tree.main, base.path.parent))
        moved = [base.tree.main.parent] if target.tree.main.parent != base.tree.main.parent else []
        if len(include := [*moved, *base.tree.include]) > len(base.file.include):
            file.set_key("include", [os.path.relpath(each, base.path.parent) for each in include])
    file.add_missing_flags(each for each in target.flags if not in_place or each not in base.flags)


def _functions(target: Target, path: Path) -> set[str]:
    """Those that other code may need: all but the helpers of device code."""
    heads = Program({path: target.tree.texts[path]}).outermost_heads(path)
    named = (
        re.findall(r"\b(?!__)(\w+)\s*\(", head)[:1] for head in heads if "__device__" not in head or "__host__" in head
    )
    return {name for found in named for name in found}


def _keep_the_check(draft: Draft, file: TargetText, base: Target, target: Target) -> None:
    """The reference kernel and the user's benchmark keep the arguments and the values that they had."""
    if step := base.program.reference:
        name = kernel_names(base)[step.kernel]
        if not Program(target.tree.texts).mentions(name):
            problem = f"the rewrite lacks the reference kernel `{name}`, so the target would lose its check"
            raise InputError(problem, "submit it again with that kernel in it, or take its code from .mctl/rewrites")
        if len(target.file.args or ()) > len(base.file.args or ()):
            file.set_key("args", [each.name for each in step.arguments], within="check")
        for key in ("grid", "block"):
            if any(each.names - base.space.shapes[0].sizes.keys() for each in getattr(step.table, key)):
                sizes = [filled(base, each.text, base.baseline) for each in getattr(step.table, key)]
                file.set_key(key, sizes, within="check")
    gone = {*base.space.values, *base.file.derived} - {*target.space.values, *target.file.derived}
    for key in ("build", "run") if base.file.end_to_end else ():
        if (words := getattr(base.file.end_to_end, key)) and gone.intersection(PLACE.findall(" ".join(words))):
            file.set_key(key, base.fill_places(words, base.baseline), within="end_to_end")
            draft.to_do.append(f"Bring `end_to_end.{key}` up to date: it now holds the old baseline's values.")


def _require_readable(base: Target, rewrite: Rewrite, code: str, text: str) -> None:
    """Nothing is written that would leave the user with a target file that cannot be read."""
    tables = tomllib.loads(text)
    with tempfile.TemporaryDirectory() as folder:
        (aside := Path(folder, Path(tables["source"]).name)).write_text(code, encoding="utf-8")
        include = [str(each) for each in (base.tree.main.parent, *base.tree.include)]
        try:
            read_target(
                base.path, tables=tables | {"source": str(aside), "include": include, "compile_commands": False}
            )
        except InputError as error:
            problem = f"with rewrite #{rewrite.id} in it, the target file could not be read: {error.problem}"
            raise InputError(problem, "take its code from .mctl/rewrites, and its values from `mctl handoff`") from None


def _launches(target: Target, params: Configuration) -> str:
    arguments = ([each.name for each in step.arguments] for step in target.program.steps)
    return ", then ".join(
        f"{launch_text(target, call, params)}, on ({', '.join(names)})"
        for call, names in zip(calls(target), arguments, strict=True)
    )


def _launch_to_do(target: Target, params: Configuration, how: str) -> str:
    return f"Launch {_launches(target, params)}{how}. With the old launch your program may be wrong."
