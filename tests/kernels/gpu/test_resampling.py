"""Large data keeps its rows and its indices when it is permuted, cut or repeated."""

import numpy as np
import pytest

from mctl.kernels.gpu.resampling import permuted, resampled


@pytest.mark.parametrize("rows", [2, 1000, 2**19 + 5])
def test_a_permutation_keeps_every_row_whole(rows):
    array = np.stack([np.arange(rows), -np.arange(rows)], axis=1)
    moved = permuted(array, seed=3)
    assert np.array_equal(moved[np.argsort(moved[:, 0])], array)
    assert (moved[:, 0] != array[:, 0]).mean() > 0.9


@pytest.mark.parametrize("shape", [(2, 3), (11, 3), (2, 17), (11, 17)])
def test_a_matrix_is_cut_or_repeated_along_each_axis(shape):
    array = np.arange(20.0).reshape(4, 5)
    rows, columns = np.indices(shape)
    assert np.array_equal(resampled(array, shape, {}, {}), array[rows % 4, columns % 5])


def test_indices_stay_inside_a_smaller_size_wherever_they_lie():
    indices = np.arange(2**21)[::-1]
    assert sorted(resampled(indices, (7,), {"n": 2**21}, {"n": 7})) == list(range(7))
