"""The parameters that are worth a search, with their values: what each does, and what trials have shown of it."""

import re
from collections.abc import Iterator, Sequence

from ...kernels.languages.cuda import hints
from ...kernels.languages.cuda.tunable_names import axis_of, counts_threads, words_of
from ...kernels.limits import MAX_THREADS
from ...kernels.target.model import Target
from ...records.base import Value, spell
from ...records.guidance import Omission, Suggestion
from ...records.plan import PlannedParameter
from ...records.trial import FAILED, Trial
from .history import History
from .subject import Subject

SAME_WITHIN = 1.02  # Values whose best times are this close are not worth more trials.
FAR_BEHIND = 1.10
_ENOUGH_TRIALS = 3  # With fewer, the other parameters of a value's trials may be what made them slow or fail.
_THREADS = "It sets the block's size, and with it how many warps an SM holds and how evenly the grid fills the card."
_HINTS = {
    hints.MAX_REGISTERS: "It caps this kernel's registers: a lower cap fits more warps on an SM, until values spill.",
    hints.MIN_BLOCKS: "It asks the compiler to fit that many blocks on an SM, which trades registers for warps.",
    hints.UNROLL: "It unrolls the innermost long loops, which puts more loads in flight and costs registers.",
}
_BY_WORD = {
    "vec|vector|vw|width": "Wider loads move the same bytes with fewer instructions. 16 bytes is the widest.",
    "stages": "More stages overlap loads with arithmetic, and cost shared memory.",
    "unroll": "More unrolling puts more loads in flight, and costs registers.",
    "pad|padding|skew|swizzle": "It changes the banks of shared memory that neighbouring threads meet.",
    "items|ipt|ept|ilp|tm|tn|coarse|coarsen": "More work for each thread reuses values in registers, with fewer warps.",
    "tile|bm|bn|bk|wm|wn|block": "It sizes a tile: a larger one reuses more, and takes more of an SM.",
}
_TRITON: dict[str, tuple[tuple[Value, ...], str]] = {
    "num_warps": ((2, 4, 8, 16), "It divides each tile among more or fewer threads, which sets the registers of each."),
    "num_stages": ((1, 2, 3, 4, 5), "It sets how many loads of a loop are in flight, each with its shared memory."),
}


def suggest_parameters(subject: Subject, history: History) -> tuple[list[Suggestion], list[Omission]]:
    plan, suggested, omitted = subject.plan, list[Suggestion](), list[Omission]()
    for parameter in (each for each in plan.parameters if each.binding != "option" and len(each.values) > 1):
        if parameter.name in plan.unused_parameters:
            omitted.append(Omission(name=parameter.name, why="It changes neither the code nor the launch."))
        elif isinstance(found := _refined(parameter, subject, history), Omission):
            omitted.append(found)
        else:
            suggested.append(found)
    return [*suggested, *_absent(subject)], omitted


def hint_binding(subject: Subject, name: str) -> str | None:
    """As `[bind]` must have it, for a hint that the target lacks."""
    is_hint = subject.drafted and subject.drafted.bindings.get(name) == "hint" and name not in subject.plan.baseline
    return subject.drafted.file.bind[name] if is_hint and subject.drafted else None


def _purpose(name: str, target: Target | None) -> str:
    if target is None:
        return "The target lists it."
    if hint := next((each for each in hints.hints_of(target) if each.name == name), None):
        return f"{_HINTS[hint.kind]} 0 leaves the source as it is."
    if target.language == "triton" and name in _TRITON:
        return _TRITON[name][1]
    if _sizes(name, target, "block") and (counts_threads(name) or axis_of(name)):
        return _THREADS
    if words_of(name)[:2] == ["min", "blocks"]:
        return _HINTS[hints.MIN_BLOCKS]
    if found := [why for words, why in _BY_WORD.items() if any(re.fullmatch(words, w) for w in words_of(name))]:
        return found[0]
    if _sizes(name, target, "block"):
        return _THREADS
    if _sizes(name, target, "grid"):
        return "It sets the number of blocks, and so each block's work and how full the last wave is."
    return "It is compiled into the kernel, so each value gives other code."


def _sizes(name: str, target: Target, what: str) -> bool:
    return name in target.space.tuned_in(size for step in target.program.steps for size in getattr(step.table, what))


