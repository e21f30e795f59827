"""How much of the baseline's output on tiny data is rounding noise.

`expm1f(x)` keeps its digits as `x` shrinks, while `expf(x) - 1` moves in steps of one unit in the last place of 1.
Inputs that are a rounding error away stay on one such step. So the inputs shrink by sixteenths instead. The fourth
difference of the outputs is then next to nothing for a smooth function, and a few steps for one that cancels.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .device_kernels import Change, DeviceKernels
from .workspace import Slot, Workspace

_FOURTH_DIFFERENCE = (1, -4, 6, -4, 1)
_STEP = 1 / 16
_MOST_ELEMENTS = 2**20
# Times the largest difference. In a narrow type the rounding of the inputs alone makes that large.
_WIDE_MARGIN, _NARROW_MARGIN = 4.0, 1.0


def noise_of(
    kernels: DeviceKernels, workspace: Workspace, tiny: Sequence[Slot], launch: Callable[[Callable[[], None]], object]
) -> dict[str, float]:
    """For each float output; infinite where it shows nothing. `launch` runs its argument, and then the baseline."""
    outputs = [slot for slot in workspace.outputs if slot.dtype.kind == "float"]
    runs: list[list[np.ndarray]] = []

    def shrink(scale: float) -> None:
        for slot in tiny:
            kernels.change(slot.live, slot.count, slot.dtype, Change(scale=scale))

    for number in range(len(_FOURTH_DIFFERENCE)):
        launch(partial(shrink, 1 - number * _STEP))
        runs.append([_values(kernels, slot) for slot in outputs])
        workspace.repair()
    found: dict[str, float] = {}
    for slot, values in zip(outputs, zip(*runs, strict=True), strict=True):
        is_narrow = any(each.dtype.size < 4 for each in (slot, *tiny))
        found[slot.buffer.name] = _roughness(np.stack(values)) * (_NARROW_MARGIN if is_narrow else _WIDE_MARGIN)
    return found


def _roughness(runs: np.ndarray) -> float:
    """Outputs that never move may have cancelled wholly, as `1 - cosf(x)` does."""
    finite = runs[:, np.isfinite(runs).all(axis=0)]
    return float(np.abs(_FOURTH_DIFFERENCE @ finite).max()) if (finite != finite[0]).any() else math.inf


def _values(kernels: DeviceKernels, slot: Slot) -> np.ndarray:
    if slot.buffer.reduce:
        return np.array([kernels.total(slot.live, slot.count, slot.dtype)])
    data = kernels.read(slot.live, min(slot.count, _MOST_ELEMENTS) * slot.dtype.size)
    return np.frombuffer(data, slot.dtype.numpy).astype("float64")
