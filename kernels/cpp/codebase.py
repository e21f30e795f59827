"""A project's C++ files: which see which, what a name means at a place, and where a declaration is used."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import TypeVar

from .declarations import Declaration
from .directives import INCLUDE, included
from .source import SourceTree, absolute
from .source_file import SourceFile, constant_words
from .spans import Span
from .syntax import parts, text

_QUALIFIER = re.compile(r"((?:\w*\s*(?:<[^;{}()]*>)?\s*::\s*)+)$")
_JOINED = re.compile(r"\b\w+(?:[\s\\]*##[\s\\]*\w+)+")
_T = TypeVar("_T")


class Codebase:
    """A project's files as they are written, and the lookups between them.

    Where a name may mean several things, it means all of them.
    """

    def __init__(self, texts: Mapping[Path, str], tree: SourceTree, steering: Collection[str] = ()) -> None:
        self.files = {
            path: SourceFile(path, text, steering, lambda: self.constant_words) for path, text in texts.items()
        }
        self._tree = tree
        self.visible = cache(lambda path: closure([path], self._includes.__getitem__))
        self.audience = cache(self._audience)
        self._named = cache(self._find_named)
        self.uses = cache(self._uses)
        self.pasted = cache(self._pasted)
        self.changed_elsewhere: dict[tuple[str, Span | None], bool] = {}
        """What the readers of formulas have found out, so that each name is looked into once."""

    @cached_property
    def _includes(self) -> dict[Path, list[Path]]:
        """A header that no known folder holds may be any of the project's with that name."""
        by_name: dict[str, list[Path]] = defaultdict(list)
        for path in self.files:
            by_name[path.name].append(path)

        real = {os.path.realpath(path): path for path in self.files}

        @cache
        def held(place: Path) -> Path | None:
            """A link stands for the file that it leads to."""
            if (path := absolute(place)) in self.files:
                return path
            return real.get(os.path.realpath(place)) if os.path.lexists(place) else None

        @cache
        def found(name: str, folder: Path) -> list[Path]:
            alike = by_name.get(name.rpartition("/")[2], ())
            places = (held(each / name) for each in (folder, self._tree.main.parent, *self._tree.include))
            known = next(filter(None, places), None)
            return [known] if known else [each for each in alike if str(each).endswith("/" + name.lstrip("./"))]

        includes = {
            path: [each for name in included(source.text) for each in found(name, path.parent)]
            for path, source in self.files.items()
        }
        # A forced header, or one that a macro names, is in the tree though no #include shows it.
        shown = closure([self._tree.main], includes.__getitem__)
        hidden = [each for each in self._tree.texts if each not in shown]
        includes[self._tree.main] += hidden
        # Other files may get the kernel's headers in the same ways.
        headers = [each for each in self._tree.texts if each != self._tree.main]
        for path in self.files.keys() - {*shown, *hidden}:
            is_computed = any(not name for _, name in INCLUDE.findall(self.files[path].text))
            includes[path] += headers if is_computed else hidden
        return includes

    @cached_property
    def includers(self) -> dict[Path, list[Path]]:
        found: dict[Path, list[Path]] = {path: [] for path in self.files}
        for path, headers in self._includes.items():
            for each in headers:
                found[each].append(path)
        return found

    @cached_property
    def constant_words(self) -> frozenset[str]:
        """Of the target's source and its headers."""
        return constant_words(self.files[path] for path in self.visible(self._tree.main))

    def compiled_with(self, path: Path) -> Collection[Path]:
        """The file, and all that include it."""
        return closure([path], self.includers.__getitem__)

    def units_with(self, paths: Iterable[Path]) -> list[Path]:
        """The files that no other includes, and that are or include one of these."""
        return sorted(each for each in closure(paths, self.includers.__getitem__) if not self.includers[each])

    def _audience(self, path: Path) -> Collection[Path]:
        """The files that share a translation unit with this one."""
        return closure(self.compiled_with(path), self._includes.__getitem__)

    def _having(self, name: str, paths: Iterable[Path] | None) -> Iterator[SourceFile]:
        sources = self.files.values() if paths is None else (self.files[path] for path in paths)
        return (source for source in sources if source.starts(name))

    def mentions(self, name: str, paths: Iterable[Path] | None = None) -> Iterator[Span]:
        return (use for source in self._having(name, paths) for use in source.whole.mentions(name))

    def declared(self, name: str, paths: Iterable[Path] | None = None) -> list[Declaration]:
        """In any namespace of these files, or of any file."""
        return [each for source in self._having(name, paths) for each in source.declared.get(name, ())]

    def macros(self, name: str, paths: Iterable[Path] | None = None) -> list[Declaration]:
        return [each for source in self._having(name, paths) for each in source.macros.get(name, ())]

    def kernels(self, name: str, paths: Iterable[Path] | None = None) -> list[Declaration]:
        return [each for each in self.declared(name, paths) if each.kind == "kernel"]

    def with_their_macros(self, names: Iterable[str]) -> set[str]:
        """These names, and the macros that use one, directly or not."""
        return set(closure(names, lambda name: (use.macro.names[0] for use in self.mentions(name) if use.macro)))

    @cached_property
    def _pastes(self) -> list[tuple[Declaration, list[str]]]:
        """Each macro that joins words with ##, and those words."""
        macros = (each for one in self.files.values() if "##" in one.text for each in chain(*one.macros.values()))
        joined = ((macro, each) for macro in macros for each in _JOINED.findall(macro.span.text))
        return [(macro, re.findall(r"\w+", each)) for macro, each in joined]

    def _pasted(self, name: str) -> list[Span]:
        """The uses of macros that may put this name together, though no text has it."""
        found: list[Span] = []
        for macro, pieces in self._pastes:
            if _spells(name, pieces, macro, None):
                uses = (use for each in self.with_their_macros(macro.names) for use in self.mentions(each))
                found += (use for use in uses if not use.macro and _spells(name, pieces, macro, self._given(use)))
        return found

    def _given(self, use: Span) -> Collection[str]:
        """The words that this use of a macro may come to: those of its arguments, and of the macros among them."""

        def in_macros(word: str) -> Iterator[str]:
            return (one for macro in self._named(use.path, word, True) for one in re.findall(r"\w+", macro.span.text))

        call = use.directive.rest if use.directive else use.source.span(use.node.parent or use.source.root)
        return closure(re.findall(r"\w+", call.text), in_macros)

    def meanings_of(self, expression: Span) -> list[Declaration]:
        """Empty unless it is just a name."""
        return self.meanings(expression) if expression.text.isidentifier() else []

    def meanings(self, use: Span) -> list[Declaration]:
        name, local = use.text, use.local
        if local and local[0].kind == "macro":
            return []
        if macros := [each for each in self._named(use.path, name, True) if _is_in_force(each, use, bool(local))]:
            return _since_undefined(use, macros)
        lead = use.before
        qualified = _QUALIFIER.search(lead) if lead.endswith("::") else None
        if lead.endswith(("->", ".")) and not lead.endswith("..."):
            return []
        if local and not qualified:
            return local
        named = self._named(use.path, name, False)
        written = tuple(re.findall(r"(\w+)\s*(?:<[^;{}()]*>)?\s*::", qualified[1])) if qualified else ()
        outer = use.outermost
        within = outer.scope if outer and (written or not qualified) else ()
        if named and outer and not qualified and (members := self._members(outer, name)):
            return members
        if not qualified and any(each.scope for each in named):
            written = next(reversed(use.source.used_scopes(use, is_local=True)), ())
        for depth in range(len(within), -1, -1):
            if found := [each for each in named if each.scope == within[:depth] + written]:
                return found
        types = [each for each in self._named(use.path, written[-1], False) if each.kind == "type"] if written else []
        if types:
            return [member for each in types for member in each.locals[name]]
        return [each for each in named if each.scope or not written]

    def _members(self, outer: Declaration, name: str) -> list[Declaration]:
        """Those by this name of the class that it is or belongs to, and of that one's bases."""

        def classes(inner: Declaration) -> Iterator[Declaration]:
            bases = (text(each) for each in parts(inner.node) if each.type == "base_class_clause")
            for word in inner.scope[-1:] if inner.kind == "function" else re.findall(r"\w+", " ".join(bases)):
                yield from (each for each in self._named(inner.span.path, word, False) if each.kind == "type")

        owners = (each for each in closure([outer], classes) if each is not outer)
        found = (each for one in owners for each in one.locals[name])
        return [each for each in found if each.is_member]

    def _find_named(self, path: Path, name: str, macros: bool) -> list[Declaration]:
        """A header may rely on what its includers have declared before it."""
        for paths in (self.visible, self.audience):
            if found := (self.macros if macros else self.declared)(name, paths(path)):
                return list(dict.fromkeys(each.whole for each in found))
            if macros and (not self.includers[path] or self.declared(name, paths(path))):
                break
        return []

    def _uses(self, declaration: Declaration) -> list[Span]:
        """Every mention that may mean it, but for those in its own text."""
        span = declaration.span
        if declaration.extent:
            found = declaration.extent.mentions(declaration.names[0])
            own = [each for each in found if declaration in self.meanings(each) and not span.holds(each)]
            # A macro sees the variables of the place where it is used.
            for name in {word.text for word in declaration.extent.words}:
                for macro in self._named(span.path, name, True):
                    own += (each for each in macro.span.mentions(declaration.names[0]) if not each.local)
            return own
        audience = self.audience(span.path)
        named = (use for name in declaration.names for use in self.mentions(name, audience) if not span.holds(use))
        pasted = (use for name in declaration.names for use in self.pasted(name) if not span.holds(use))
        own = [use for use in named if declaration in self.meanings(use)]
        return own + [use for use in pasted if use.path in audience]


