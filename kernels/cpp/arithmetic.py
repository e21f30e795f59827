"""C++ arithmetic: its operators, and an expression rewritten as one of a target file."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tree_sitter import Node

from ...records.base import Value
from ..expr import Expression, ExpressionError
from . import syntax
from .literals import number_of
from .syntax import CASTS, NUMBER_TYPE, arguments_of, bare, callee_name, child, parse_expression, parts, text

Lookup = Callable[[Node], str | None]
"""Gets each node first. It gives the node's meaning, or None to have it read as plain arithmetic."""

_CEIL_DIV = re.compile(r"_*(ceil_?div|c_?div|i?div_?(round_?)?up|div_?ceil|ceiling_?div)\w*", re.IGNORECASE)
_FLOATING = re.compile(r"(?<!sizeof\()\b(float|double)\b|\b\d+\.")


class Operator(NamedTuple):
    """What C++ means by a sign."""

    level: int
    """A higher one binds more tightly."""
    apply: Callable[..., Any]
    form: str | None
    """In a target file, with a place for each operand. None where it has no form there."""


def _divide(a: float, b: float) -> float:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


BINARY = {
    "||": Operator(1, lambda a, b: bool(a or b), "{} or {}"),
    "&&": Operator(2, lambda a, b: bool(a and b), "{} and {}"),
    "|": Operator(3, operator.or_, None),
    "&": Operator(4, operator.and_, None),
    "==": Operator(5, operator.eq, "{} == {}"),
    "!=": Operator(5, operator.ne, "{} != {}"),
    "<": Operator(6, operator.lt, "{} < {}"),
    "<=": Operator(6, operator.le, "{} <= {}"),
    ">": Operator(6, operator.gt, "{} > {}"),
    ">=": Operator(6, operator.ge, "{} >= {}"),
    "<<": Operator(7, lambda a, b: a << min(b, 64), "{} * 2 ** {}"),
    ">>": Operator(7, operator.rshift, "{} // 2 ** {}"),
    "+": Operator(8, operator.add, "{} + {}"),
    "-": Operator(8, operator.sub, "{} - {}"),
    "*": Operator(9, operator.mul, "{} * {}"),
    "/": Operator(9, _divide, "{} // {}"),
    "%": Operator(9, lambda a, b: a - _divide(a, b) * b, "{} % {}"),
}
_UNARY = {
    "-": Operator(10, operator.neg, "-{}"),
    "+": Operator(10, operator.pos, "+{}"),
    "!": Operator(10, operator.not_, "not {}"),
    "~": Operator(10, operator.invert, None),
}
_CHOICE = Operator(0, lambda test, yes, no: yes if test else no, "{1} if {0} else {2}")
_IN_WORDS = {"or": "||", "and": "&&", "not": "!"}


def operation(node: Node) -> tuple[Operator, list[Node]] | None:
    """Its operator and operands, if it is arithmetic."""
    if node.type == "conditional_expression" and len(parts(node)) == 3:
        return _CHOICE, parts(node)
    signs, sign = {"binary_expression": BINARY, "unary_expression": _UNARY}.get(node.type, {}), syntax.operator(node)
    return (found, parts(node)) if (found := signs.get(_IN_WORDS.get(sign, sign))) else None


def conversion(node: Node) -> tuple[str, Node] | None:
    """The type and the value, if it is a cast in any of its forms."""
    if node.type == "cast_expression" and (value := child(node, "value")):
        return text(child(node, "type")), value
    name, given = callee_name(node), arguments_of(node)
    is_cast = len(given) == 1 and (name in CASTS or NUMBER_TYPE.fullmatch(name))
    return (text(child(node, "function")), given[0]) if is_cast else None


class UntranslatableError(Exception):
    """The expression holds something that only the running program knows."""


def translate(node: Node | None, lookup: Lookup) -> str | None:
    try:
        return tidy(_translate(node, lookup))
    except (UntranslatableError, RecursionError, SyntaxError, IndexError, MemoryError):
        return None


