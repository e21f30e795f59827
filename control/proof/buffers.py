"""Whether the kernels of two runs wrote the same into their buffers."""

import filecmp
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ...kernels.dtypes import DTYPES, DType
from ...records.capture import Memory, SeenLaunch, Tensor
from .launches import name_of

_CHUNK_BYTES = 2**24
_WORD_BYTES = 8  # What one run wrote is compared in whole words, so that no element is cut.
_LEAST_SHARE_OF_FLOATS = 0.9
_NARROW = {"float16": r"[Hh]alf", "bfloat16": r"[Bb][Ff]loat16"}


def written_memory(*launches: SeenLaunch) -> Iterator[tuple[Memory, ...]]:
    """Each stretch that any of the launches changed, as each of them saw it."""
    if len({len(each.memory) for each in launches}) == 1:
        for stretches in zip(*(each.memory for each in launches), strict=True):
            is_copied = all(each.before for each in stretches)
            if (
                is_copied
                and len({each.size_bytes for each in stretches}) == 1
                and any(each.after for each in stretches)
            ):
                yield stretches


def float_types(launch: SeenLaunch, memory: Memory, known: Iterable[str]) -> list[DType]:
    """What the stretch may hold. Only a Triton call says so, and a C++ kernel's name narrows it."""
    if launch.call:
        tensors = (each for each in launch.call.arguments.values() if isinstance(each, Tensor))
        names = {each.dtype for each in tensors if 0 <= each.address - memory.address < memory.size_bytes}
    else:
        named = (name for name, pattern in _NARROW.items() if re.search(pattern, name_of(launch)))
        names = {"float32", "float64", *known, *named}
    return [dtype for name, dtype in DTYPES.items() if name in names and dtype.kind == "float"]


def agree(one: Memory, other: Memory, dtypes: Iterable[DType], least_tolerance: float) -> bool:
    """Where either launch wrote: exactly, or within the tolerance of one of the types that the data can be."""
    if filecmp.cmp(_final(one), _final(other), shallow=False):
        return True
    if all(np.array_equal(first, second) for first, second in _written(one, other)):
        return True
    return any(
        all(_are_close(first, second, dtype, least_tolerance) for first, second in _written(one, other))
        for dtype in dtypes
    )


def _final(memory: Memory) -> Path:
    path = memory.after or memory.before
    assert path is not None
    return path


def _written(one: Memory, other: Memory) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rest of an allocation holds whatever was there before, which two programs need not share."""
    for start in range(0, one.size_bytes, _CHUNK_BYTES):
        paths = (one.before, _final(one), other.before, _final(other))
        was, first, other_was, second = (_words(path, start) for path in paths if path)
        changed = (was != first) | (other_was != second)
        yield first[changed], second[changed]


def _words(path: Path, start: int) -> np.ndarray:
    data = np.fromfile(path, np.uint8, _CHUNK_BYTES, offset=start)
    return np.pad(data, (0, -len(data) % _WORD_BYTES)).view(np.uint64)


def _are_close(one: np.ndarray, other: np.ndarray, dtype: DType, least_tolerance: float) -> bool:
    if np.array_equal(one, other):
        return True
    with np.errstate(all="ignore"):
        first, second = (each.view(dtype.numpy).astype(np.float64) for each in (one, other))
        sizes = np.abs(first[np.isfinite(first) & (first != 0)])
        # Whole numbers, read as floats, are tiny. They must be equal.
        if sizes.size and np.mean(sizes > 1e-30) < _LEAST_SHARE_OF_FLOATS:
            return False
        # Two floats of half the width, read as a double, would hide one of them.
        if dtype.size == _WORD_BYTES and _are_pairs(one):
            return False
        tolerance, typical = max(dtype.tolerance, least_tolerance), float(np.median(sizes)) if sizes.size else 0.0
        return bool(np.isclose(second, first, rtol=tolerance, atol=tolerance * typical, equal_nan=True).all())


def _are_pairs(words: np.ndarray) -> bool:
    """The low half of a double is noise, or zero, and a float's exponent is neither."""
    low = np.abs(words.view(np.float32)[::2])
    low = low[low != 0]
    return bool(low.size and np.mean((low > 1e-15) & (low < 1e15)) > _LEAST_SHARE_OF_FLOATS)
