"""A size in the user's host code as arithmetic that can be evaluated, with its literals left open."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ...kernels.dtypes import DTYPES
from ...kernels.target.expr import Expression, ExpressionError, parse
from ...kernels.target.overrides import literal_of
from ...records.base import Value
from .edits import Span
from .program import Definition, Program

_INTEGER = r"(?:(?:unsigned|int|long|uint|size_t|u?int(?:32|64)_t)\s*)+"
_TOKEN = re.compile(
    rf"(?P<cast>\(\s*{_INTEGER}\)|static_cast\s*<\s*{_INTEGER}>|\\\n)|sizeof\s*\(\s*(?P<type>[\w ]+?)\s*\)"
    r"|(?P<logic>[=!<>]=|&&|\|\||[<>]|(?:and|or)\b)|(?P<literal>\d[\w.]*|(?:true|false)\b)"
    r"|(?:std::|cuda::)?(?P<name>[A-Za-z_]\w*)(?:\.(?P<axis>[xyz])\b)?(?P<call>\s*\()?|(?P<other>\S)"
)
_SIZES = {c_type: dtype.size for dtype in DTYPES.values() for c_type in dtype.c_types}
_OPERATORS = {"/": "//", **{each: each for each in "+-*%()"}}
_LOGIC = {"&&": "and", "||": "or"}
_UNKNOWN = "?"
_MAX_DEPTH = 12
_MAX_INT = 2**31 - 1  # From 0 to here, int and every wider type, signed or not, compute as Python does.
_WIDE = (
    r"\s*(?:(?:static|inline|const|constexpr|__host__|__device__|__forceinline__|auto|dim3|signed|unsigned|int|long|uint"
    r"|(?:std::)?(?:size_t|u?int(?:32|64)_t))\s+)+\w+\s*"
)
_WIDE_VARIABLE = re.compile(rf"{_WIDE}[=({{]")
_NARROW_VARIABLE = re.compile(r"[\w\s:]*\b(?:char|u?int8_t)\s+\w+\s*[=({]")
_WIDE_FUNCTION = re.compile(rf"{_WIDE}\((?:{_WIDE}(?:,|(?=\))))*\)[\w\s]*")

Known = Callable[[Span], str | None]
"""For a name whose value the caller supplies: what to call it in the formula."""


@dataclass
class Formula:
    """The size along one axis. Its text names each open literal `_0`, `_1` and so on."""

    program: Program
    known: Known
    is_condition: bool = False
    """Whether it may compare. It then has a value only where C++ is sure to give the same."""
    literals: dict[Span, Value] = field(default_factory=dict)
    through: dict[Span, set[Span]] = field(default_factory=dict)
    """For each literal, the declarations that carry it here."""
    read: set[Span] = field(default_factory=set)
    """Every name that was followed."""
    names: set[str] = field(default_factory=set)
    _expression: Expression | None = None
    _steps: Sequence[Expression] = ()
    """Every part of a condition."""

    @classmethod
    def of(
        cls, program: Program, known: Known, span: Span | None, axis: int = 0, is_condition: bool = False
    ) -> "Formula":
        """With no span, it is 0: a launch that names no shared memory."""
        formula = cls(program, known, is_condition)
        with suppress(ExpressionError):
            tree = parse(formula._axis(span, axis, ()) if span else "0")
            if is_condition:
                tree = _AsInCpp().visit(tree)
                formula._steps = [Expression(each) for each in _operands(tree)]
            formula._expression = Expression(tree)
        return formula

    def value(self, names: Mapping[str, Value], changed: Mapping[Span, Value]) -> Value | None:
        values = {f"_{index}": changed.get(span, old) for index, (span, old) in enumerate(self.literals.items())}
        values = {**names, **values}
        try:
            steps = (step(values) for step in self._steps)
            is_sure = all(isinstance(each, int) and 0 <= each <= _MAX_INT for each in steps)
            return self._expression(values) if self._expression and is_sure else None
        except (ExpressionError, KeyError):
            return None

    def _axis(self, span: Span, axis: int, chain: tuple[Span, ...]) -> str:
        text, program = self.program.text(span), self.program
        if (match := re.match(r"(?:dim3\s*[({]|\{)", text)) and (
            found := program.listed(span.path, span.start + match.end() - 1)
        ):
            parts, end = found
            return _UNKNOWN if end != span.end else self._expand(parts[axis], chain) if axis < len(parts) else "1"
        if re.fullmatch(r"[A-Za-z_]\w*", text) and not self.known(span) and text not in ("true", "false"):
            return self._named(span, axis, chain)
        return self._expand(span, chain) if axis == 0 else "1"

    def _named(self, use: Span, axis: int, chain: tuple[Span, ...], bare: bool = False) -> str:
        found = self.program.definition(use)
        if found is None or found.parameters is not None or len(chain) > _MAX_DEPTH or self._is_doubtful(use):
            return _UNKNOWN
        self.read.add(use)
        chain = (*chain, found.name)
        if found.is_dim3:
            return f"({self._expand(found.values[axis], chain)})" if axis < len(found.values) else "1"
        text = self._axis(found.values[0], axis, chain)
        return text if found.is_macro and bare else f"({text})"

    def _is_doubtful(self, use: Span) -> bool:
        """A variable too narrow for a new value.

        In a condition: any that is not plainly as wide as int, or that a macro looks up wherever it is used.
        """
        program = self.program
        if program.is_macro(program.text(use)):
            return False
        declared = (program.text(program.statement(each)) for each in program.declarations(use))
        if not self.is_condition:
            return any(map(_NARROW_VARIABLE.match, declared))
        return bool(directive_at(program, use)) or not all(map(_WIDE_VARIABLE.match, declared))

    def _expand(self, span: Span, chain: tuple[Span, ...], arguments: Mapping[str, str] | None = None) -> str:
        """`arguments` is given inside a function or a macro with parameters, whose own literals are not open."""
        code, words, at = self.program.code[span.path], [], span.start
        while token := _TOKEN.search(code, at, span.end):
            at, name = token.end(), token["name"]
            if name and token["call"]:
                text, at = self._call(Span(span.path, *token.span("name")), at - 1, chain, arguments)
                words.append(text)
            elif name and arguments and name in arguments:
                words.append(_UNKNOWN if token["axis"] else arguments[name])
            elif name:
                use = Span(span.path, *token.span("name"))
                if not token["axis"] and (known := self.known(use)):
                    self.names.add(known)
                    words.append(_UNKNOWN if self._is_doubtful(use) else known)
                else:
                    words.append(self._named(use, "xyz".index(token["axis"] or "x"), chain, bare=True))
            elif token["literal"]:
                words.append(self._literal(Span(span.path, *token.span()), chain, is_open=arguments is None))
            elif token["type"]:
                words.append(str(_SIZES.get(token["type"], _UNKNOWN)))
            elif logic := token["logic"]:
                words.append(_LOGIC.get(logic, logic) if self.is_condition else _UNKNOWN)
            elif token["other"]:
                words.append(_OPERATORS.get(token["other"], _UNKNOWN))
        return " ".join(words)

    def _literal(self, span: Span, chain: tuple[Span, ...], is_open: bool) -> str:
        if not isinstance(value := literal_of(self.program.text(span)), int):
            return _UNKNOWN
        if not is_open:
            return str(int(value))
        self.literals[span] = value
        self.through.setdefault(span, set()).update(chain)
        return f"_{list(self.literals).index(span)}"

    def _call(
        self, use: Span, opening: int, chain: tuple[Span, ...], outer: Mapping[str, str] | None
    ) -> tuple[str, int]:
        if not (found := self.program.listed(use.path, opening)):
            return _UNKNOWN, opening + 1
        name, end = self.program.text(use), found[1]
        given = [self._expand(each, chain, outer) for each in found[0]]
        if not (called := self.program.callables(name)):
            return f"{name}({', '.join(given)})" if name in ("min", "max", "ceil_div") else _UNKNOWN, end
        # Projects define one helper in header after header. That is no doubt, if all of them say the same.
        texts = {self._body(each, given, chain) for each in called}
        return texts.pop() if len(texts) == 1 else _UNKNOWN, end

    def _body(self, called: Definition, given: Sequence[str], chain: tuple[Span, ...]) -> str:
        if called.parameters is None or len(called.parameters) != len(given) or len(chain) > _MAX_DEPTH:
            return _UNKNOWN
        if self.is_condition and not called.is_macro:
            heads = (block.head for block in self.program.around(called.name)[:1])
            if not any(map(_WIDE_FUNCTION.fullmatch, heads)):
                return _UNKNOWN
        wrap = "{}" if called.is_macro else "({})"
        arguments = dict(zip(called.parameters, map(wrap.format, given), strict=True))
        return wrap.format(self._expand(called.values[0], (*chain, called.name), arguments))


def directive_at(program: Program, span: Span) -> str:
    """The text of the directive that holds it, if one does."""
    text = program.text(program.statement(span)).lstrip()
    return text if text.startswith("#") else ""


class _AsInCpp(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            raise ExpressionError("C++ does not chain comparisons", "add parentheses")
        return self.generic_visit(node)


def _operands(tree: ast.expr) -> list[ast.expr]:
    functions = [each.func for each in ast.walk(tree) if isinstance(each, ast.Call)]
    return [each for each in ast.walk(tree) if isinstance(each, ast.expr) and each not in functions]
