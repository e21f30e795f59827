"""The largest sizes at which a cooperative baseline is resident. A candidate may run out of room before it does."""

from bisect import bisect_left
from collections.abc import Iterator

from ...records.base import Configuration
from .runner import ProbeRunner
from .sizes import Axis, SizeSurvey
from .spec import ProbeSpec

_LARGEST = 2**31 - 1


def fullest_grids(runner: ProbeRunner, sizes: SizeSurvey) -> Iterator[ProbeSpec]:
    """None for a size that the grid does not follow."""
    if not any(step.cooperative for step in runner.target.program.steps):
        return
    for base in (sizes.listed, sizes.small):
        for axis in sizes.axes:
            if value := _largest(runner, base, axis):
                yield ProbeSpec(base | axis.at(value), family="resident", core=True)


def _largest(runner: ProbeRunner, base: Configuration, axis: Axis) -> int | None:
    def is_too_large(value: int) -> bool:
        shape = base | axis.at(value)
        return not (runner.allows(shape) and runner.can_launch(shape))

    values = range(int(base[axis.names[0]]) // axis.need * axis.need or axis.need, _LARGEST, axis.need)
    first = bisect_left(values, True, key=is_too_large)
    return values[first - 1] if 0 < first < len(values) else None
