"""Restrictions that keep a search away from configurations that cannot build, launch or be right."""

import ast
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence

from tree_sitter import Node

from ...records.base import Value
from ..cpp import syntax
from ..cpp.arithmetic import names_in, tidy, value_of
from ..cpp.codebase import closure
from ..cpp.declarations import Function, Variable, declared_in
from ..cpp.syntax import ancestors, bare, child, operator, parts, text, walk
from ..cpp.types import spelled
from ..expr import Expression, ExpressionError
from ..languages.cuda.launch_sites import LaunchSite
from ..languages.cuda.scope import FunctionScope
from ..limits import MAX_THREADS, OPT_IN_BYTES

_MAX_TRIED = 5000
_SEQUENCES = ("translation_unit", "declaration_list", "compound_statement", "case_statement")
_HIDDEN = "_hidden"  # No parameter, so a rule that needs it is dropped.


def restrictions_for(
    kernel: Function,
    scope: FunctionScope,
    block: Sequence[str | None],
    values: Mapping[str, Sequence[Value]],
    baseline: Mapping[str, Value],
    others: Sequence[tuple[str, str]],
) -> dict[str, str]:
    """Each with its reason. Only those that the baseline passes, that rule something out, and always have a value."""
    allowed = [dict(zip(values, row, strict=True)) for row in _tried(values)]
    kept: dict[str, str] = {}
    for rule, why in (*_candidates(kernel, scope, block), *_filled_once(kernel, scope, block, baseline), *others):
        if names_in(rule) <= set(values) and value_of(rule, baseline):
            try:
                passing = list(filter(Expression(rule), allowed))
            except ExpressionError:
                continue
            if len(passing) < len(allowed):
                allowed = passing
                kept[rule] = why
    return kept


def asserted_at(site: LaunchSite, caller: FunctionScope) -> list[str]:
    """What the launcher asserts on its way to this launch, and not in a branch that leads to another."""
    blocks = list(ancestors(site.call, *_SEQUENCES))
    before = (each for block in reversed(blocks) for each in _leading_to(site.call, block))
    plain = (parts(each)[0] if each.type == "expression_statement" and parts(each) else each for each in before)
    around = {each.id for each in ancestors(site.call)}
    own = (each for each in declared_in(site.caller.body) if each.node.parent and each.node.parent.id in around)
    declared = [(each.name, site.caller.node.start_byte) for each in (*site.caller.template, *site.caller.parameters)]
    declared += [(each.name, each.node.start_byte) for each in own]
    rules = []
    for node in plain:
        # The launch means another variable by a name that is declared again on the way to it.
        hidden = (name for name, start in declared if node.start_byte < start < site.call.start_byte)
        rules.append(_assertion(node, caller.knowing(dict.fromkeys(hidden, _HIDDEN))))
    return list(filter(None, rules))


def _leading_to(call: Node, block: Node) -> list[Node]:
    """The grammar ends a `case` at a static_assert, so the rest of an earlier one may lie in the switch's own block."""
    found: list[Node] = []
    for each in (each for each in parts(block) if each.start_byte <= call.start_byte):
        if each.type == "case_statement":
            found.clear()
        elif each.end_byte <= call.start_byte:
            found.append(each)
    return found


def _assertion(node: Node, scope: FunctionScope) -> str | None:
    """Without its message: `a` of `a && "why"`."""
    condition = (found := syntax.asserted(node)) and bare(found)
    if condition and operator(condition) in ("&&", "and") and text(child(condition, "right")).startswith('"'):
        condition = child(condition, "left")
    return scope.expression(condition)


def _tried(values: Mapping[str, Sequence[Value]]) -> list[Sequence[Value]]:
    """All of a small space, or the same even sample of a large one."""
    if math.prod(map(len, values.values())) <= _MAX_TRIED:
        return list(itertools.product(*values.values()))
    draw = random.Random(0).choice
    return [[draw(each) for each in values.values()] for _ in range(_MAX_TRIED)]


