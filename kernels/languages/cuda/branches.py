"""The constants with which a kernel compares its arguments and variables, to choose among its branches."""

from collections import defaultdict
from collections.abc import Iterator

from tree_sitter import Node

from ...cpp.arithmetic import value_of
from ...cpp.declarations import declared_in
from ...cpp.syntax import ancestors, arguments_of, bare, child, operator, parts, text, walk
from ...target.model import Threshold
from .reachable import Reach
from .scope import FunctionScope

_ORDERS = ("<", "<=", ">", ">=")
_MATCHES = ("==", "!=", "&")
_CHOICES = ("if_statement", "conditional_expression")


def branches(reach: Reach) -> Iterator[Threshold]:
    """A comparison counts for each name in its operand, and for whatever those are set from or passed as."""
    sources = _sources(reach)
    for function in reach.functions:
        scope = FunctionScope(reach.unit, function)
        for operand, other, is_order in _comparisons(function.body):
            constant = value_of(scope.expression(other)) if other else 1
            if not isinstance(constant, int | float):
                continue
            names = _names(operand)
            for name in names:
                names += (source for source in sources[name] if source not in names)
            yield from (Threshold(name, constant, is_order) for name in names)


def _comparisons(body: Node | None) -> Iterator[tuple[Node | None, Node | None, bool]]:
    """Each operand, what it is compared with, and whether by their order. A test of truth has no other side."""
    for node in walk(body, "binary_expression", "case_statement", *_CHOICES):
        if node.type in _CHOICES:
            yield child(node, "condition"), None, False
        elif value := child(node, "value"):
            yield child(next(ancestors(node, "switch_statement"), None), "condition"), value, False
        elif operator(node) in (*_ORDERS, *_MATCHES):
            left, right = child(node, "left"), child(node, "right")
            yield from ((*pair, operator(node) in _ORDERS) for pair in ((left, right), (right, left)))


def _sources(reach: Reach) -> dict[str, list[str]]:
    """For a local variable or a helper's parameter, the names in the values that it gets."""
    found: dict[str, list[str]] = defaultdict(list)
    for function in reach.functions:
        for variable in declared_in(function.body):
            found[variable.name] += _names(variable.value)
        for call in walk(function.body, "call_expression"):
            for position, argument in enumerate(arguments_of(call)):
                for callee in reach.unit.callees(call, position):
                    found[callee.parameters[position].name] += _names(argument)
    return found


def _names(node: Node | None) -> list[str]:
    """Without those in an index, which say where a value is read and not what it is."""
    if node is None or node.type == "subscript_argument_list":
        return []
    if bare(node).type in ("identifier", "field_identifier"):
        return [text(bare(node))]
    return list(dict.fromkeys(name for part in parts(node) for name in _names(part)))
