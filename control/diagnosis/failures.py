"""A race, a missing sync, a bounds error or lost precision: told apart by sanitizers, reruns and the pattern."""

import math
from collections.abc import Mapping, Sequence

from ...records.device import Measurement, SanitizerReport
from ...records.diagnosis import Failure, FailureKind, FailureReport, Figures
from ...records.trial import Trial

ROUNDING = 0.05  # Half precision summed over thousands of terms is off by a few percent; a wrong index by far more.

Result = Measurement | Trial

_ADVICE: Mapping[FailureKind, str] = {
    "race": "Give each address one writer, or update it with atomics. Blocks cannot wait for each other in one launch.",
    "missing sync": "Put a barrier between writing shared memory and reading it, and another before it is written "
    "again. Every thread of the block must reach each one.",
    "bounds error": "Guard every index against the real sizes, above all in the last tile and in the halo.",
    "lost precision": "Accumulate in a wider type, avoid subtracting nearly equal numbers, or drop the fast-math flag. "
    "Loosen [check] only if the application can bear the error.",
    "undetermined": "Compare the first wrong element with the reference by hand, on the smallest failing shape.",
}
_AFTER_A_CRASH = "It left no output to compare. Check its pointers, their alignment, and any assert or trap."


def classify_failure(report: FailureReport) -> Failure:
    failed = [run for run in report.runs if run.status != "ok"]
    named = dict.fromkeys(run.mismatch.shape for run in failed if run.mismatch and run.mismatch.shape)
    shapes = report.failing_shapes or tuple(named)
    kind, cause = _by_sanitizer(report) or _by_reruns(report, failed) or _by_pattern(report, failed)
    has_crashed = bool(failed) and failed[0].status == "crashed"
    return Failure(
        kind=kind,
        failing_shapes=shapes,
        passing_shapes=report.passing_shapes,
        evidence=_evidence(report, failed, shapes),
        root_cause=cause,
        advice=_AFTER_A_CRASH if kind == "undetermined" and has_crashed else _ADVICE[kind],
    )


def _found(tool: SanitizerReport | None) -> str | None:
    return tool.detail if tool and tool.clean is False else None


def _clean(tool: SanitizerReport | None) -> bool:
    return bool(tool and tool.clean)


def _by_sanitizer(report: FailureReport) -> tuple[FailureKind, str] | None:
    # A stray access comes first: it can overwrite a neighbour's data, which then looks like a race.
    if (said := _found(report.memcheck)) is not None:
        return "bounds error", f"memcheck found an access outside its buffer: {said[:300]}"
    if (said := _found(report.synccheck)) is not None:
        return "missing sync", f"synccheck found a barrier that not every thread reaches: {said[:300]}"
    if (said := _found(report.racecheck)) is None:
        return None
    if report.racecheck and report.racecheck.two_writers:
        return "race", f"racecheck found two threads writing one address of shared memory: {said[:300]}"
    return "missing sync", f"racecheck found two uses of shared memory with no barrier between them: {said[:300]}"


def _by_reruns(report: FailureReport, failed: Sequence[Result]) -> tuple[FailureKind, str] | None:
    if stray := next((run for run in failed if run.cause == "stray_access"), None):
        return "bounds error", f"It touched memory that is not its own: {_quoted(stray)}."
    outcomes = _distinct(report.runs)
    # Atomic sums of floats round differently each time, which is no race.
    if outcomes < 2 or all(map(_is_narrow, failed)) or not all(map(_has_wrong_elements, failed)):
        return None
    varied = f"{len(report.runs)} runs on the same data had {outcomes} different results"
    if _clean(report.racecheck):
        return "race", f"{varied}, and shared memory has no hazard: threads race in global memory."
    return "race", f"{varied}. racecheck did not run, so a missing barrier is possible too."


def _by_pattern(report: FailureReport, failed: Sequence[Result]) -> tuple[FailureKind, str]:
    if not failed:
        return "undetermined", "It failed once, and not when it was run again."
    first, said = failed[0], _quoted(failed[0])
    if all(map(_is_narrow, failed)) or all(map(_is_rounded, failed)):
        return "lost precision", f"The results are close, but outside the tolerance: {said}."
    if first.cause == "unwritten":
        return "bounds error", f"Its indices stop short of the output's edge: {said}."
    got, expected = (first.mismatch and first.mismatch.first_values) or (0.0, 0.0)
    if math.isinf(got) and math.isfinite(expected):
        return "lost precision", f"A value overflowed its type: {said}."
    if math.isnan(got) and not _clean(report.memcheck):
        return "bounds error", f"A NaN came in, as it does from the guard band round each input: {said}."
    if report.passing_shapes and _has_wrong_elements(first):
        passing = "; ".join(report.passing_shapes)
        return "bounds error", f"It is right on {passing}, so an edge or a remainder is mishandled: {said}."
    return "undetermined", f"No known pattern fits: {said}."


def _quoted(run: Result) -> str:
    """The same wrong output is the same result, whether it came before the timed launches or after them."""
    return str(run.mismatch) if run.stage == "timing" else run.detail


def _distinct(runs: Sequence[Result]) -> int:
    return len(set(map(_quoted, runs)))


def _is_narrow(run: Result) -> bool:
    return run.cause == "narrow_miss"


def _has_wrong_elements(run: Result) -> bool:
    return bool(run.mismatch and run.mismatch.wrong_elements)


def _is_rounded(run: Result) -> bool:
    """Rounding touches most elements, and each only a little. An integer does not round."""
    if not (found := run.mismatch) or not found.first_values or found.is_integer:
        return False
    got, expected = found.first_values
    return 2 * found.wrong_elements >= found.elements and abs(got - expected) <= ROUNDING * abs(expected)


def _evidence(report: FailureReport, failed: Sequence[Result], shapes: Sequence[str]) -> Figures:
    figures: Figures = {"runs": len(report.runs), "failed_runs": len(failed), "distinct_failures": _distinct(failed)}
    if shapes:
        figures["failing_shapes"] = len(shapes)
    if failed and (first := failed[0].mismatch) and first.wrong_elements:
        figures |= {"wrong_elements": first.wrong_elements, "elements": first.elements}
        got, expected = first.first_values or (0.0, 0.0)
        if expected and math.isfinite(error := abs(got / expected - 1)):
            figures["first_relative_error"] = float(f"{error:.3g}")
    return figures
