"""How much of the data one block takes, and whether a grid covers the same data for every value of the parameters."""

import ast
import copy
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tree_sitter import Node

from ...records.base import Value
from ..cpp.arithmetic import conversion, names_in, tidy, value_of
from ..cpp.declarations import declared_in
from ..cpp.names import AXES, IDENTIFIER
from ..cpp.syntax import arguments_of, bare, callee_name, child, operator, parts, text, walk
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import FunctionScope, key_of
from ..languages.cuda.tunable_names import Knob, values_for
from .extents import Extents

_UNREAD = "_unread_"  # A factor that depends on a parameter in a way that cannot be read.
_LARGE = 3**2 * 5 * 7 * 2**16  # Stands for every size, so that rounding to whole blocks does not show.
_TOLERANCE = 0.01
_MAX_DEPTH = 12
_PRODUCTS = re.compile(r"(__)?u?mul24")
_SCALED = {"*": "({}) * ({})", "/": "({}) / ({})", "<<": "({}) * 2 ** ({})", ">>": "({}) / 2 ** ({})"}


@dataclass(frozen=True)
class Coverage:
    """One axis of a grid. A *step* is how far one of the kernel's indices moves from a block to the next."""

    axis: str
    reach: Reach
    extents: Extents
    block: Sequence[str | None]
    knobs: Mapping[str, Knob]
    through_remainders: bool = True
    """Whether an index such as `blockIdx.x % tiles` has a step, though it does not tell how many blocks there are."""

    @cached_property
    def steps(self) -> list[str]:
        """Those that the most parameters decide. Empty if no parameter changes what a block takes."""
        most = max((len(self._tuned(each)) for each in self._every_step), default=0)
        found = [each for each in self._every_step if most and len(self._tuned(each)) == most]
        found = [each for each in found if not self._numbers_tiles(each)]
        whole = replace(self, through_remainders=False).steps if self.through_remainders else found
        return [each for each in found if each in whole and _UNREAD not in each] or found

    @cached_property
    def _every_step(self) -> list[str]:
        found: list[str] = []
        for function in self.reach.functions:
            scope = replace(self._scope, function=function)
            nodes = walk(function.body, "binary_expression", "call_expression")
            found += filter(None, (self._step(each, scope) for each in nodes))
        return list(dict.fromkeys(found))

    def unexplained(self, blocks: str) -> list[str]:
        """The parameters that it seems to repeat as numbers, where nothing can be read of how the indices move."""
        if self._every_step or f"blockIdx.{self.axis}" not in self.reach.code:
            return []
        in_block = {name for each in self.block if each for name in self._tuned(each)}
        found = {name for each in self.respelled(blocks) for name in self._tuned(each)}
        return [] if self._tuned(blocks) else sorted(found & in_block)

    def is_followed_by(self, blocks: str) -> bool:
        """A source that computes its grid from these parameters knows best."""
        return not self.steps or any(self._tuned(each) <= names_in(blocks) for each in self.steps)

    def holds(self, blocks: str) -> bool:
        """Whether it covers what it covers with the baseline, for each value that a draft may give a parameter."""
        return not self.steps or any(self._holds(blocks, step) for step in self.steps)

    def respelled(self, blocks: str) -> Iterator[str]:
        """With a divisor taken for the step, or for a parameter, that has that value in the baseline.

        One is replaced at a time, and then all that are equal.
        """
        meanings = [*map(_floored, self.steps), *self.knobs]
        tree = ast.parse(blocks, mode="eval")
        divisors = ((at, _divisor(node)) for at, node in enumerate(ast.walk(tree)))
        values = {at: value_of(ast.unparse(each), self._baseline) for at, each in divisors if each}
        alike = ([at for at in values if values[at] == value] for value in dict.fromkeys(values.values()))
        for places in (*([at] for at in values), *(each for each in alike if len(each) > 1)):
            value = _as_whole(values[places[0]])
            for meaning in meanings if value else ():
                if (own := value_of(meaning, self._baseline)) and isinstance(own, int) and value % own == 0:
                    yield _with_divisor(tree, places, f"{value // own} * ({meaning})")

    def scaled(self, blocks: str) -> str | None:
        """As many blocks as take what the baseline's take. A restriction sees to it that they divide."""
        for step in (each for each in self.steps if names_in(each) <= self.knobs.keys()):
            if all(self.knobs[name].is_shipped for name in names_in(step)) and self._is_whole(step):
                return tidy(f"({blocks}) * {value_of(_floored(step), self._baseline)} // ({_floored(step)})")
        return None

    def from_bounds(self) -> str | None:
        """The blocks that reach every index, where the kernel checks an index that starts at 0 against a size."""
        body, scope = self.reach.kernel.body, self._scope
        origin = scope.knowing({f"{index}.{axis}": "0" for index in ("blockIdx", "threadIdx") for axis in AXES})
        for variable in (each for each in declared_in(body) if each.value):
            step = replace(self, through_remainders=False)._step(variable.value, scope)
            if not step or _UNREAD in step or ("/" in step and not self._is_whole(step)):
                continue
            uses = (each for each in walk(body, "identifier") if text(each) == variable.name)
            limits = {self.extents.limit(variable.name, each) for each in uses} - {None}
            start = origin.expression(variable.value) or "0"  # What cannot be read is a function that gives the index.
            if len(limits) == 1 and value_of(start, self._at(start)) == 0:
                return limits.pop() if step == "1" else tidy(f"ceil_div({limits.pop()}, {_floored(step)})")
        return None

    def agree(self, first: str, second: str) -> bool:
        """With the baseline, on large sizes."""
        one, other = (value_of(each, self._at(first, second)) for each in (first, second))
        return isinstance(one, int) and isinstance(other, int) and abs(one - other) <= _TOLERANCE * one

    @cached_property
    def _scope(self) -> FunctionScope:
        sizes = zip(AXES, (*self.block, "1", "1"), strict=False)
        threads: dict[str | int, str] = {f"blockDim.{axis}": each for axis, each in sizes if each}
        return replace(self.extents.scope, barred=frozenset()).knowing(threads)

    @cached_property
    def _baseline(self) -> dict[str, Value]:
        return {name: each.baseline for name, each in self.knobs.items()}

    def _at(self, *expressions: str) -> dict[str, Value]:
        return {name: _LARGE for each in expressions for name in names_in(each) - {_UNREAD}} | self._baseline

    def _is_whole(self, step: str) -> bool:
        value = value_of(step, self._baseline)
        return isinstance(value, int | float) and value == int(value) > 0

    def _numbers_tiles(self, step: str) -> bool:
        """As `blockIdx.x / across` does, which becomes an index only when a parameter multiplies it."""
        products = (tidy(_SCALED["*"].format(step, name)) for name in self.knobs)
        return not self._is_whole(step) and "/" in step and any(each in self._every_step for each in products)

    def _tuned(self, expression: str) -> set[str]:
        return names_in(expression) & self.knobs.keys()

    def _holds(self, blocks: str, step: str) -> bool:
        def taken(changed: Mapping[str, Value], more: int = 0) -> float:
            count, each = (value_of(one, self._at(blocks, step) | dict(changed)) for one in (blocks, step))
            return (count + more) * each if isinstance(count, int) and isinstance(each, int | float) else 0

        whole, rest = taken({}), int("//" in blocks)  # A restriction rules out the values that leave a rest.
        for name in self._tuned(step) | self._tuned(blocks):
            for change in ({name: value} for value in values_for(self.knobs[name], self.block, 0)):
                is_idle = (value_of(f"({step}) > 0", self._at(step) | change)) is False
                is_short = taken(change, rest) < whole * (1 - _TOLERANCE)
                is_long = taken(change, -1) > whole * (1 + _TOLERANCE)
                if not is_idle and (is_short or is_long or self._loses_a_rest(blocks, step, change)):
                    return False
        return whole > 0

    def _loses_a_rest(self, blocks: str, step: str, change: Mapping[str, Value]) -> bool:
        """Whether the baseline rounds up to whole blocks, and these values fall short on some small size."""
        if not (sizes := names_in(blocks) - self.knobs.keys()) or not names_in(step) <= self.knobs.keys():
            return False
        changed = self._baseline | dict(change)
        old, new = (_as_whole(value_of(step, each)) for each in (self._baseline, changed))

        def count(size: int, values: Mapping[str, Value]) -> int:
            return _as_whole(value_of(blocks, dict.fromkeys(sizes, size) | dict(values)))

        one = bisect_right(range(1, _LARGE), 1, key=lambda size: count(size, self._baseline))  # What one block takes.
        edges = [count(size, self._baseline) for size in (1, one + 1, 2 * one, 2 * one + 1)]
        if not (old and new) or one < 2 or edges != [1, 2, 2, 3]:
            return False
        return any(count(k * one, changed) * new <= (count(k * one, self._baseline) - 1) * old for k in range(1, 9))

    def _step(self, node: Node | None, scope: FunctionScope, depth: int = 0) -> str | None:
        """None for code that does not move with the block's number, as far as can be read."""
        if node is None or depth > _MAX_DEPTH:
            return None
        node = bare(node)
        if key_of(node) == f"blockIdx.{self.axis}":
            return "1"
        if inner := (cast[1] if (cast := conversion(node)) else scope.definition(node)):
            return self._step(inner, scope, depth + 1)
        if node.type == "call_expression":
            return self._step_of_call(node, scope, depth)
        if node.type in ("argument_list", "initializer_list") and len(parts(node)) == 1:
            return self._step(parts(node)[0], scope, depth + 1)
        if node.type != "binary_expression" or len(parts(node)) != 2:
            return None
        left, right = parts(node)
        return self._step_of(operator(node), left, right, scope, depth)

    def _step_of(self, sign: str, left: Node, right: Node, scope: FunctionScope, depth: int) -> str | None:
        first, second = (self._step(each, scope, depth + 1) for each in (left, right))
        if sign in ("+", "-") or (sign == "%" and self.through_remainders):
            return first or (second if sign != "%" else None)
        step, factor = (second, left) if sign == "*" and not first else (first, right)
        if sign not in _SCALED or step is None:
            return None
        by = scope.expression(factor) or self._unread(factor)
        return by and tidy(_SCALED[sign].format(step, by))

    def _step_of_call(self, call: Node, scope: FunctionScope, depth: int) -> str | None:
        name, owner = callee_name(call), child(child(call, "function"), "argument")
        if name == "thread_rank" and any(callee_name(each) == "this_grid" for each in scope.copies(owner)):
            is_known = self.axis == "x" and all(self.block)
            return tidy(" * ".join(f"({each})" for each in self.block)) if is_known else None
        if _PRODUCTS.fullmatch(name) and len(given := arguments_of(call)) == 2:
            return self._step_of("*", given[0], given[1], scope, depth)
        callees = (each for each in self.reach.unit.functions.get(name, ()) if each.result)
        return next((self._step(each.result, replace(scope, function=each), depth + 1) for each in callees), None)

    def _unread(self, factor: Node) -> str | None:
        names = set(IDENTIFIER.findall(text(factor)))
        names |= {name for each in self.block if each and "blockDim" in names for name in names_in(each)}
        return " * ".join([_UNREAD, *tuned]) if (tuned := sorted(names & self.knobs.keys())) else None


def _floored(step: str) -> str:
    return step.replace(" / ", " // ")


def _divisor(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Call(func=ast.Name(id="ceil_div"), args=[_, by]) | ast.BinOp(op=ast.FloorDiv() | ast.Mod(), right=by):
            return by
    return None


def _as_whole(value: Value | None) -> int:
    """0 for anything but a whole number."""
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else 0


def _with_divisor(tree: ast.AST, places: Sequence[int], divisor: str) -> str:
    """`places` are those of the divisions in a walk of the tree."""
    nodes = list(ast.walk(changed := copy.deepcopy(tree)))
    for at in places:
        new = ast.parse(divisor, mode="eval").body
        match nodes[at]:
            case ast.Call() as call:
                call.args[1] = new
            case ast.BinOp() as division:
                division.right = new
    return tidy(ast.unparse(changed))
