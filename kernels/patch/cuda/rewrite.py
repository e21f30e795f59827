"""Which edits put a CUDA rewrite into the user's program."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ....records.base import Configuration
from ....records.rewrite import Rewrite
from ....system.text import decode, read_bytes
from ...cpp import syntax
from ...cpp.codebase import Codebase
from ...cpp.declarations import Function
from ...cpp.host_code import host_code
from ...cpp.names import IDENTIFIER
from ...cpp.project_files import read_project
from ...cpp.source_file import SourceFile
from ...load.rewrite import OWN_KEYS, code_of, credit_of, placed, suffix_of
from ...target.model import Target
from ..changes import Patch
from ..expected_launch import kernel_names
from ..target_file import TargetText
from .champion import Champion
from .edits import ProgramEdits
from .launch_sites import KernelUses
from .parameters import give_own_names, keep_the_check, patch_of, set_options
from .program import UserProgram
from .splice import splice


def rewrite_target(base: Target, rewrite: Rewrite) -> Target:
    return placed(base, rewrite, base.tree.main.with_name(f".rewrite{suffix_of(rewrite)}"))


def rewrite_patch(folder: Path, base: Target, old: Configuration, rewrite: Rewrite, champion: Champion) -> Patch:
    """Reads, and writes nothing. The champion's target is from `rewrite_target`."""
    target, files = champion.target, read_project(folder, base.tree)
    source = os.path.relpath(base.tree.main, folder)
    headers = {path: text for path, text in target.tree.texts.items() if path != target.tree.main}
    texts = files.texts | headers
    if not (added := splice(texts, base, champion, credit_of(rewrite))):
        problem = f"no definition of `{kernel_names(base)[0]}` was found that the rewrite could replace"
        return Patch(folder, (), (f"{source}: {problem}.",))
    home = texts[added.path]
    texts[added.path] = home[: added.at] + added.text + home[added.at :]
    champion = replace(champion, is_rewrite=True, names=added.names)
    program = UserProgram(folder, replace(files, texts=texts), base, old, champion)
    patch = program.patch
    patch.lines_added[added.path] = added.at, added.text.count("\n")
    patch.to_do += (f"{source}: {each}" for each in added.problems)
    edits = ProgramEdits(program)
    final = _replace_old_kernels(program, edits)
    if not patch.is_own(added.path):
        place = f"{os.path.relpath(added.path, folder)}:{added.line}"
        patch.to_do.append(f"{place}: the rewrite has to go here, and the file is not the project's own.")
    edited = {added.path: patch.text(added.path, {}), **patch.texts()}
    edited = {path: _renamed(text, final) for path, text in edited.items() if patch.is_own(path)}

    names = {name: edits.names.get(own, own) for name, own in added.names.items()}
    names = edits.names | {name: final.get(own, own) for name, own in names.items()}
    file = TargetText(decode(read_bytes(base.path)))
    _describe(file, base, target, rewrite)
    if flags := " ".join(each for each in target.flags if each not in base.flags):
        own = [names.get(each, each) for each in kernel_names(target)]
        own += [] if edits.selection.keeps_old_kernel else kernel_names(base)
        patch.to_do += filter(None, [program.build.replace_flags("", flags, [*own, *added.names.values()])])
    if champion.arch:
        file.add_flags(f"-arch={champion.arch}")
        # Only an `a` or `f` architecture has instructions that the build's own may lack.
        if champion.arch.endswith(("a", "f")) and base.recipe.built.architectures != {champion.arch.partition("_")[2]}:
            how = f"with `-arch={champion.arch}` and for no other architecture"
            patch.to_do.append(f"{source} has to be compiled {how}. Say so in its build file, and apply again.")
    unflagged = replace(target, baseline=target.baseline | dict.fromkeys(target.file.options, ""))
    file.set_baseline(set_options(program, file, unflagged, champion.params), target.file.params.keys())
    for name in target.bound("launch"):  # The user's file may have the name for something else.
        if any(patch.code.mentions(name, base.tree.texts)):
            file.set_binding(name, "launch")
    tuned_names = {*kernel_names(target), *target.bound("macro", "override", "constant")}
    in_kernels = set(IDENTIFIER.findall(" ".join(target.program.kernels))) - target.bindings.keys()
    give_own_names(file, base, target, {name: own for name, own in names.items() if name in tuned_names | in_kernels})
    found = patch_of(edits, files.texts, edited, file, names)
    return replace(found, headers=headers)


