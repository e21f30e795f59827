"""Reading the branches of a kernel, which its probes then take."""

import pytest

from mctl.kernels.load.target import read_target
from support.targets import VECTORS, write_target

PREAMBLE = """
enum Kind { PLAIN, FIRST = 40, SECOND, THIRD };
constexpr int LIMIT = 1 << 12;
__device__ bool is_odd(int code) { return code == 77; }"""
MODE = {
    "args": VECTORS + '{ name = "mode", dtype = "int32", value = 0 },',
    "signature": "const float* x, float* y, int mode",
}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[i] = mode == THIRD;", {(42, False)}),
        ("y[i] = LIMIT < mode;", {(4096, True)}),
        ("switch (mode) { case 9: y[i] = 1; default: break; }", {(9, False)}),
        ("const int bits = mode; y[i] = bits & 64;", {(64, False)}),
        ("y[i] = is_odd(mode);", {(77, False)}),
        ("y[i] = x[mode] > 8 || mode == i;", set()),
    ],
)
def test_the_constants_that_a_name_is_compared_with(tmp_path, body, expected):
    found = read_target(write_target(tmp_path, f"{body} y[i] += V;", preamble=PREAMBLE, **MODE)).branches()
    assert {(each.constant, each.is_order) for each in found if each.name == "mode"} == expected


def test_the_branches_of_a_triton_kernel(tmp_path):
    (tmp_path / "k.py").write_text(
        "import triton\nimport triton.language as tl\n@triton.jit\ndef k(x, y, mode):\n"
        "    if mode == 7 or 2**12 < mode:\n        tl.store(y, tl.load(x))\n"
    )
    (tmp_path / "k.toml").write_text(
        f'source = "k.py"\nkernel = "k"\nargs = [{MODE["args"]}]\nshapes = [{{ n = 8 }}]\n'
        "[params]\nnum_warps = [4, 8]\n[launch]\ngrid = [1]"
    )
    assert set(read_target(tmp_path / "k.toml").branches()) == {("mode", 7, False), ("mode", 4096, True)}
