"""Outputs whose items may come in any order. The host sorts them after each launch, and the usual check follows.

A list starts poisoned, whatever its `init`, so that the stretch which a launch wrote can be told from the rest.
Only that stretch is sorted, and it must be the one that the reference has.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .driver import Driver

if TYPE_CHECKING:
    from .workspace import Slot


def in_order(parts: Sequence[np.ndarray], stretch: np.ndarray) -> None:
    """Sorts the items of each row. A part is rows x items x numbers, and `stretch` marks the items that may move."""
    items = [part[stretch] for part in parts]
    if len(stretch) == 1 and len(items) == 1 and items[0].shape[1] == 1 and items[0].dtype.isbuiltin == 1:
        parts[0][stretch] = np.sort(items[0], axis=0)
        return
    order = _order(_keys(items, stretch))
    for part, own in zip(parts, items, strict=True):
        part[stretch] = own[order]


def beside(parts: Sequence[np.ndarray], references: Sequence[np.ndarray], stretch: np.ndarray) -> None:
    """Moves each item to its like among the references, going first by the numbers that both hold bit for bit.

    Where a float that is rounded otherwise comes first, two items that nearly tie in it change places.
    """
    items = [part[stretch] for part in parts]
    ours, theirs = _keys(items, stretch), _keys([each[stretch] for each in references], stretch)
    if all(map(np.array_equal, ours, theirs)):
        return
    differs = [not np.array_equal(np.sort(a), np.sort(b), equal_nan=True) for a, b in zip(ours, theirs, strict=True)]
    ranked = sorted(range(len(ours)), key=differs.__getitem__)
    order = np.empty(len(ours[0]), np.intp)
    order[_order([theirs[at] for at in ranked])] = _order([ours[at] for at in ranked])
    for part, own in zip(parts, items, strict=True):
        part[stretch] = own[order]


def _keys(items: Sequence[np.ndarray], stretch: np.ndarray) -> list[np.ndarray]:
    """Integers come first, since two right kernels may round floats differently."""
    columns = sorted((column for each in items for column in each.T), key=lambda each: each.dtype.kind not in "iub")
    keys = [each if each.dtype.kind in "iub" else each.astype(np.float64) for each in columns]
    return keys if len(stretch) == 1 else [np.nonzero(stretch)[0], *keys]


def _order(keys: Sequence[np.ndarray]) -> np.ndarray:
    order = np.argsort(keys[0])
    return order if (keys[0][order][1:] > keys[0][order][:-1]).all() else np.lexsort(keys[::-1])


def by_items(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """Rows, the items of each, and the numbers of each item."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


class UnorderedList:
    """This is one list, whose items have a part in each of these outputs."""

    def __init__(self, driver: Driver, slots: Sequence["Slot"]) -> None:
        self._driver, self.slots = driver, slots
        self._written = self._expected = np.zeros(0, bool)
        self._is_reference_sorted = True

    def put_in_order(self) -> None:
        """After a launch, when the stream is idle."""
        parts = [self._download(slot, slot.live) for slot in self.slots]
        poisons = (int.from_bytes(bytes([slot.poison or 0]) * slot.dtype.size, "little") for slot in self.slots)
        changed = (part.view(f"u{part.itemsize}") != poison for part, poison in zip(parts, poisons, strict=True))
        touched = np.any([each.any(axis=2) for each in changed], axis=0)
        from_the_end = np.logical_or.accumulate(touched[:, ::-1], axis=1)[:, ::-1]
        self._written = written = np.logical_or.accumulate(touched, axis=1) & from_the_end
        in_order(parts, written)
        floats = sum(part.shape[2] for part in parts if part.dtype.kind not in "iub")
        if floats > 1 and self._is_reference_sorted and not self.is_misplaced:
            beside(parts, [self._download(slot, slot.reference) for slot in self.slots], written)
        for slot, part in zip(self.slots, parts, strict=True):
            if slot.original and not written.all():
                np.copyto(part, self._download(slot, slot.original), where=~written[:, :, None])
            self._driver.upload(slot.live, part.ctypes.data, slot.size)
        if not self._is_reference_sorted:
            references = [self._download(slot, slot.reference) for slot in self.slots]
            in_order(references, written)
            for slot, part in zip(self.slots, references, strict=True):
                self._driver.upload(slot.reference, part.ctypes.data, slot.size)
            self.keep()

    def keep(self) -> None:
        """The last launch has become the reference."""
        self._expected, self._is_reference_sorted = self._written, True

    def await_baseline(self) -> None:
        """The reference has come from the host. The next launch, which must be the baseline's, shows its stretch."""
        self._is_reference_sorted = False

    @property
    def is_misplaced(self) -> bool:
        return not np.array_equal(self._written, self._expected)

    def _download(self, slot: "Slot", address: int) -> np.ndarray:
        array = np.empty(by_items(slot.buffer.shape, slot.buffer.axis), slot.dtype.numpy)
        self._driver.download(array.ctypes.data, address, slot.size)
        return array
