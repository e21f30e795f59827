"""The places where host code launches a kernel, by its name or through a pointer, and the calls that lead there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tree_sitter import Node

from ....records.base import Value
from ...cpp.declarations import Function, declared_in
from ...cpp.syntax import (
    COOPERATIVE_LAUNCH,
    arguments_of,
    bare,
    callee_name,
    child,
    last_name,
    launch_call,
    parts,
    template_arguments,
    text,
    walk,
)
from ...cpp.translation_unit import TranslationUnit
from ...cpp.types import Bound, CType, type_of
from .call_paths import MAX_CALLS, Route, is_open, outcomes
from .scope import key_of
from .tunable_names import is_schedule

_MAX_ROUTES = 64


@dataclass(frozen=True)
class Arrival:
    """One way in which the program comes to a launch with this kernel."""

    route: Route
    """To the function that launches."""
    naming: Route
    """To the function that names the kernel, which may be a caller of that."""
    guard: str


@dataclass(frozen=True)
class LaunchSite:
    """A launch of one instance of a kernel."""

    unit: TranslationUnit
    caller: Function
    call: Node
    sizes: tuple[Node, ...]
    """The grid, the block, and the dynamic shared bytes if they are given."""
    arguments: list[Node]
    """Empty where they cannot be told apart."""
    callee: Node
    """What is launched: the kernel's name, or a pointer."""
    named: Node
    """The kernel's name, with its template arguments."""
    arrivals: tuple[Arrival, ...] = ()

    @property
    def template_arguments(self) -> list[Node]:
        return template_arguments(self.named)

    @property
    def is_cooperative(self) -> bool:
        return callee_name(self.call) == COOPERATIVE_LAUNCH

    @property
    def place(self) -> str:
        return f"{self.caller.path.name}:{self.call.start_point[0] + 1}"

    def values(self, node: Node, axis: int | None = None) -> list[Value | None]:
        """What a name, a template argument or an axis of a launch size holds, over all callers. None is unknown."""
        found: list[Value | None] = []
        for arrival in self.arrivals:
            route = arrival.naming if node in self.template_arguments else arrival.route
            expression = route.expression(node) if axis is None else route.launch_size(node)[axis]
            found += (value for (value,) in outcomes(self.guard(arrival), [expression], {}))
        return list(dict.fromkeys(found))

    def value(self, node: Node, axis: int | None = None) -> Value | None:
        """The first of `values`, if all are known. A task measures the others too."""
        values = self.values(node, axis)
        return values[0] if values and None not in values else None

    def spelling(self, argument: Node) -> str:
        """Of a type among the template arguments, as the first caller gives it."""
        return self.arrivals[0].naming.spelling(argument)

    def fits(self, kernel: Function, unit: TranslationUnit, bound: Bound) -> bool:
        """False where a variable that it passes surely points to another type than the kernel takes."""
        unknown = {each.name: CType(each.name) for each in (*kernel.template, *self.caller.template)}
        for parameter, argument in zip(kernel.parameters, self.arguments, strict=False):
            wanted = type_of(parameter, unit, {**unknown, **bound})
            named = (each for each in declared_in(self.caller.node) if each.name == text(argument))
            given = [type_of(each, self.unit, unknown) for each in named] if wanted.pointers and wanted.dtype else []
            if given and all(each.dtype and not each.is_like(wanted) for each in given):
                return False
        return True

    def guard(self, arrival: Arrival) -> str:
        return f"{arrival.route.reaches(self.call)} and {arrival.guard}"

    @property
    def is_reached(self) -> bool:
        return any(list(outcomes(self.guard(arrival), [], {})) for arrival in self.arrivals)


class Callers:
    """A search for the calls of a function. This one looks only in the function's own program."""

    def elsewhere(self, function: Function, unit: TranslationUnit) -> Iterator[TranslationUnit]:
        yield from ()

    def calls(self, function: Function, unit: TranslationUnit) -> Iterator[tuple[TranslationUnit, Function, Node]]:
        if not (function.parameters or function.template) or function.name == "main":
            return
        word = re.compile(rb"\b%b\b" % re.escape(function.short_name.encode()))
        for holder in (unit, *self.elsewhere(function, unit)):
            for caller in holder.every_function:
                is_seen = holder is not unit and caller.path in unit.expanded.texts
                if caller.node == function.node or is_seen or not word.search(caller.node.text or b""):
                    continue
                for call in walk(caller.body, "call_expression"):
                    if _fits(call, function, holder) and _may_mean(child(call, "function"), caller, function, holder):
                        yield holder, caller, call


