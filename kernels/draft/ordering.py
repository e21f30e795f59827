"""Outputs whose places an atomic counter hands out, so that their items come in the order in which threads arrive."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from ..cpp.arithmetic import conversion
from ..cpp.declarations import Function, declared_in
from ..cpp.syntax import arguments_of, bare, callee_name, child, operator, parts, text, walk
from .access import Access

_COUNTS = re.compile(r"atomic(Add|Inc)(_system)?")
_PASSES_ON = re.compile(r"(__)?shfl(_sync)?")


def counter_behind(access: Access, kernel: Function) -> str | None:
    """The name of the one counter for the whole grid from which every index of a buffer that is only written starts.

    A counter for each bucket or row does not count, since the order is then free only inside each of those.
    """
    if access.reads or access.unknown or not access.writes:
        return None
    found = [
        {name for term in index or () for name in _counters(term, kernel, frozenset())} for index in access.indices
    ]
    return next(iter(found[0])) if found and len(found[0]) == 1 and all(each == found[0] for each in found) else None


def _counters(value: Node, kernel: Function, seen: frozenset[str]) -> Iterator[str]:
    """Those whose result is a term of this sum, perhaps times a number."""
    value = bare(cast[1] if (cast := conversion(bare(value))) else value)
    if value.type == "binary_expression" and operator(value) == "+":
        for term in parts(value):
            yield from _counters(term, kernel, seen)
    elif value.type == "binary_expression" and operator(value) == "*":  # The place of a record of several numbers.
        for factor in parts(value) if any(each.type == "number_literal" for each in parts(value)) else ():
            yield from _counters(factor, kernel, seen)
    elif _COUNTS.fullmatch(callee_name(value)) and (given := arguments_of(value)):
        names, own = [text(each) for each in walk(given[0], "identifier")], declared_in(kernel.body)
        if len(names) == 1 and all(each.name != names[0] for each in own):
            yield re.sub(r"\W+", "_", text(given[0])).strip("_")
    elif _PASSES_ON.fullmatch(callee_name(value)):
        for each in arguments_of(value):
            yield from _counters(each, kernel, seen)
    elif value.type == "identifier" and (name := text(value)) not in seen:
        assignments = (each for each in walk(kernel.body, "assignment_expression") if operator(each) in ("=", "+="))
        values = [child(each, "right") for each in assignments if text(child(each, "left")) == name]
        for each in filter(None, (*values, *(each.value for each in declared_in(kernel.body) if each.name == name))):
            yield from _counters(each, kernel, seen | {name})
