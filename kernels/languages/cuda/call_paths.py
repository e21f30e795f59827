"""The ways in which a program's calls lead to a function, and the values that its names have on each."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from tree_sitter import Node

from ....records.base import Value
from ...cpp.arithmetic import BINARY, names_in, value_of
from ...cpp.declarations import variables
from ...cpp.syntax import (
    LOOPS,
    ancestors,
    arguments_of,
    bare,
    child,
    operator,
    parse_expression,
    parts,
    template_arguments,
    text,
    walk,
)
from .scope import FunctionScope, asks_sm_count, initial_values, key_of

_OPEN = "_open_"  # Begins the name of a condition that only the running program can decide.
_MAX_OPEN = 8
_MAX_ROUNDS = 16
_COUNTER = "_counter_"
MAX_CALLS = 8
_WRITES = ("assignment_expression", "update_expression")
_STREAM = re.compile(r"cin\b|stream|file|\bi?[sf]s\b|\bin\b")


@dataclass(frozen=True)
class Route(FunctionScope):
    """The scope of a function as one chain of calls reaches it, so that its parameters have the callers' values."""

    outer: "Route | None" = None
    call: Node | None = None
    """In the function of `outer`."""

    def passed(self, name: str) -> "tuple[Route, Node] | None":
        """What the caller gives for a parameter or a template parameter, or else its default."""
        if self.function is None or self.outer is None:
            return None
        defaults = {each.name: each.value for each in self.function.parameters}
        for declared in self.outer.unit.prototypes.get(self.function.short_name, ()):
            defaults |= {own: each.value for own, each in zip(list(defaults), declared, strict=False) if each.value}
        template = {each.name: each.default for each in self.function.template}
        callee = child(self.call, "function")
        for named, given in ((defaults, arguments_of(self.call)), (template, template_arguments(callee))):
            if name in named:
                at = list(named).index(name)
                node = given[at] if at < len(given) else named[name]
                return node and (self.outer, node)
        return None

    def spelling(self, node: Node) -> str:
        given = self.passed(key_of(node))
        return given[0].spelling(given[1]) if given else text(node)

    def naming(self, node: Node, meaning: str) -> Self:
        """In the callers too, where it is a copy of a parameter."""
        route = super().naming(node, meaning)
        *_, source = self.copies(node)
        given = self.passed(key_of(source))
        return replace(route, outer=given[0].naming(given[1], meaning)) if given else route

    def launch_size(self, node: Node) -> list[str | None]:
        """The x, y and z, also of a dim3 that a caller passes."""
        if not self.definition(bare(node)) and (given := self.passed(key_of(node))):
            return given[0].launch_size(given[1])
        found = [self.expression(axis) for axis in self.axes(node)]
        return [*found, "1", "1"][:3] if found != [None] else [None] * 3

    def reaches(self, node: Node) -> str:
        """The condition under which the program comes to this code by this route."""
        earlier = [self.outer.reaches(self.call)] if self.outer and self.call else []
        return " and ".join([*earlier, *self._guards(node)]) or "true"

    def choices(self, node: Node, depth: int = 0) -> "Iterator[tuple[Route, Node, str]]":
        """The functions that an expression may point to: where each is named, and under which condition."""
        node = bare(node)
        name, inner = key_of(node), child(node, "argument") or child(node, "value")
        if depth > MAX_CALLS:
            return
        if node.type == "conditional_expression":
            test = self._test(child(node, "condition"))
            for field, guard in (("consequence", test), ("alternative", f"(not {test})")):
                for route, named, more in self.choices(child(node, field) or node, depth + 1):
                    yield route, named, f"{guard} and {more}"
        elif node.type in ("pointer_expression", "cast_expression", "subscript_expression") and inner:
            yield from self.choices(inner, depth + 1)
        elif node.type == "initializer_list" or (node.type == "call_expression" and "_cast" in name):
            for each in parts(child(node, "arguments") or node):
                yield from self.choices(each, depth + 1)
        elif given := list(self._writes(name, node)):
            for at, (guard, value) in enumerate(given):
                later = [f"not ({each})" for each, _ in given[at + 1 :]]
                for route, named, more in self.choices(value, depth + 1) if value else ():
                    yield route, named, " and ".join([guard, *later, more])
        elif passed := self.passed(name):
            yield from passed[0].choices(passed[1], depth + 1)
        elif (variable := self.unit.globals.get(name)) and variable.value and variable.value.type != "parameter_list":
            yield from self.choices(variable.value, depth + 1)
        else:
            yield self, node, "true"

    def _lookup(self, node: Node) -> str | None:
        if node.type == "type_descriptor":  # So the grammar reads a name among template arguments.
            return self.known.get(key_of(node)) or self._named(key_of(node), node)
        if node.type == "conditional_expression":
            yes, no = (self.expression(child(node, field)) for field in ("consequence", "alternative"))
            return yes and no and f"{yes} if {self._test(child(node, 'condition'))} else ({no})"
        if node.type == "subscript_expression" and (items := self._items(child(node, "argument"))):
            index = self.expression(next(iter(parts(child(node, "indices"))), None))
            if index is None:
                return _one_of(items, node)
            return " else ".join([*(f"({item}) if ({index}) == {at}" for at, item in enumerate(items)), items[-1]])
        return super()._lookup(node)

    def _items(self, node: Node | None) -> list[str]:
        """Of a list in braces, or of an array or a vector that starts as one and is only read. Else it is empty."""
        if node and node.type == "identifier":
            outer = self.unit.globals.get(name := text(node))
            own = [value for _, value in self._writes(name, node)]
            scopes = [self.function] if own else self.unit.every_function
            uses = (each for scope in scopes if scope for each in walk(scope.body, "identifier") if text(each) == name)
            values = own or [outer and outer.value]
            node = values[0] if len(values) == 1 and all(map(_only_reads, uses)) else None
        items = [self.expression(each) for each in parts(node)] if node and node.type == "initializer_list" else []
        return [f"({each})" for each in items] if all(items) and len(items) <= _MAX_ROUNDS else []

    def _rounds(self, name: str, use: Node) -> str | None:
        """The values of a loop's own variable, if the text lists or counts them."""
        for loop in ancestors(use, "for_range_loop", "for_statement"):
            declared = loop if loop.type == "for_range_loop" else child(loop, "initializer")
            own = [each for each in variables(declared) if each.name == name] if declared else []
            body = child(loop, "body")
            if not own or body is None or use.start_byte < body.start_byte:
                continue
            changes = walk(body, *_WRITES, "init_declarator", "pointer_expression")
            if any(key_of(parts(each)[0]) == name for each in changes):
                return None
            if loop.type == "for_range_loop":
                return _one_of(self._items(child(loop, "right")), loop)
            return _one_of(self._counted(name, loop, own[0].value), loop)
        return None

    def _counted(self, name: str, loop: Node, start: Node | None) -> list[str]:
        inside, update = self.knowing({name: _COUNTER}), child(loop, "update")
        if update is None or update.type not in _WRITES or key_of(parts(update)[0]) != name:
            return []
        sign, by = operator(update), inside.expression(child(update, "right")) if child(update, "right") else "1"
        form = BINARY[own].form if (own := sign[0] if sign in ("++", "--") else sign[:-1]) in BINARY else None
        step = by if sign == "=" else by and form and form.format(_COUNTER, f"({by})")
        test, value, found = inside.expression(child(loop, "condition")), value_of(self.expression(start)), list[str]()
        while isinstance(value, int) and len(found) <= _MAX_ROUNDS:
            if not (holds := value_of(test, {_COUNTER: value})):
                return [] if holds is None else found
            found.append(str(value))
            value = value_of(step, {_COUNTER: value})
        return []

    def _named(self, name: str, node: Node) -> str | None:
        if name not in self.unit.macros and (rounds := self._rounds(name, node)):
            return rounds
        writes = list(self._writes(name, node))
        given = self.passed(name)
        if name in self.unit.macros or not (writes or given):
            return super()._named(name, node)
        found = replace(given[0], depth=self.depth).expression(given[1]) if given else None
        is_declared = False
        for guard, value in writes:
            new = self.expression(value)
            # A variable that is declared with no value is read only after a branch has given it one.
            found = new if guard == "true" or is_declared else new and found and f"({new}) if {guard} else ({found})"
            is_declared = guard == "true" and value is None and self._lacks_a_value(name)
        return found

    def _lacks_a_value(self, name: str) -> bool:
        declarations = walk(self.function and self.function.body, "declaration")
        return any(each.name == name and each.value is None for node in declarations for each in variables(node))

    def _writes(self, name: str, use: Node) -> Iterator[tuple[str, Node | None]]:
        """To a local variable before this use, in order: the condition, and the value if it can be followed."""
        around = {each.id for each in ancestors(use)}
        kinds = ("declaration", *_WRITES, "pointer_expression", "call_expression")
        kinds += ("binary_expression", "lambda_expression", "for_range_loop")
        rounds = list(ancestors(use, *LOOPS))
        for node in walk(self.function and self.function.body, *kinds):
            if name.encode() not in (node.text or b""):
                continue
            if node.start_byte >= use.start_byte:  # In a loop, it comes before the next round's use.
                is_write = node.type in _WRITES and key_of(parts(node)[0]) == name
                if is_write and rounds and node.end_byte <= rounds[-1].end_byte:
                    yield "true", None
            elif node.type in ("lambda_expression", "for_range_loop"):
                if node.id in around and name in map(text, walk(child(node, "declarator"), "identifier")):
                    yield "true", None
            elif node.type == "binary_expression":
                if operator(node) == ">>" and text(child(node, "right")) == name and _STREAM.search(text(node)):
                    yield "true", None
            elif node.type == "declaration":
                yield from (("true", value) for value in initial_values(name, node, around))
            elif node.id in around:
                continue
            elif node.type == "call_expression":
                if self._is_given_to_change(name, node):
                    yield "true", None
            elif key_of(node) == f"&{name}" and asks_sm_count(next(ancestors(node, "call_expression"), None)):
                yield " and ".join(self._guards(node, around)) or "true", parse_expression("sm_count")
            elif key_of(parts(node)[0]) == name and operator(node) != "*":
                loops = (each for each in ancestors(node, *LOOPS) if each.id not in around)
                is_plain = operator(node) == "=" and not any(loops)
                yield " and ".join(self._guards(node, around)) or "true", child(node, "right") if is_plain else None

    def _is_given_to_change(self, name: str, call: Node) -> bool:
        positions = (at for at, argument in enumerate(arguments_of(call)) if key_of(argument) == name)
        taken = (callee.parameters[at] for at in positions for callee in self.unit.callees(call, at))
        return any(each.is_reference and not each.is_constant for each in taken)

    def _guards(self, node: Node, until: set[int] | None = None) -> Iterator[str]:
        """The conditions of the branches round this code, and of the returns before it."""
        for inner, outer in itertools.pairwise((node, *ancestors(node))):
            if until and inner.id in until:
                return
            if outer.type == "if_statement" and inner != child(outer, "condition"):
                test = self._test(child(outer, "condition"))
                yield test if inner == child(outer, "consequence") else f"(not {test})"
            elif outer.type == "case_statement":
                yield self._case(outer)
            elif outer.type == "compound_statement" and not until:
                earlier = (each for each in parts(outer) if each.end_byte <= inner.start_byte and _returns(each))
                yield from (f"(not {self._test(child(each, 'condition'))})" for each in earlier)

    def _case(self, case: Node) -> str:
        switch = next(ancestors(case, "switch_statement"), None)
        chosen = self.expression(child(child(switch, "condition"), "value"))
        cases = [each for each in parts(child(switch, "body")) if each.type == "case_statement"]
        labels = {each: self.expression(child(each, "value")) for each in cases if child(each, "value")}
        if chosen is None or None in labels.values() or case not in cases:
            return f"{_OPEN}{case.start_byte}"
        tests = {each: f"({chosen}) == ({label})" for each, label in labels.items()}
        falling = itertools.takewhile(lambda each: len(parts(each)) <= 1, reversed(cases[: cases.index(case)]))
        default = f"not ({' or '.join(tests.values()) or 'false'})"
        return f"({' or '.join(tests.get(each, default) for each in (case, *falling))})"

    def _test(self, condition: Node | None) -> str:
        inner = child(condition, "value") if condition and condition.type == "condition_clause" else condition
        return f"({self.expression(inner) or f'{_OPEN}{condition.start_byte if condition else 0}'})"