def sites_of(kernel: Function, unit: TranslationUnit, callers: Callers) -> Iterator[LaunchSite]:
    required = sum(each.value is None for each in kernel.parameters)
    others = {each.short_name for each in unit.kernels} - {kernel.short_name}
    for caller in unit.every_function:
        for launch in _launches(caller, unit):
            if last_name(launch.named) in others:
                continue
            if launch.arguments and not required <= len(launch.arguments) <= len(kernel.parameters):
                continue
            if unit.is_overloaded(kernel) and not launch.fits(kernel, unit, {}):
                continue
            found: dict[Node, list[Arrival]] = {}
            searched = callers if _needs_callers(launch, kernel) else Callers()
            for route in islice(routes_to(caller, unit, searched), _MAX_ROUTES):
                for naming, named, guard in route.choices(launch.callee):
                    is_named = f"::{kernel.name}".endswith(f"::{_written(named).removeprefix('::')}")
                    if is_named and _may_mean(named, naming.function or caller, kernel, naming.unit):
                        found.setdefault(named, []).append(Arrival(route, naming, guard))
            yield from (replace(launch, named=named, arrivals=tuple(arrivals)) for named, arrivals in found.items())


def _needs_callers(launch: LaunchSite, kernel: Function) -> bool:
    """Whether other files are worth parsing, since the launcher alone does not tell how it launches."""
    route, given = Route(launch.unit, launch.caller), {key_of(each) for each in launch.arguments}
    settings = {each.name for each in launch.caller.parameters if is_schedule(each.name)}
    settings |= {each.name for each in launch.caller.parameters} & {key_of(launch.sizes[0])} - given
    values = (*route.launch_size(launch.sizes[1]), *map(route.expression, launch.template_arguments))
    is_plain = last_name(launch.callee) == kernel.short_name and not is_open(route.reaches(launch.call))
    return bool(settings) or None in values or not is_plain


def _launches(caller: Function, unit: TranslationUnit) -> Iterator[LaunchSite]:
    """Of any kernel."""
    code = caller.node.text or b""
    for call in walk(caller.body, "call_expression") if b"<<<" in code or b"cudaLaunch" in code else ():
        if not (launch := launch_call(call)):
            continue
        arguments = arguments_of(call)
        if launch.array:
            listed = parts(Route(unit, caller).definition(bare(launch.array)))
            arguments = [each for item in listed for each in islice(walk(item, "identifier"), 1)]
        elif any(each.type == "parameter_pack_expansion" for each in arguments):
            arguments = []
        yield LaunchSite(unit, caller, call, tuple(launch.sizes[:3]), arguments, launch.callee, launch.callee)


def routes_to(function: Function, unit: TranslationUnit, others: Callers, depth: int = 0) -> Iterator[Route]:
    """One for each chain of calls. A function that nothing calls is an entry, whose parameters have no values."""
    is_called = False
    for holder, caller, call in others.calls(function, unit) if depth < MAX_CALLS else ():
        is_called = True
        for outer in routes_to(caller, holder, others, depth + 1):
            yield Route(unit, function, outer=outer, call=call)
    if not is_called:
        yield Route(unit, function)


def _fits(call: Node, function: Function, unit: TranslationUnit) -> bool:
    count = len(arguments_of(call))
    lists = (function.parameters, *unit.prototypes.get(function.short_name, ()))
    required = min(sum(each.value is None for each in listed) for listed in lists if len(listed) == len(lists[0]))
    is_variadic = "..." in text(function.declarator)
    return callee_name(call) == function.short_name and (is_variadic or required <= count <= len(lists[0]))


def _written(named: Node | None) -> str:
    return text(named).partition("<")[0].replace(" ", "")


def _may_mean(named: Node | None, caller: Function, function: Function, unit: TranslationUnit) -> bool:
    """False where another function of that name is nearer to this mention, by their namespaces or by a `using`."""
    names = {function.name, *(each.name for each in unit.functions.get(function.short_name, ()))}
    if named is None or len(names) == 1:
        return True
    written, source, spaces = _written(named), caller.source, caller.name.split("::")[:-1]
    scopes = [tuple(spaces[:count]) for count in range(len(spaces), -1, -1)]
    for word in source.span(named).mentions(function.short_name)[:1] if "::" not in written else ():
        scopes = [*source.used_scopes(word, is_local=True)[::-1], *scopes, *source.used_scopes(word, is_local=False)]
    tried = [written[2:]] if written.startswith("::") else ("::".join([*scope, written]) for scope in scopes)
    return next((name for name in tried if name in names), function.name) == function.name
