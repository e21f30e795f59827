"""`mctl tune -- COMMAND` and `mctl init -- COMMAND` as a user runs them: on the host's stand-ins, and on a GPU."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import support
from mctl.cli.wiring import open_project
from support.backends import EmulatedBackend, require_gpu
from support.commands import contents
from support.host_nvcc import HOST_NVCC
from support.targets import SPIN
from support.waiting import is_gone, until

pytestmark = pytest.mark.slow
EMULATED = [sys.executable, str(Path(support.__file__).with_name("emulated_mctl.py"))]
REAL = [sys.executable, "-P", "-m", "mctl"]
ON_HOST = shlex.join([*HOST_NVCC, "--no-cubin"])
APP = (
    SPIN
    + r"""
#include <cstdio>
#define THREADS 64
__global__ void scale(const float* x, const float* bias, float* y, int n) {
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;
  SPIN(THREADS == 64 ? 900 : 200);
  y[i] = 0.5f * x[i] + (bias ? bias[i] : 1);
}
__global__ void recorded(float* y) {
  const int i = threadIdx.x;
  SPIN(300);
  y[i] += 1;
}
int main() {
  const int n = 1000;
  float *x, *y, values[n], sum = 0;
  for (int i = 0; i < n; i++) values[i] = i % 7;
  cudaMalloc((void**)&x, sizeof values);
  cudaMalloc((void**)&y, sizeof values);
  cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice);
  for (int i = 0; i < 3; i++) scale<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, nullptr, y, n);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t run;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  recorded<<<1, 32, 0, stream>>>(y);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&run, graph, 0);
  cudaGraphLaunch(run, stream);
  cudaMemcpy(values, y, sizeof values, cudaMemcpyDeviceToHost);
  for (float value : values) sum += value;
  printf("sum %f\n", sum);
}
"""
)


def mctl(folder, *words, status=0, command=EMULATED):
    ended = subprocess.run([*command, *words], cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert ended.returncode == status, ended.stdout + ended.stderr
    return json.loads(ended.stdout) if "--json" in words else ended.stdout + ended.stderr


def write_app(folder, nvcc):
    (folder / "app.cu").write_text(APP)
    (folder / "Makefile").write_text(f"app: app.cu\n\t{nvcc} app.cu -o app\n")


def built_output(folder):
    return subprocess.run("make -s && ./app", shell=True, cwd=folder, check=True, capture_output=True).stdout


def test_a_command_goes_in_and_a_proven_patch_comes_out(tmp_path, backend):
    is_emulated = isinstance(backend, EmulatedBackend)
    if not is_emulated and not shutil.which("nvcc"):
        pytest.skip("the program is built by the nvcc on the PATH")
    command = EMULATED if is_emulated else REAL
    write_app(tmp_path, ON_HOST if is_emulated else "nvcc -arch=native")
    printed, before = built_output(tmp_path), contents(tmp_path)

    approved = ("--approve", "execute,compile,benchmark")
    found = mctl(tmp_path, "tune", "--trials", "4", "--json", *approved, "--", "./app", command=command)
    assert found["headline"].startswith("Faster, and proven on your program: `scale`"), found
    scale, recorded = found["kernels"]
    assert (scale["shapes"], scale["in_patch"], recorded["state"]) == ([{"n": 1000}], True, "left_out")
    assert "graph" in recorded["obstacle"]["problem"]
    assert "-#define THREADS 64" in found["diff"]
    assert contents(tmp_path) == before
    assert mctl(tmp_path, "handoff", "--json", command=command) == found

    # No `execute`: the campaign's proof stands.
    mctl(tmp_path, "apply", "--approve", "write,compile,benchmark", command=command)
    assert "#define THREADS 64" not in (tmp_path / "app.cu").read_text()
    assert built_output(tmp_path) == printed
    assert open_project(tmp_path).campaign().is_applied


def test_init_builds_a_missing_program_and_writes_a_target_whose_data_git_ignores(tmp_path):
    write_app(tmp_path, ON_HOST)
    (tmp_path / "scale.toml").write_text("mine")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    words = ("--build", "make app", "--approve", "all", "--", "./app")
    assert "Wrote `scale-2.toml`" in mctl(tmp_path, "init", "--kernel", "scale", *words)
    assert (tmp_path / "scale.toml").read_text() == "mine"
    assert '"?"' not in (tmp_path / "scale-2.toml").read_text()
    assert mctl(tmp_path, "plan", "scale-2.toml", "--json")["baseline"]["THREADS"] == 64
    untracked = subprocess.run(["git", "status", "-suall"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert {line[3:] for line in untracked.splitlines()} == {"Makefile", "app", "app.cu", "scale.toml", "scale-2.toml"}

    (tmp_path / "app.cu").write_text(APP.replace("0.5f", "0.25f"))
    before = contents(tmp_path)
    assert "built from these sources" in mctl(tmp_path, "init", *words, status=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["tune", "--", "touch", "ran"], 3, "not approved"),
        (["tune", "--approve", "all", "--", "sh", "-c", "exit 7", "--kernel"], 1, "put it before the `--`"),
        (["init", "--approve", "all", "--", "true"], 1, "seen to start CUDA"),
        (["tune", "--approve", "all", "--", "./absent"], 2, "was not found"),
        (["tune", "--approve", "all", "--build", "echo no compiler; false", "--", "./app"], 1, "no compiler"),
        (["tune", "--"], 2, "no command"),
        (["tune", "--minutes", "0", "--", "true"], 2, "minutes cannot be 0"),
        (["tune", "--rewrites", "2", "--", "true"], 2, "--rewrites does not go with a command"),
        (["tune", "rmsnorm", "--build", "make"], 2, "--build goes only with a command"),
    ],
)
def test_bad_input_gets_a_clear_error_and_leaves_nothing(tmp_path, words, status, message):
    assert message in mctl(tmp_path, *words, status=status)
    assert not contents(tmp_path)


def test_without_a_gpu_nothing_runs(tmp_path, no_gpu):
    mctl(tmp_path, "tune", "--approve", "all", "--", "touch", "ran", status=4, command=REAL)
    assert not contents(tmp_path)


@pytest.mark.parametrize("how", ["stop", "SIGTERM", "SIGKILL"])
@pytest.mark.real_processes
def test_a_campaign_that_is_ended_leaves_no_process(tmp_path, how):
    words = ["tune", "--approve", "all", "--", "sh", "-c", "sleep 600 & echo $! > pid.new; mv pid.new pid; wait"]
    with subprocess.Popen([*EMULATED, *words], cwd=tmp_path, stdout=subprocess.DEVNULL) as running:
        until((tmp_path / "pid").exists)
        if how == "stop":
            mctl(tmp_path, "stop")
        else:
            running.send_signal(signal.Signals[how])
    until(lambda: is_gone(int((tmp_path / "pid").read_text())))
    assert mctl(tmp_path, "status", "--json")["state"] == ("interrupted" if how == "SIGKILL" else "stopped")


@pytest.mark.gpu
def test_the_bundled_program_gets_faster(tmp_path):
    require_gpu()
    mctl(tmp_path, "examples", "--copy", "heat", command=REAL)
    words = ("--build", "make", "--trials", "24", "--approve", "all", "--json", "--", "./heat", "2048", "20")
    found = mctl(tmp_path / "heat", "tune", *words, command=REAL)
    assert [each["state"] for each in found["kernels"]] == ["tuned", "tuned"]
    assert "failed" not in (each["outcome"] for each in found["proof"]["findings"])
