"""The Python that T1 files hold as text: lists of values, conditions and sizes. It is parsed and never run."""

import ast
from collections.abc import Mapping, Sequence

from ...records.base import Value
from ...records.errors import suggest
from ..expr import Expression, ExpressionError, Names, parse
from ..target.key_types import MAX_VALUES

MAX_VALUES_LENGTH = 2**20
MAX_STEPS = 10 * MAX_VALUES  # Room for a comprehension whose condition drops nine values in ten.
_CHARACTERS_A_STEP = 16  # A long expression costs as much as many values do.
_FORMS = "write a list, a range, a comprehension such as [2**i for i in range(6)], or a sum of them"


def parse_values(text: str) -> list[Value]:
    """Raises ExpressionError."""
    return _Lists().read(parse(text, MAX_VALUES_LENGTH), {})


class _Lists:
    def __init__(self) -> None:
        self._steps = 0
        self._expressions: dict[ast.expr, Expression] = {}

    def read(self, node: ast.expr, names: Names) -> list[Value]:
        match node:
            case ast.List(elts=items) | ast.Tuple(elts=items):
                self._spend(len(items))
                return [self._value(item, names) for item in items]
            case ast.BinOp(op=ast.Add()):
                return self.read(node.left, names) + self.read(node.right, names)
            case ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner], keywords=[]):
                return self.read(inner, names)
            case ast.Call(func=ast.Name(id="range"), args=[_] | [_, _] | [_, _, _], keywords=[]):
                return self._range([self._value(each, names) for each in node.args])
            case ast.ListComp() | ast.GeneratorExp():
                scopes: list[Names] = [names]
                for clause in node.generators:
                    scopes = [inner for scope in scopes for inner in self._loop(clause, scope)]
                return [self._value(node.elt, scope) for scope in scopes]
        raise ExpressionError("cannot be read without running it", _FORMS)

    def _range(self, ends: Sequence[Value]) -> list[Value]:
        whole = [end for end in ends if isinstance(end, int)]
        if len(whole) < len(ends) or whole[2:] == [0]:
            raise ExpressionError("a range needs whole numbers, and a step other than 0", "correct it")
        values = range(*whole)[: MAX_STEPS + 1]
        self._spend(len(values))
        return list(values)

    def _loop(self, clause: ast.comprehension, names: Names) -> list[Names]:
        if not isinstance(clause.target, ast.Name):
            raise ExpressionError("a comprehension takes one name after `for`", _FORMS)
        name = clause.target.id
        scopes = ({**names, name: value} for value in self.read(clause.iter, names))
        return [scope for scope in scopes if all(self._value(test, scope) for test in clause.ifs)]

    def _value(self, node: ast.expr, names: Names) -> Value:
        if node not in self._expressions:
            self._expressions[node] = expression = Expression(node)
            for name in sorted(expression.names - names.keys()):
                raise ExpressionError(f"unknown name `{name}`", "put text in quotes")
        expression = self._expressions[node]
        self._spend(len(expression.text) // _CHARACTERS_A_STEP)
        return expression(names)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ExpressionError(f"goes through more than {MAX_STEPS:,} values", f"list at most {MAX_VALUES:,}")


def translate(text: str, problem_size: Sequence[str], values: Mapping[str, Sequence[Value]]) -> str:
    """As one of our expressions. Raises ExpressionError."""
    return Expression(ast.unparse(_Translator(problem_size, values).visit(parse(text)))).text


class _Translator(ast.NodeTransformer):
    """Writes out `ProblemSize[0]`, `max(parameter)`, which ranges over its values, and `x in [1, 2]`."""

    def __init__(self, problem_size: Sequence[str], values: Mapping[str, Sequence[Value]]) -> None:
        self._problem_size = problem_size
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return parse(self._problem_size[0]) if node.id == "ProblemSize" and len(self._problem_size) == 1 else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        match node:
            case ast.Subscript(value=ast.Name(id="ProblemSize"), slice=ast.Constant(value=int(axis))):
                if axis >= len(self._problem_size):
                    raise ExpressionError(f"there is no ProblemSize[{axis}]", "add it to `ProblemSize`")
                return parse(self._problem_size[axis])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="min" | "max" as function), args=[ast.Name(id=name)], keywords=[]):
                if name not in self._values:
                    raise ExpressionError(f"`{name}` is not a parameter", suggest(name, self._values))
                if not (numbers := [value for value in self._values[name] if not isinstance(value, str)]):
                    raise ExpressionError(f"`{name}` holds no numbers", "name another parameter")
                return parse(repr(min(numbers) if function == "min" else max(numbers)))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[ast.List(items) | ast.Tuple(items)]):
                if any(isinstance(each, ast.Compare) for each in ast.walk(node.left)):
                    return node  # Copies of copies would grow without bound.
                tests: list[ast.expr] = [ast.Compare(node.left, [ast.Eq()], [item]) for item in items]
                found = ast.BoolOp(ast.Or(), tests) if len(tests) > 1 else next(iter(tests), ast.Constant(False))
                return found if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), found)
        return node
