"""What the host code passes and launches with, as expressions of the kernel's own scalars and of the parameters."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from tree_sitter import Node

from ...cpp.arithmetic import names_in, tidy, value_of
from ...cpp.declarations import declared_in, template_of, variables
from ...cpp.names import IDENTIFIER
from ...cpp.syntax import ancestors, bare, child, last_name, operator, parts, template_arguments, text, walk
from ...cpp.types import CType, spelled, type_of
from ...languages.cuda.call_paths import Route
from ...languages.cuda.launch_sites import LaunchSite
from ...languages.cuda.scope import FunctionScope, key_of
from ...languages.cuda.tunable_names import is_schedule
from ..compiled import CompiledIn
from .facts import Facts
from .slots import Slot

_UNKNOWN = "_unknown_"  # Begins the name of a variable whose value only the running program knows.


@dataclass(frozen=True)
class _OpenRoute(Route):
    """This route asks `free` for the meaning of any variable that it cannot follow."""

    def launch_size(self, node: Node) -> list[str | None]:
        """A name that has a meaning here is not looked for in the callers."""
        meaning = self.known.get(node.id) or self.known.get(key_of(node))
        return [meaning, "1", "1"] if meaning else super().launch_size(node)

    def _lookup(self, node: Node) -> str | None:
        return super()._lookup(node) or (self._struct_size(node) if node.type == "sizeof_expression" else None)

    def _struct_size(self, sizeof: Node) -> str | None:
        """Of a struct of arrays, with no padding. It is used only if the launches bear that out."""
        named = next(walk(sizeof, "template_type", "template_function", "type_identifier", "identifier"), None)
        # A unit knows one struct of each name, and each kernel's namespace may have its own.
        near = walk(self.function and self.function.source.root, "struct_specifier")
        own = (each for each in near if last_name(each) == last_name(named) and child(each, "body"))
        struct = next(own, None) or self.unit.structs.get(last_name(named))
        given = list(zip(template_of(struct), template_arguments(named), strict=False))
        known: dict[str | int, str] = {each.name: value for each, node in given if (value := self.expression(node))}
        bound = {each.name: spelled(text(node), self.unit, self.bound) for each, node in given}
        declarations = (each for each in parts(child(struct, "body")) if each.type == "field_declaration")
        fields = (variable for each in declarations for variable in variables(each))
        inner = FunctionScope(self.unit, None, known, bound)
        terms = [
            [replace(type_of(each, self.unit, bound), extents=()).size_bytes, *map(inner.expression, each.extents)]
            for each in fields
            if "static" not in each.words
        ]
        if not terms or any(None in factors for factors in terms):
            return None
        return " + ".join(" * ".join(f"({each})" for each in factors) for factors in terms)

    def _named(self, name: str, node: Node) -> str | None:
        return super()._named(name, node) or self.free(name)


def substituted(expression: str, meanings: Mapping[str, object]) -> str:
    if not names_in(expression) & meanings.keys():
        return expression
    return tidy(IDENTIFIER.sub(lambda name: f"({meanings[name[0]]})" if name[0] in meanings else name[0], expression))


def unknowns_in(expression: str | None) -> list[str]:
    return sorted(name.removeprefix(_UNKNOWN) for name in names_in(expression or "") if name.startswith(_UNKNOWN))


class HostCode:
    """This is one launch site on one chain of calls, with what the facts tell of its variables."""

    def __init__(
        self, site: LaunchSite, route: Route, compiled: CompiledIn, types: Sequence[CType], facts: Facts
    ) -> None:
        self.site, self.compiled, self.facts = site, compiled, facts
        self._route, self._types = route, types
        self.known: dict[str | int, str] = dict(compiled.in_caller)
        """In the function that launches."""
        self.sizes: dict[str, Slot] = {}
        """The arguments that are sizes of their own, by those sizes' names."""
        self._meanings: dict[str, str] = {}
        self._defined: dict[Slot, str] = {}

    def scope(self, without: Collection[str] = (), is_open: bool = False) -> Route:
        """An open one gives a name to each variable that it does not know. It is not told of the sizes `without`."""

        def free(name: str) -> str | None:
            meaning = self._meanings.get(name)
            if meaning and names_in(meaning).isdisjoint(without):
                return meaning
            return _UNKNOWN + name if is_open else None

        route = replace(self._opened(self._route, free), known=self.known, bound=self.compiled.types)
        for node in self.site.template_arguments:
            if knob := self.known.get(key_of(node)):
                route = route.naming(parts(node)[0] if node.type == "type_descriptor" else node, knob)
        for slot, meaning in (*self._defined.items(), *((slot, name) for name, slot in self.sizes.items())):
            if not names_in(meaning).isdisjoint(without):
                continue
            if (node := self.passed(slot)) and key_of(node) not in self.known:
                route = route.naming(node, meaning)
            if slot.is_field and (whole := self._argument(slot)):
                route = route.knowing({f"{key_of(whole)}.{slot.path.partition('.')[2]}": meaning})
        return route

    def _opened(self, route: Route, free: Callable[[str], str | None]) -> Route:
        outer = route.outer and self._opened(route.outer, free)
        shared = {key: meaning for key, meaning in self.compiled.in_caller.items() if key in self.compiled.in_kernel}
        return _OpenRoute(route.unit, route.function, shared, route.bound, free, outer=outer, call=route.call)

    def _argument(self, slot: Slot) -> Node | None:
        return self.site.arguments[slot.parameter] if slot.parameter < len(self.site.arguments) else None

    def passed(self, slot: Slot) -> Node | None:
        """The code that gives the slot its value. For a field, an assignment to it or its place in an initializer."""
        whole, field = self._argument(slot), slot.path.partition(".")[2]
        if whole is None or not field:
            return whole
        if written := list(self._assigned(f"{key_of(whole)}.{field}")):
            return written[-1]
        value = self._route.definition(bare(whole)) or bare(whole)
        value = child(value, "value") if value.type == "compound_literal_expression" else value
        items = parts(value) if value and value.type == "initializer_list" else []
        for pair in (each for each in items if each.type == "initializer_pair"):
            if text(parts(pair)[0]) == f".{field}":
                return child(pair, "value")
        order = [name for name, _ in self._types[slot.parameter].fields]
        is_listed = field in order and len(items) == len(order) and items[0].type != "initializer_pair"
        return items[order.index(field)] if is_listed else None

    def _assigned(self, target: str) -> Iterator[Node]:
        for node in walk(self.site.caller.body, "assignment_expression"):
            is_before = node.start_byte < self.site.call.start_byte and operator(node) == "="
            if is_before and key_of(parts(node)[0]) == target and (value := child(node, "right")):
                yield value

    def mentioned(self, slot: Slot) -> set[str]:
        """The sizes and parameters that are named where the slot gets its value, or in a call that is given it."""
        whole = self._argument(slot)
        name, scope = key_of(whole) if whole else "", self.scope()
        calls = (each for each in walk(self.site.caller.body, "call_expression") if each != self.site.call)
        values = [*self._assigned(name), *(each for each in calls if name in IDENTIFIER.findall(text(each)))]
        values += (each.value for each in declared_in(self.site.caller.body) if each.name == name and each.value)
        words = (word for each in values for word in walk(each, "identifier", "type_identifier"))
        return {name for word in words for name in names_in(scope.known.get(text(word)) or "")}

    def identify_unknowns(self, needed: Callable[[Route], Sequence[str | None]]) -> None:
        """A variable that the launch is computed from is known, if an argument is computed from it alone."""
        wanted = {name for each in needed(self.scope(is_open=True)) for name in unknowns_in(each)}
        unnamed = self.scope([*self.sizes], is_open=True)
        for size, slot in self.sizes.items() if wanted else ():
            expression = unnamed.expression(self.passed(slot)) or ""
            for unknown in wanted.intersection(unknowns_in(expression)) - self._meanings.keys():
                if inverse := _inverse(expression, _UNKNOWN + unknown, size):
                    self._meanings[unknown] = inverse

    def define(self, size: str, expression: str) -> None:
        """The argument is no size of its own, and its code stands for this expression."""
        self._defined = {slot: substituted(each, {size: expression}) for slot, each in self._defined.items()}
        self._meanings = {name: substituted(each, {size: expression}) for name, each in self._meanings.items()}
        if slot := self.sizes.pop(size, None):
            self._defined[slot] = expression

    def dependent(self, size: str) -> str | None:
        """What this argument is, if the host computes it from the others or from a parameter."""
        node, facts, knobs = self.passed(self.sizes[size]), self.facts, self.facts.baseline.keys()
        whole = self.scope([size])
        tied = {name for each in self._meanings.values() for name in names_in(each)}
        # A caller may pass one number for two sizes, which the function that launches still takes apart.
        for scope, needs in ((replace(whole, outer=None), {*facts.columns, *knobs}), (whole, {*knobs, *tied})):
            expression = scope.expression(node) or ""
            names = names_in(expression)
            # A problem that the caller sizes by a parameter alone must not shrink with it.
            is_problem = names <= knobs and not is_schedule(size)
            if names & needs and not is_problem and size not in tied and facts.holds(expression, facts.columns[size]):
                return expression
        return None

    def bounded(self, size: str) -> str:
        """With the bound of `min(step, what_is_left)`, so that a probe cannot set the two at odds."""
        expression = self.scope([size], is_open=True).expression(self.passed(self.sizes[size]))
        match ast.parse(expression or "0", mode="eval").body:
            case ast.Call(func=ast.Name(id="min"), args=sides):
                pass
            case ast.IfExp(test=ast.Compare(), body=first, orelse=second):
                sides = [first, second]
            case _:
                sides = []
        for bound in map(ast.unparse, sides):
            if names_in(bound) and self.facts.holds(f"min({bound}, {size})", self.facts.columns[size]):
                return f"min({bound}, {size})"
        return size

    def completions(self, expression: str | None) -> Iterator[str]:
        """With each size, or product of two, in the place of its one unknown variable."""
        if expression and len(unknown := unknowns_in(expression)) == 1:
            sizes = sorted(self.facts.sized(self.facts.countable), key=lambda each: -_likeness(each, unknown[0]))
            for product in sorted(self.facts.products(sizes, 2), key=len):
                yield substituted(expression, {_UNKNOWN + unknown[0]: " * ".join(product)})

    def uses(self, knob: str) -> bool:
        """Whether host code names the parameter anywhere but in this launch and where it gets its value."""
        names, call = set(self.definitions(knob)), self.site.call
        is_local = not any(name in self.site.unit.macros or name in self.site.unit.globals for name in names)
        hosts = (each for each in self.site.unit.every_function if not re.search("__(global|device)__", each.head))
        for function in [self.site.caller] if is_local else hosts:
            for word in walk(function.body, "identifier", "type_identifier"):
                is_declared = word.parent and child(word.parent, "declarator") == word
                if text(word) in names and not is_declared and not {call, self.site.named} & {*ancestors(word)}:
                    return True
        return False

    def definitions(self, knob: str) -> list[str]:
        """The names under which the source may give the parameter its value."""
        keys = (key for key, meaning in self.known.items() if meaning == knob and isinstance(key, str))
        return [each for each in dict.fromkeys((*keys, knob)) if re.fullmatch(r"\w+", each)]


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio()


def _inverse(expression: str, unknown: str, size: str) -> str | None:
    """Of `size = a * unknown + b`."""
    samples = [value_of(expression, {unknown: each}) for each in (1, 2, 7, 1000)]
    match samples:
        case [int(one), int(two), _, _] if two > one:
            slope, rest = two - one, 2 * one - two
            if samples[2:] == [7 * slope + rest, 1000 * slope + rest]:
                return tidy(f"({size} - {rest}) // {slope}" if rest else f"{size} // {slope}")
    return None