def _one_of(values: list[str], at: Node, bit: int = 0) -> str | None:
    """An expression that is each of the values for some way in which its open conditions fall."""
    if len(values) < 2:
        return next(iter(values), None)
    even, odd = (_one_of(values[first::2], at, bit + 1) for first in (0, 1))
    return f"({odd}) if {_OPEN}{at.start_byte}_{_MAX_ROUNDS - bit:02} else ({even})"


def _only_reads(use: Node) -> bool:
    """Whether this mention of an array declares it, or leaves its items as they are."""
    node = use
    while node.parent and node.parent.type in ("subscript_expression", "parenthesized_expression"):
        node = node.parent
    if (parent := node.parent) is None or (parent.type.endswith("declarator") and child(parent, "value") != node):
        return True
    if node.type == "subscript_expression":
        return not (parent.type in (*_WRITES, "pointer_expression") and parts(parent)[0] == node)
    if parent.type == "for_range_loop":
        return "&" not in text(child(parent, "declarator")) or "const" in text(parent).partition(":")[0]
    return parent.type == "sizeof_expression" or text(child(parent, "field")) == "size"


def _returns(node: Node) -> bool:
    """Whether it is an `if` with no `else` whose branch leaves the function."""
    branch = child(node, "consequence") if node.type == "if_statement" and not child(node, "alternative") else None
    last = parts(branch)[-1:] if branch and branch.type == "compound_statement" else [branch]
    return any(each and each.type == "return_statement" for each in last)


def is_open(guard: str) -> bool:
    """Whether only the running program can decide it."""
    return any(name.startswith(_OPEN) for name in names_in(guard))


def outcomes(guard: str, expressions: list[str | None], sizes: Mapping[str, Value]) -> Iterator[list[Value | None]]:
    """The values of the expressions, for each way in which the open conditions may fall and the guard still hold."""
    names = sorted({name for each in expressions if each for name in names_in(each) if name.startswith(_OPEN)})
    names += sorted(name for name in names_in(guard) if name.startswith(_OPEN) and name not in names)
    seen: list[list[Value | None]] = []
    for falls in itertools.product((False, True), repeat=len(names[:_MAX_OPEN])):
        given = {**sizes, **dict(zip(names, falls, strict=False))}
        holds, values = value_of(guard, given), [value_of(each, given) for each in expressions]
        if (holds is None or holds) and values not in seen:
            seen.append(values)
            yield values
