"""Making the user's launch sites follow the champion, where that is certain.

Each size at a site is read as a formula. It must give the target's launch for the baseline on every probed shape, and
exactly one smallest change of its literals must make it give the champion's.
"""

import itertools
import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...kernels.target.expr import Expression, ExpressionError
from ...kernels.target.model import Target
from ...kernels.target.overrides import respelled
from ...kernels.target.space import Scope, Shape
from ...records.base import Configuration, Value
from .calls import Call, filled, is_tuned, values_of
from .edits import Span, holds_value
from .formulas import Formula, Known, directive_at
from .program import Program
from .sites import Site, template_defaults

PROBES = 40  # Random shapes, beside those at and just past each power of two, where roundings part.
MAX_CHANGES = 4  # Literals in one size.
MAX_TRIED = 20_000
_ONE = Expression(1)
_NOT_A_LAUNCH = re.compile(r"(?:\btemplate\s[^<]*|\bcudaFunc(?:Set|Get)\w+\s*\([^;]*)$")
_CLASS = re.compile(r"\b(?:struct|class)\b(?!\s*\w*\s*[,>=])")
_ACCESS = re.compile(r"(?:\.|->)\s*$")
_MACRO_PARAMETERS = re.compile(r"#\s*define\s+\w+(?:\(([^)]*)\))?")


class UnsureError(Exception):
    """Its argument says why a site cannot be changed with certainty."""


@dataclass(frozen=True)
class _Goal:
    what: str
    formula: Formula
    wanted: Expression
    strict: bool = False
    """Whether it must be shown to hold even if the champion leaves it as it was."""