def _replace_old_kernels(program: UserProgram, edits: ProgramEdits) -> dict[str, str]:
    """Removes those that nothing needs any more. Returns the names that the rewrite's kernels can then have."""
    patch, code, champion = program.patch, program.code, program.champion
    new = list(dict.fromkeys(champion.names[call.name] for call in program.new_calls))
    defined = [each for each in program.roots if isinstance(each, Function) and each.body]
    prototypes = [each for kernel in program.kernels.values() for each in kernel.declarations if not each.body]
    for each in (one for one in prototypes if one.node and one.node.type == "declaration"):
        if each.scope:
            patch.add_before(each.span.with_its_namespaces, "\n".join(map(_prototype, defined)))
        else:
            patch.add_after(each.span, "\n".join(map(_prototype, defined)))
    has_attributes = any(kernel.attributes for kernel in program.kernels.values())
    if edits.selection.keeps_old_kernel or program.is_the_reference() or has_attributes:
        return {}
    for each in (one for kernel in program.kernels.values() for one in kernel.declarations):
        source, lines = each.source, each.span.with_its_line
        if each.body:
            start = min(lines.start, each.span.start_with_comments)
            is_spaced = source.text.endswith("\n\n", 0, start) and source.text[lines.end : lines.end + 1] in ("\n", "")
            patch.edits[source.between(start - 1 if is_spaced else start, lines.end)] = ""
        else:  # The new prototypes, which were added after it, take its place.
            end = source.text.find("\n", each.span.end)
            patch.edits[each.span] = patch.edits.pop(source.between(end, end), "").lstrip()
    written = {own: name for name, own in champion.names.items()}
    freed = [name for name, kernel in program.kernels.items() if not _has_namesakes(code, name, kernel)]
    if len(new) == 1 and len(program.kernels) == 1 and freed:
        return {new[0]: freed[0]}
    return {own: written[own] for own in new if written[own] in freed or not any(code.mentions(written[own]))}


def _prototype(function: Function) -> str:
    line = f"{function.head.strip()};"
    for name in reversed(function.scope):
        line = f"namespace {name} {{ {line} }}"
    return line


def _has_namesakes(code: Codebase, name: str, kernel: KernelUses) -> bool:
    """Whether a new kernel of this name, in no namespace, could be mistaken for something that stays."""
    near = {path for each in kernel.declarations for path in code.audience(each.path)}
    others = (each for each in code.declared(name) if each not in kernel.declarations)
    return any(each.path in near or each.scope != kernel.declarations[0].scope for each in others)


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(rf"\b({'|'.join(names)})\b", lambda word: names[word[0]], text) if names else text


def holds_rewrite(target: Target, rewrite: Rewrite) -> bool:
    """Whether the target's kernel has the body of one of the rewrite's, whatever its names and numbers are now."""

    def bodies(texts: Mapping[Path, str], names: set[str] | None) -> set[str]:
        kernels = (kernel for path, written in texts.items() for kernel in SourceFile(path, written).kernels)
        named = (kernel for kernel in kernels if names is None or kernel.names[0] in names)
        return {re.sub(r"[\w.]+", "_", syntax.text(kernel.body)) for kernel in named}

    own = bodies(target.tree.texts, {kernel_names(target)[0]})
    return not own.isdisjoint(bodies({target.tree.main: code_of(rewrite)}, None))


def _describe(file: TargetText, base: Target, target: Target, rewrite: Rewrite) -> None:
    """Makes the target file the rewrite's. The problem and its check stay."""
    keep_the_check(file, base, {*base.space.values, *base.file.derived})
    if (step := base.program.reference) and len(target.file.args or ()) > len(base.file.args or ()):
        file.set_key("args", [each.name for each in step.arguments], within="check")
    for key in (each for each in OWN_KEYS if each not in ("flags", "baseline", "extra_args")):
        file.set_key(key, target.tables.get(key) or None)
    kept = {name: value for name, value in base.file.baseline.items() if name in target.space.values}
    file.set_key("baseline", kept or None)
    file.set_key("also_shipped", None)
    if rewrite.tables.get("extra_args"):
        file.set_key("args", target.tables["args"])
    if base.file.compiler == "auto" and base.compiler == "nvrtc" and host_code(target.tree):
        file.set_key("compiler", base.compiler)
    file.add_missing_flags(each for each in target.flags if each not in base.flags)
