"""A rewrite's device code, made to stand in the user's file beside all that is there."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ....records.base import spell
from ...compile.flags import macros_of
from ...cpp.codebase import Codebase
from ...cpp.declarations import Declaration
from ...cpp.directives import INCLUDE, included
from ...cpp.source_file import SourceFile
from ...cpp.spans import Span
from ...cpp.syntax import ancestors, child
from ...target.model import Target
from ..expected_launch import calls, kernel_names, values_of
from .champion import Champion
from .constants import DeviceCode
from .copies import own_name
from .launch_sites import find_kernel

_REPEATABLE = ("static", "inline", "__inline__", "__forceinline__", "constexpr", "template")


@dataclass(frozen=True)
class SplicedCode:
    """The rewrite's text as it enters the user's file, and where."""

    text: str
    path: Path
    at: int
    line: int
    """Of the old kernel."""
    names: Mapping[str, str]
    """The rewrite's names that had to change."""
    problems: Sequence[str]


def splice(texts: Mapping[Path, str], base: Target, champion: Champion, credit: str) -> SplicedCode | None:
    """It goes before the old kernel, so that every launch of that one sees it. None if no definition of that is found.

    Nothing enters but what the rewrite's kernels use.
    """
    target, path, user = champion.target, champion.target.tree.main, Codebase(texts, base.tree)
    firsts = (first for call in calls(base) for first in find_kernel(user, call, base.tree.main).declarations[:1])
    if (old := max((each for each in firsts if each.body), key=lambda each: each.span, default=None)) is None:
        return None
    kernels = kernel_names(target)[: 1 + max((each.kernel for each in target.program.steps), default=0)]
    own = Codebase({**texts, **target.tree.texts}, replace(target.tree, texts={path: ""}), target.bindings.keys())
    source, home, at = own.files[path], old.source, old.span.with_its_namespaces.start_with_comments
    roots = [kernel for name in kernels for kernel in own.kernels(name, [path])]
    device = DeviceCode(own, roots, target.bindings.keys())
    taken = {each for each in device.users if each.path == path and each.span.end}
    # A macro inside a function goes with that function.
    taken |= {each for named in source.macros.values() for each in named if each.span.outermost in taken}
    audience, seen = user.audience(home.path), user.visible(home.path)

    def twin(declaration: Declaration) -> Declaration | None:
        """The user's own declaration with the same text, where it comes early enough."""
        found = (each for name in declaration.names[:1] for each in user.macros(name, seen) + user.declared(name, seen))
        same = (each for each in found if _words(each) == _words(declaration) and each.scope == declaration.scope)
        return next((each for each in same if each.path != home.path or each.span.end <= at), None)

    compiled = target.bound("macro", "override", "constant")
    tuned = {each for each in device.users for name in compiled if name in each.names or each.locals[name]}
    differing = {each for each in taken if each in roots or each in tuned or not twin(each)}
    taken &= set(device.depending_on([*differing, *tuned]))
    problems = [] if roots else [f"the rewrite does not define `{kernels[0]}` in its own text."]
    symbols = {each.name for each in base.file.symbols}
    problems += (
        f"the rewrite declares `{each.names[0]}`, which your host code fills, in another way than your source."
        for each in taken
        if each.kind == "variable" and each.names[0] in symbols
    )

    words = {word.text for each in taken for word in each.statement.words}
    declared = {name for each in taken for name in each.names if name != "operator"}
    clashing = {name for name in {*declared, *device.undeclared} if any(user.mentions(name, audience))} | set(kernels)
    # A macro reaches every library's header that comes after it, and those use names such as T and N.
    if user.includers[home.path] or included(home.uncommented[at:]):
        clashing |= {*device.undeclared, *(declared & source.macros.keys())}
    linked = {name for each in taken if each.kind in ("function", "variable") for name in each.names}
    # Another file that defines the kernel, as a rewrite's own does, is no part of this program.
    apart = {each.path for each in user.declared(old.names[0]) if each.body and each.scope == old.scope}
    clashing |= {name for name in linked - {"operator"} if any(e.path not in apart for e in user.declared(name))}
    # The user's macros would replace the rewrite's own words, unless it includes or repeats them.
    macros = {*macros_of(base.flags), *(name for each in seen for name in user.files[each].macros)}
    shared = {name for each in device.users if each not in taken for name in each.names}
    clashing |= {name for name in (words & macros) - shared if any(use.local for use in source.whole.mentions(name))}
    names: dict[str, str] = {}
    for name in sorted(clashing):
        names[name] = own_name(own, name, kernel_names(base)[0], names.values())

    values = values_of(target, champion.params) | target.space.shapes[0].sizes
    lines = [credit] if credit else []
    for name in (each for each in device.undeclared if each in values):
        is_in_pragma = any((line := use.directive) and line.word == "pragma" for use in source.whole.mentions(name))
        form = "constexpr auto {} = {};" if is_in_pragma or target.bindings[name] == "constant" else "#define {} {}"
        lines.append(form.format(names.get(name, name), spell(values[name])))
    given = _includes(user, own, path, home.path, at) | dict(_linkage(taken) if _may_repeat(user, old) else ())
    body = _device_text(source, taken, names, given, target.bindings.keys())
    return SplicedCode("\n".join([*lines, body]) + "\n\n", home.path, at, old.span.line, names, problems)


