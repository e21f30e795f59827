"""An expression of the target file in terms of what a launch passes, and as C++."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import cast

from ....records.base import Configuration, Value, spell
from ...expr import Expression, ExpressionError, parse
from ...target.model import whole_if_exact

_SIGNS: Mapping[type, tuple[str, int]] = {
    ast.Or: ("||", 1),
    ast.And: ("&&", 2),
    ast.Eq: ("==", 3),
    ast.NotEq: ("!=", 3),
    ast.Lt: ("<", 4),
    ast.LtE: ("<=", 4),
    ast.Gt: (">", 4),
    ast.GtE: (">=", 4),
    ast.Add: ("+", 5),
    ast.Sub: ("-", 5),
    ast.Mult: ("*", 6),
    ast.FloorDiv: ("/", 6),
    ast.Mod: ("%", 6),
}
_TIGHTEST = 9
_ATOM = re.compile(r"[\w.:]+(\([\w\s,]*\)|\[\w*\])?")


class StaysError(Exception):
    """A launch has to keep the old code. The argument says why."""


def term_name(position: int) -> str:
    return f"_{position}"


@lru_cache(maxsize=4096)
def in_terms(text: str, derived: tuple[tuple[str, str], ...], terms: tuple[str, ...] = ()) -> Expression:
    """With derived values written out, and with a name from `term_name` for each part that is one of `terms`."""
    formulas = dict(derived)

    class _WrittenOut(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return self.visit(parse(formulas[node.id])) if node.id in formulas else node

    class _Replaced(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.expr) and (written := ast.unparse(node)) in terms:
                return ast.Name(term_name(terms.index(written)))
            return self.generic_visit(node)

    return Expression(cast(ast.expr, _Replaced().visit(_WrittenOut().visit(parse(text)))))


def difference_divided_by(node: ast.AST) -> ast.expr | None:
    """Its divisor, if it is a division by something that may be negative."""
    match node:
        case ast.BinOp(op=ast.FloorDiv() | ast.Mod(), right=by) | ast.Call(func=ast.Name(id="ceil_div"), args=[_, by]):
            return by if any(isinstance(each, ast.Sub) for each in ast.walk(by)) else None
    return None


@lru_cache(maxsize=4096)
def truncating(text: str) -> Expression:
    """It divides by a difference, which may be negative, as C++ does: towards zero."""

    class _Truncated(ast.NodeTransformer):
        def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
            self.generic_visit(node)
            if difference_divided_by(node) is None:
                return node
            a, b = f"({ast.unparse(node.left)})", f"({ast.unparse(node.right)})"
            quotient = f"({a} // {b} if ({a} < 0) == ({b} < 0) else -(-{a} // {b}))"
            return parse(quotient if isinstance(node.op, ast.FloorDiv) else f"{a} - {quotient} * {b}")

    return Expression(cast(ast.expr, _Truncated().visit(parse(text))))


def decided(expression: Expression, values: Configuration) -> Expression:
    """Of `a if test else b`, the branch that these values choose. The other's names then need no meaning."""
    node = parse(expression.text)
    if isinstance(node, ast.IfExp) and (test := Expression(node.test)).names <= values.keys():
        return decided(Expression(node.body if test(values) else node.orelse), values)
    return expression


def as_cpp(expression: Expression, values: Configuration, names: Mapping[str, str], level: int = 0) -> str:
    """`names` holds the C++ for each name that is not to be filled in from `values`."""
    return _Speller(values, names).operand(parse(expression.text), level)


def conjunction(conditions: Sequence[str]) -> str:
    return " && ".join(
        f"({each})" if len(conditions) > 1 and re.search(r"\|\||\?", each) else each for each in conditions
    )


class _Speller:
    """Writes an expression as C++, with brackets only where they are needed."""

    def __init__(self, values: Configuration, names: Mapping[str, str]) -> None:
        self._values, self._names = values, names

    def operand(self, node: ast.expr, level: int) -> str:
        written, own = self._spelled(node)
        return f"({written})" if own < level else written

    def _constant(self, node: ast.expr, named_too: bool = False) -> Value | None:
        expression = Expression(node)
        if not expression.names <= self._values.keys() or (not named_too and expression.names & self._names.keys()):
            return None
        try:
            return whole_if_exact(expression(self._values), derived=True)
        except ExpressionError:
            return None

    def _spelled(self, node: ast.expr) -> tuple[str, int]:
        is_inexact = any(isinstance(each, ast.Div | ast.Pow) for each in ast.walk(node))
        if (value := self._constant(node, named_too=is_inexact)) is not None:
            return spell(value), 0 if spell(value).startswith("-") else _TIGHTEST
        match node:
            case ast.Name(id=name):
                if name not in self._names:
                    raise StaysError(f"it does not pass `{name}`, which the champion's launch needs")
                return self._names[name], _TIGHTEST if _ATOM.fullmatch(self._names[name]) else 0
            case ast.BinOp(op=ast.Mult(), left=left, right=right) if self._constant(right) == 1:
                return self._spelled(left)
            case ast.BinOp(op=ast.Mult(), left=left, right=right) if self._varies(left) and self._varies(right):
                first = self.operand(left, 6)
                first = first if first.startswith("(long long)") else f"(long long){self.operand(left, _TIGHTEST)}"
                return f"{first} * {self.operand(right, 7)}", 6
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _SIGNS:
                sign, level = _SIGNS[type(op)]
                return f"{self.operand(left, level)} {sign} {self.operand(right, level + 1)}", level
            case ast.BoolOp(op=op, values=operands):
                sign, level = _SIGNS[type(op)]
                return f" {sign} ".join(self.operand(each, 3) for each in operands), level
            case ast.Compare(left=left, ops=ops, comparators=others):
                sides = [self.operand(each, 5) for each in (left, *others)]
                tests = [f"{a} {_SIGNS[type(op)][0]} {b}" for a, op, b in zip(sides, ops, sides[1:], strict=False)]
                return " && ".join(tests), 3 if len(tests) == 1 else 2
            case ast.UnaryOp(op=op, operand=inner):
                return {ast.Not: "!", ast.USub: "-"}.get(type(op), "") + self.operand(inner, _TIGHTEST), 7
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                if (chosen := self._constant(test)) is not None:
                    return self._spelled(body if chosen else otherwise)
                return f"{self.operand(test, 1)} ? {self.operand(body, 1)} : {self.operand(otherwise, 1)}", 0
            case ast.Call(func=ast.Name(id="ceil_div"), args=[size, by]):
                if (whole := self._constant(by)) == 1:
                    return self._spelled(size)
                more = spell(whole - 1) if isinstance(whole, int) else f"{self.operand(by, 6)} - 1"
                return f"({self.operand(size, 5)} + {more}) / {self.operand(by, 7)}", 6
            case ast.Call(func=ast.Name(id=name) as function, args=[first, *rest]):
                second = rest[0] if len(rest) == 1 else ast.Call(function, rest, [])
                a, b = self.operand(first, 5), self.operand(second, 5)
                return f"{a} {'<' if name == 'min' else '>'} {b} ? {a} : {b}", 0
        text = re.sub(r"\b_\d+\b", lambda term: self._names.get(term[0], term[0]), ast.unparse(node))
        raise StaysError(f"`{text}` of the target file has no form in whole numbers: use // or ceil_div")

    def _varies(self, node: ast.expr) -> bool:
        return not Expression(node).names <= self._values.keys()
