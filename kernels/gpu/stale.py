"""Outputs that start with the right answer, as they do in the second iteration of a program's loop.

A kernel that skipped those elements would pass. So the baseline is launched with other values in the elements of a
buffer that it seems to leave alone. Those that it then overwrites keep the other value as their start, and the rest,
which are inputs or lie outside the output, get the program's own back.
"""

from collections.abc import Callable, Sequence
from functools import partial

from ...records.device import CAPTURED_INITS, Problem
from .device_kernels import DeviceKernels, Displacement
from .workspace import Slot, Workspace

Launcher = Callable[[Callable[[], None]], object]
"""Restores the workspace, queues what it is given and then the baseline, and waits."""


def displace_stale(
    kernels: DeviceKernels, problem: Problem, workspace: Workspace, launch: Launcher, inputs: Sequence[Slot] = ()
) -> list[str]:
    """Returns the outputs, and those of `inputs`, that the baseline overwrites with what they held."""
    slots = [slot for slot in (*workspace.outputs, *inputs) if _may_alter(problem, slot)]
    if not slots:
        return []
    launch(lambda: None)
    for slot in (slot for slot in slots if slot.reference):
        kernels.driver.copy(slot.reference, slot.live, slot.size)
    workspace.repair()
    overwritten: list[str] = []
    for slot in slots:  # One at a time, or the copy of a displaced input would look like an output that was left alone.
        result, dtype = slot.reference or slot.original, slot.bits if slot.buffer.exact else slot.dtype
        size = kernels.magnitude(result, slot.count, dtype)
        scale = (size.typical or 1.0) if dtype.kind == "float" else size.largest
        planned = Displacement(slot.live, slot.original, result, slot.count, dtype, scale)
        launch(partial(kernels.displace, planned))
        if kernels.find([kernels.keep_displaced(planned)])[0].count:
            overwritten.append(slot.buffer.name)
        workspace.repair()
    return overwritten


def _may_alter(problem: Problem, slot: Slot) -> bool:
    if slot.buffer.init.kind not in CAPTURED_INITS or slot.buffer.reduce or slot.buffer.any_order:
        return False
    is_number = slot.dtype.kind == "float" and not slot.buffer.exact
    return problem.may_alter == "anything" or (problem.may_alter == "floats" and is_number)