def _spells(name: str, pieces: Sequence[str], macro: Declaration, given: Collection[str] | None) -> bool:
    """Whether the pieces make this name, where each parameter is one of the `given` words. None allows any."""
    words = r"\w+" if given is None else "|".join(each for each in given if each in name) or "(?!)"
    pattern = "".join(f"(?:{words})" if piece in macro.parameter_names else piece for piece in pieces)
    return bool(re.fullmatch(pattern, name))


def _is_in_force(macro: Declaration, use: Span, is_declared_locally: bool) -> bool:
    """A variable that has a macro's name shows that the macro is not defined there."""
    return not is_declared_locally or (macro.span.path == use.path and macro.span < use and not macro.parameter_names)


def _since_undefined(use: Span, macros: list[Declaration]) -> list[Declaration]:
    """Where a file defines one name again and again, code has the definition between the #undef lines round it."""
    if len(macros) == 1 or use.directive:
        return macros
    lines = (each for each in use.source.directives if each.word == "undef" and each.rest.mentions(use.text))
    ends = [each.span.start for each in lines if not each.span.conditionals]
    start = max((each for each in ends if each < use.start), default=-1)
    own = [each for each in macros if each.span.path == use.path and start < each.span.start < use.start]
    return (own or macros) if ends else macros


def closure(starts: Iterable[_T], following: Callable[[_T], Iterable[_T]]) -> Collection[_T]:
    """These, and all that follow from them, directly or not."""
    found = dict.fromkeys(starts)
    waiting = list(found)
    while waiting:
        for each in following(waiting.pop()):
            if each not in found:
                found[each] = None
                waiting.append(each)
    return found
