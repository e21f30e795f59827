import numpy as np
import pytest

from mctl.kernels.gpu.lists import beside, in_order


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("is_torn", [False, True])
def test_records_that_nearly_tie_meet_their_like_and_keep_their_fields(rows, is_torn):
    rng, stretch = np.random.default_rng(0), np.ones((rows, 200), bool)
    reference = np.stack([rng.integers(1, 4, (rows, 200)), rng.normal(size=(rows, 200))], axis=2).astype(np.float32)
    in_order([reference], stretch)
    ours = reference[:, ::-1].copy()
    ours[:, ::2, 0] *= np.float32(1 + 2e-7)
    if is_torn:
        ours[0, [0, -1], 1] = ours[0, [-1, 0], 1]
    in_order([ours], stretch)
    assert not np.allclose(ours, reference, rtol=1e-5)
    beside([ours], [reference], stretch)
    assert np.allclose(ours, reference, rtol=1e-5) != is_torn