class Follower:
    def __init__(
        self, target: Target, old: Configuration, new: Configuration, settled: Collection[tuple[Path, int]]
    ) -> None:
        """`settled` holds the lines of the source that set a tuned name, and now set it to the champion's value."""
        self._target, self._old, self._new, self._settled = target, old, new, settled
        self._values = values_of(target, old), values_of(target, new)
        self._probes = [[target.space.scope(each, shape) for shape in _probes(target)] for each in (old, new)]
        self._moved = {f"p_{name}" for name, value in self._values[1].items() if value != self._values[0].get(name)}
        self._changed: dict[Span, Value] = {}
        self._verified: list[Formula] = []
        self._readers: list[tuple[Program, Known]] = []
        self._fixed: set[Span] = set()
        self._literals: dict[Span, set[Span]] = {}
        self.edits: dict[Span, str] = {}

    def moves(self, call: Call) -> bool:
        """Whether the champion is instantiated or launched differently."""
        sizes = (*call.grid, *call.block, call.shared_bytes, *call.cluster, *(e for _, e in call.values))
        return any(map(self._differs, sizes)) or any(len(set(self._both(each))) > 1 for each in call.template)

    def follow(self, call: Call, site: Site) -> None:
        """Adds to `edits`, or raises UnsureError."""
        known, sizes = self._known(call, site)
        self._readers.append((site.program, known))
        goals = list(self._launch_goals(call, site, known)) if site.launch else []
        if not self.moves(call) and not any(goal.formula.names & self._moved for goal in goals):
            return
        if any(map(self._differs, call.cluster)):
            raise UnsureError("the cluster's size changes")
        for name in (name for name, value in call.packed if self._differs(value)):
            raise UnsureError(f"`{name}` is passed inside a vector or a struct")
        if site.launch is None:
            lead = site.program.code[site.name.path][: site.name.start]
            if not _NOT_A_LAUNCH.search(re.split(r"[;{}]", lead[-400:])[-1]):
                raise UnsureError("it is not launched with <<< >>> there")
        for goal in (*self._template_goals(call, site, known), *goals):
            self._reach(goal, call, sizes)
            self._literals.setdefault(site.name, set()).update(goal.formula.literals)

    def would_change(self, site: Site) -> bool:
        """Whether any of the edits so far shows at a site that was followed."""
        return not self.edits.keys().isdisjoint({*site.template, *self._literals.get(site.name, ())})

    def shared_with_others(self, programs: Sequence[Program]) -> Iterator[tuple[Program, Span]]:
        """Uses of a changed constant that are no part of these launches, nor of a static_assert that still holds."""
        formulas = [*self._verified, *self._assertions_that_hold()]
        read = {use for formula in formulas for use in formula.read}
        carriers = {name for f in formulas for span in self._changed for name in f.through.get(span, ())}
        for name, program in itertools.product(sorted(carriers), programs):
            for use in program.mentions(program.text(name)) if name.path in program.code else ():
                is_other = use not in read if name in program.declarations(use) else _may_mean(program, use, name)
                if use != name and is_other:
                    yield program, use

    def _assertions_that_hold(self) -> Iterator[Formula]:
        values = {f"p_{name}": value for name, value in self._values[1].items()}
        for program, known in self._readers if self._changed else ():
            # One in a macro is about whatever its names mean where the macro is used.
            for word in (each for each in program.mentions("static_assert") if not directive_at(program, each)):
                opening = re.compile(r"\s*\(").match(program.code[word.path], word.end)
                if opening and (listed := program.listed(word.path, opening.end() - 1)) and listed[0]:
                    formula = Formula.of(program, known, listed[0][0], is_condition=True)
                    if formula.value(values, self._changed):
                        yield formula

    def defaults(self, call: Call, program: Program) -> Iterator[tuple[int, Span, str]]:
        """The template's own defaults that are the baseline's: position, place and new text."""
        for position, span in template_defaults(program, call).items():
            for text in call.template[position : position + 1]:
                old, new = self._both(text)
                if old != new and holds_value(program.text(span), old):
                    yield position, span, respelled(program.text(span), new)

    def _both(self, text: str) -> tuple[Value, Value]:
        """A template argument under the baseline and under the champion. A type stays text."""
        try:
            return _integer(text)(self._probes[0][0]), _integer(text)(self._probes[1][0])
        except (ExpressionError, KeyError):
            return filled(self._target, text, self._old), filled(self._target, text, self._new)

    def _differs(self, expression: Expression) -> bool:
        return any(_value(expression, old) != _value(expression, new) for old, new in zip(*self._probes, strict=True))

    def _known(self, call: Call, site: Site) -> tuple[Known, dict[str, Expression]]:
        """The site's names for the tuned values and for the shape's sizes. What is passed as a size is that size."""
        program, target = site.program, self._target
        sizes = {name: Expression(name) for name in target.space.shapes[0].sizes}
        for position, (_, value) in call.scalars.items():
            for given in site.arguments[position : position + 1]:
                if program.text(given).isidentifier() and value.names and not is_tuned(target, value):
                    sizes[program.text(given)] = value
        from_the_build = target.bound("macro", "constant")

        def known(use: Span) -> str | None:
            if (name := program.text(use)) in sizes:
                return f"s_{name}"
            if name not in self._values[1]:
                return None
            lines = {(each.path, program.line(each)) for each in program.declarations(use)}
            supplied = name in from_the_build and (not lines or program.is_macro(name))
            return f"p_{name}" if supplied or any(line in self._settled for line in lines) else None

        return known, sizes

    def _template_goals(self, call: Call, site: Site, known: Known) -> Iterator[_Goal]:
        program = site.program
        given = template_defaults(program, call) | dict(enumerate(site.template))
        for position, text in enumerate(call.template):
            what, (old, new) = f"its template argument {position + 1}", self._both(text)
            if (span := given.get(position)) is None:
                if old != new:
                    raise UnsureError(f"{what} is deduced")
            elif isinstance(new, int):
                yield _Goal(what, Formula.of(program, known, span), _integer(text), strict=True)
            elif old != new and holds_value(program.text(span), old):
                self.edits[span] = respelled(program.text(span), new)
            elif not holds_value(program.text(span), new) and known(span) != f"p_{text}":
                raise UnsureError(f"{what} is not the baseline's")

    def _launch_goals(self, call: Call, site: Site, known: Known) -> Iterator[_Goal]:
        grid, block, shared = (*(site.launch or ()), None, None, None)[:3]
        for position, (name, value) in call.scalars.items():
            if is_tuned(self._target, value):
                span = site.arguments[position] if position < len(site.arguments) else None
                yield _Goal(f"its argument `{name}`", Formula.of(site.program, known, span), value)
        for what, span, sizes in (("block", block, call.block), ("grid", grid, call.grid)):
            for axis, size in enumerate((*sizes, _ONE, _ONE)[:3]):
                yield _Goal(f"its {what}", Formula.of(site.program, known, span, axis), size)
        yield _Goal("its shared memory", Formula.of(site.program, known, shared), call.shared_bytes)

    def _reach(self, goal: _Goal, call: Call, sizes: Mapping[str, Expression]) -> None:
        formula = goal.formula
        before, after = (
            [(self._names(values, sizes, scope), _value(goal.wanted, scope)) for scope in scopes]
            for values, scopes in zip(self._values, self._probes, strict=True)
        )

        def gives(cases: Sequence[tuple[Mapping[str, Value], Value | None]], changed: Mapping[Span, Value]) -> bool:
            return all(wanted is None or formula.value(names, changed) == wanted for names, wanted in cases)

        free = [span for span in formula.literals if span not in self._fixed]
        self._fixed.update(free)
        if not gives(after, self._changed):
            touched = formula.names & self._moved or formula.literals.keys() & self._changed.keys()
            if not (touched or goal.strict or self._differs(goal.wanted)):
                return
            if not gives(before, {}):
                raise UnsureError(f"{goal.what} cannot be shown to be the baseline's")
            by_size = (
                itertools.islice(self._changes(goal, call, free, n), MAX_TRIED) for n in range(1, MAX_CHANGES + 1)
            )
            working = ([each for each in changes if gives(after, self._changed | each)] for changes in by_size)
            found = next(filter(None, working), [])
            if len(found) != 1:
                raise UnsureError(f"{goal.what} does not follow from a change of its numbers")
            self._changed |= found[0]
            self.edits |= {span: respelled(formula.program.text(span), value) for span, value in found[0].items()}
        self._verified.append(formula)

    @staticmethod
    def _names(values: Configuration, sizes: Mapping[str, Expression], scope: Scope) -> Configuration:
        found = {f"s_{name}": value for name, each in sizes.items() if (value := _value(each, scope)) is not None}
        return found | {f"p_{name}": value for name, value in values.items()}

    def _changes(self, goal: _Goal, call: Call, free: Sequence[Span], size: int) -> Iterator[dict[Span, Value]]:
        """A literal may be a tuned value, a block's size, a product of two such, or one less: (n + 127) / 128."""
        sizes = [*call.block, *map(Expression, self._values[1])]
        found = {(_value(each, self._probes[0][0]), _value(each, self._probes[1][0])) for each in (goal.wanted, *sizes)}
        pairs = {(old, new) for old, new in found if isinstance(old, int) and isinstance(new, int)}
        pairs |= {(a * c, b * d) for (a, b), (c, d) in itertools.combinations(pairs, 2)}
        pairs |= {(old - 1, new - 1) for old, new in pairs}
        options = {span: {new for old, new in pairs if new != old == goal.formula.literals[span]} for span in free}
        for spans in itertools.combinations([span for span in free if options[span]], size):
            for values in itertools.product(*(options[span] for span in spans)):
                yield dict(zip(spans, values, strict=True))


