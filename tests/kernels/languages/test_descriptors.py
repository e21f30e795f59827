"""Triton's descriptors that are made on the host: what is passed for them, and how a patch moves their blocks."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from mctl.kernels.builder import Builder
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.python.parameters import python_patch
from mctl.records.errors import InputError
from support.host_descriptors import HOOKED, write_product


def launch_on(arch, pool, folder):
    lent = SimpleNamespace(compile=pool.compile, close=lambda: None)
    with closing(Builder(read_target(write_product(folder)), nominal_limits(arch), lent, 120)) as builder:
        outcome, candidate = builder.build(builder.target.baseline, is_baseline=True)
    assert candidate, outcome.log or outcome.detail
    (launch,) = candidate.launches
    assert [each.size_bytes for each in launch.arguments] == [each.size_bytes for each in candidate.binary.signature]
    values = {each.name: each.value for each in launch.scalars}
    return [values.get(p.members[0].name, p.members[0].name) if p.members else p.layout for p in launch.arguments]


@pytest.mark.versions
def test_with_tma_a_descriptor_is_a_tensor_map_and_then_its_shape_and_strides(pool, tmp_path):
    passed = launch_on("sm_90", pool, tmp_path)
    a, c = passed[0], passed[10]
    assert passed[1:5] == [1000, 272, 272, 1]
    assert (a.buffer, a.sizes, a.strides, a.box, a.swizzle) == ("A", (272, 1000), (544,), (64, 64), 3)
    assert (a.data_type, c.data_type) == (9, 7)  # The driver's numbers for bfloat16 and float32.


@pytest.mark.versions
def test_without_tma_it_is_a_pointer_and_numbers(pool, tmp_path):
    assert launch_on("sm_80", pool, tmp_path)[:6] == ["A", 1000, 272, 272, 1, 0]


def test_rows_that_no_descriptor_can_have_are_refused(tmp_path):
    path = write_product(tmp_path)
    path.write_text(path.read_text().replace("K = 272", "K = 273"))
    with pytest.raises(InputError, match="rows of 546 bytes"):
        read_target(path)


@pytest.mark.parametrize(
    ("above", "expected"),
    [
        ("", "(a, dataclasses.replace(b, block_shape=[64, 128]), dataclasses.replace(c, block_shape=[64, 128]), K"),
        (HOOKED % 'nargs["BN"]', 'triton.Config({"BM": 64, "BN": 128}, pre_hook=blocks)'),
        (HOOKED % "32", None),
    ],
    ids=["plain", "hooked", "another hook"],
)
def test_a_patch_moves_the_blocks_with_the_tiles_or_is_left_undone(tmp_path, above, expected):
    target = read_target(write_product(tmp_path, *([above, ""] if above else [])))
    patch = python_patch(tmp_path, target, {"BM": 64, "BN": 128}, (), target.baseline)
    assert bool(patch.to_do) == (expected is None), patch.to_do
    assert expected is None or any(expected.encode() in each.after for each in patch.changes), patch.changes
