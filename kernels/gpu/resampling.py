"""Data from the user's files and functions, in another order or at another size. Raises ValueError where it cannot."""

import math
from collections.abc import Callable

import numpy as np

from ...records.base import Configuration
from ...records.probe import Variation

MARKER = -1
_MOST_MOVED = 2**18  # More rows than this are permuted in runs, since moving each alone would take seconds.
_CHUNK = 2**20
_PERIOD_BYTES = 2**17
_FEWEST_ROWS, _LONGEST_ROW_BYTES = 7, 2**19
_RUNS = 128  # Of a sample from all over a file. Each costs a page fault.
_FLAGS = 256  # Smaller integers are taken for a mask or for labels, and not for indices.


def finite_range(array: np.ndarray) -> tuple[float, float]:
    finite = array[np.isfinite(array)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def is_sorted(array: np.ndarray) -> bool:
    """Whether every row rises, or every row falls. A kernel may rely on that, so no probe breaks it."""
    rows = np.atleast_1d(array.squeeze())
    if rows.shape[-1] < 3:
        return False
    return bool(np.all(rows[..., :-1] <= rows[..., 1:]) != np.all(rows[..., :-1] >= rows[..., 1:]))


def period_of(shape: tuple[int, ...], element_bytes: int) -> tuple[int, ...] | None:
    """The shape of a sample that stands for a large buffer. Its length is prime, so no stride of a kernel meets it."""
    row = shape[-1:] if len(shape) > 1 and 0 < shape[-1] * element_bytes <= _LONGEST_ROW_BYTES else ()
    most = max(_PERIOD_BYTES // element_bytes // math.prod(row), _FEWEST_ROWS)
    if math.prod(shape) <= 2 * most * math.prod(row):
        return None
    return next(n for n in range(most, 1, -1) if all(n % factor for factor in range(2, math.isqrt(n) + 1))), *row


def may_repeat(sample: np.ndarray) -> bool:
    """A kernel may rely on data that is sorted throughout, or on integers that are distinct."""
    flat = sample.ravel()
    return not is_sorted(flat) and (flat.dtype.kind not in "iu" or np.unique(flat).size < flat.size)


def other_integers(array: np.ndarray, variation: Variation, seed: int) -> np.ndarray:
    """Values that a sample of lengths or indices may lack. It is unchanged where the variation does not apply."""
    rng, flat = np.random.default_rng(seed), array.ravel().copy()
    low, high = int(flat.min()), int(flat.max())
    if variation in ("down to 1", "down to 0"):
        floor = 1 if variation == "down to 1" else 0
        if low == high >= 0 and (high > 1 or floor == 0):
            flat[:] = rng.integers(floor, max(high, 1), size=flat.size, dtype=np.uint64, endpoint=True)
            flat[flat.size // 2] = floor
        elif high > floor and (least := int(flat[flat >= 0].min())) > floor:
            flat[flat >= 0] -= least - floor  # Values that were distinct stay so, and markers stay.
    elif is_sorted(array):
        return array
    elif variation == "repeated" and np.unique(flat).size == flat.size:
        flat = rng.choice(flat, flat.size)
    elif variation == "markers" and low >= 0:
        flat[rng.random(flat.size) < 1 / 4] = MARKER
        flat[0] = MARKER  # A kernel that takes it for an offset in a row then leaves the buffer.
    return flat.reshape(array.shape)


def raised(
    sample: Callable[[int], np.ndarray], count: int, listed: Configuration, sizes: Configuration
) -> np.ndarray | None:
    """`count` indices into a size that is now a multiple of the listed one: a copy of a sample for each stretch of it.

    They stay sorted or distinct, and markers stay. `sample` gives so many of the file's integers. None if those
    are no such indices.
    """
    for name, size in listed.items():
        if type(size) is int and size > 0 and (copies := int(sizes[name]) // size) > 1:
            part = sample(math.ceil(count / copies))
            if name in _reached(int(part.max()), listed) and part.itemsize >= 4:
                starts = np.arange(copies, dtype=part.dtype)[:, None] * size
                return np.where(part < 0, part, part + starts).ravel()[:count]
    return None


def permuted(array: np.ndarray, seed: int) -> np.ndarray:
    """Rows stay whole. Sorted data, such as the offsets of a sparse matrix, stays sorted and keeps its ends."""
    rng, flat = np.random.default_rng(seed), array.ravel()
    if flat.size > 2 and np.all(flat[:-1] <= flat[1:]):
        if flat[0] == flat[-1]:
            return array
        taken = np.sort(rng.integers(flat.size, size=flat.size))
        taken[[0, -1]] = 0, flat.size - 1
        return flat[taken].reshape(array.shape)
    rows = np.atleast_1d(array.squeeze())
    run = math.ceil(len(rows) / _MOST_MOVED) or 1
    runs = rows[: len(rows) // run * run].reshape(-1, run, *rows.shape[1:])
    moved = runs.take(rng.permutation(len(runs)), axis=0).reshape(-1, *rows.shape[1:])
    return np.concatenate([rows[len(moved) :], moved]).reshape(array.shape)


def resampled(
    array: np.ndarray,
    shape: tuple[int, ...],
    listed: Configuration,
    sizes: Configuration,
    top: int | None = None,
    spread: bool = False,
) -> np.ndarray:
    """A file that was saved for the `listed` sizes, cut or repeated to fill `shape`. `top` is its largest integer.

    A cut keeps the start, or with `spread` runs from all over the file.
    """
    if array.dtype.kind in "iu":
        top = int(array.max()) if top is None else top
        if (bound := _index_bound(top, listed, sizes)) is not None:
            array, spread = _first_below(array.ravel(), bound, math.prod(shape)), False
        elif top >= _FLAGS and not _reached(top, listed):  # Later ones may point beyond a buffer that has shrunk.
            spread &= all(int(sizes.get(name, size)) >= size for name, size in listed.items() if type(size) is int)
    if array.ndim > len(shape) == 2:
        array = array.reshape(-1, array.shape[-1])
    if spread:
        array = _spread(array, shape) if array.ndim == len(shape) else _spread(array.ravel(), (math.prod(shape),))
    if array.ndim == len(shape) > 1:
        array = array[tuple(map(slice, shape))]
        return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)], mode="wrap")
    flat, needed = array.ravel(), int(np.prod(shape))
    if flat.size >= needed:
        return flat[:needed].reshape(shape)
    if flat.size == 0 or (flat.dtype.kind in "iu" and np.unique(flat).size == flat.size):
        raise ValueError("its values are distinct, and too few")  # Repeated, they could make a right kernel race.
    repeated = np.resize(flat, needed)
    return (np.sort(repeated) if np.all(flat[:-1] <= flat[1:]) else repeated).reshape(shape)


def _spread(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At most `shape` of it: along each axis, evenly spaced runs from its start to its end."""
    places: list[np.ndarray] = []
    for old, new in zip(array.shape, shape, strict=True):
        taken = np.arange(min(old, new))
        runs = min(_RUNS, taken.size)
        places.append(taken + taken * runs // taken.size * (old - taken.size) // max(runs - 1, 1))
    return array[np.ix_(*places)]


def _first_below(flat: np.ndarray, bound: int, count: int) -> np.ndarray:
    """At least `count` of them, if it has so many."""
    found: list[np.ndarray] = []
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        found.append(chunk[chunk < bound])
        if (count := count - found[-1].size) <= 0:
            break
    return np.concatenate(found)


def _index_bound(top: int, listed: Configuration, sizes: Configuration) -> int | None:
    """Indices must stay inside their size as it shrinks."""
    bounds = [int(sizes[name]) + (top == listed[name]) for name in _reached(top, listed)]
    return min(bounds) if bounds and min(bounds) <= top else None


def _reached(top: int, listed: Configuration) -> list[str]:
    """Integers that nearly reach one of the sizes are taken for indices into it."""
    return [name for name, size in listed.items() if type(size) is int and top <= size <= 2 * (top + 1)]
