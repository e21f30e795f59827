"""A finalist's probes of the branches that the listed problem does not take, at the values that the source names."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from ...kernels.dtypes import DTYPES
from ...kernels.target.model import Target, Threshold
from ...records.device import Case
from .runner import KEPT_BYTES, case_bytes
from .sizes import FLAG, SizeSurvey
from .spec import ProbeSpec
from .values import buffers_of, free_scalars

_MOST_VALUES = 24  # Of one name.
_LARGEST = 2**31  # A greater constant stands for infinity.


def branch_specs(target: Target, case: Case, sizes: SizeSurvey, branches: Sequence[Threshold]) -> Iterator[ProbeSpec]:
    """The problem is as large as is cheap, since a small one may fit one thread block of any size."""
    listed = sizes.scaled(min(1, KEPT_BYTES / max(1, case_bytes(case))))
    moving = {name for axis in sizes.axes for name in axis.names}

    def values(name: str, step: int = 1, is_float: bool = False) -> Iterator[float]:
        """Those on each side of each comparison. A field's name may have its struct's before it."""
        own = (each for each in branches if f"_{name}".endswith(f"_{each.name}") and abs(each.constant) < _LARGEST)
        near = (each.constant + side * step for each in own for side in ((-1, 0, 1) if each.is_order else (0,)))
        return islice(dict.fromkeys(map(float if is_float else int, near)), _MOST_VALUES)

    for name, scalar in free_scalars(target, case).items():
        for value in values(name, is_float=DTYPES[scalar.dtype].kind == "float") if scalar.dtype != "bool" else ():
            if value != scalar.value:
                yield ProbeSpec(listed, {name: value}, varied_scalars=(name,), family=f"branches of {name}")
    for name, entry in listed.items():
        if isinstance(entry, float) or (type(entry) is int and entry <= (FLAG if name in moving else 0)):
            others = (value for value in values(name, is_float=isinstance(entry, float)) if value != entry)
            family = f"branches of {name}"
            yield from (ProbeSpec(listed | {name: each}, varied_scalars=(name,), family=family) for each in others)
    for axis in sizes.axes:
        for value in (value for name in axis.names for value in values(name, axis.need) if value > 0):
            yield ProbeSpec(sizes.aligned | axis.at(value), family=f"branches of {axis.names}")
    for buffer in buffers_of(target, case):
        dtype, name = DTYPES[buffer.dtype], buffer.name
        if buffer.role == "in" and math.prod(buffer.shape) == 1 and dtype.kind != "float":
            fitting = (each for each in values(name.rpartition(":")[2]) if dtype.bounds[0] <= each <= dtype.bounds[1])
            family = f"branches of {name}"
            yield from (ProbeSpec(listed, held={name: each}, varied_scalars=(name,), family=family) for each in fitting)
