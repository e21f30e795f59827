"""What a kernel needs of its sizes: whole tiles where nothing checks a bound, and a positive step between blocks."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from ...records.base import Value, spell
from ..cpp.arithmetic import conversion, names_in, tidy, value_of
from ..cpp.declarations import declared_in
from ..cpp.names import AXES
from ..cpp.syntax import ancestors, bare, child, operator, parts, text, walk
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import FunctionScope, key_of

_TESTS = ("<", "<=", ">", ">=", "==", "!=", "%", "&")
_ACCESS = ("subscript_expression", "subscript_argument_list")


@dataclass(frozen=True)
class _Need:
    """A rule, which holds `tile` where the parameters enter it."""

    rule: str
    tile: str
    why: str
    rest: str = ""
    """The size whose rest is left out. The baseline runs on any such size, and other code may see to the rest."""


def size_needs(
    reach: Reach,
    scope: FunctionScope,
    grid: Sequence[str | None],
    baseline: Mapping[str, Value],
    sizes: Sequence[Mapping[str, Value | None]],
    were_run: bool,
) -> dict[str, str]:
    """Each restriction with its reason. `scope` knows the kernel's scalars, and `sizes` has those of each launch.

    No probe breaks a restriction of the baseline's. So one binds the baseline only if the sizes `were_run` and bear
    it out, and the baseline could not run without it.
    """
    known = {*baseline, *(name for row in sizes for name in row)}
    found: dict[str, str] = {}
    for need in (*_of_the_grid(reach, grid, baseline), *_of_loops(reach, scope, baseline)):
        names, tuned = names_in(need.rule), sorted(names_in(need.tile) & baseline.keys())
        rows = ({name: value for name, value in row.items() if value is not None} for row in sizes)
        given = [row | dict(baseline) for row in rows if names <= {*row, *baseline}]
        if not tuned or not names <= known or not all(value_of(need.rule, each) for each in given):
            continue
        rule = need.rule
        if not names <= baseline.keys() and (need.rest or not were_run):
            own = f" and ({need.rest}) % {value_of(need.tile, baseline)} == 0" if need.rest else ""
            rule = f"{' and '.join(f'{name} == {spell(baseline[name])}' for name in tuned)} or {rule}{own}"
        found.setdefault(tidy(rule), need.why)
    return found


def _of_the_grid(reach: Reach, grid: Sequence[str | None], tuned: Collection[str]) -> Iterator[_Need]:
    for axis, blocks in zip(AXES, grid, strict=False):
        for node in ast.walk(ast.parse(blocks or "1", mode="eval")):
            _, step, _ = _division(node) or ("", "1", False)
            if "-" in step:
                yield _Need(f"{step} > 0", step, "the grid divides by it")
        if not (division := _division(ast.parse(blocks or "1", mode="eval").body)):
            continue
        size, tile, rounds_up = division
        if not names_in(tile) <= {*tuned} or not names_in(size).isdisjoint(tuned):
            continue
        index, rule = f"blockIdx.{axis}", f"({size}) % ({tile}) == 0"
        is_its_own = reach.code.count(index) == text(reach.kernel.body).count(index) > 0
        if not rounds_up and not _steps_by(reach, f"gridDim.{axis}"):
            yield _Need(rule, tile, "the grid leaves out the rest", rest=size)
        elif rounds_up and is_its_own and "this_grid" not in reach.code and not _is_tested(reach, {index}, ()):
            yield _Need(rule, tile, "the last block has no bounds check")


def _of_loops(reach: Reach, scope: FunctionScope, tuned: Collection[str]) -> Iterator[_Need]:
    loops = [each for loop in walk(reach.kernel.body, "for_statement") if (each := _counting(loop))]
    for test, counter, step in loops:
        bound, by = scope.expression(child(test, "right")), scope.expression(step) if step else "1"
        if not (bound and by):
            continue
        division = _division(ast.parse(bound, mode="eval").body) if by == "1" else (bound, by, True)
        if not division or not names_in(division[1]) <= {*tuned}:
            continue
        size, tile, rounds_up = division
        names = {counter, *(text(each) for each in walk(child(test, "right"), "identifier"))}
        # A tile's size enters every index, and a check of its last step would have to test the counter.
        names -= {name for name in names if scope.known.get(name, name) in tuned}
        heads = [other for other, _, _ in loops if text(child(other, "right")) == text(child(test, "right"))]
        if rounds_up and not _is_tested(reach, names, heads, counter, test.parent):
            yield _Need(f"({size}) % ({tile}) == 0", tile, "a loop's last step has no bounds check")


def _counting(loop: Node) -> tuple[Node, str, Node | None] | None:
    """Of `for (int i = 0; i < n; i += step)`: its test, its counter, and its step unless that is `++`."""
    first = next(iter(declared_in(child(loop, "initializer"))), None)
    test, update = child(loop, "condition"), child(loop, "update")
    if not (first and test and update) or text(first.value) != "0" or operator(test) != "<":
        return None
    is_plain = text(child(test, "left")) == text(parts(update)[0]) == first.name and operator(update) in ("+=", "++")
    return (test, first.name, child(update, "right")) if is_plain else None


def _division(node: ast.AST) -> tuple[str, str, bool] | None:
    """What is divided, by what, and whether the quotient is rounded up."""
    match node:
        case ast.Call(func=ast.Name(id="ceil_div"), args=[size, by]):
            return ast.unparse(size), ast.unparse(by), True
        case ast.BinOp(op=ast.FloorDiv(), left=size, right=by):
            return ast.unparse(size), ast.unparse(by), False
    return None


def _steps_by(reach: Reach, name: str) -> bool:
    """Whether a loop may stride by it, and so cover what a grid leaves out."""
    is_named = name in reach.code or "this_grid" in reach.code
    return is_named and any("+=" in text(each.body) and _may_stride(each.body, name) for each in reach.functions)


def _may_stride(body: Node | None, name: str) -> bool:
    strides = {name, *(each.name for each in declared_in(body) if name in text(each.value) or "grid" in each.name)}
    steps = (child(each, "right") for each in walk(body, "assignment_expression") if operator(each) == "+=")
    return any(key_of(use) in strides for step in steps for use in walk(step, "identifier", "field_expression"))


def _is_tested(
    reach: Reach, names: Collection[str], spared: Collection[Node], counter: str = "", loop: Node | None = None
) -> bool:
    """Whether one of these, or a value that is made from it, is compared, wrapped round or given to a function.

    The tests in `spared` do not count, and `counter` counts only inside `loop`.
    """
    body = reach.kernel.body
    values = {each.value: each.name for each in declared_in(body) if each.value}
    uses = list(walk(body, "identifier", "field_expression"))
    waiting = list(names)
    for name in waiting:
        inside = (each for each in uses if key_of(each) == name and (name != counter or loop in [*ancestors(each)]))
        for use in inside:
            for node in (use, *ancestors(use)):
                parent = node.parent
                if node in values or (parent and parent.type == "assignment_expression" and node != parts(parent)[0]):
                    copy = values.get(node) or key_of(bare(parts(parent)[0]))
                    waiting += [] if copy in waiting else [copy]
                    break
                if parent is None or parent in spared or parent.type in _ACCESS or parent.type.endswith("statement"):
                    break
                is_call = parent.type == "argument_list" and parent.parent and not conversion(parent.parent)
                is_test = parent.type == "binary_expression" and operator(parent) in _TESTS
                if is_call or is_test or parent.type.startswith("gnu_asm"):
                    return True
    return False
