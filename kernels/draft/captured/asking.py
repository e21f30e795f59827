"""How a number of the launch follows a parameter, learned from a build of the program with another value."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....records.base import Value
from ....records.capture import SeenLaunch
from ....records.errors import MctlError
from ....system.text import read_bytes
from ...cpp.arithmetic import tidy, value_of
from ...cpp.overrides import Override, apply_overrides, sites_of
from .facts import Facts
from .instance import instance_of

Rebuild = Callable[[Mapping[Path, bytes]], Sequence[SeenLaunch]]
"""Builds a copy of the program in which these files have new contents, runs it, and gives its launches."""
MOST_REBUILDS = 4
MOST_REBUILD_SECONDS = 60.0  # For all the kernels of a program: half of what a campaign spends on tuning them.
_MULTIPLES = (1, 2, 4, 8, 16, 32, 3)
_HALOS = (1, 2, 4, 6, 8)


class _TooSlowError(MctlError):
    pass


@dataclass
class LimitedRebuild:
    """This is a Rebuild that starts no build which is likely to take the time of all of them beyond a limit."""

    rebuild: Rebuild
    expected_seconds: float
    """Of the next one. Before the first, that of a run of the program."""
    seconds_left: float = MOST_REBUILD_SECONDS

    def __call__(self, texts: Mapping[Path, bytes]) -> Sequence[SeenLaunch]:
        if self.expected_seconds > self.seconds_left:
            raise _TooSlowError("another build and run of the program would take too long")
        started = time.monotonic()
        try:
            return self.rebuild(texts)
        finally:
            spent = time.monotonic() - started
            self.expected_seconds, self.seconds_left = max(self.expected_seconds, spent), self.seconds_left - spent


@dataclass(frozen=True)
class Quantity:
    """A quantity is one number of a launch that the source does not explain."""

    key: str
    read: Callable[[SeenLaunch], Value]
    suspects: frozenset[str]
    """The parameters that it may follow."""


@dataclass
class Findings:
    """These are what the rebuilt programs showed."""

    formulas: dict[str, str] = field(default_factory=dict)
    """By the keys of the quantities that follow a parameter."""
    untuned: dict[str, str] = field(default_factory=dict)
    """The parameters whose effect stays unknown, each with the reason."""


@dataclass
class Inquiry:
    """An inquiry asks the program about one kernel, with a few rebuilds at most."""

    facts: Facts
    ask: Rebuild | None
    problem: Mapping[str, Callable[[SeenLaunch], Value]]
    """How to read the sizes by which a launch of the rebuilt program is known again."""
    files: Sequence[Sequence[Path]]
    """Where a parameter's value is looked for: the first group that has it is changed."""
    names: Callable[[str], Sequence[str]]
    """Under which the source may define a parameter."""
    rebuilds: int = 0

    def findings(self, quantities: Sequence[Quantity]) -> Findings:
        found = Findings()
        for knob in self.facts.baseline:
            if suspected := [each for each in quantities if knob in each.suspects]:
                formulas = self._formulas(knob, suspected)
                if isinstance(formulas, str):
                    found.untuned[knob] = (
                        f"the source does not show whether {suspected[0].key} follows it, and {formulas}"
                    )
                elif shared := formulas.keys() & found.formulas.keys():
                    found.untuned[knob] = f"{min(shared)} follows both it and another parameter"
                else:
                    found.formulas |= formulas
        return found

    def _formulas(self, knob: str, quantities: Sequence[Quantity]) -> dict[str, str] | str:
        """Those that follow it, or else why that is not known."""
        base, why = self.facts.baseline[knob], "its value is not a number"
        fits: dict[str, list[str]] | None = None
        for value in () if isinstance(base, str) else _other_values(base):
            answer = self._answer(knob, value, {each.key for each in quantities})
            if isinstance(answer, str):
                why = answer
                continue
            moved = {each.key for each in quantities if any(each.read(new) != each.read(old) for old, new in answer)}
            earlier, fits = fits or {}, {}
            for each in (each for each in quantities if each.key in moved | earlier.keys()):
                tried = earlier.get(each.key) or _forms(
                    knob, self.facts.sized(self.problem.keys() - moved), self.facts, each
                )
                fits[each.key] = [form for form in tried if self._explains(form, each, {knob: value}, answer)]
                if not fits[each.key]:
                    return f"no formula fits what the program did with {knob} = {value}"
            if all(self._agree(forms, knob) for forms in fits.values()):
                break
        if fits is not None and not all(self._agree(forms, knob) for forms in fits.values()):
            return "several formulas fit what the program did"
        return why if fits is None else {key: forms[0] for key, forms in fits.items()}

    def _answer(self, knob: str, value: Value, free: set[str]) -> list[tuple[SeenLaunch, SeenLaunch]] | str:
        """Each launch beside the one that the rebuilt program made for the same problem."""
        if self.ask is None:
            return "there is no command that builds the program"
        if not (edited := self._edited(knob, value)):
            return "no definition of it could be changed"
        if self.rebuilds == MOST_REBUILDS:
            return f"the program is rebuilt only {MOST_REBUILDS} times"
        self.rebuilds += 1
        try:
            launches = self.ask(edited)
        except _TooSlowError as error:
            self.rebuilds -= 1
            return error.problem
        except MctlError as error:
            return f"the program failed with {knob} = {value} ({error.problem})"
        first = self.facts.launches[0]
        own, sizes = instance_of(first.symbol), [*map(len, first.parameters)]
        alike = [
            each
            for each in launches
            if (other := instance_of(each.symbol)).name == own.name
            and [*map(len, each.parameters)] == sizes
            and (other.types == own.types or other.template != own.template)
        ]

        def problem(launch: SeenLaunch) -> tuple[Value, ...]:
            return tuple(read(launch) for name, read in self.problem.items() if name not in free)

        pairs = []
        for key in dict.fromkeys(map(problem, self.facts.launches)):
            old, new = ([each for each in run if problem(each) == key] for run in (self.facts.launches, alike))
            pairs += zip(old, new, strict=True) if len(old) == len(new) == 1 else ()
        if all(_outline(old) == _outline(new) and _same_code(old, new) for old, new in pairs):
            return f"the program made no other launch of the same sizes with {knob} = {value}"
        return pairs

    def _edited(self, knob: str, value: Value) -> dict[Path, bytes]:
        for paths, name in itertools.product(self.files, self.names(knob)):
            files = {path: read_bytes(path) for path in paths}
            held = (each for each in sites_of([name], files)[name] if each.literal == self.facts.baseline[knob])
            if overrides := [Override(name, each.path, each.span, each.text, each.spelling(value)) for each in held]:
                return apply_overrides(files, overrides)
        return {}

    def _explains(
        self, form: str, quantity: Quantity, params: Mapping[str, Value], pairs: Sequence[tuple[SeenLaunch, SeenLaunch]]
    ) -> bool:
        rows = ((self.facts.row(self.facts.launches.index(old)), new) for old, new in pairs)
        is_fit = all(value_of(form, {**row, **params}) == quantity.read(new) for row, new in rows)
        return is_fit and self.facts.holds(form, [quantity.read(each) for each in self.facts.launches])

    def _agree(self, forms: Sequence[str], knob: str) -> bool:
        """Whether it makes no difference which is taken, at the values that a search is likely to try."""
        base = int(self.facts.baseline[knob])
        return len({repr([self.facts.values(form, {knob: base * each}) for each in (2, 4)]) for form in forms}) == 1


