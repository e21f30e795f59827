"""A launch of the user's beside the one that was tuned, and the values that its formulas take on probes."""

import ast
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ....records.base import Configuration, Value
from ...cpp.codebase import Codebase
from ...cpp.formulas import Formula, FormulaReader, Leaf
from ...cpp.literals import literal_of
from ...cpp.spans import Span
from ...expr import Expression, ExpressionError, parse
from ...target.model import Target
from ..expected_launch import Call, filled
from .cpp_expressions import in_terms, term_name, truncating
from .lambdas import TunedLambda
from .launch_sites import WrittenLaunch

# An unknown value is a multiple of each step, plus its offset: roundings part at and just past a multiple.
_PROBES = ((1, 0), (2**12, 1), (3 * 2**12, 0), (7, 0), (97, 3), (2**5, 0), (2**7, 1), (2**16, -1), (2**22, 0), (0, 1))
_FEWEST_SMS = 72

Changes = Mapping[Leaf, Value]


@dataclass(frozen=True)
class Part:
    """One number of a launch: what the user wrote, and what the target wants there."""

    kind: str
    """`template`, `argument`, `block`, `grid`, `shared`, or the `length` of a buffer."""
    position: int
    span: Span | None
    formula: Formula
    wanted: str
    """As the target file says it."""


@dataclass(frozen=True)
class Term:
    """What the site has for a size of the target, or for an expression of sizes."""

    formula: Formula
    span: Span | None
    written: str


@dataclass(frozen=True)
class ShippedProgram:
    """The user's program as it is now: its code, and the values that it and its build hold."""

    code: Codebase
    target: Target
    values: Configuration
    defined: Mapping[str, Value | None]
    """The macros that its build gives. None where that varies."""

    def known(self, leaf: Leaf) -> Value | None:
        if isinstance(leaf, Span):
            return literal_of(leaf.text)
        return self.defined.get(leaf[2:]) if leaf.startswith("-D") else None

    def surely(self, condition: Formula, changes: Changes) -> bool:
        values = {leaf: changes.get(leaf, self.known(leaf)) for leaf in condition.leaves}
        return None not in values.values() and bool(condition.value(lambda leaf: values[leaf] or 0))


@dataclass(eq=False)
class Match:
    """One of the user's launches, read against one launch of the target."""

    shipped: ShippedProgram
    call: Call
    site: WrittenLaunch
    reader: FormulaReader
    values: Configuration
    terms: dict[str, Term] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)
    unproven: list[Part] = field(default_factory=list)
    """To be compared at run time."""
    chosen: dict[str, Part] = field(default_factory=dict)
    """For each parameter that the program chooses as it runs, the part that holds it."""
    types: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of types that the compiler is to compare."""
    pointers: dict[Span, str] = field(default_factory=dict)
    """The type that each of these arguments has where those pairs are the same."""
    lambdas: dict[Span, TunedLambda] = field(default_factory=dict)
    """By the argument that is or holds each."""
    callers: set[Span] = field(default_factory=set)
    """Where only some calls of the site's function pass those lambdas, these are the calls."""
    is_exact: bool = True
    """False where the program chooses a tuned value as it runs."""
    probes: Sequence[int] = range(len(_PROBES))
    subtracted: frozenset[str] = frozenset()
    """The unknown values in a divisor such as `TILE - 2 * halo`, which is only positive while they are small."""

    def expression(self, written: str, target: Target | None = None) -> Expression:
        derived = (target or self.shipped.target).file.derived
        return in_terms(written, tuple((name, each.text) for name, each in derived.items()), tuple(self.terms))

    def value(self, formula: Formula, probe: int, changes: Changes) -> Value | None:
        step, offset = _PROBES[probe]

        def leaf(key: Leaf) -> Value:
            if key in changes:
                return changes[key]
            if (known := self.shipped.known(key)) is not None:
                return known
            if (card := self.terms.get("sm_count")) and key in card.formula.symbols:
                return _FEWEST_SMS + 7 * probe  # Were it as large as the sizes, a grid's cap would never show.
            drawn = zlib.crc32(f"{key}{probe}".encode())
            return drawn % 3 + 1 if probe % 2 and key in self.subtracted else (drawn % 61 + 1) * step + offset

        return formula.value(leaf)

    def unknowns(self, formula: Formula) -> set[str]:
        return {each for each in formula.symbols if self.shipped.known(each) is None}

    def wanted(self, expression: Expression, values: Configuration, probe: int, changes: Changes) -> Value | None:
        names = {"sm_count": self.shipped.target.space.sm_count, **values}
        for position, term in enumerate(self.terms.values()):
            if term_name(position) in expression.names:
                if (value := self.value(term.formula, probe, changes)) is None:
                    return None
                names[term_name(position)] = value
        try:
            return truncating(expression.text)(names)
        except (ExpressionError, KeyError):
            return None

    def gives(
        self, formula: Formula, expression: Expression, values: Configuration, changes: Changes | None = None
    ) -> bool:
        is_fixed = not self.unknowns(formula) and expression.names <= values.keys()
        found = False
        for probe in self.probes[: 1 if is_fixed else None]:
            wanted = self.wanted(expression, values, probe, {})
            if wanted != self.value(formula, probe, changes or {}):
                return False
            found |= wanted is not None
        return found

    def failing(self, values: Configuration) -> list[Part]:
        def holds(part: Part) -> bool:
            return any(self.gives(part.formula, self.expression(each), values) for each in self._spellings(part))

        return [part for part in self.parts if not holds(part)]

    def _spellings(self, part: Part) -> Iterator[str]:
        """`n / 64 + 1` adds a block past the end, which is idle in a kernel that has to allow for a ragged one."""
        yield part.wanted
        target = self.shipped.target
        sizes, conditions = target.space.shapes[0].sizes.keys(), (*target.file.restrictions, *target.file.domain)
        is_by_block = any(each.reduce or each.role == "scratch" for each in target.file.args or ())
        is_restricted = any(target.space.inputs_of(each) & sizes for each in conditions)
        if part.kind == "grid" and not is_by_block and not is_restricted:
            match parse(part.wanted):
                case ast.Call(func=ast.Name(id="ceil_div"), args=[size, by]):
                    yield f"({ast.unparse(size)}) // ({ast.unparse(by)}) + 1"

    @cached_property
    def passed(self) -> dict[str, Span]:
        return dict(zip(self.call.arguments, self.site.arguments, strict=False))

    @property
    def buffers(self) -> dict[str, Span]:
        passed, arguments = self.passed, self.shipped.target.file.args or ()
        return {each.name: passed[each.name] for each in arguments if each.is_address and each.name in passed}


def constants_of(target: Target, params: Configuration) -> Configuration:
    """The parameters, and the sizes that are compiled in."""
    sizes = target.space.shapes[0].sizes
    return params | {name: sizes[name] for name in sizes if name in target.bindings}


def as_integer(written: str) -> str:
    """A template argument, as an expression of the target file."""
    return re.sub(r"(?<!/)/(?!/)", "//", written)


def is_number(target: Target, written: str) -> bool:
    try:
        return not isinstance(Expression(as_integer(filled(target, written, target.baseline)))({}), str)
    except (ExpressionError, KeyError):
        return written in target.space.shapes[0].sizes
