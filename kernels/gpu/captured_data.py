"""A program's own data, as a buffer starts with it. A ValueError raised here holds the problem and the fix."""

import math
from functools import cache
from pathlib import Path

import numpy as np

from ...records.device import Buffer, Case, Problem
from ..dtypes import DTYPES
from ..target.captured import CAPTURE_AGAIN, nearest_file
from .resampling import resampled

_PERIOD = 1_000_003  # Drawn data repeats after so many elements. It is prime, so no stride of a kernel meets it.
_CHUNK = 2**20
_ORDINARY = 1e18  # A larger constant stands for infinity, as the start of a minimum does.


def captured(buffer: Buffer, case: Case, problem: Problem, seed: int, spread: bool) -> np.ndarray:
    """The file is mapped and not read, so data that fits reaches the device with no copy."""
    dtype, count = DTYPES[buffer.dtype], math.prod(buffer.shape)
    if buffer.init.kind == "region":
        return _region(buffer)
    array = _nearest(buffer, case, spread and not buffer.exact)
    if buffer.exact or problem.may_alter == "nothing":
        return array
    rng, drawn = np.random.default_rng(seed), min(count, _PERIOD)
    if dtype.kind != "float":
        # Zeros and ones may be a mask or indices. In a buffer that changes they may be locks.
        is_flat = problem.redrawn and buffer.role == "in" and _constant(array) in (0, 1)
        return _repeated(rng.integers(2, size=drawn), buffer) if is_flat else array
    if problem.redrawn and buffer.role != "out":
        return _repeated(rng.standard_normal(drawn), buffer)
    value = _constant(array)
    # Zeros in an output are where a sum starts, and larger numbers there would hide its terms.
    if value is None or not abs(value) < _ORDINARY or (buffer.role != "in" and value == 0) or (count == 1 and value):
        return array
    return _repeated(rng.uniform(0.5, 1, drawn) * (value or 1.0), buffer)


def _region(buffer: Buffer) -> np.ndarray:
    init = buffer.init
    try:
        return np.memmap(str(init.path), DTYPES[buffer.dtype].numpy, "c", init.offset_bytes, buffer.shape or (1,))
    except (OSError, ValueError):
        raise ValueError(f"its copy {init.path} is missing, or shorter than its shape", CAPTURE_AGAIN) from None


def _nearest(buffer: Buffer, case: Case, spread: bool) -> np.ndarray:
    (path, listed), dtype = nearest_file(buffer, case.sizes), DTYPES[buffer.dtype].numpy
    try:
        array = np.load(path, mmap_mode="c", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise ValueError(f"{path} is damaged, or cannot be read", CAPTURE_AGAIN) from None
    if array.dtype != dtype and (array.dtype.kind != "V" or array.dtype.itemsize != dtype.itemsize):
        raise ValueError(f"{path} holds {array.dtype}, and not {buffer.dtype}", f"correct `dtype`, or {CAPTURE_AGAIN}")
    array = array.view(dtype)
    if array.size == math.prod(buffer.shape) and listed.items() <= case.sizes.items():
        return array.reshape(buffer.shape)
    try:
        top = _largest(path, path.stat().st_mtime_ns) if array.dtype.kind in "iu" else None
        return resampled(array, buffer.shape, listed, case.sizes, top, spread)
    except (ValueError, ZeroDivisionError) as error:
        raise ValueError(f"its data does not fit {case.label}: {error}", "capture a run at that size") from None


@cache
def _largest(path: Path, _modified_ns: int) -> int:
    """Each of a finalist's hundreds of probes needs it."""
    return int(np.load(path, mmap_mode="r", allow_pickle=False).max())


def _constant(array: np.ndarray) -> float | None:
    """The one value that it holds throughout. Other data shows itself in the first chunk."""
    flat = array.reshape(-1)
    chunks = (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
    return float(flat[0]) if all(np.all(chunk == flat[0]) for chunk in chunks) else None


def _repeated(values: np.ndarray, buffer: Buffer) -> np.ndarray:
    return np.resize(values.astype(DTYPES[buffer.dtype].numpy), buffer.shape or (1,))
