"""The values of a kernel's scalar arguments, from its launch where there is one."""

import keyword
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tree_sitter import Node

from ...records.base import Value
from ..cpp.arithmetic import names_in, value_of
from ..cpp.binding import Usage
from ..cpp.names import IDENTIFIER
from ..cpp.syntax import text, walk
from ..cpp.types import CType
from ..dtypes import DTYPES
from ..expr import RESERVED
from ..languages.cuda.call_paths import Route, is_open
from ..languages.cuda.launch_sites import LaunchSite
from ..languages.cuda.scope import FunctionScope
from ..languages.cuda.tunable_names import is_schedule
from .document import as_data

# No 0 or 1 where one would do: each hides a term from the check.
_FLOATS = {
    r"eps.*": 1e-5,
    r"beta_?1|momentum": 0.9,
    r"beta_?2": 0.999,
    r"lr|learning_?rate|dt|delta_?t.*|(weight_?)?decay": 0.001,
    r"p|.*prob.*|dropout.*": 0.1,
    r"alpha": 1.5,
}
_ANY_FLOAT = 0.5
_NOT_SIZES = re.compile(r".*seed.*|(is|use|do|has)_.*|flags?|mode", re.IGNORECASE)


@dataclass(frozen=True)
class ScalarValue:
    """A scalar argument's value, and where it came from."""

    value: Value
    comment: str = ""


class Sizes:
    """The names under `shapes`, each of which is used for nothing else."""

    def __init__(self, taken: Iterable[str], usage: Usage) -> None:
        self.values: dict[str, Value | None] = {}
        """None for one that the user must give."""
        self._taken = {*taken, *RESERVED, "timed", "weight"}
        self._usage = usage

    def reserve(self, wanted: str) -> str:
        """A name like this one that expressions can use, and that nothing else has."""
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        while name in self._taken or keyword.iskeyword(name):
            name += "_"
        self._taken.add(name)
        return name

    def add(self, wanted: str, value: Value | None = None) -> str:
        is_macro = any(each.kind in ("define", "guarded") for each in self._usage.settings(wanted))
        name = self.reserve(f"{wanted}_" if is_macro else wanted)
        self.values[name] = value
        return name


def is_size(name: str, ctype: CType) -> bool:
    is_integer = ctype.dtype is not None and DTYPES[ctype.dtype].kind in ("int", "uint")
    return is_integer and not ctype.is_enum and not _NOT_SIZES.fullmatch(name)


def plausible(name: str, ctype: CType, given: Value | None = None) -> ScalarValue:
    """For a scalar that is not a size."""
    kind = DTYPES[ctype.dtype or "int32"].kind
    if given is not None:
        return ScalarValue(bool(given) if kind == "bool" else given, "as launched")
    if kind == "float":
        value = next((each for pattern, each in _FLOATS.items() if re.fullmatch(pattern, name.lower())), _ANY_FLOAT)
        return ScalarValue(value, "a guess")
    return ScalarValue(False if kind == "bool" else 0, f"a guess{f' at a {ctype.spelling}' if ctype.is_enum else ''}")


def sized(
    name: str, passed: Node | None, caller: FunctionScope | None, sizes: Sizes, baseline: Mapping[str, Value]
) -> tuple[ScalarValue, FunctionScope | None]:
    """An integer argument, and the caller's scope once it knows the code that is passed by that size's name."""
    if caller is None or passed is None:
        return ScalarValue(sizes.add(name)), caller
    expression = caller.expression(passed)
    value = value_of(expression, baseline)
    # A problem that the caller sizes by a parameter alone must not shrink with it.
    if expression and names_in(expression) and (value is None or is_schedule(name)):
        return ScalarValue(as_data(expression), "as launched"), caller
    size = sizes.add(name, value)
    if expression in baseline:
        return ScalarValue(size), caller
    return ScalarValue(size), caller.naming(passed, size)


def from_callers(site: LaunchSite, caller: FunctionScope, tuned: Collection[str]) -> dict[str, str | None]:
    """The launcher's parameters that its callers compute from a macro or a constant that is `tuned`.

    Each has the callers' formula. That is None unless they agree on one, in the draft's names.
    """

    def knowing(route: Route) -> Route:
        return replace(route, known={name: name for name in tuned}, outer=route.outer and knowing(route.outer))

    found: dict[str, str | None] = {}
    uses = {text(each): each for each in walk(site.caller.declarator, "identifier")}
    routes = [knowing(each.route) for each in site.arrivals]
    for name in (name for name in uses if name in caller.known):
        routes = [each.naming(uses[name], caller.known[name]) for each in routes]
    for name in (each.name for each in site.caller.parameters if each.name in uses and each.name not in caller.known):
        formulas = {each.expression(uses[name]) for each in routes}
        given = (given for each in routes if (given := each.passed(name)))
        written = {word for route, node in given for each in route.copies(node) for word in _words(each)}
        if not written.union(*(names_in(each or "") for each in formulas)).isdisjoint(tuned):
            formula = formulas.pop() if len(formulas) == 1 else None
            found[name] = None if formula is None or is_open(formula) else formula
    return found


def _words(node: Node) -> list[str]:
    return IDENTIFIER.findall(text(node))


def with_free_sizes(
    caller: FunctionScope, passed: Sequence[Node], sizes: Sizes, computed: Mapping[str, str | None]
) -> FunctionScope:
    """A scope in which the caller's own parameters become sizes when they are met.

    Not one that an argument is computed from: the two sizes could then be set at odds. Nor one that is `computed`.
    """
    tied = {text(each) for node in passed for part in caller.copies(node) for each in walk(part, "identifier")}
    made: dict[str, str] = {}

    def free(name: str) -> str | None:
        if name in computed:
            return computed[name]
        if name not in tied and name not in made:
            made[name] = sizes.add(name)
        return made.get(name)

    return replace(caller, free=free)