def _may_repeat(code: Codebase, kernel: Declaration) -> bool:
    """Whether several translation units may each define it, as they do when it is in a header."""
    path, around = kernel.path, ancestors(kernel.node, "namespace_definition") if kernel.node else ()
    is_unnamed = any(not child(each, "name") for each in around)
    is_header = path.suffix != ".cu" or bool(code.includers[path])
    words = _head(kernel)
    return is_unnamed or "static" in words or "inline" in words or (is_header and "template" in words)


def _head(declaration: Declaration) -> set[str]:
    """The words before its name."""
    declarator, statement = child(declaration.node, "declarator"), declaration.statement
    span = replace(statement, end=declarator.start_byte) if declarator else statement
    return {word.text for word in span.words}


def _linkage(taken: Collection[Declaration]) -> Iterator[tuple[Span, str]]:
    """The edits after which several translation units may each define these."""
    for each in (one for one in taken if one.kind in ("kernel", "function", "variable")):
        source, start, words = each.source, each.statement.start, _head(each)
        extern = re.compile(r'extern\s*"C"\s*').match(source.text, start)
        if words.isdisjoint(_REPEATABLE) and (extern or "extern" not in words):
            span = source.between(start, extern.end() if extern else start)
            yield span, "inline " if each.kind == "function" else "static "


def _words(declaration: Declaration) -> list[str]:
    kind = declaration.type_text if declaration.span != declaration.statement else ""
    return re.findall(r"\w+|\S", kind + declaration.span.text)


def _includes(user: Codebase, own: Codebase, path: Path, home: Path, at: int) -> dict[Span, str | None]:
    """For each #include of the rewrite's, its text where the code will stand, or None if it is not needed."""
    before = [(each, user.files[each].uncommented[: at if each == home else None]) for each in user.visible(home)]
    known = {name.rpartition("/")[2] for _, text in before for name in included(text)}
    known |= {each.name for each in user.compiled_with(home)}
    source, found = own.files[path], dict[Span, str | None]()
    for line in (each for each in INCLUDE.finditer(source.uncommented) if each["name"]):
        name, span = line["name"].rpartition("/")[2], source.between(line.start() + line[0].index("#"), line.end())
        header = next((each for each in own.visible(path) if each.name == name), None)
        if name in known and (header or any(line["name"] in included(text) for _, text in before)):
            found[span] = None
        elif header and header.parent != home.parent and (path.parent / line["name"]).is_file():
            found[span] = f'#include "{os.path.relpath(header, home.parent)}"'
    return found


def _device_text(
    source: SourceFile,
    taken: Collection[Declaration],
    names: Mapping[str, str],
    given: Mapping[Span, str | None],
    tuned: Collection[str],
) -> str:
    edits: dict[Span, str] = {}

    def drop(span: Span) -> None:
        whole = span.with_its_line
        edits[source.between(min(whole.start, span.start_with_comments), whole.end)] = ""

    for each in source.declarations:
        if each.kind != "using" and not any(one in taken for one in (each, *each.siblings)):
            drop(each.statement)
    for span, new in given.items():
        if new is None:
            drop(span)
        else:
            edits[span] = new
    for each in (one for one in source.directives if one.span.outermost is None):
        is_own = each.word == "undef" and any(each.rest.text.strip() in one.names for one in taken)
        if each.macro and each.macro not in taken:
            drop(each.macro.span)
        elif each.word in ("undef", "pragma") and not is_own:
            drop(replace(each.span, end=each.span.start + len(each.span.text.rstrip())))
    for each in source.conditionals:  # Without its guard, no flag of the user's build reaches a tuned value.
        if each.guarded in tuned and len(each.branches) == 1:
            drop(each.branches[0].span)
            drop(next(line.span for line in source.directives if line.span.end == each.span.end))
    for name, new in names.items():
        is_member = any(each.kind == "type" and each.locals[name] for each in taken)
        for word in source.tokens(name):
            is_anothers = not is_member and source.code.endswith((".", "->", "std::"), 0, word.start)
            if not is_anothers and not (word.directive and word.directive.word == "include"):
                edits[word] = new
    return re.sub(r"\n{3,}", "\n\n", source.whole.edited(edits)).strip("\n")