def _refined(parameter: PlannedParameter, subject: Subject, history: History) -> Suggestion | Omission:
    name, why = parameter.name, _purpose(parameter.name, subject.target)
    tried = {value: _with(history.trials, name, value) for value in parameter.values}
    best = {value: min(each.cost for each in own) for value, own in tried.items() if _any_worked(own)}
    if len(best) < 2:
        return Suggestion(name=name, values=parameter.values, why=why)
    winner = min(best, key=best.__getitem__)
    behind = {value: _ratio(cost, best[winner]) for value, cost in best.items()}
    if len(best) == len(tried) and max(behind.values()) <= SAME_WITHIN:
        return Omission(name=name, why=f"The best trials of all its values were within {SAME_WITHIN - 1:.0%}.")
    known = [value for value, own in tried.items() if len(own) >= _ENOUGH_TRIALS or len(subject.plan.parameters) == 1]
    slow = [value for value in known if behind.get(value, 0) > FAR_BEHIND]
    failing = [value for value in known if tried[value] and value not in best]
    why += f" The best so far is {spell(winner)}, and the worst value is {max(behind.values()) - 1:.0%} behind."
    why += f" Left out as over {FAR_BEHIND - 1:.0%} behind: {_listed(slow)}." if slow else ""
    why += f" Left out since every trial failed: {_listed(failing)}." if failing else ""
    values = [value for value in parameter.values if value not in (*slow, *failing)]
    if beyond := _beyond(parameter, winner, behind, subject.target):
        why += f" The best lies at the end of the range, so add {beyond}."
        values = [*values, beyond] if winner == values[-1] else [beyond, *values]
    return Suggestion(name=name, values=tuple(values), why=why, is_new=bool(beyond))


def _with(trials: Sequence[Trial], name: str, value: Value) -> list[Trial]:
    ended = (each for each in trials if each.status in ("ok", *FAILED))
    return [each for each in ended if name in each.params and spell(each.params[name]) == spell(value)]


def _any_worked(trials: Sequence[Trial]) -> bool:
    return any(each.status == "ok" and each.score for each in trials)


def _ratio(cost: float, least: float) -> float:
    """A metric that is to be raised has a cost below zero."""
    return max(cost / least, least / cost)


def _listed(values: Sequence[Value]) -> str:
    return ", ".join(map(spell, values))


def _beyond(parameter: PlannedParameter, winner: Value, behind: dict[Value, float], target: Target | None) -> int:
    """The next doubling or halving, where the times were still falling at the end of the range. Otherwise 0."""
    sizes = sorted(each for each in parameter.values if type(each) is int and each > 0)
    if target is None or parameter.binding == "hint" or len(sizes) < 2 or winner not in (sizes[0], sizes[-1]):
        return 0
    end, neighbour = (sizes[-1], sizes[-2]) if winner == sizes[-1] else (sizes[0], sizes[1])
    value = end * 2 if end > neighbour else 0 if end % 2 else end // 2
    if not value or behind.get(neighbour, 0) <= SAME_WITHIN:
        return 0
    if _sizes(parameter.name, target, "block") and value > MAX_THREADS:
        return 0
    return value if next(target.space.allowed({parameter.name: value}), None) else 0


def _absent(subject: Subject) -> Iterator[Suggestion]:
    """What the source or the language offers, and the target does not search."""
    target, drafted = subject.target, subject.drafted
    if target and target.language == "triton":
        for name, (values, why) in _TRITON.items():
            if len(target.space.values.get(name, ())) < 2:
                yield Suggestion(name=name, values=values, why=why, is_new=True)
    if target is None or drafted is None or drafted is target:
        return
    own = {each.kind for each in hints.hints_of(target)}
    for hint in hints.hints_of(drafted):
        if hint.kind not in own and hint.name not in target.bindings:
            values = drafted.space.values[hint.name]
            yield Suggestion(name=hint.name, values=values, why=_purpose(hint.name, drafted), is_new=True)
    for name in drafted.compiled_in:
        if len(values := drafted.space.values.get(name, ())) > 1 and name not in target.bindings:
            caution = "The launch may depend on it: `mctl init SOURCE --print` shows it with its restrictions."
            yield Suggestion(name=name, values=values, why=_purpose(name, drafted), caution=caution, is_new=True)
