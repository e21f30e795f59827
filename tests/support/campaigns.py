"""A small program for the front ends' campaigns, and a campaign of made-up records."""

import shlex
import subprocess

from mctl.records.campaign import CampaignRequest, HotKernel
from mctl.records.program import KernelShare, ProgramProfile
from mctl.records.task import Obstacle
from mctl.records.trial import Interval
from support.host_nvcc import HOST_NVCC
from support.targets import SPIN

SOURCE = (
    SPIN
    + r"""
#include <cstdio>
#define THREADS 64
__global__ void scale(const float* x, float* y, int n) {
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;
  SPIN(THREADS == 64 ? 900 : 200);
  y[i] = 0.5f * x[i];
}
int main() {
  const int n = 1000;
  float *x, *y, values[n];
  for (int i = 0; i < n; i++) values[i] = i % 7;
  cudaMalloc((void**)&x, sizeof values);
  cudaMalloc((void**)&y, sizeof values);
  cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice);
  scale<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, y, n);
  cudaMemcpy(values, y, sizeof values, cudaMemcpyDeviceToHost);
  printf("a private figure: %f\n", values[3]);
}
"""
)


def build_app(folder):
    """./app, whose one kernel is far faster with any other size of block."""
    (folder / "app.cu").write_text(SOURCE)
    (folder / "Makefile").write_text(f"app: app.cu\n\t{shlex.join(HOST_NVCC)} --no-cubin app.cu -o app\n")
    subprocess.run(["make", "-s"], cwd=folder, check=True)


def _share(name, share, *sources, library=None):
    counts = {"launches": 200, "graph_launches": 0, "sizes": 1}
    return KernelShare(
        name=name, symbol=name, share=share, time_ms=900 * share, sources=sources, library=library, **counts
    )


def made_up(project):
    """A campaign that is half done, and its lock. No runner has it."""
    request = CampaignRequest(command=("./app", "4096"), folder=str(project.folder))
    campaign, lock = project.create_campaign(request, "ada")
    long_name = _share("attention_forward<128, 64, true, float>(Params)", 0.52, "src/kernels/attention/forward.cu:118")
    kernels = (
        HotKernel(
            kernel=long_name,
            state="tuned",
            verdict="improved",
            headline="Improved: 1.180x.",
            speedup=Interval(estimate=1.18, low=1.17, high=1.19),
            champion={"TILE": 64},
            shapes=({"n": 4096},),
        ),
        HotKernel(kernel=_share("gemm_128x128", 0.3, library="cuBLAS"), state="left_out"),
        HotKernel(kernel=_share("scale(float*)", 0.12, "app.cu:9"), state="captured"),
        HotKernel(
            kernel=_share("step(float*)", 0.06, "app.cu:31"),
            state="left_out",
            obstacle=Obstacle(problem="it is launched only from a CUDA graph", fix="run the program without graphs"),
        ),
    )
    times = {"seconds": 1.0, "active_seconds": 0.95, "kernel_seconds": 0.9, "copy_seconds": 0.01, "most_speedup": 10}
    profile = ProgramProfile(
        command=request.command,
        ending="exited",
        exit_status=0,
        mostly="kernels",
        processes=1,
        unwatched_processes=0,
        copies=2,
        kernels=tuple(each.kernel for each in kernels),
        gaps=(),
        **times,
    )
    campaign = campaign.replace(state="running", activity="Tuning scale.", profile=profile, kernels=kernels)
    project.save_campaign(campaign)
    return campaign, lock
