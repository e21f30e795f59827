"""Probes with other strides."""

import re
from collections.abc import Iterator

from ...kernels.dtypes import DTYPES
from ...kernels.target.argument_schema import Argument
from ...kernels.target.model import Target
from ...kernels.target.steps import leaves, pointers
from ...records.device import Case, Scalar
from .spec import ProbeSpec
from .values import MAX_ALONE, free_scalars

_STRIDE = re.compile(r"^ld|stride|pitch", re.IGNORECASE)


def stride_specs(target: Target, case: Case) -> Iterator[ProbeSpec]:
    """Twice a stride, and a stride of 0, keep rows as aligned as they were. `case` has the probe's sizes."""
    space, arguments = target.space, [each for _, each in leaves("", target.file.args or ())]
    integers = [each for each in arguments if len(each.values) == 1 and DTYPES[each.dtype].kind != "float"]
    named = [each for each in integers if _STRIDE.search(each.name) and not space.tuned_in(each.values)]
    passed = {each.values[0].text for each in integers if not _STRIDE.search(each.name)}

    def used(argument: Argument) -> set[str]:
        return space.inputs_of(argument.values[0])

    repeating = [each for each in named if used(each) and used(each) <= passed]  # As `lda = "K"` does.
    names = {each.name for each in repeating} | ({each.name for each in named} & free_scalars(target, case).keys())
    scalars = (each for each in case.arguments if isinstance(each, Scalar) and each.name in names)
    values = {each.name: each.value for each in scalars if isinstance(each.value, int) and each.value > 0}
    if any(each.pointee for each in pointers(target.file.args or ())):  # They would not move apart with the rows.
        values = {}
    for name in sorted(values, key=lambda name: values[name] == 1)[: 2 * MAX_ALONE]:
        # The larger strides grow too, or rows would overlap.
        wider = {other: 2 * value for other, value in values.items() if other == name or value > values[name]}
        yield ProbeSpec(case.sizes, dict(wider), varied_scalars=tuple(wider), padded=True, family="wider strides")
    # Rows that start with data would race at a stride of 0.
    in_place = (each for each in arguments if each.role == "inout" or (each.role == "out" and each.init))
    extents = [set[str]().union(*map(space.inputs_of, each.shape or ())) for each in in_place]
    for each in (each for each in repeating if not any(used(each) <= own for own in extents)):
        yield ProbeSpec(case.sizes, {each.name: 0}, varied_scalars=(each.name,), family="strides")