def _may_mean(program: Program, use: Span, name: Span) -> bool:
    """Though no lookup leads there: a macro sees its user's variables, and a member is reached in many ways."""
    if not (blocks := program.around(name)):
        return False
    if macro := _MACRO_PARAMETERS.match(directive_at(program, use)):
        return program.text(use) not in re.findall(r"\w+", macro[1] or "")
    if not _CLASS.search(blocks[0].head):
        return False
    is_accessed = _ACCESS.search(program.code[use.path], max(0, use.start - 80), use.start)
    return bool(is_accessed) or not any(map(program.around, program.declarations(use)))


def _integer(text: str) -> Expression:
    """C++ arithmetic on integers, as an expression."""
    return Expression(text.replace("/", "//"))


def _value(expression: Expression, scope: Scope) -> Value | None:
    try:
        return expression(scope)
    except ExpressionError:
        return None


def _probes(target: Target) -> list[Shape]:
    """The target's shapes, and others that tell one rounding from another. A size that is compiled in stays."""
    first, choose = target.space.shapes[0], random.Random(0)
    free = [name for name, size in first.sizes.items() if type(size) is int and name not in target.bindings]
    others = [dict.fromkeys(free, 1), *({name: choose.randint(2, 2**16) for name in free} for _ in range(PROBES))]
    others += [{name: 2**power + extra for name in free} for power in range(1, 17) for extra in (0, 1)]  # noqa: C420
    return [*target.space.shapes, *(replace(first, sizes=first.sizes | sizes) for sizes in others)]