def _translate(node: Node | None, lookup: Lookup) -> str:
    if node is None:
        raise UntranslatableError
    node = bare(node)
    if (known := lookup(node)) is not None:
        return f"({known})"
    if node.type in ("true", "false"):
        return node.type
    if node.type == "number_literal" and (number := number_of(text(node))) is not None:
        return f"({number!r})"
    if (found := operation(node)) and (form := found[0].form):
        form = "{} / {}" if found[0] is BINARY["/"] and _FLOATING.search(text(node)) else form
        return f"({form.format(*(_translate(operand, lookup) for operand in found[1]))})"
    if cast := conversion(node):
        return _translate(cast[1], lookup)
    if node.type in ("argument_list", "initializer_list") and len(parts(node)) == 1:
        return _translate(parts(node)[0], lookup)
    if node.type == "call_expression":
        return _call(callee_name(node), [_translate(each, lookup) for each in arguments_of(node)])
    raise UntranslatableError


def _call(name: str, arguments: list[str]) -> str:
    if len(arguments) == 2 and (_CEIL_DIV.fullmatch(name) or name.lower() in ("min", "max")):
        return f"{name.lower() if len(name) == 3 else 'ceil_div'}({', '.join(arguments)})"
    if len(arguments) == 1 and name in ("ceil", "ceilf"):
        match ast.parse(arguments[0], mode="eval").body:
            case ast.BinOp(op=ast.Div(), left=left, right=right):
                return f"ceil_div({ast.unparse(left)}, {ast.unparse(right)})"
    raise UntranslatableError


def value_of(expression: str | None, names: Mapping[str, Value] | None = None) -> Value | None:
    """None where it needs a name that is not given, or has no value."""
    try:
        return None if expression is None else Expression(expression)(names or {})
    except (ExpressionError, KeyError):
        return None


def value_of_text(code: str) -> Value | None:
    return value_of(translate(parse_expression(code), lambda _: None))


def names_in(expression: str) -> set[str]:
    try:
        return Expression(expression).names
    except ExpressionError:
        return set()


def tidy(expression: str) -> str:
    """As a person would write it: `(n + 255) // 256` is `ceil_div(n, 256)`."""
    return ast.unparse(_Tidier().visit(ast.parse(expression, mode="eval")))


class _Tidier(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.BinOp(left=ast.Constant(), right=ast.Constant()):
                value = value_of(ast.unparse(node))
                return node if value is None or isinstance(value, str) or value < 0 else ast.Constant(value)
            case (
                ast.BinOp(op=ast.Mult(), left=ast.Constant(value=1), right=other)
                | ast.BinOp(op=ast.Mult() | ast.FloorDiv(), left=other, right=ast.Constant(value=1))
            ):
                return other
            case ast.BinOp(op=ast.FloorDiv(), left=ast.BinOp() as total, right=by) if size := _rounded(total, by):
                return ast.Call(ast.Name("ceil_div"), [size, by], [])
        return node


def _rounded(total: ast.BinOp, by: ast.expr) -> ast.expr | None:
    """The `n` of `n + by - 1`."""
    match total, by:
        case ast.BinOp(op=ast.Add(), right=ast.Constant(value=int(less))), ast.Constant(value=int(whole)):
            return total.left if less == whole - 1 else None
        case ast.BinOp(
            op=ast.Sub(), left=ast.BinOp(op=ast.Add()) as both, right=ast.Constant(value=int(less))
        ), ast.BinOp(op=ast.Sub(), right=ast.Constant(value=int(fewer))) as difference if (
            less == fewer + 1 and ast.dump(both.right) == ast.dump(difference.left)
        ):
            return both.left
        case ast.BinOp(op=ast.Sub(), left=ast.BinOp(op=ast.Add()) as both, right=ast.Constant(value=1)), _:
            return both.left if ast.dump(both.right) == ast.dump(by) else None
    return None
