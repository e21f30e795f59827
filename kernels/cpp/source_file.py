"""One C++ file with every branch of its conditionals: its directives, its tree, and what it declares."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from tree_sitter import Node

from .declarations import Declaration, namespace_members
from .directives import DEFINITION, DIRECTIVE, Macro, blanked, code_only, without_directives
from .names import NAME
from .spans import Span
from .syntax import parse, parts, text, walk

CONSTANT_WORDS = frozenset({"const", "constexpr"})


@dataclass(frozen=True)
class Directive:
    """A line for the preprocessor."""

    word: str
    span: Span
    rest: Span

    @cached_property
    def macro(self) -> Declaration | None:
        """The one that it defines."""
        source, end = self.span.source, self.rest.start + len(self.rest.text.rstrip())
        if self.word != "define" or not (match := DEFINITION.match(source.uncommented, self.rest.start, end)):
            return None
        span = source.between(self.span.start, end)
        value = source.between(*match.span("body")) if match["body"] else None
        return Declaration("macro", (match["name"],), span, span, value=value, macro=Macro.of(match))


@dataclass(frozen=True)
class Conditional:
    """The lines from an #if to its #endif."""

    span: Span
    branches: tuple[Directive, ...]
    guarded: str | None
    """The name, where it is `#ifndef NAME` and then `#define NAME`."""


