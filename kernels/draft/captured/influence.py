"""The sizes that bear on where a kernel accesses a buffer, which are what its length is likely to be a product of."""

from collections.abc import Iterator, Mapping

from tree_sitter import Node

from ...cpp.declarations import Function, declared_in
from ...cpp.syntax import LOOPS, ancestors, child, operator, parts, text, walk
from ...languages.cuda.scope import key_of

_WRITES = ("assignment_expression", "update_expression")
_ADDRESSES = ("parenthesized_expression", "cast_expression", "binary_expression", "subscript_expression")


def influences(path: str, kernel: Function, meanings: Mapping[str, set[str]]) -> set[str]:
    """`meanings` gives the sizes that a name of the kernel stands for, such as a parameter or `blockIdx.x`."""
    values = {each.value: each.name for each in declared_in(kernel.body) if each.value}
    pointers, seen = [path], set[str]()
    waiting: list[Node] = []
    for pointer in pointers:
        for use in _uses(pointer, kernel):
            whole = use
            while whole.parent and (whole.parent.type in _ADDRESSES or operator(whole.parent) == "&"):
                whole = whole.parent
                if whole.type == "subscript_expression":
                    break
            waiting.append(whole)
            if (copy := values.get(whole)) and whole.type != "subscript_expression" and copy not in pointers:
                pointers.append(copy)
    found: set[str] = set()
    while waiting:
        for use in walk(waiting.pop(), "identifier", "field_expression"):
            if (name := key_of(use)) not in seen:
                seen.add(name)
                found |= meanings.get(name, set())
                waiting += _sources(name, kernel, values)
    return found


def _uses(name: str, kernel: Function) -> list[Node]:
    return [each for each in walk(kernel.body, "identifier", "field_expression") if key_of(each) == name]


def _sources(name: str, kernel: Function, values: Mapping[Node, str]) -> Iterator[Node]:
    """What it is set to, what it is kept below, and the conditions of the loops in which it moves."""
    yield from (value for value, declared in values.items() if declared == name and "[" not in text(value))
    for use in _uses(name, kernel):
        parent = use.parent
        if parent is None or use != parts(parent)[0]:
            continue
        if parent.type in _WRITES:
            yield from parts(parent)[1:]
            yield from filter(None, (child(loop, "condition") for loop in ancestors(parent, *LOOPS)))
        elif parent.type == "binary_expression" and operator(parent) in ("<", "<=", ">="):
            yield from parts(parent)[1:]
