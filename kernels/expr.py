"""The arithmetic in target files. It is parsed into closures and never given to `eval`."""

import ast
import itertools
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..records.base import Value
from ..records.errors import suggest

MAX_LENGTH = 4000
MAX_DEPTH = 100
MAX_BITS = 128  # No size or count comes near it, and it keeps `9**9**9` from taking the machine.
_LARGEST = 2**MAX_BITS

Names = Mapping[str, Value]
_Node = Callable[[Names], Any]


class ExpressionError(ValueError):
    """Its arguments are the problem and the fix."""


def _multiply(left: float, right: float) -> float:
    if isinstance(left, str) or isinstance(right, str):
        raise TypeError("text cannot be multiplied")
    product = left * right
    if abs(product) > _LARGEST:
        raise OverflowError("the result is too large")
    return product


def _power(base: float, exponent: float) -> float:
    if base and exponent * math.log2(abs(base)) > MAX_BITS:
        raise OverflowError("the result is too large")
    return base**exponent if isinstance(exponent, int) else math.pow(base, exponent)


def _numeric(function: Callable[[float, float], float]) -> Callable[[float, float], float]:
    def apply(left: float, right: float) -> float:
        if isinstance(left, str):
            raise TypeError("text is not a number")
        return function(left, right)

    return apply


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _numeric(operator.add),
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _numeric(operator.mod),
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "ceil_div": lambda a, b: -(-a // b)}
_FUNCTIONS["next_power_of_2"] = lambda size: 1 << max(0, operator.index(size) - 1).bit_length()
_TRUTH = {"true": True, "false": False}
RESERVED = frozenset({*_FUNCTIONS, *_TRUTH, "sm_count"})
_GRAMMAR = "use + - * / // % **, comparisons, `and or not`, `x if c else y`, min, max, ceil_div and next_power_of_2"
_SPLIT = "move parts of it to [derived]"


def parse(text: str, most_characters: int = MAX_LENGTH) -> ast.expr:
    """Any Python expression, of bounded length and depth. `Expression` decides what is allowed in it."""
    if len(text) > most_characters:
        raise ExpressionError(f"longer than {most_characters:,} characters", _SPLIT)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python would print its own about `1if` or "\d".
            tree = ast.parse(re.sub(r"\s", " ", text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ExpressionError(f"cannot read `{text[:200]}`", _GRAMMAR) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):
        for node in level:
            if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                _check_literal(node.value)
        children = (child for node in level for child in ast.iter_child_nodes(node))
        if not (level := [child for child in children if child._fields]):
            return tree
    raise ExpressionError(f"nested deeper than {MAX_DEPTH}", _SPLIT)


def _in_range(value: Value) -> bool:
    return abs(value) <= 2**MAX_BITS if isinstance(value, int) else isinstance(value, str) or math.isfinite(value)


def _check_literal(value: Value) -> Value:
    if not _in_range(value):
        raise ExpressionError("a number in it is too large", f"keep whole numbers within 2**{MAX_BITS}")
    return value


def _first(terms: Sequence[_Node], decisive: bool) -> _Node:
    """`and` and `or` give the operand that decided, so that `B or 1` is B."""

    def apply(names: Names) -> Value:
        value: Value = decisive
        for term in terms:
            if bool(value := term(names)) is decisive:
                break
        return value

    return apply


def _chain(terms: Sequence[_Node], comparisons: Sequence[Callable[[Value, Value], bool]]) -> _Node:
    """Each term is worked out once. Twice would double the time with every level of nesting."""

    def apply(names: Names) -> bool:
        pairs = itertools.pairwise(term(names) for term in terms)
        return all(compare(*pair) for compare, pair in zip(comparisons, pairs, strict=True))

    return apply


class Expression:
    """An expression is a formula from a target file. Call it with the values of its `names`."""

    def __init__(self, source: Value | ast.expr) -> None:
        """A tree must come from `parse`."""
        self.names: set[str] = set()
        tree = parse(source) if isinstance(source, str) else source
        self._root = self._build(tree if isinstance(tree, ast.expr) else ast.Constant(_check_literal(tree)))
        self.text = ast.unparse(source) if isinstance(source, ast.expr) else str(source)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __call__(self, names: Names) -> Value:
        try:
            return self._root(names)
        except ExpressionError:
            raise
        except RecursionError:
            fix = "let fewer derived values build on each other"
            raise ExpressionError(f"`{self.text}` is at the end of too long a chain", fix) from None
        except ZeroDivisionError:
            fix = "put a restriction that rules this out first; they are tried in order"
            raise ExpressionError(f"`{self.text}` divides by zero", fix) from None
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ExpressionError(f"`{self.text}` has no value: {error}", "correct the expression") from None

    def whole(self, names: Names) -> int:
        value = self._bounded(names)
        if isinstance(value, str) or value != int(value):
            raise ExpressionError(f"`{self.text}` is {value!r}, not a whole number", "divide with // or ceil_div")
        return int(value)

    def number(self, names: Names) -> float:
        if isinstance(value := self._bounded(names), str):
            raise ExpressionError(f"`{self.text}` is {value!r}, not a number", "correct the expression")
        return value

    def _bounded(self, names: Names) -> Value:
        if not _in_range(value := self(names)):
            raise ExpressionError(f"`{self.text}` has no value: the result is too large", "correct the expression")
        return value

    def _build(self, node: ast.expr) -> _Node:
        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return lambda _: value
            case ast.Name(id=name) if name in _TRUTH:
                return lambda _: _TRUTH[name]
            case ast.Name(id=name):
                self.names.add(name)
                return operator.itemgetter(name)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                apply, inner = _OPERATORS[type(op)], self._build(operand)
                return lambda names: apply(inner(names))
            case ast.BinOp(first, op, second) | ast.Compare(first, [op], [second]) if type(op) in _OPERATORS:
                apply, left, right = _OPERATORS[type(op)], self._build(first), self._build(second)
                return lambda names: apply(left(names), right(names))
            case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
                terms = [self._build(term) for term in (node.left, *node.comparators)]
                return _chain(terms, [_OPERATORS[type(op)] for op in ops])
            case ast.BoolOp(op=op):
                return _first([self._build(term) for term in node.values], decisive=isinstance(op, ast.Or))
            case ast.IfExp():
                test, body, otherwise = map(self._build, (node.test, node.body, node.orelse))
                return lambda names: body(names) if test(names) else otherwise(names)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                if name not in _FUNCTIONS:
                    raise ExpressionError(f"unknown function `{name}`", suggest(name, _FUNCTIONS))
                wanted = 1 if name == "next_power_of_2" else 2
                if len(node.args) < wanted or (name not in ("min", "max") and len(node.args) > wanted):
                    fix = "give it one" if wanted == 1 else "give it two"
                    raise ExpressionError(f"`{ast.unparse(node)}` has the wrong number of arguments", fix)
                apply, terms = _FUNCTIONS[name], [self._build(argument) for argument in node.args]
                return lambda names: apply(*[term(names) for term in terms])
        raise ExpressionError(f"`{ast.unparse(node)[:200]}` is not allowed", _GRAMMAR)
