"""A real program with two tuned kernels, through the real observer: on the host's stand-ins, and on a GPU."""

import shlex
import shutil
import subprocess

import pytest

from mctl.control.apply.flow import ApplyFlow
from support.backends import EmulatedBackend
from support.commands import contents
from support.host_nvcc import HOST_NVCC
from support.targets import SPIN, VECTORS, run_task

KERNEL = """__global__ void {name}(const float* x, float* y, int n) {{
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;
  SPIN(THREADS == {best} ? 600 : 2400);
  y[i] = 0.5f * x[i] + 1;
}}
"""
HOST = """__global__ void untuned(float* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] += i;
}
void step(float* x, float* y, int n) {
  untuned<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, n);
  one<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, y, n);
  two<<<(n + THREADS - 1) / THREADS, THREADS>>>(y, x, n);
}
"""
MAIN = r"""#include <cstdio>
void step(float* x, float* y, int n);
int main() {
  const int n = 1000;
  float *x, *y, values[n] = {}, sum = 0;
  cudaMalloc((void**)&x, sizeof values);
  cudaMalloc((void**)&y, sizeof values);
  cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice);
  for (int i = 0; i < 5; i++) step(x, y, n);
  cudaMemcpy(values, x, sizeof values, cudaMemcpyDeviceToHost);
  for (float value : values) sum += value;
  printf("sum %f\n", sum);
  fprintf(fopen("result.txt", "w"), "%f\n", values[7]);
}
"""
TARGET = f"""source = "k.cu"
kernel = "NAME"
args = [{VECTORS}  {{ name = "n", dtype = "int32", value = "n" }}]
shapes = [{{ n = 1000 }}]
params = {{ THREADS = [64, 128, 256] }}
launch = {{ grid = ["ceil_div(n, THREADS)"], block = ["THREADS"] }}
program = {{ run = ["./app"] }}
"""
BEST = {"one": 64, "two": 256}


@pytest.mark.slow
def test_two_kernels_that_share_a_constant_are_proven_together(tmp_path, backend):
    is_emulated = isinstance(backend, EmulatedBackend)
    if not is_emulated and not shutil.which("nvcc"):
        pytest.skip("the program is built by the nvcc on the PATH")
    nvcc = shlex.join([*HOST_NVCC, "--no-cubin"]) if is_emulated else "nvcc -arch=native"
    kernels = "".join(KERNEL.format(name=name, best=best) for name, best in BEST.items())
    (tmp_path / "k.cu").write_text(f"{SPIN}\n#define THREADS 128\n{kernels}{HOST}")
    (tmp_path / "Makefile").write_text(f"app: k.cu\n\t{nvcc} k.cu main.cu -o app\n")
    (tmp_path / "main.cu").write_text(MAIN)
    subprocess.run(["make"], cwd=tmp_path, check=True, capture_output=True)
    task_ids = []
    for name, best in BEST.items():
        (tmp_path / f"{name}.toml").write_text(TARGET.replace("NAME", name))
        project = run_task(backend, tmp_path / f"{name}.toml", compare={"THREADS": str(best)}).project
        task_ids.append(project.task().id)
    before, flow = contents(tmp_path), ApplyFlow(project, *task_ids)

    proof = flow.prove(pair_seconds=0)
    assert (flow.left_out, proof.program.build) == ({}, "make app")
    doubts = {(each.claim, each.outcome) for each in proof.findings if each.outcome != "shown"}
    assert doubts == ({("launches", "not_shown")} if is_emulated else set()), proof.findings  # The host runs no cubin.
    shown = {each.claim: each.detail for each in proof.findings}
    assert "`one`, `two`, `untuned` wrote the same" in shown["later_outputs"]
    assert "its file result.txt" in shown["output"]
    assert [(each.kernel, each.speedup.estimate > 1) for each in proof.kernels] == [("one", True), ("two", True)]
    assert contents(tmp_path) == before
