"""Several tasks' champions as one patch."""

import pytest

from mctl.control.apply.flow import ApplyFlow
from support.targets import SPIN, VECTORS, run_task

KERNEL = """__global__ void {name}(const float* x, float* y, int n) {{
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;
  SPIN(THREADS == {best} ? 600 : 2400);
  y[i] = 2 * x[i];
}}
"""
HOST = """void run(const float* x, float* y, int n) {
  one<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, y, n);
  two<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, y, n);
}
"""
TARGET = f"""source = "k.cu"
kernel = "NAME"
args = [{VECTORS}  {{ name = "n", dtype = "int32", value = "n" }}]
shapes = [{{ n = 1000 }}]
params = {{ THREADS = [64, 128, 256] }}
launch = {{ grid = ["ceil_div(n, THREADS)"], block = ["THREADS"] }}
"""
BEST = {"one": 64, "two": 256}


@pytest.mark.slow
def test_two_kernels_that_share_a_constant_each_get_their_champion(tmp_path, backend, mctl):
    kernels = "".join(KERNEL.format(name=name, best=best) for name, best in BEST.items())
    (tmp_path / "k.cu").write_text(f"{SPIN}\n#define THREADS 128\n{kernels}{HOST}")
    ids = []
    for name, best in BEST.items():
        (tmp_path / f"{name}.toml").write_text(TARGET.replace("NAME", name))
        tuned = run_task(backend, tmp_path / f"{name}.toml", compare={"THREADS": str(best)})
        ids.append(tuned.project.task().id)
    again = run_task(backend, tmp_path / "two.toml", compare={"THREADS": "256"}).project.task().id
    assert list(ApplyFlow(tuned.project, *ids, again).left_out) == [again]

    result = mctl(tuned.project, "apply", *ids, "--approve", "all", "--json")
    assert sorted(result["files"]) == ["k.cu", "one.toml", "two.toml"]
    assert [each["outcome"] for each in (result["recheck"], *result["other_rechecks"])] == ["same", "same"]
    assert "#define THREADS 128" in (tmp_path / "k.cu").read_text()
    assert not mctl(tuned.project, "apply", *ids, "--dry-run")