def _filled_once(
    kernel: Function, scope: FunctionScope, block: Sequence[str | None], baseline: Mapping[str, Value]
) -> Iterator[tuple[str, str]]:
    """Where each thread stores a fixed number of a shared tile's elements, the tile and the block grow together."""
    threads = " * ".join(f"({each})" for each in block)
    count = None if None in block else value_of(threads, baseline)
    for array in (each for each in declared_in(kernel.body) if "__shared__" in each.words and each.extents):
        extents = [scope.expression(each) or _HIDDEN for each in array.extents]
        size = value_of(elements := " * ".join(f"({each})" for each in extents), baseline)
        share = _stored_by_a_thread(array, kernel, scope) if names_in(elements) else 0
        if share and isinstance(count, int) and size == share * count:
            yield tidy(f"{elements} == {share} * ({threads})"), f"each thread fills {share} of `{array.name}`"


def _stored_by_a_thread(array: Variable, kernel: Function, scope: FunctionScope) -> int:
    """0 unless every store is unconditional, and at a place that the thread's number alone decides."""
    values = {each.name: each.value for each in declared_in(kernel.body)}
    changes = walk(kernel.body, "assignment_expression", "update_expression")
    moving = {text(parts(each)[0]) for each in changes}

    def width(type_name: str) -> int:
        return spelled(type_name, scope.unit, scope.bound).size_bytes or 0

    total = 0
    for use in (each for each in walk(kernel.body, "identifier") if text(each) == array.name):
        if array.node in ancestors(use):
            continue
        stores = (each for each in ancestors(use, "assignment_expression") if parts(each)[0] in ancestors(use))
        if (store := next(stores, None)) is None:
            element = next((each for each in ancestors(use) if each.type != "subscript_expression"), use)
            if element == use.parent or operator(element) == "&":
                return 0  # Its address may lead to other stores.
            continue
        place = parts(store)[0]
        named = closure(_names(place), lambda name: _names(values.get(name)))
        is_plain = operator(store) == "=" and not any(ancestors(store, "if_statement", "switch_statement"))
        if not is_plain or "threadIdx" not in named or not moving.isdisjoint(named):
            return 0
        cast = text(next(walk(place, "type_descriptor"), None)).rstrip("*& ")
        total += width(cast) // (width(text(array.base)) or 1) if cast else 1
    return total


def _names(node: Node | None) -> list[str]:
    return [text(each) for each in walk(node, "identifier")]


def _candidates(kernel: Function, scope: FunctionScope, block: Sequence[str | None]) -> Iterator[tuple[str, str]]:
    if None not in block:
        yield tidy(f"{' * '.join(f'({each})' for each in block)} <= {MAX_THREADS}"), "threads in a block"
    divisions = (each for each in walk(kernel.body, "binary_expression") if operator(each) == "/")
    # The shorter first, since a longer one may divide by it.
    for quotient in sorted(filter(None, map(scope.expression, divisions)), key=len):
        match ast.parse(quotient, mode="eval").body:
            case ast.BinOp(op=ast.FloorDiv(), left=left, right=right):
                yield tidy(f"({ast.unparse(left)}) % ({ast.unparse(right)}) == 0"), "the kernel divides these"
    for node in walk(kernel.body, "static_assert_declaration", "call_expression"):
        if rule := _assertion(node, scope):
            yield rule, "asserted in the kernel"
    arrays = [each for each in declared_in(kernel.body) if "__shared__" in each.words and "extern" not in each.words]
    factors = [
        [spelled(text(each.base), scope.unit, scope.bound).size_bytes, *map(scope.expression, each.extents)]
        for each in arrays
    ]
    if terms := [" * ".join(f"({factor})" for factor in each) for each in factors if None not in each]:
        yield tidy(f"{' + '.join(terms)} <= {OPT_IN_BYTES}"), "static shared memory"
