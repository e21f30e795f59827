"""What a kernel's source shows that decides which compiler flags can change its code."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tree_sitter import Node

from ...cpp.declarations import Function
from ...cpp.syntax import LOOPS, ancestors, callee_name, child, operator, text, walk
from .reachable import Reach

# `--use_fast_math` replaces these with the special-function unit's approximations.
_APPROXIMATED = re.compile(r"(exp|exp10|log|log2|log10|pow|sin|cos|sincos|tan|tanh|sqrt)f?")
_DOUBLE_LITERAL = re.compile(r"(\d+\.\d*|\.\d+)([eE][+-]?\d+)?|\d+[eE][+-]?\d+")
_FLOAT_LITERAL = re.compile(rf"({_DOUBLE_LITERAL.pattern})[fF]")


@dataclass(frozen=True)
class Traits:
    """Each trait is the first place that shows it, such as "`expf` at k.cu:12", and is empty where none does."""

    slow_math: str
    access_in_loop: str
    store_in_loop: str
    """Through a pointer parameter, in a loop that also reads through another, where some lack `__restrict__`."""
    indirect_access: str
    double_literal: str
    """In a kernel that names no double."""


def traits_of(reach: Reach) -> Traits:
    kernel = reach.kernel
    pointers = {each.name for each in kernel.parameters if each.pointers}

    def everywhere(*kinds: str) -> Iterable[tuple[Function, Node]]:
        return ((function, node) for function in reach.functions for node in walk(function.body, *kinds))

    def accesses(inside: Node | None) -> list[Node]:
        return [each for each in walk(inside, "subscript_expression") if text(child(each, "argument")) in pointers]

    calls = ((f, node, callee_name(node)) for f, node in everywhere("call_expression"))
    slow = [(f, node, name) for f, node, name in calls if _APPROXIMATED.fullmatch(name)]
    slow += ((f, node, text(node)) for f, node in everywhere("binary_expression") if _divides_floats(node))
    looped = [each for each in accesses(kernel.body) if any(ancestors(each, *LOOPS))]
    is_restricted = all("__restrict" in reach.unit.as_written(each.node) for each in kernel.parameters if each.pointers)
    stores = (
        store
        for store in looped
        if not is_restricted
        and _is_stored(store)
        and any(_array(other) != _array(store) for other in accesses(next(ancestors(store, *LOOPS))))
    )
    indirect = (each for each in accesses(kernel.body) if accesses(child(each, "indices")))
    doubles = ((f, node) for f, node in everywhere("number_literal") if _is_double_operand(node))
    return Traits(
        slow_math=_first(slow),
        access_in_loop=_first((kernel, each, _array(each)) for each in looped),
        store_in_loop=_first((kernel, each, _array(each)) for each in stores),
        indirect_access=_first((kernel, each, _array(each)) for each in indirect),
        double_literal="" if "double" in reach.names else _first((f, node, text(node)) for f, node in doubles),
    )


def _first(found: Iterable[tuple[Function, Node, str]]) -> str:
    places = (f"`{name[:40]}` at {function.path.name}:{node.start_point[0] + 1}" for function, node, name in found)
    return next(places, "")


def _array(access: Node) -> str:
    return text(child(access, "argument"))


def _is_stored(access: Node) -> bool:
    parent = access.parent
    return parent is not None and parent.type == "assignment_expression" and child(parent, "left") == access


def _divides_floats(node: Node) -> bool:
    """Types are not followed, so only a float literal shows that it is no division of integers."""
    return operator(node) == "/" and any(_FLOAT_LITERAL.fullmatch(text(each)) for each in walk(node, "number_literal"))


def _is_double_operand(literal: Node) -> bool:
    parent = literal.parent
    is_arithmetic = parent is not None and parent.type == "binary_expression" and operator(parent) in "+-*/"
    has_variable = any(walk(parent, "identifier"))
    return is_arithmetic and has_variable and bool(_DOUBLE_LITERAL.fullmatch(text(literal)))
