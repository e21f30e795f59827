"""What a configuration's restrictions ask of the sizes."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import product

from ...kernels.expr import Expression, ExpressionError, parse
from ...kernels.target.model import Target
from ...kernels.target.space import Space
from ...records.base import Configuration

_DIVISIBLE = 2**16 * 3**2 * 5 * 7  # A size that usual tiles divide.


def filled_in(space: Space, params: Configuration, text: str) -> ast.expr:
    """An expression of a target file with these values in it, so that it depends on sizes alone."""
    return _Filler(space, params).visit(parse(text))


def conditions_of(space: Space, params: Configuration, restrictions: Sequence[Expression]) -> list[Expression]:
    """Each term of a restriction that depends on sizes, with these values filled in: `n % 8 == 0`."""
    sizes = space.shapes[0].sizes.keys()
    filled = (filled_in(space, params, each.text) for each in restrictions if space.inputs_of(each) & sizes)
    terms = (Expression(term) for each in filled for term in _terms(each))
    return list({term.text: term for term in terms if term.names & sizes}.values())


def without_implied(conditions: Sequence[str]) -> tuple[str, ...]:
    """`n % 32 == 0` says nothing beside `n % 64 == 0`."""
    multiples = {each: found for each in conditions if (found := _multiple(each))}

    def is_implied(size: str, step: int) -> bool:
        return any(size == other and wider > step and wider % step == 0 for other, wider in multiples.values())

    return tuple(each for each in conditions if each not in multiples or not is_implied(*multiples[each]))


def _multiple(condition: str) -> tuple[str, int] | None:
    match parse(condition):
        case ast.Compare(
            left=ast.BinOp(op=ast.Mod(), left=size, right=ast.Constant(value=int(step))),
            ops=[ast.Eq()],
            comparators=[ast.Constant(value=0)],
        ) if step > 0:
            return ast.unparse(size), step
    return None


def needs_of(target: Target, params: Configuration) -> list[Expression]:
    """The conditions of its restrictions, and that each value which is compiled in from a size stays as it is."""
    space, compiled = target.space, list[Expression]()
    scope = space.scope(params, space.shapes[0])
    for name in target.compiled_in:
        if name not in params:
            value = scope[name]
            compiled.append(Expression(name if value is True else f"{name} == {value!r}"))
    return conditions_of(space, params, [*space.restrictions, *compiled])


def same_cover(old: Target, baseline: Configuration, new: Target, params: Configuration) -> list[Expression]:
    """For each changed tile, that both grids end together: `ceil_div(n, 256) * 4 == ceil_div(n, 64)`.

    Where they do not, a kernel with no bounds test runs past the padding that was enough for the baseline.
    """
    found: dict[str, Expression] = {}
    for own, other in product(_axes(new, params), _axes(old, baseline)):
        large = dict.fromkeys(own.names, _DIVISIBLE)
        with suppress(ExpressionError):
            if own.names == other.names and (blocks := int(own(large))) > 0:
                ratio = Fraction(int(other(large)), blocks)
                if ratio not in (0, 1):
                    text = f"{_times(own, ratio.numerator)} == {_times(other, ratio.denominator)}"
                    found[text] = Expression(parse(text))
    return list(found.values())


def _axes(target: Target, params: Configuration) -> Iterator[Expression]:
    """The sides of its grids that follow the sizes alone, once these values are filled in."""
    for side in (each for step in target.program.steps for each in step.table.grid):
        filled = Expression(filled_in(target.space, params, side.text))
        if filled.names and filled.names <= target.space.shapes[0].sizes.keys():
            yield filled


def _times(blocks: Expression, factor: int) -> str:
    return ast.unparse(parse(f"({blocks.text}) * {factor}" if factor > 1 else f"({blocks.text})"))


def _terms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        yield from (term for each in node.values for term in _terms(each))
    else:
        yield node


class _Filler(ast.NodeTransformer):
    """Puts in the parameters and the derived values, and works out what no longer depends on a size."""

    def __init__(self, space: Space, params: Configuration) -> None:
        self._space, self._params = space, params

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._params:
            return ast.Constant(self._params[node.id])
        return self.visit(parse(self._space.derived[node.id].text)) if node.id in self._space.derived else node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        node = super().generic_visit(node)
        if isinstance(node, ast.IfExp) and isinstance(node.test, ast.Constant):
            return node.body if node.test.value else node.orelse
        if isinstance(node, ast.BoolOp):  # A constant that decides ends it, and one that does not is left out.
            while len(node.values) > 1 and isinstance(first := node.values[0], ast.Constant):
                node.values = [first] if bool(first.value) is isinstance(node.op, ast.Or) else node.values[1:]
            return node.values[0] if len(node.values) == 1 else node
        if isinstance(node, ast.expr) and not (expression := Expression(node)).names:
            with suppress(ExpressionError):  # Another term rules this out first.
                value = expression({})
                return ast.Constant(int(value) if isinstance(value, float) and value.is_integer() else value)
        return node