def _other_values(base: float) -> list[Value]:
    """A smaller block is the likelier to run."""
    if isinstance(base, bool) or base == 0:
        return [type(base)(not base)]
    return [base // 2, base * 2] if base > 32 or (base % 2 == 0 and base > 8) else [base * 2, base * 4]


def _outline(launch: SeenLaunch) -> tuple[object, ...]:
    return launch.symbol, launch.key, launch.grid, launch.block, launch.shared_bytes


def _same_code(old: SeenLaunch, new: SeenLaunch) -> bool:
    """Then the change did not reach the program, as when the build passes a value of its own."""
    if old.code is None or new.code is None or not (old.code.is_file() and new.code.is_file()):
        return True
    return old.code.read_bytes() == new.code.read_bytes()


def _forms(knob: str, sizes: Sequence[str], facts: Facts, quantity: Quantity) -> Iterator[str]:
    """The simplest first."""
    seen, base = quantity.read(facts.launches[0]), facts.baseline[knob]
    totals = [" * ".join(each) for each in sorted(facts.products(sizes, 2), key=len)]
    if isinstance(seen, int) and isinstance(base, int) and seen > 0 and base > 0:
        for term in (knob, f"{knob} * {knob}", *(f"{knob} * {size}" for size in sizes)):
            if (unit := int(facts.values(term)[0] or 0)) > 0:
                yield tidy(f"{seen // unit} * {term}" if seen >= unit else f"{term} // {unit // seen}")
        yield from (tidy(f"{a} * {knob} + {seen - a * base}") for a in _MULTIPLES if seen > a * base)
        yield from (f"{knob} - {base - seen}" for _ in range(seen < base))
        yield f"{seen * base} // {knob}"
    widths = [tidy(f"{a} * {knob}") for a in _MULTIPLES] + [f"{knob} // {a}" for a in _MULTIPLES[1:]]
    widths += [f"{knob} - {tidy(f'{a} * {size}')}" for size in sizes for a in (1, 2, 4)]
    widths += [f"{knob} - {halo}" for halo in _HALOS]
    for width, total in itertools.product(widths, totals):
        yield f"ceil_div({total}, {width})"
    for (first, second), form in itertools.product(itertools.permutations(sizes, 2), ("ceil_div({1}, {0})", "{1}")):
        yield f"ceil_div({first}, {knob}) * {form.format(knob, second)}"
    yield from (f"{total} // {knob} + 1" for total in totals)
