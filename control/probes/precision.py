"""Whether a candidate has more rounding error than the baseline. Pure functions."""

import math
from collections.abc import Mapping

from ...kernels.dtypes import DTYPES, DType
from ...records.device import Buffer, Case

ERROR_FACTOR = 4.0  # Another order of summation changes the error by less; a narrower type changes it by far more.
_MANY_TERMS = 16


def allowed_error(dtype: DType, baseline_error: float) -> float:
    """Root-mean-square, relative. The floor is for a baseline that is unusually exact, or its own reference."""
    # A narrow type: one more rounding on the way costs 0.5 to 0.7 of this, and a narrow sum of 16 terms 1.1.
    # Otherwise: 65,536 terms added one by one cost a third of this, and TF32 over 20 times as much.
    floor = dtype.roundoff if dtype.size < 4 else dtype.tolerance / 8
    return max(floor, ERROR_FACTOR * baseline_error)


def lost_precision(case: Case, baseline: Mapping[str, float], candidate: Mapping[str, float]) -> str | None:
    for output in case.buffers:
        key = f"{output.name}, {case.label}"
        if key in candidate and candidate[key] > (limit := allowed_error(DTYPES[output.dtype], baseline[key])):
            return (
                f"lower precision than the baseline: the error of `{output.name}` is {candidate[key]:.2g}, against "
                f"{baseline[key]:.2g} and a limit of {limit:.2g}, on {case.label}"
            )
    return None


def constant_sum_error(case: Case, output: Buffer) -> float:
    """How far two orders of summation may differ on constant data, whose roundings all go one way."""
    inputs = [each for each in case.buffers if each.role in ("in", "inout")]
    return _one_way_error(output, max([_terms(case, output), *(size for each in inputs for size in each.shape)]))


def repeated_sum_error(case: Case, output: Buffer) -> float:
    """The most that they may differ on data of few values. A sum runs along no size that its output has."""
    sizes = (size for each in case.buffers if each.role == "in" for size in each.shape if size not in output.shape)
    return _one_way_error(output, max([_terms(case, output), *sizes]))


def _one_way_error(output: Buffer, terms: int) -> float:
    return terms * min(DTYPES[output.dtype].roundoff, DTYPES["float32"].roundoff) / 2


def sums_of(case: Case) -> list[Buffer]:
    """The outputs that gather many inputs each. On random data, the errors of their terms would cancel."""
    outputs = (each for each in case.buffers if each.role in ("out", "inout") and DTYPES[each.dtype].kind == "float")
    return [each for each in outputs if each.reduce or _terms(case, each) >= _MANY_TERMS]


def lost_in_a_sum(case: Case, errors: Mapping[str, float]) -> str | None:
    """`errors` are against the baseline's outputs, on constant data."""
    for output in sums_of(case):
        dtype, error = DTYPES[output.dtype], errors[f"{output.name}, {case.label}"]
        # Every element is the same, so a narrow one is wholly off by one unit in the last place, or not at all.
        limit = max(allowed_error(dtype, 0.0), 2 * dtype.roundoff, constant_sum_error(case, output))
        if error > limit:
            return (
                f"lower precision than the baseline: the sum in `{output.name}` is off by {error:.2g}, against a "
                f"limit of {limit:.2g}, on {case.label}"
            )
    return None


def _terms(case: Case, output: Buffer) -> int:
    largest = max((math.prod(each.shape) for each in case.buffers if each.role == "in"), default=1)
    return largest if output.reduce else largest // math.prod(output.shape)
