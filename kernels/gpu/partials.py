"""What an output of partial results asks of the program around the kernel, which its sum alone does not show.

Such an output starts as zeros, and is as long as any configuration needs. A program may give it neither.
"""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum

import numpy as np

from .device_kernels import DeviceKernels
from .driver import Driver
from .stale import Launcher
from .workspace import Slot, Workspace


class Need(Enum):
    """What a launch relies on. Each value words the fault of a candidate whose baseline does not."""

    ZEROS = "the sum of `{}` is right only if it starts as zeros, which the baseline does not need"
    OVERWRITING = "it overwrites `{}`, to which the baseline adds"
    ROOM = "it wrote beyond the length that `{}` has with these parameters"
    FILLING = "it left some of `{}` unwritten, all of which the baseline writes"


def needs(
    driver: Driver, workspace: Workspace, lengths: Mapping[str, int], launch: Launcher, passes: Callable[[], bool]
) -> Iterator[tuple[str, Need]]:
    """Call it after a launch that passed. It launches once more for each such output, which then starts poisoned."""
    slots = [slot for slot in workspace.outputs if slot.buffer.reduce and slot.buffer.role == "out" and slot.original]
    changed = [_bits(driver, slot, slot.live) != _bits(driver, slot, slot.original) for slot in slots]
    for slot, was_changed in zip(slots, changed, strict=True):
        name, poison = slot.buffer.name, slot.poisons[0]
        launch(lambda slot=slot, poison=poison: driver.set_bytes(slot.live, poison, slot.size))
        found = _bits(driver, slot, slot.live)
        written = found != int.from_bytes(bytes([poison]) * slot.dtype.size, "little")
        restored = np.where(written, found, _bits(driver, slot, slot.original))
        driver.upload(slot.live, restored.ctypes.data, slot.size)
        yield name, Need.OVERWRITING if passes() else Need.ZEROS
        if name in lengths:
            written |= was_changed
            if written[lengths[name] :].any():
                yield name, Need.ROOM
            if not written[: lengths[name]].all():
                yield name, Need.FILLING


def overruns(
    kernels: DeviceKernels, workspace: Workspace, lengths: Mapping[str, int], launch: Launcher
) -> Iterator[tuple[str, Need]]:
    """A scratch buffer is as long as any configuration needs too, so its guard band may lie far beyond its own end."""
    for name, length in lengths.items():
        if (slot := workspace.slots.get(name)) and slot.buffer.role == "scratch" and length < slot.count:
            launch(lambda: None)
            rest = [(slot.live + length * slot.dtype.size, slot.size - length * slot.dtype.size)]
            after = kernels.digest(rest)
            workspace.restore()
            if kernels.digest(rest) != after:
                yield name, Need.ROOM


def _bits(driver: Driver, slot: Slot, address: int) -> np.ndarray:
    array = np.empty(slot.count, slot.bits.numpy)
    driver.download(array.ctypes.data, address, slot.size)
    return array
