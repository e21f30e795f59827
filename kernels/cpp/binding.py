"""How a name in the target file reaches the source, and what the source itself says about that name.

A statement that bears on a name is parsed by itself, so no large header is parsed whole, and every branch of a
conditional is seen. Where a macro makes that statement unreadable, the words before the name decide.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from tree_sitter import Node

from ...records.base import Value
from ...records.plan import Binding
from .declarations import variables
from .directives import blanked, without_directives
from .literals import literal_of, suffix_of
from .names import IDENTIFIER
from .source import SourceTree
from .source_file import CONSTANT_WORDS, SourceFile, constant_words
from .spans import Span
from .syntax import ancestors, child, last_name, parse, parts, text, walk

ValueKind = Literal["guarded", "define", "constant", "default"]
# Any other word right before a name makes a declaration of it.
_NOT_A_TYPE = frozenset({"return", "else", "case", "do", "const", "volatile", "sizeof", "new", "and", "or", "not"})
# What leads up to a name with a value, for a statement in which a macro keeps the grammar from telling.
_LEADS: dict[ValueKind, str] = {
    "default": r"\btemplate\s*<[^<>]*$",
    "constant": r"\bconst(expr)?\s[^(){}<>]*$|\benum\b(?!\s+(class|struct)\b)[^{]*\{[^{}]*$",
}
EXPANDING_PRAGMA = "#define MCTL_QUOTED(...) _Pragma(#__VA_ARGS__)\n#define MCTL_PRAGMA(...) MCTL_QUOTED(__VA_ARGS__)"


def stand_in(name: str) -> str:
    """The macro that carries a value to a constant, whose own name must not become a macro."""
    return f"MCTL_VALUE_{name}"


def expand_in_pragmas(text: str, macros: Iterable[str]) -> str:
    """Unlike NVRTC, nvcc expands no macro in `#pragma unroll`."""
    pragma = rf"^[ \t]*#[ \t]*pragma[ \t]+(unroll\b[^\n/]*\b(?:{'|'.join(macros)})\b(?:(?!/[/*]).)*)"
    return re.sub(pragma, r"MCTL_PRAGMA(\1)", text, flags=re.MULTILINE)


@dataclass(frozen=True)
class SourceValue:
    """A place where the source gives a name a value."""

    kind: ValueKind
    """A #define that a -D would replace, any other #define, a constant or enumerator, or a template's default."""
    span: Span

    @property
    def text(self) -> str:
        return self.span.source.code[self.span.start : self.span.end].strip()

    @property
    def literal(self) -> Value | None:
        return literal_of(self.text)


class Usage:
    """What a source says of single names. It does not run the preprocessor; `[bind]` corrects it where it errs."""

    def __init__(self, tree: SourceTree) -> None:
        self._sources = [SourceFile(path, written) for path, written in tree.texts.items()]
        self.settings = cache(self._settings)

    def _tokens(self, name: str) -> Iterator[Span]:
        return (token for source in self._sources for token in source.tokens(name))

    def uses(self, name: str) -> bool:
        return any(self._tokens(name))

    @property
    def pastes_names(self) -> bool:
        """Whether macros build names, which then appear nowhere in the text."""
        return any("##" in source.text and "##" in source.code for source in self._sources)

    def kernels(self) -> list[str]:
        heads = (head for source in self._sources for head in re.findall(r"__global__([^{;]*)", source.code))
        found = (next(walk(parse(f"{head};"), "function_declarator"), None) for head in heads)
        return list(dict.fromkeys(last_name(child(each, "declarator")) for each in found if each))

    def entries(self) -> list[str]:
        """The kernels of a PTX file."""
        return [name for source in self._sources for name in re.findall(r"\.entry\s+([\w$]+)", source.code)]

    def declares(self, name: str) -> bool:
        """By its neighbours alone, since the grammar takes `dim3 grid(a * B)` for a declaration of B too."""

        def is_declared(use: Span) -> bool:
            previous = re.search(r"\b[A-Za-z_]\w*$", without_directives(use.before).rstrip())
            following = without_directives(use.after).lstrip()
            has_a_type = previous and previous[0] not in _NOT_A_TYPE and following.startswith((*"=,;)[>{",))
            return bool(has_a_type or _is_assigned(use)) and not use.directive

        return any(map(is_declared, self._tokens(name)))

    def only_asks_if_defined(self, name: str) -> bool:
        """Then any value is as good as another, 0 too."""
        asking = re.compile(r"(#[ \t]*(el)?ifn?def|\bdefined[ \t]*\(?)$")
        return self.uses(name) and all(asking.search(use.before) for use in self._tokens(name))

    def _settings(self, name: str) -> list[SourceValue]:
        return list(filter(None, (value_given(use, self._constant_words) for use in self._tokens(name))))

    @cached_property
    def _constant_words(self) -> frozenset[str]:
        return constant_words(self._sources)

    def suffix(self, name: str) -> str:
        """Of the number that the source gives the name."""
        suffixes = (suffix_of(setting.text) for setting in self.settings(name))
        return next((suffix for suffix in suffixes if suffix is not None), "")

    def automatic(self, name: str, kernel: str, derived: bool) -> Binding:
        if name in IDENTIFIER.findall(kernel):
            return "template"
        for setting in self.settings(name):
            # A value that the source computes follows its parameters by itself.
            fixed = setting.literal is not None or (setting.kind == "define" and not derived)
            if fixed and setting.kind in ("define", "constant"):
                return "override"
        if self.declares(name) and any(each.kind == "guarded" for each in self.settings(name)):
            return "override"  # It is a macro from its #define on, and a -D would break what comes before.
        return "macro" if self.uses(name) and not self.declares(name) else "launch"

    def overridden(self, names: Iterable[str]) -> dict[Path, str]:
        """The files that set these names, rewritten to take each from its stand-in. Line numbers stay."""
        edits: dict[SourceFile, dict[Span, str]] = {}
        for name in names:
            for span in (setting.span for setting in self.settings(name) if setting.kind != "default"):
                lines = ("\\\n" if span.directive else "\n") * span.text.count("\n")
                edits.setdefault(span.source, {})[span] = ("" if span.text else " ") + stand_in(name) + lines
        return {source.path: source.whole.edited(own) for source, own in edits.items()}


