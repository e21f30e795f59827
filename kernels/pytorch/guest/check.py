"""Whether a candidate's results are the original's. Each further run of the original is made only in doubt."""

# pyright: reportMissingImports=false

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from .original import Case, Original
from .probes import LISTED
from .tolerance import Verdict, is_exact, meaningful_places, nan_count

_NUDGED_RUNS = 3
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


def check(original: Original, case: Case, actual: Sequence[torch.Tensor]) -> tuple[Verdict, str]:
    """The verdict on the worst of the results, and what is the matter with that one."""
    behaviour, eager = original.behaviour(case.shape, case.flipped), original.results(case)
    if [result.shape for result in eager] != [result.shape for result in actual]:
        return "undecided", "the original's own outputs have other shapes"
    if case.probe.nan:  # Which elements a NaN reaches by way of `0 * NaN` depends on the algorithm.
        for name, ours, theirs in zip(behaviour.result_names(), actual, eager, strict=True):
            if 2 * nan_count(ours) < nan_count(theirs):
                return "lower_precision", f"{name} {_HIDES_NAN}"
        return "right", ""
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
