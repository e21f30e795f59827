"""Edits to device code: in place where nothing else needs the old meaning, or else on a copy with its own name."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ....records.base import spell
from ...cpp.codebase import Codebase
from ...cpp.declarations import Declaration
from ...cpp.literals import holds_value, respelled
from ...cpp.spans import Span
from .constants import Constant
from .other_builds import CheckedBuild
from .pending import PendingPatch


def own_name(code: Codebase, name: str, kernel: str, taken: Collection[str] = ()) -> str:
    """One that the project does not have yet."""
    stem = _stem(name, kernel)
    names = (f"{stem}{number if number > 1 else ''}" for number in range(1, 10**6))
    return next(each for each in names if each not in taken and not any(code.mentions(each)))


def is_copy_of(name: str, kernel: str) -> bool:
    """Whether `own_name` may have given a copy of the kernel this name."""
    return name != kernel and name.rstrip("0123456789") == _stem(kernel, kernel).rstrip("0123456789")


def _stem(name: str, kernel: str) -> str:
    if name.isupper():
        return name if name.startswith(f"{kernel.upper()}_") else f"{kernel.upper()}_{name}"
    return re.sub(r"_tuned\d*$", "", name) + "_tuned"


def edit_device_code(
    patch: PendingPatch,
    constants: Sequence[Constant],
    hints: Mapping[Span, str],
    affected: Sequence[Declaration],
    kept: Collection[Declaration],
    names: Mapping[str, str],
    build: CheckedBuild,
) -> None:
    """`kept` holds those of the `affected` that stay as they are, and `names` what their copies are called."""
    code = patch.code
    values = {
        span: respelled(span.text, each.value)
        for each in constants
        for span in each.spans
        if not holds_value(span.text, each.value)
    } | dict(hints)
    defined: list[Declaration] = []
    for each in constants:
        own = [one for one in each.declarations if one in kept and one.names == (each.name,) and _stands_alone(one)]
        if own and (own[0].kind == "macro" or not all(patch.may_write(one.span) for one in own)):
            _define(patch, each, names[each.name], own, affected)
            defined += own
    for each in affected:
        if each in defined or not _stands_alone(each):
            continue
        whole = _with_its_conditionals(each.statement) if each in kept else each.span
        edits = {span: new for span, new in values.items() if each.span.holds(span)}
        for word in whole.words:
            meant = code.meanings(word)
            if word.text in names and (any(one in kept for one in meant) or not (meant or word.local)):
                edits[word] = names[word.text]
        if each not in kept:
            patch.edits |= edits
        elif each.kind == "variable" and each.type_span:
            words = {word.text for word in each.type_span.words}
            if words.isdisjoint(code.constant_words) or "__constant__" in words:
                problem = f"`{each.names[0]}` would change its size or value, and other code uses the same variable"
                patch.missing(each.span, f"{problem}. Give the tuned kernel a variable of its own, and tune again.")
            copy = each.span.edited(edits)
            is_alone = each.span == each.statement
            patch.add_after(each.statement, copy if is_alone else f"{each.type_span.edited(edits)}{copy};")
        else:
            copy = whole.edited(edits)
            if each.kind == "kernel" and each.body:
                copy = f"// `{each.names[0]}` with the values that mctl found.\n{each.span.indent}{copy}"
            if each.kind in ("kernel", "function") and build.test and not build.surrounds(each.span):
                copy = f"#if {build.test}\n{each.span.indent}{copy}\n#endif"
            patch.add_after(whole, copy, apart="\n" in copy and each.kind != "macro")


def _with_its_conditionals(span: Span) -> Span:
    """With each conditional that begins or ends in it, as one does that chooses between two signatures."""
    for each in (one.span for one in span.source.conditionals):
        if each.start < span.end and span.start < each.end and not each.holds(span):
            span = span.source.between(min(span.start, each.start), max(span.end, each.end))
    return span


def _stands_alone(declaration: Declaration) -> bool:
    """A macro that is defined inside a function goes with that function."""
    span = declaration.span
    return declaration.kind != "macro" or not span.end or span.outermost is None


def _define(
    patch: PendingPatch, constant: Constant, name: str, old: Sequence[Declaration], users: Sequence[Declaration]
) -> None:
    """Without a guard, so that no flag of any build reaches it."""
    code = patch.code
    value = respelled(constant.spans[0].text, constant.value) if constant.spans else spell(constant.value)
    directives = (use.directive for each in users for use in each.span.mentions(constant.name))
    # nvcc expands no macro in `#pragma unroll`.
    is_macro = old[0].kind == "macro" and not any(each and each.word == "pragma" for each in directives)
    line = f"#define {name} {value}" if is_macro else f"constexpr auto {name} = {value};"
    around = old[-1].span.conditionals
    last = around[-1].span if around else old[-1].span
    is_plain = all(each.span.end and each.path == last.path for each in old) and patch.may_write(last)
    earlier = (each for each in users if each.path == last.path and each.span.start < last.end and each not in old)
    if is_plain and not any(earlier):
        patch.add_after(last, line)
        return
    done: list[Path] = []
    readers = [each for each in users if each not in old and each.span.mentions(constant.name)]
    for each in sorted(readers, key=lambda each: len(code.visible(each.path))):
        if not any(path in code.visible(each.path) for path in done):
            patch.add_before(each.statement, line)
            done.append(each.path)
