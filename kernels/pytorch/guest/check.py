"""Whether a candidate's results are the original's. Each further run of the original is made only in doubt."""

# pyright: reportMissingImports=false

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from .original import Case, Original
from .probes import LISTED
from .tensors import chunks
from .tolerance import Verdict, is_exact, meaningful_places, moved_flags, nan_count, nan_flags

_NUDGED_RUNS = 3
_HIDDEN_SHARE = 0.1
_HIDES_NAN = (
    "holds numbers where the original passes the NaN on. Write `x < 0 ? 0 : x` in place of `fmaxf`, or give "
    "`tl.maximum` `propagate_nan=tl.PropagateNan.ALL`, or consent with --lower-precision"
)
_ORDER: tuple[Verdict, ...] = ("right", "undecided", "lower_precision", "wrong")


class _Witness(NamedTuple):
    """A witness is a set of results that is right by definition. A candidate may have a multiple of its error."""

    results: list[torch.Tensor]
    times: float
    times_if_narrow: float


def _witnesses(original: Original, case: Case, eager: list[torch.Tensor]) -> Iterator[_Witness]:
    yield _Witness(eager, 4, 4)
    with contextlib.suppress(Exception):  # They need more memory, and code may refuse data that was moved.
        if original.behaviour(case.shape, case.flipped).uses_tf32:
            yield _Witness(original.results(case, tf32="cut"), 1.5, 1.5)  # bfloat16 has about 3 times its error,
            yield _Witness(original.results(case, tf32="rounded"), 3, 3)  # and 8 times this one's.
        for run in range(_NUDGED_RUNS):
            yield _Witness(original.results(case, run, nudged=True), 4, 1)


def _hiding_nan(
    original: Original, case: Case, actual: Sequence[torch.Tensor], eager: list[torch.Tensor]
) -> int | None:
    """The place of a result that hides NaN. Empties `eager`.

    Which elements a NaN reaches by way of `0 * NaN` depends on the algorithm. So an element must be NaN only if it
    also follows the numbers that stand where the NaN stood.
    """
    places = [place for place, result in enumerate(eager) if nan_count(result)]
    if not case.probe.scattered:
        return next((place for place in places if not nan_count(actual[place])), None)
    passed_on = {place: nan_flags(eager[place]) for place in places}
    eager.clear()
    hidden = {place: flags & ~nan_flags(actual[place]) for place, flags in passed_on.items()}
    if not any(flags.any() for flags in hidden.values()):
        return None
    low, high = (original.results(case._replace(probe=probe)) for probe in case.probe.with_numbers())
    for place in places:
        if low[place].shape == high[place].shape == actual[place].shape:
            follows = moved_flags(low[place], high[place])
            if _count(hidden[place] & follows) > _HIDDEN_SHARE * _count(passed_on[place] & follows):
                return place
    return None


def _count(flags: torch.Tensor) -> int:
    return sum(int(chunk.sum()) for chunk in chunks(flags))


def check(original: Original, case: Case, actual: Sequence[torch.Tensor]) -> tuple[Verdict, str]:
    """The verdict on the worst of the results, and what is the matter with that one."""
    behaviour, eager = original.behaviour(case.shape, case.flipped), original.results(case)
    if [result.shape for result in eager] != [result.shape for result in actual]:
        return "undecided", "the original's own outputs have other shapes"
    if case.probe.nan:
        place = _hiding_nan(original, case, actual, eager)
        return (
            ("right", "") if place is None else ("lower_precision", f"{behaviour.result_names()[place]} {_HIDES_NAN}")
        )
    doubtful = {
        place: tolerance
        for place, tolerance in enumerate(original.tolerances(case, eager))
        if not tolerance.accepts(tolerance.measure(actual[place], eager[place]))
    }
    if not doubtful:
        return "right", ""
    if case.probe != LISTED and behaviour.finite:
        doubtful = {place: doubtful[place] for place in meaningful_places(eager) if place in doubtful}
    if not doubtful:
        return "undecided", "the original's own results are not finite"
    reference = list((behaviour.has_wider_reference and original.wide_results(case)) or eager)
    errors = {place: tolerance.measure(actual[place], reference[place]) for place, tolerance in doubtful.items()}
    for witness in _witnesses(original, case, eager):
        for place, tolerance in doubtful.items():
            seen = witness.results[place]
            tolerance.allow(seen, reference[place], witness.times_if_narrow if tolerance.narrow else witness.times)
            if is_exact(seen):  # Where rounding decides an index, each that a witness gives is right.
                reference[place] = torch.where(seen == actual[place], seen, reference[place])
                errors[place] = tolerance.measure(actual[place], reference[place])
        if all(tolerance.accepts(errors[place]) for place, tolerance in doubtful.items()):
            return "right", ""
    verdicts: dict[int, Verdict] = {}
    for place, tolerance in doubtful.items():
        verdicts[place] = tolerance.judge(errors[place])
        if tolerance.stated and case.probe != LISTED and verdicts[place] != "right":
            original_meets_it = tolerance.accepts(tolerance.measure(eager[place], reference[place]))
            verdicts[place] = verdicts[place] if original_meets_it else "undecided"
    worst = max(verdicts, key=lambda place: _ORDER.index(verdicts[place]))
    return verdicts[worst], f"{behaviour.result_names()[worst]} {doubtful[worst].describe(errors[worst])}"
