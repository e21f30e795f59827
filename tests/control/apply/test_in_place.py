"""A definition changes where it stands, if all that reads it is the kernel, its launch or a report of that."""

import pytest

from mctl.kernels.load.target import read_target
from mctl.kernels.patch.cuda.champion import Champion
from mctl.kernels.patch.cuda.parameters import kernel_patch

SOURCE = """#ifdef GIVEN
#define B GIVEN
#else
#define B 16
#endif
__global__ void k(float* y, int n, int halo) {
  const int i = blockIdx.x * (B - 2 * halo) + threadIdx.x;
  if (i < n) y[i] = 1;
}
void step(float* y, int count, int blocks, int edge) {
  dim3 grid(blocks), block(B);
  k<<<grid, block>>>(y, count, edge);
}
int main(int argc, char** argv) {
  int n = atoi(argv[1]), halo = atoi(argv[2]);
  int inner = B - 2 * halo;
  int blocks = n / inner + (n % inner == 0 ? 0 : 1);
  printf("block of %d, grid of %d\\n", B, blocks);
  step(nullptr, n, blocks, halo);
  MORE
}
"""
TARGET = """source = "k.cu"
kernel = "k"
args = [
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
  { name = "n", dtype = "int32", value = "n" },
  { name = "halo", dtype = "int32", value = "halo" },
]
shapes = [{ n = 4096, halo = 2 }]
baseline.B = 16
params.B = [16, 32]
[launch]
grid = ["n // (B - 2 * halo) + (0 if n % (B - 2 * halo) == 0 else 1)"]
block = ["B"]
"""


def patched(folder, source):
    (folder / "k.cu").write_text(source)
    (folder / "k.toml").write_text(TARGET)
    target = read_target(folder / "k.toml")
    patch = kernel_patch(folder, target.baseline, Champion(target, {"B": 32}))
    assert not patch.to_do
    return patch.changes[0].after.decode()


def test_one_number_changes_where_the_only_caller_works_out_the_grid(tmp_path):
    source = SOURCE.replace("MORE", "")
    assert patched(tmp_path, source) == source.replace("#define B 16", "#define B 32")


@pytest.mark.parametrize(
    "more",
    [
        "return blocks;",
        "step(nullptr, n, 1, halo);",
        'printf("mean %d", inner);',
        'int share = n / B; printf("for each block %d", share);',
    ],
)
def test_any_other_use_keeps_the_definition(tmp_path, more):
    after = patched(tmp_path, SOURCE.replace("MORE", more))
    assert "#define B 16" in after
    assert "k_tuned<<<" in after
    assert "dim3(grid)" not in after


def test_a_grid_that_the_caller_works_out_in_another_way_is_tested_as_it_runs(tmp_path):
    after = patched(tmp_path, SOURCE.replace("MORE", "").replace("n, blocks, halo", "n, blocks, halo + 1"))
    assert "grid.x == count / (16 - 2 * edge)" in after
