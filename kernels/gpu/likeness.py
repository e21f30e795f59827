"""What a wrong output may still share with its reference: its values, or its sum."""

from typing import TYPE_CHECKING, NamedTuple

from ...records.device import Tolerance
from .device_kernels import DeviceKernels
from .workspace import Slot, Workspace

if TYPE_CHECKING:
    pass

_MOST_SORTED = 2**22  # Elements. More would take the host seconds for each wrong candidate.
_WIDTHS = (8, 6, 4, 3, 2)  # Of the records that a flat buffer may hold.
_MANY_TERMS = 16


class Likeness(NamedTuple):
    """A likeness says how the two agree, and which keys would compare only that."""

    is_order: bool
    words: str
    keys: str


def likeness(kernels: DeviceKernels, workspace: Workspace, slot: Slot, limit: Tolerance) -> Likeness | None:
    got, expected = (kernels.total(each, slot.count, slot.dtype) for each in (slot.live, slot.reference))
    if slot.count < 2 or not abs(got - expected) <= limit.atol + limit.rtol * abs(expected):
        return None
    if slot.count <= _MOST_SORTED and (keys := _order_keys(kernels, slot)):
        return Likeness(True, "both hold the same values in another order", keys)
    inputs = (each.count for each in workspace.slots.values() if each.buffer.role == "in")
    if max(inputs, default=0) >= _MANY_TERMS * slot.count:
        return Likeness(
            False, 'their sums agree, so if it holds partial sums, give it reduce = "sum"', 'reduce = "sum"'
        )
    return None


def _order_keys(kernels: DeviceKernels, slot: Slot) -> str | None:
    """Those that move the largest items, so that a record is never compared as loose numbers."""
    import numpy as np

    from .lists import by_items, in_order

    both = [np.frombuffer(kernels.read(each, slot.size), slot.bits.numpy) for each in (slot.live, slot.reference)]

    def agree(shape: tuple[int, int, int]) -> bool:
        copies: list[np.ndarray] = [each.reshape(shape).copy() for each in both]
        for each in copies:
            in_order([each], np.ones(shape[:2], bool))
        return np.array_equal(copies[0], copies[1])

    if not agree((1, slot.count, 1)):
        return None
    shape = slot.buffer.shape
    if len(shape) > 1:
        axis = next((axis for axis in range(len(shape)) if agree(by_items(shape, axis))), None)
        return None if axis is None else "any_order = true" + (f" and axis = {axis}" if axis else "")
    width = next((each for each in _WIDTHS if slot.count % each == 0 and agree((1, slot.count // each, each))), None)
    return "any_order = true" + (f" and, if it holds records of {width} numbers, that as a last size" if width else "")
