"""What the names in one function stand for, in the terms of a target file."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from tree_sitter import Node

from ...cpp.arithmetic import names_in, translate
from ...cpp.declarations import Function, declared_in, variables
from ...cpp.names import AXES
from ...cpp.syntax import (
    ancestors,
    arguments_of,
    bare,
    callee_name,
    child,
    last_name,
    operator,
    parse_expression,
    parts,
    text,
    walk,
)
from ...cpp.translation_unit import TranslationUnit
from ...cpp.types import Bound, members, spelled

_MAX_DEPTH = 16
_SM_COUNT = re.compile(r"(?i)[\w.]*(multi_?processor_?count|num_?sms?|sm_?count)")
_ASKS_THE_CARD = re.compile(r"cu(da)?(DeviceGetAttribute|Occupancy)")


def asks_sm_count(call: Node | None) -> bool:
    is_a_query = callee_name(call).endswith("DeviceGetAttribute")
    return is_a_query and any(re.search("(?i)multi_?processor_?count$", text(each)) for each in arguments_of(call))


def key_of(node: Node) -> str:
    return text(bare(node)).replace(" ", "")


def initial_values(name: str, declaration: Node, around: Collection[int]) -> list[Node | None]:
    """What it gives that name, if it is in force inside the nodes with these ids."""
    is_seen = declaration.parent and declaration.parent.id in around
    values = (each.value for each in variables(declaration) if is_seen and each.name == name)
    return [value for value in values if not (value and value.id in around)]


@dataclass(frozen=True)
class FunctionScope:
    """One function of a translation unit, and what is known of its names."""

    unit: TranslationUnit
    function: Function | None
    known: Mapping[str | int, str] = field(default_factory=dict)
    """The expression that stands for some code, by `key_of` that code, or by its node's id."""
    bound: Bound = field(default_factory=dict)
    free: Callable[[str], str | None] = lambda _: None
    """Gives a meaning to a parameter of the function."""
    barred: frozenset[str] = frozenset()
    """An expression that needs one of these names counts as unknown."""
    depth: int = 0

    def knowing(self, more: Mapping[str | int, str]) -> Self:
        return replace(self, known={**self.known, **more})

    def naming(self, node: Node, meaning: str) -> Self:
        """Once this code is known to be a size, and with it all that it is a plain copy of."""
        return self.knowing({key_of(each): meaning for each in self.copies(node) if each.type != "number_literal"})

    def expression(self, node: Node | None) -> str | None:
        if self.depth >= _MAX_DEPTH:
            return None
        # Inner expressions keep barred names, or a name that has no meaning would be looked up further.
        found = translate(node, replace(self, depth=self.depth + 1, barred=frozenset())._lookup)
        return None if found and names_in(found) & self.barred else found

    def axes(self, node: Node) -> list[Node | None]:
        """The x, y and z of a launch size, as far as they are given. None stands for one that cannot be followed."""
        node = bare(node)
        if callee_name(node) in ("dim3", "make_uint3"):
            return [*arguments_of(node)]
        if node.type == "compound_literal_expression":
            return list(parts(child(node, "value")))
        if node.type in ("argument_list", "initializer_list", "parameter_list"):
            return self.axes(parts(node)[0]) if len(parts(node)) == 1 else list(parts(node))
        if key_of(node) in self.known or not self._is_dim3(text(node)):
            return [node]
        found: list[Node | None] = []
        for axis, value in self._assignments(text(node), node):
            if axis:
                found += [parse_expression("1")] * (AXES.index(axis) + 1 - len(found))
                found[AXES.index(axis)] = value
            else:
                found = self.axes(value) if value else [None]
        return found or [None]

    def definition(self, node: Node) -> Node | None:
        """The value that this local variable last got."""
        if node.type not in ("identifier", "parameter_declaration"):
            return None
        given = [value for axis, value in self._assignments(text(node), node) if not axis]
        return given[-1] if given else None

    def copies(self, node: Node | None) -> Iterator[Node]:
        """The expression, and the ones that it is a plain copy of."""
        while node:
            yield (node := bare(node))
            node = self.definition(node)

    def _is_dim3(self, name: str) -> bool:
        found = (*declared_in(self.function and self.function.node), self.unit.globals.get(name))
        return any(each and each.name == name and "dim3" in text(each.base) + text(each.value)[:4] for each in found)

    def _assignments(self, name: str, use: Node) -> Iterator[tuple[str, Node | None]]:
        """Before this use, in order: the axis, if only one is set, and the value. It is None if it may not hold."""
        around = {each.id for each in ancestors(use)}
        if (outer := self.unit.globals.get(name)) and outer.is_constant and "dim3" in text(outer.base):
            yield "", outer.value
        kinds = ("declaration", "assignment_expression", "update_expression", "call_expression")
        for node in walk(self.function and self.function.body, *kinds):
            if node.start_byte >= use.start_byte:
                return
            target = re.fullmatch(rf"{re.escape(name)}(?:\.([xyz]))?", key_of(parts(node)[0]))
            if node.type == "declaration":
                yield from (("", value) for value in initial_values(name, node, around))
            elif node.type == "call_expression":
                if _ASKS_THE_CARD.match(callee_name(node)) and f"&{name}" in map(key_of, arguments_of(node)):
                    yield "", parse_expression("sm_count") if asks_sm_count(node) else None
            elif target and node.id not in around:
                block = node.parent and node.parent.parent
                is_sure = operator(node) == "=" and block is not None and block.id in around
                yield target[1] or "", child(node, "right") if is_sure else None

    def _lookup(self, node: Node) -> str | None:
        key = key_of(node)
        if (known := self.known.get(node.id) or self.known.get(key)) is not None:
            return known
        if node.type == "sizeof_expression":
            size = spelled(text(parts(node)[0]).strip("()"), self.unit, self.bound).size_bytes
            return None if size is None else str(size)
        if node.type == "call_expression":
            return self._inlined(node)
        if node.type == "field_expression" and (owner := child(node, "argument")) and self._is_dim3(text(owner)):
            sizes, axis = self.axes(owner), AXES.find(last_name(node))
            return self.expression(sizes[axis]) if axis < len(sizes) else "1"
        if node.type == "qualified_identifier":
            statics, bound = members(child(node, "scope"), self.unit, self.bound)
            if value := next((each.value for each in statics if each.name == last_name(node)), None):
                return replace(self, function=None, bound=bound).expression(value)
        if re.fullmatch(r"[A-Za-z_][\w:]*", key) and (meaning := self._named(key.rpartition(":")[2], node)):
            return meaning
        return "sm_count" if _SM_COUNT.fullmatch(key) else None

    def _named(self, name: str, node: Node) -> str | None:
        outside = replace(self, function=None)
        if macro := self.unit.macros.get(name):
            return outside.expression(parse_expression(macro.body))
        if given := list(self._assignments(name, node)):
            return self.expression(given[-1][1]) or self._clamped(name, node)
        if self.function and any(each.name == name for each in self.function.parameters):
            return self.free(name)
        if (variable := self.unit.globals.get(name)) and variable.is_constant:
            return outside.expression(variable.value)
        if enumerator := self.unit.enumerators.get(name):
            steps = 0
            while not child(enumerator, "value") and enumerator.prev_named_sibling:
                enumerator, steps = enumerator.prev_named_sibling, steps + 1
            start = outside.expression(given) if (given := child(enumerator, "value")) else "0"
            return f"({start} + {steps})" if start and steps else start
        return "32" if name == "warpSize" else None

    def _clamped(self, name: str, use: Node) -> str | None:
        """The value of a variable whose last change is like `if (blocks > most) blocks = most;`."""
        writes = walk(self.function and self.function.body, "assignment_expression", "update_expression")
        earlier = [each for each in writes if each.end_byte <= use.start_byte and key_of(parts(each)[0]) == name]
        choice = next(ancestors(earlier[-1], "if_statement"), None) if earlier else None
        if choice is None or choice.end_byte > use.start_byte or choice.parent not in list(ancestors(use)):
            return None
        test, limit = child(child(choice, "condition"), "value"), child(earlier[-1], "right")
        if test is None or limit is None or child(choice, "alternative"):
            return None
        is_plain = "".join(text(child(choice, "consequence")).split()).strip("{;}") == f"{name}={key_of(limit)}"
        sides, is_greater = [key_of(each) for each in parts(test)], operator(test) in (">", ">=")
        if not is_plain or operator(test) not in (">", ">=", "<", "<=") or set(sides) != {name, key_of(limit)}:
            return None
        left, right = (self.expression(each) for each in parts(test))
        return left and right and f"{'min' if is_greater == (sides[0] == name) else 'max'}({left}, {right})"

    def _inlined(self, call: Node) -> str | None:
        """A function that only returns an expression."""
        arguments = arguments_of(call)
        for callee in self.unit.functions.get(callee_name(call), ()):
            if len(callee.parameters) == len(arguments) and callee.result:
                values = [self.expression(each) for each in arguments]
                known = {each.name: value for each, value in zip(callee.parameters, values, strict=True) if value}
                return replace(self, function=callee, free=lambda _: None, known={**known}).expression(callee.result)
        return None
