"""The one probe whose buffers are too large for a 32-bit index."""

import math
from collections.abc import Callable

from ...kernels.dtypes import DTYPES
from ...records.base import Configuration
from ...records.device import HOST_INITS, Buffer, Case
from .sizes import Axis, SizeSurvey
from .spec import ProbeSpec

REACHES = (2**32, 2**31)  # Of an `unsigned`, such as `blockIdx.x * columns`, and of an `int`.
MAX_SECONDS = 2.0  # For one launch of the baseline, as the listed shape's time predicts it.
_EXCESS = 33 / 32
_HOST_ELEMENTS = 2**26  # More are not worth making on the host.


def huge_specs(
    sizes: SizeSurvey,
    case_of: Callable[[Configuration], Case | None],
    reach: int,
    seconds: float,
    room_bytes: float,
) -> list[ProbeSpec]:
    """Shapes that fit, each with one size raised. The one with the most buffers beyond `reach` is the first.

    `seconds` is the baseline's time on the listed shape.
    """
    found: list[tuple[int, ProbeSpec]] = []
    for base in (sizes.listed, sizes.aligned):
        for axis in sizes.axes:
            if (case := _raised(base, axis, case_of, reach)) is None or bytes_on_device(case) > room_bytes:
                continue
            hosted = [each for each in case.buffers if each.init.kind in HOST_INITS and _count(each) > _HOST_ELEMENTS]
            is_quick = seconds * growth(sizes.listed, case.sizes) <= MAX_SECONDS
            is_quick &= all(_count(each) <= _HOST_ELEMENTS for each in case.buffers if each.any_order)  # It is sorted.
            if is_quick and all(DTYPES[each.dtype].kind == "float" for each in hosted):
                spec = ProbeSpec(case.sizes, unbounded=tuple(each.name for each in hosted), reach=reach, family="huge")
                found.append((sum(_count(each) > reach for each in case.buffers), spec))
    return [spec for _, spec in sorted(found, key=lambda each: -each[0])]


def growth(listed: Configuration, sizes: Configuration) -> float:
    """How many times the listed shape's work these sizes are, if each counts once."""
    return math.prod(int(sizes[name]) / int(size) for name, size in listed.items() if sizes[name] != size)


def bytes_on_device(case: Case) -> int:
    """Each buffer with its original. An output also has its reference, a copy, and a float of noise an element."""

    def each_element(buffer: Buffer) -> int:
        size = DTYPES[buffer.dtype].size
        own = size if buffer.init.kind == "poison" else 2 * size
        return own + 2 * size + 4 if buffer.role in ("out", "inout") else own

    return sum(_count(each) * each_element(each) for each in case.buffers)


def _raised(
    base: Configuration, axis: Axis, case_of: Callable[[Configuration], Case | None], reach: int
) -> Case | None:
    """The size grows until a buffer is just beyond `reach`, and stays as aligned as the listed one."""
    step = math.lcm(axis.need, math.gcd(axis.listed, 256))
    value = int(base[axis.names[0]])
    while value < 4 * reach and (case := case_of(base | dict.fromkeys(axis.names, value))):
        largest = max(map(_count, case.buffers))
        if largest >= reach * _EXCESS:
            return case
        factor = 2 if 4 * largest < reach else 17 / 16
        value = math.ceil(value * factor / step) * step
    return None


def _count(buffer: Buffer) -> int:
    return math.prod(buffer.shape)
