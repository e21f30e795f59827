"""Constraints once they exist: where they hold, how they add up, and which configurations they touch."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ...kernels.target.model import Target
from ...records.base import Configuration, Value, spell
from ...records.build import CompilerInfo
from ...records.device import Limits
from ...records.diagnosis import Constraint

# These keys of a target file choose among configurations or judge them. None changes how one compiles or launches.
_OUTSIDE_SCOPE = frozenset(
    {"params", "options", "baseline", "restrictions", "domain"}
    | {"check", "budget", "flops", "bytes", "controls", "end_to_end", "capture", "program"}
)

Spelled = tuple[tuple[str, str], ...]


def scope_of(target: Target, limits: Limits, compiler: CompilerInfo) -> str:
    """Equal for two tasks in which any configuration compiles and launches alike, so constraints carry over."""
    file = [(key, value) for key, value in target.file if key not in _OUTSIDE_SCOPE]
    sources = sorted(target.tree.hashes.values())
    facts = (sources, file, sorted(target.bindings.items()), limits.model_dump(), str(compiler))
    if inherited := target.recipe.built.flags:
        facts = (*facts, inherited)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def compile_inputs(target: Target) -> tuple[str, ...]:
    """The parameters that reach the compiler, by themselves or through a derived value."""
    space = target.space
    names = {name for name, binding in target.bindings.items() if binding != "launch"}
    for name in names & space.derived.keys():
        names |= space.inputs_of(space.derived[name])
    return tuple(name for name in space.values if name in names)


def spelled(values: Mapping[str, Value]) -> Spelled:
    """As the compiler sees them: 1, 1.0 and true are equal in Python and not in C++."""
    return tuple(sorted((name, spell(value)) for name, value in values.items()))


def distinct(matches: Iterable[Configuration]) -> tuple[Configuration, ...]:
    return tuple({spelled(match): match for match in matches}.values())


def applies(constraint: Constraint, params: Mapping[str, Value]) -> bool:
    have = set(spelled(params))
    return any(have.issuperset(spelled(match)) for match in constraint.matches)


def strengthened(known: Constraint, again: Constraint) -> Constraint:
    """One record for two with the same key: the newer words and evidence, and the matches of both."""
    new_pass = (known.task_id, known.pass_id) != (again.task_id, again.pass_id)
    strength = max(known.strength + new_pass, again.strength)
    return again.replace(strength=strength, matches=distinct((*known.matches, *again.matches)))


class HardConstraints:
    """These rule configurations out, in one look-up for each set of names however many have failed."""

    def __init__(self, constraints: Iterable[Constraint]) -> None:
        self._tables: defaultdict[tuple[str, ...], dict[Spelled, Constraint]] = defaultdict(dict)
        for constraint in constraints:
            for match in constraint.matches if constraint.type == "hard" else ():
                self._tables[tuple(sorted(match))][spelled(match)] = constraint

    def ruling_out(self, params: Mapping[str, Value]) -> str | None:
        """The detail for a pruned trial, or None if the configuration may work."""
        for names, table in self._tables.items():
            if found := table.get(tuple((name, spell(params[name])) for name in names if name in params)):
                return f"ruled out by task {found.task_id}: {found.evidence}"
        return None
