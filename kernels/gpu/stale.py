"""Outputs that start with the right answer, as they do in the second iteration of a program's loop.

A kernel that skipped those elements would pass. So the baseline is launched once with other values in all the elements
that it seems to leave alone. Those that it then overwrites keep the other value as their start, and the rest, which
are inputs or lie outside the output, get the program's own back.
"""

from collections.abc import Callable, Sequence

from ...records.device import CAPTURED_INITS, Problem
from ..dtypes import DTYPES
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
    planned: dict[str, Displacement] = {}
    for slot in slots:
        # An input is its own result, and an output's is kept where its reference will be.
        result = slot.reference or slot.original
        if slot.reference:
            kernels.driver.copy(result, slot.live, slot.size)
        dtype = DTYPES[f"uint{8 * slot.dtype.size}"] if slot.buffer.exact else slot.dtype
        size = kernels.magnitude(result, slot.count, dtype)
        scale = (size.typical or 1.0) if dtype.kind == "float" else size.largest
        planned[slot.buffer.name] = Displacement(slot.live, slot.original, result, slot.count, dtype, scale)
    workspace.repair()

    def displace() -> None:
        for each in planned.values():
            kernels.displace(each)

    launch(displace)
    findings = kernels.find([kernels.keep_displaced(each) for each in planned.values()])
    workspace.repair()
    return [name for name, finding in zip(planned, findings, strict=True) if finding.count]


def _may_alter(problem: Problem, slot: Slot) -> bool:
    if slot.buffer.init.kind not in CAPTURED_INITS or slot.buffer.reduce:
        return False
    is_number = slot.dtype.kind == "float" and not slot.buffer.exact
    return problem.may_alter == "anything" or (problem.may_alter == "floats" and is_number)
