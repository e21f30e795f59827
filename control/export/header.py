"""The champion's values, as a C++ header or as compiler flags."""

import re
import shlex
import textwrap
from pathlib import Path

from ...kernels.compile.flags import split_flags
from ...kernels.patch.expected_launch import calls, launch_text, values_of
from ...records.base import describe, spell
from ...records.errors import InputError
from ...records.plan import Binding
from ...records.rewrite import without_mark
from ...records.trial import variant_of
from ..task.markdown import printable
from .base import Export, TaskResult

_STALE = "The target file has changed since the task, so its derived values, its flags and its launch are left out."
_WIDTH = 117
_WITHOUT_HEADER = "set it by hand, or use `mctl export t4`, which holds any text"
_LITERAL = re.compile(r"""(?<![\w.])\d[\w.']*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)+'""")


class _Champion:
    """The champion's values, sorted by how each reaches the kernel."""

    def __init__(self, result: TaskResult) -> None:
        result.refuse_pytorch("values for a compiler")
        plan, target, params = result.task.plan, result.target(), without_mark(result.champion.params)
        bindings: dict[str, Binding | None] = {each.name: each.binding for each in plan.parameters}
        if target and not target.file.params.keys() <= params.keys():  # `apply` gave the kernel names of its own.
            params = target.baseline | {name: params[name] for name in target.file.options}
            bindings = {name: target.bindings[name] for name in params}
        if rewrite := result.rewrite:
            if target is None:
                fix = "undo the change, or name a later task"
                raise InputError(f"{plan.target} has changed, and the champion's values belong to a rewrite of it", fix)
            bindings = {name: target.bindings[name] for name in params}
        self.target, self.params, self.bindings = target, params, bindings
        option_sets = [name for name in bindings if bindings[name] == "option"]
        self.options = [word for name in option_sets for word in split_flags(str(params[name]))]
        self.values = {name: params[name] for name in bindings if name not in option_sets}
        """What the source or the launch needs: parameters and derived values, without option sets."""
        self.caveats = [] if target or not plan.has_kernel else [_STALE]
        if target:
            self.bindings |= target.bindings
            sizes = {name: size for name, size in target.space.shapes[0].sizes.items() if name in target.bindings}
            self.values = target.literals(values_of(target, params) | sizes)
        if rewrite:
            self.caveats.append(f"These values are for the code of rewrite #{rewrite.id}, {rewrite.name}.")
        elif variant_of(params).acf:
            self.caveats.append(f"The champion also has compiler controls: `mctl export acf FOLDER {result.task.id}`.")
        self.launches = [f"Launch {launch_text(target, call, params)}." for call in calls(target)] if target else []


def header(result: TaskResult) -> Export:
    """A name that the source expects from outside is defined as it is. Any other would clash, so it gets a prefix."""
    found = _Champion(result)
    prefix = re.sub(r"\W+", "_", Path(result.name.removesuffix(".gz")).stem, flags=re.ASCII).strip("_").upper()
    prefix = prefix if prefix[:1].isalpha() else f"TUNED_{prefix}".rstrip("_")
    remarks = [f"{result.name}: {result.standing}.", *found.launches, *found.caveats]
    remarks += [f"Compile with: {shlex.join(found.options)}"] if found.options else []
    lines = [f"// {line}" for each in remarks for line in textwrap.wrap(printable(each).replace("\\", "/"), _WIDTH)]
    lines += ["#pragma once", ""]
    prefixed = False
    defined: dict[str, str] = {}
    for name, value in found.values.items():
        binding, plain = found.bindings.get(name), re.sub(r"\W", "_", name, flags=re.ASCII)
        if not plain.isidentifier() or defined.setdefault(plain, name) != name:
            clash = f"would be `{plain}` in C++, as `{defined[plain]}` is" if plain in defined else "is no name in C++"
            raise InputError(f"`{name}` {clash}", _WITHOUT_HEADER)
        if not _stands_alone(text := spell(value)):
            raise InputError(f"a header cannot hold the value of `{name}`, {text!r}, as it is", _WITHOUT_HEADER)
        if binding == "constant":
            lines.append(f"constexpr auto {plain} = {text};")
        else:
            own = binding in ("macro", "argument", None)
            prefixed |= not own
            lines.append(f"#define {plain if own else f'{prefix}_{plain}'} {text}")
    note = [f"Use the {prefix}_ names in your source and launch: it does not read them by itself."] if prefixed else []
    return Export(("\n".join(lines) + "\n").encode(), (*note, *found.caveats))


def _stands_alone(text: str) -> bool:
    """Whether the preprocessor would neither lose a part of it, nor take the next line for one."""
    is_one_line = text == printable(text) and "\n" not in text
    return is_one_line and not re.search(r"""["'\\]|/[/*]|\?\?/|^\s*##|##\s*$""", _LITERAL.sub("0", text))


def flags(result: TaskResult) -> Export:
    """One line, for `nvcc $(cat FILE)`. So the label of unmeasured values is a flag too."""
    found, evidence = _Champion(result), result.task.plan.evidence
    carried = {name: value for name, value in found.values.items() if found.bindings.get(name) in ("macro", None)}
    words = [*(found.target.flags if found.target else ())]
    built_for = result.task.environment and result.task.environment.arch
    is_specific = found.target and built_for and built_for.removesuffix("a") in found.target.recipe.specific_to
    arch = built_for if is_specific else found.target and found.target.arch
    words += [f"-arch={arch}"] if arch else []
    words += (f"-D{name}={spell(value)}" for name, value in carried.items())
    words += [word for word in found.options if word not in words]
    words += [] if evidence == "measured" else [f"-DMCTL_EVIDENCE={evidence}"]
    notes = [*found.caveats, *found.launches]
    if rest := {name: value for name, value in found.values.items() if name not in carried and name in found.params}:
        notes.insert(0, f"No flag can carry {describe(rest)}: use `mctl apply`, or `mctl export header`.")
    return Export(f"{shlex.join(words)}\n".encode(), tuple(notes))