class SourceFile:
    """A file's text, as written or preprocessed. Nothing is parsed until it is asked for."""

    def __init__(
        self,
        path: Path,
        written: str,
        steering: Collection[str] = (),
        qualifiers: Callable[[], frozenset[str]] = frozenset,
    ) -> None:
        """A conditional that tests one of the `steering` macros counts as one declaration, of all that it holds.

        `qualifiers` gives the project's `constant_words`.
        """
        self.path, self.text, self._steering, self._qualifiers = path, written, steering, qualifiers
        self.whole = self.between(0, len(written))
        self.starts = cache(self._starts)

    @cached_property
    def code(self) -> str:
        """Without comments and literals."""
        return code_only(self.text)

    @cached_property
    def uncommented(self) -> str:
        return code_only(self.text, keep_literals=True)

    @cached_property
    def statements(self) -> str:
        """The code without its directives."""
        return without_directives(self.code)

    def between(self, start: int, end: int) -> Span:
        return Span(self.path, start, end, self)

    def span(self, node: Node) -> Span:
        return self.between(node.start_byte, node.end_byte)

    def tokens(self, name: str) -> list[Span]:
        """Every place where the code has this word, also as a member."""
        word = re.escape(name)
        found = re.finditer(rf"{word}\b(?<!\w{word})", self.code) if name and name in self.text else ()
        return [self.between(*match.span()) for match in found]

    def _starts(self, name: str) -> list[int]:
        """Of its mentions, which leave out the members."""
        return [each.start for each in self.tokens(name) if NAME.match(self.code, each.start)]

    @cached_property
    def directives(self) -> list[Directive]:
        return [
            Directive(line["word"], self.between(line.start("head"), line.end()), self.between(*line.span("rest")))
            for line in DIRECTIVE.finditer(self.uncommented)
        ]

    @cached_property
    def conditionals(self) -> list[Conditional]:
        """An inner one comes before the one round it."""
        found: list[Conditional] = []
        opened: list[tuple[list[Directive], str | None]] = []
        for line, following in zip(self.directives, [*self.directives[1:], *self.directives[-1:]], strict=True):
            if line.word.startswith("if"):
                pair = self.code[line.span.start : following.span.end]
                guard = re.match(r"#\s*if(?:ndef|\s*!\s*defined)[\s(]+(\w+)[\s)]+#\s*define\s+\1\b", pair)
                opened.append(([line], guard[1] if guard else None))
            elif line.word.startswith("el") and opened:
                opened[-1][0].append(line)
            elif line.word == "endif" and opened:
                branches, guarded = opened.pop()
                found.append(Conditional(self.between(branches[0].span.start, line.span.end), (*branches,), guarded))
        return found

    @cached_property
    def macros(self) -> dict[str, list[Declaration]]:
        return _by_name(line.macro for line in self.directives if line.macro)

    @cached_property
    def plain(self) -> str:
        """What the parser gets: no directives, and only the first of branches that each begin the same construct."""
        code = without_directives(self.uncommented)
        for conditional in (each for each in self.conditionals if len(each.branches) > 1):
            second, end = conditional.branches[1].span.start, conditional.span.end
            first = self.code[conditional.span.start : second]
            is_head = "__global__" in first and not re.search("[;{]", first)
            if is_head or first.count("{") != first.count("}") or first.count("(") != first.count(")"):
                code = code[:second] + blanked(code[second:end]) + code[end:]
        return code

    @cached_property
    def root(self) -> Node:
        """A macro for `constexpr` before a type would read as the type."""
        code = self.plain
        for name in (each for each in self._qualifiers() - CONSTANT_WORDS if each in code):
            word = "const".ljust(len(name)) if len(name) >= len("const") else blanked(name)
            code = re.sub(rf"\b{name}(?=\s+[\w:]+[\s*&<]+\w)", word, code)
        return parse(code)

    @cached_property
    def declarations(self) -> list[Declaration]:
        """Those of its namespaces, in order, without the macros."""
        found = list(namespace_members(self, self.root, ()))
        for conditional in self.conditionals if any(name in self.text for name in self._steering) else ():
            span, tested = conditional.span, {word.text for line in conditional.branches for word in line.rest.words}
            is_inside = any(each.statement.start < span.start < each.statement.end for each in found)
            if tested.isdisjoint(self._steering) or conditional.guarded or is_inside:
                continue
            inner = [each for each in found if span.holds(each.span)]
            macros = [each for named in self.macros.values() for each in named if span.holds(each.span)]
            if not any(each.kind == "kernel" or "<<<" in text(each.node) for each in inner):
                names = tuple(_by_name([*inner, *macros]))
                whole = Declaration("conditional", names, span, span, inner[0].scope if inner else ())
                found = [*(each for each in found if each not in inner), whole]
        return sorted(found, key=lambda each: each.span)

    @cached_property
    def declared(self) -> dict[str, list[Declaration]]:
        return _by_name(self.declarations)

    @property
    def kernels(self) -> list[Declaration]:
        """Those that it defines."""
        found = self.declarations if "__global__" in self.code else ()
        return [each for each in found if each.kind == "kernel" and each.body]

    @cached_property
    def _usings(self) -> list[tuple[Node, Node]]:
        found = walk(self.root, "using_declaration") if self.starts("using") else ()
        return [(each, each.parent) for each in found if each.parent]

    def used_scopes(self, use: Span, is_local: bool) -> list[tuple[str, ...]]:
        """The namespaces that a `using` before it takes this name from.

        With `is_local`, only by a `using a::name;` in a block, which hides the name's other meanings.
        """
        found: list[tuple[str, ...]] = []
        for node, scope in self._usings:
            if node.end_byte <= use.start < scope.end_byte:
                path = tuple("".join(text(parts(node)[-1]).split()).strip(":").split("::"))
                if any(each.type == "namespace" for each in node.children):
                    found += [] if is_local else [path]
                elif path[-1] == use.text and (not is_local or scope.type == "compound_statement"):
                    found.append(path[:-1])
        return found


def constant_words(sources: Iterable[SourceFile]) -> frozenset[str]:
    """The words that make a declaration a constant's: `const`, `constexpr`, and the macros that stand for one."""
    having = (source for source in sources if "define" in source.text)
    macros = [each for source in having for named in source.macros.values() for each in named if each.macro]
    plain = [each for each in macros if each.macro and each.macro.parameters is None]
    bodies = [(each.names[0], each.value.text.split()) for each in plain if each.value]
    found = set(CONSTANT_WORDS)
    while more := {name for name, words in bodies if name not in found and not found.isdisjoint(words)}:
        found |= more
    return frozenset(found)


def _by_name(declarations: Iterable[Declaration]) -> dict[str, list[Declaration]]:
    found: dict[str, list[Declaration]] = defaultdict(list)
    for declaration in declarations:
        for name in declaration.names:
            found[name].append(declaration)
    return dict(found)