def _is_assigned(use: Span) -> bool:
    return use.after.startswith("=") and not use.after.startswith("==")


def value_given(use: Span, qualifiers: Collection[str]) -> SourceValue | None:
    """If this is the name in a #define, or in the declaration of a constant or of a template's parameter.

    `qualifiers` are from `constant_words`.
    """
    source = use.source
    if use.before.endswith("define") and (macro := use.macro) and macro.names == (use.text,):
        value = macro.value or source.between(use.end, use.end)
        return None if source.code.startswith("(", use.end) else SourceValue(_kind_of_define(use), value)
    if not (_is_assigned(use) or use.after.startswith("{")) or not (statement := _statement_round(use, qualifiers)):
        return None
    start, code = statement
    root = parse(code + ";" + "};" * (code.count("{") - code.count("}")))
    name = root.named_descendant_for_byte_range(use.start - start, use.end - start)
    if name and (found := _initializer(name)):
        return _value_after(use, found[0], start + found[1].end_byte)
    lead = code[: use.start - start]
    # With a macro in its head, an enum may read as a function, and a constant may seem to have no type.
    is_unsure = root.has_error or "enum" in lead or lead.split() == ["const"]
    for kind, pattern in _LEADS.items():
        if is_unsure and re.search(pattern, lead):
            return _value_after(use, kind, use.end)
    return None


def _value_after(name: Span, kind: ValueKind, parsed_to: int) -> SourceValue | None:
    """All from the sign to the next separator, so that what the tree left out keeps it from counting as a literal."""
    code, depth = name.source.code, 0
    start = end = sign.end() if (sign := re.compile(r"\s*[={]\s*").match(code, name.end)) else name.end
    for mark in re.compile(r"[(\[{}\]),;>]|\Z").finditer(code, start):
        end, depth = mark.start(), depth + (mark[0] in ("(", "[", "{")) - (mark[0] in (")", "]", "}"))
        is_separator = mark[0] in (",", ";", "") or (mark[0] == ">" and kind == "default")
        if depth < 0 or (depth == 0 and is_separator and end >= parsed_to):
            break
    end = start + len(code[start:end].rstrip())
    return SourceValue(kind, name.source.between(start, end)) if end > start else None


def _kind_of_define(name: Span) -> ValueKind:
    for conditional in (each for each in name.source.conditionals if each.span.holds(name)):
        first, *others = conditional.branches
        if tested := re.fullmatch(rf"(!?)\s*(?:defined\s*\(?\s*)?{name.text}\s*\)?", first.rest.text.strip()):
            is_in_first = not others or name < others[0].span
            if is_in_first == (first.word == "ifndef" or bool(tested[1])):
                return "guarded"
    return "define"


def _initializer(name: Node) -> tuple[ValueKind, Node] | None:
    kinds = ("enumerator", "declaration", "field_declaration", "optional_parameter_declaration")
    holder = next(ancestors(name, *kinds, "optional_type_parameter_declaration"), None)
    if holder is None or holder.parent is None:
        return None
    if holder.type == "enumerator":
        is_scoped = text(holder.parent.parent).startswith(("enum class", "enum struct"))
        value = child(holder, "value")
        return ("constant", value) if value and not is_scoped and child(holder, "name") == name else None
    variable = next((each for each in variables(holder) if each.name.rpartition(":")[2].strip() == text(name)), None)
    value = child(holder, "default_type") or child(holder, "value") or (variable and variable.value)
    if value is None or value.start_byte < name.end_byte:
        return None
    if holder.parent.type == "template_parameter_list":
        return "default", value
    # The word lies deeper in `float* const x` and in `unsigned const x`.
    qualifiers = {text(each) for each in (*parts(holder), *parts(name.parent), *parts(child(holder, "type")))}
    return ("constant", value) if variable and qualifiers & {"const", "constexpr"} else None


def _statement_round(use: Span, qualifiers: Collection[str]) -> tuple[int, str] | None:
    """Its start and its code, if it may declare a constant or a template. An enumerator's begins with its `enum`."""
    source, body = use.source, use.macro and use.macro.value
    code, low, high = (source.code, body.start, body.end) if body else (source.statements, 0, len(source.code))

    def start_before(at: int) -> int:
        return max(low, *(code.rfind(mark, low, at) + 1 for mark in ";{}"))

    start, end = start_before(use.start), code.find(";", use.end, high)
    if code.endswith("{", low, start) and re.search(r"\benum\b", code[start_before(start - 1) : start]):
        start = start_before(start - 1)
    lead, rest = code[start : use.start], code[use.start : high if end < 0 else end]
    macros = {*qualifiers} - CONSTANT_WORDS
    if "(" not in lead and not macros.isdisjoint(IDENTIFIER.findall(lead)):
        lead = "const " + IDENTIFIER.sub(lambda word: blanked(word[0]) if word[0] in macros else word[0], lead)
    if not re.search(r"\b(const|constexpr|enum|template)\b", lead):
        return None
    return use.start - len(lead), (lead + rest).replace("\\\n", "  ")
