import numpy as np
import pytest

from mctl.control.proof.buffers import agree
from mctl.kernels.dtypes import DTYPES
from mctl.records.capture import Memory

FLOATS = np.random.default_rng(0).normal(size=1001)
INDICES = np.arange(100_000, 101_001, dtype=np.int32)


def changed(values, index, by):
    values = values.copy()
    values[index] += by
    return values


def memory(path, before, after):
    before.tofile(path.with_suffix(".before"))
    after.tofile(path.with_suffix(".after"))
    return Memory(
        address=0, size_bytes=after.nbytes, before=path.with_suffix(".before"), after=path.with_suffix(".after")
    )


@pytest.mark.parametrize(
    ("one", "other", "agrees"),
    [
        (FLOATS.astype("f4"), (FLOATS * (1 + 1e-6)).astype("f4"), True),
        (FLOATS, FLOATS * (1 + 1e-13), True),
        (FLOATS.astype("f4"), changed(FLOATS, 1000, 0.01).astype("f4"), False),
        (FLOATS.astype("f4"), changed(FLOATS, 10, 0.01).astype("f4"), False),  # The low half of a double.
        (FLOATS.astype("f4"), changed(FLOATS, 3, np.nan).astype("f4"), False),
        (INDICES, changed(INDICES, 7, 1), False),
    ],
)
def test_data_of_unknown_type_agrees_only_within_a_floats_rounding(tmp_path, one, other, agrees):
    first, second = (memory(tmp_path / name, np.zeros_like(one), each) for name, each in (("a", one), ("b", other)))
    assert agree(first, second, [DTYPES["float64"], DTYPES["float32"]], 1e-4) == agrees


def test_what_neither_launch_wrote_does_not_count(tmp_path):
    first = memory(tmp_path / "a", np.array([0, 5]), np.array([1, 5]))
    assert agree(first, memory(tmp_path / "b", np.array([0, 6]), np.array([1, 6])), [], 0.0)
    assert not agree(first, memory(tmp_path / "c", np.array([0, 6]), np.array([0, 6])), [], 0.0)
