"""Large data keeps its rows and its indices when it is permuted, cut or repeated."""

import numpy as np
import pytest

from mctl.kernels.gpu.resampling import permuted, raised, resampled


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


@pytest.mark.parametrize(
    ("last", "sizes", "is_spread"),
    [
        (0.5, {"n": 9, "classes": 500}, True),
        (1, {"n": 9, "classes": 500}, True),  # A mask.
        (499, {"n": 9, "classes": 500}, True),  # A label.
        (499, {"n": 9, "classes": 67}, False),
        (10**6, {"n": 9, "classes": 500}, False),  # It may index a buffer that shrinks with n.
        (10**6, {"n": 9000, "classes": 500}, True),
    ],
)
def test_a_sample_reaches_the_end_of_a_file_unless_that_may_hold_an_index_out_of_range(last, sizes, is_spread):
    array = np.array([0] * 4999 + [last])
    sample = resampled(array, (9,), {"n": 5000, "classes": 500}, sizes, spread=True)
    assert list(sample) == [0] * 8 + [last if is_spread else 0]


@pytest.mark.parametrize(
    ("indices", "grown"), [([2, 0, 1], [2, 0, 1, 5, 3, 4]), ([0, 1, 3], [0, 1, 3, 3, 4, 6]), ([-1, 2], [-1, 2, -1, 5])]
)
def test_raised_indices_stay_distinct_or_sorted_and_keep_their_markers(indices, grown):
    assert list(raised(lambda count: np.array(indices[:count]), len(grown), {"n": 3}, {"n": 6})) == grown


def test_indices_stay_inside_a_smaller_size_wherever_they_lie():
    indices = np.arange(2**21)[::-1]
    assert sorted(resampled(indices, (7,), {"n": 2**21}, {"n": 7})) == list(range(7))
