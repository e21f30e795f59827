"""A kernel with no bounds test never gets a grid that runs past the program's padding."""

import pytest

from mctl.control.probes.conditions import same_cover
from mctl.kernels.load.target import read_target
from support.targets import SPIN, run_task

SOURCE = f"""{SPIN}
#define B 64
__global__ void k(const float* x, float* y, int n) {{
  const int i = blockIdx.x * B + threadIdx.x;
  SPIN(B == 64 ? 300 : 0);
  y[i] = 2 * x[i];
}}
void run(float* x, float* y, int n) {{ k<<<(n + B - 1) / B, B>>>(x, y, n); }}
"""
TARGET = """source = "k.cu"
kernel = "k"
args = [
  { name = "x", dtype = "float32", shape = [1024] },
  { name = "y", dtype = "float32", shape = [1024], role = "out" },
  { name = "n", dtype = "int32", value = "n" },
]
shapes = [{ n = 1000 }]
params = { B = [32, 64, 96, 256] }
launch = { grid = ["%s"], block = ["B"] }
"""


def written(folder, grid="ceil_div(n, B)", source=SOURCE):
    (folder / "k.cu").write_text(source)
    (folder / "k.toml").write_text(TARGET % grid)
    return folder / "k.toml"


@pytest.mark.parametrize(
    ("grid", "block", "covers"),
    [
        ("ceil_div(n, B)", 32, ["ceil_div(n, 32) == ceil_div(n, 64) * 2"]),
        ("ceil_div(n, B)", 96, ["ceil_div(n, 96) * 3 == ceil_div(n, 64) * 2"]),
        ("(n - 1) // B + 1", 256, ["((n - 1) // 256 + 1) * 4 == (n - 1) // 64 + 1"]),
        ("ceil_div(n, B)", 64, []),
        ("min(ceil_div(n, B), 100)", 256, []),
        ("n", 256, []),
    ],
)
def test_two_grids_end_together(tmp_path, grid, block, covers):
    target = read_target(written(tmp_path, grid, SOURCE.partition("void run")[0]))
    assert [each.text for each in same_cover(target, {"B": 64}, target, {"B": block})] == covers


@pytest.mark.slow
def test_where_no_probe_can_show_it_the_old_block_serves_other_sizes(backend, tmp_path, mctl):
    result = run_task(backend, written(tmp_path), compare={"B": "256"})
    assert result.handoff.condition == ("ceil_div(n, 256) * 4 == ceil_div(n, 64)",)
    mctl(result.project, "apply", "--approve", "all")
    patched = (tmp_path / "k.cu").read_text()
    assert all(each in patched for each in ("if ((n + 255) / 256 * 4 == (n + 63) / 64)", "#define B 64"))
