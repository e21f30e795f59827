"""A table in the user's files, and in files of its own. The code is real and is run, and the times are simulated."""

import json
import math
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from mctl.control.apply.flow import ApplyFlow
from mctl.control.apply.table_patch import TablePatch
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.cuda.champion import Champion
from mctl.kernels.patch.cuda.table import table_patch
from mctl.kernels.patch.table import GuardedTable
from support.backends import GpuBackend, require_gpu
from support.commands import contents
from support.host_program import run_on_host
from support.simulated import Simulated
from support.tables import SHAPES, ByShape, NoTriton
from support.targets import SPIN, VECTORS, run_task

PROGRAMS = Path(__file__).parent / "triton_programs"
SOURCE = """#define STEP 1
template <int W> __global__ void k(const float* x, float* y, int n) {
  const int first = (blockIdx.x * blockDim.x + threadIdx.x) * W * STEP;
  for (int i = first; i < first + W * STEP && i < n; i++) y[i] = x[i] + 1;
}

void run(const float* x, float* y, int n) {
  k<1><<<(n + 64 * STEP - 1) / (64 * STEP), 64>>>(x, y, n);
}
"""
TARGET = f"""source = "k.cu"
kernel = "k<W>"
args = [{VECTORS}  {{ name = "n", dtype = "int32", value = "n" }}]
shapes = {SHAPES}
restrictions = ["W * STEP < 4 or n % 4 == 0", "W <= STEP"]
[launch]
grid = ["ceil_div(n, 64 * W * STEP)"]
block = [64]
[params]
W = [1, 2]
STEP = [1, 2]
"""
MAIN = """for (int n : {100, 1000, 2560, 2561, 5000}) {
  float *x = new float[n](), *y = new float[n]();
  run(x, y, n);
  for (int i = 0; i < n; i++) assert(y[i] == 1);
}"""


def tuned(path, compiler, best, wrong=lambda key, sizes: False):
    """`best(sizes)` is the number of blocks that the fastest configuration has on the last shape."""
    world = ByShape(lambda key, sizes: 1 if key == best(sizes) else 3, wrong)
    keys = {}

    def key(candidate):
        if len(candidate.launches) > 1:
            keys[candidate.binary.digest] = candidate.launches[-1].grid[0]
        return keys.get(candidate.binary.digest)

    world.key, world.compiler = key, compiler
    return run_task(world, path)


def cuda_task(folder):
    (folder / "k.cu").write_text(SOURCE)
    (folder / "k.toml").write_text(TARGET)
    return tuned(
        folder / "k.toml",
        lambda: GpuBackend().compiler(1),
        lambda s: 128 if s["n"] <= 2560 else 64,
        lambda key, s: key == 64 and s["n"] % 4,
    )


def blocks(lines):
    return [int(line.split()[1]) for line in lines]


@pytest.mark.slow
def test_a_cuda_program_runs_the_table_on_its_card_and_the_old_code_elsewhere(tmp_path, mctl):
    project = cuda_task(tmp_path).project
    assert "are now shipped" in mctl(project, "apply", "--table", "--approve", "all")
    (tmp_path / "lists.h").write_text("#include <initializer_list>\n")
    assert blocks(run_on_host(tmp_path, ["lists.h", "k.cu"], MAIN)) == [1, 8, 20, 41, 20]
    assert blocks(run_on_host(tmp_path, ["lists.h", "k.cu"], MAIN, ['-DCARD="Simulated 2"'])) == [2, 16, 40, 41, 79]
    assert [*read_target(tmp_path / "k.toml").also_shipped] == [{"W": 1, "STEP": 2}, {"W": 2, "STEP": 2}]


@pytest.mark.slow
def test_a_baseline_that_the_source_does_not_hold_is_put_in_where_it_was_checked(tmp_path, mctl):
    (tmp_path / "k.cu").write_text(SOURCE)
    (tmp_path / "k.toml").write_text(TARGET.replace(', "W <= STEP"', "") + "[baseline]\nW = 1\nSTEP = 2\n")
    done = tuned(tmp_path / "k.toml", lambda: GpuBackend().compiler(1), lambda s: 128 if s["n"] <= 2560 else 64)
    assert [each.trial == 1 for each in done.handoff.dispatch.entries] == [True, True, False, False]
    mctl(done.project, "apply", "--table", "--approve", "all")
    (tmp_path / "lists.h").write_text("#include <initializer_list>\n")
    main = MAIN.replace("100, 1000, 2560, 2561, 5000", "256, 1024, 1025, 4096")
    assert blocks(run_on_host(tmp_path, ["lists.h", "k.cu"], main)) == [2, 8, 17, 16]


def test_a_launch_whose_side_effect_the_guards_would_repeat_is_not_edited(tmp_path):
    source = SOURCE.replace("64>>>(x, y, n)", "64>>>(x, y, next(n))").replace("void run", "int next(int&);\nvoid run")
    (tmp_path / "k.cu").write_text(source)
    (tmp_path / "k.toml").write_text(TARGET)
    target = read_target(tmp_path / "k.toml")
    champion = Champion(target, {"W": 1, "STEP": 2}, ("n <= 9",))
    patch = table_patch(tmp_path, target.baseline, GuardedTable((), "A card", "nvcc"), [champion]).patch
    assert patch.to_do[0].startswith("k.cu:9")


def test_a_condition_with_no_form_in_cpp_is_the_one_obstacle_named(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    (tmp_path / "k.toml").write_text(TARGET)
    target = read_target(tmp_path / "k.toml")
    champion = Champion(target, {"W": 1, "STEP": 2}, ("n / 2 % 4 == 0",))
    (obstacle,) = table_patch(tmp_path, target.baseline, GuardedTable((), "A card", "nvcc"), [champion]).patch.to_do
    assert "`n / 2`" in obstacle


class Tensor:
    def __init__(self, *shape, dtype="torch.float16", device=None):
        self.shape, self.dtype, self.device = shape, dtype, device


@pytest.fixture
def card(monkeypatch):
    """Stands in for torch, and has Triton's kernels list their launches. Its `name` may be changed."""
    triton = pytest.importorskip("triton")
    card = SimpleNamespace(name="Simulated", launches=[])

    def run(self, *args, grid, warmup, **given):
        card.launches.append((given["BM"], (grid({**given}) if callable(grid) else grid)[0]))

    cuda = SimpleNamespace(is_available=lambda: True, get_device_name=lambda *_: card.name)
    cuda.current_device = lambda: card.name
    torch = SimpleNamespace(cuda=cuda, float16="torch.float16", empty=lambda shape, **rest: Tensor(*shape, **rest))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(triton.runtime.JITFunction, "run", run)
    monkeypatch.setattr(triton.runtime.Autotuner, "_bench", lambda *_, config, **__: [config.kwargs["BM"]])
    driver = MagicMock(**{"get_current_target.return_value.backend": "cuda"})
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    return card


def triton_task(folder, old="", new="", keys=""):
    (folder / "matmul.py").write_text((PROGRAMS / "matmul.py").read_text().replace(old, new))
    text = (PROGRAMS / "matmul.toml").read_text().replace("BM = [32, 64], BN = [32, 64]", "BM = [16, 32], BN = [64]")
    shapes = ", ".join(f"{{ M = {m}, N = 64, K = 64 }}" for m in (16, 256))
    (folder / "matmul.toml").write_text(text.replace("{ M = 128, N = 128, K = 64 }", shapes) + keys)
    return tuned(
        folder / "matmul.toml", lambda: NoTriton(Simulated().compiler()), lambda sizes: 16 if sizes["M"] < 100 else 8
    )


def launched(card, path):
    """The tile and the grid of a small and a large product, with another flag, another type and another card."""
    matmul, card.launches, card.name = runpy.run_path(str(path))["matmul"], [], "Simulated"
    for m, dtype, relu in (
        (40, "float16", False),
        (1000, "float16", False),
        (40, "float16", True),
        (40, "float32", False),
    ):
        matmul(Tensor(m, 64, dtype=f"torch.{dtype}"), Tensor(64, 64), relu)
    card.name = "Another"
    matmul(Tensor(40, 64), Tensor(64, 64))
    return card.launches


def test_a_triton_program_runs_the_table_by_a_patch_or_by_the_module(tmp_path, mctl, card, monkeypatch):
    expected = [(16, 3), (32, 32), (64, 1), (64, 1), (64, 1)]
    project, old = triton_task(tmp_path).project, (PROGRAMS / "matmul.py").read_text()
    (elsewhere := tmp_path / ".elsewhere").mkdir()
    monkeypatch.syspath_prepend(elsewhere)
    mctl(project, "export", "table", elsewhere / "product_table.py")
    autotune = next(line for line in old.split("\n") if line.startswith("@triton.autotune"))
    for decorators in ("@by_shape", f"@by_shape\n{autotune}"):
        (elsewhere / "user.py").write_text("from product_table import by_shape\n" + old.replace(autotune, decorators))
        assert launched(card, elsewhere / "user.py") == expected
    mctl(project, "apply", "--table", "--approve", "all")
    assert launched(card, tmp_path / "matmul.py") == expected
    target = read_target(tmp_path / "matmul.toml")
    assert {each["BM"] for each in (target.baseline, *target.also_shipped)} == {16, 32, 64, 128}
    again = run_task(project.backend, tmp_path / "matmul.toml").handoff
    assert (again.verdict == "improved", again.dispatch) == (False, None)


def test_a_baseline_that_the_autotuner_lacks_is_put_in_where_it_was_checked(tmp_path, mctl, card):
    done = triton_task(tmp_path, keys="baseline = { BM = 16, BN = 64, BK = 32, num_warps = 4, num_stages = 2 }")
    assert done.handoff.dispatch.entries[0].trial == 1
    patcher = TablePatch(done.project, None)._patcher
    assert replace(patcher, old=patcher.target.also_shipped[0]).runs_the_baseline()
    mctl(done.project, "apply", "--table", "--approve", "all")
    matmul = runpy.run_path(str(tmp_path / "matmul.py"))["matmul"]
    for m in (16, 40):
        matmul(Tensor(m, 64), Tensor(64, 64))
    assert card.launches == [(16, 1), (64, 1)]


@pytest.fixture
def replayed(tmp_path):
    best = {1: 16, 8: 16, 64: 32, 512: 128}
    rows = (f'{bm},"a\\""b",{m},{1 + abs(math.log2(bm / best[m]))}\n' for bm in (64, 16, 32, 128) for m in best)
    path = tmp_path / "moe.csv"
    path.write_text("# on an NVIDIA H200 with Triton 3.6\n# shapes: M\nBM,mode,M,time_ms\n" + "".join(rows))
    return run_task(Simulated(), path).project


def test_no_module_loses_a_pre_hook(replayed, tmp_path, mctl, card):
    import triton

    mctl(replayed, "export", "table", "moe.py")
    hooked = triton.autotune([triton.Config({"BM": 16}, pre_hook=print)], key=[])
    with pytest.raises(TypeError, match="pre_hook"):
        runpy.run_path(str(tmp_path / "moe.py"))["by_shape"](hooked(triton.jit(blocks)))
    (own := tmp_path / "own").mkdir()
    keys = "baseline = { BM = 64, BN = 64, BK = 32, num_warps = 4, num_stages = 2 }"
    unread = "configs=[triton.Config(each, pre_hook=print) for each in torch.load('tiles')]"
    mctl(triton_task(own, "configs=configurations()", unread, keys).project, "export", "table", "t.py", status=2)
    assert "pre_hook" in mctl.errors


def test_the_json_has_only_batch_sizes_for_keys(replayed, tmp_path, mctl):
    mctl(replayed, "export", "table", name := "E=8,N=64,device_name=NVIDIA_H200.json")
    read = {int(key): value["BM"] for key, value in json.loads((tmp_path / name).read_text()).items()}
    assert read == {1: 16, 8: 16, 64: 32, 512: 128}
    about = json.loads((tmp_path / name).with_suffix(".about.json").read_text())
    assert about["card"] == "NVIDIA H200" and "Triton 3.6" in about["compiler"]


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["export", "table", "device_name=NVIDIA_A100.json"], "for another card"),
        (["export", "table", "t.txt"], ".py, .h or .json"),
        (["apply", "--table"], "replayed a recording"),
    ],
)
def test_what_a_table_cannot_become(replayed, tmp_path, mctl, words, problem):
    before = contents(tmp_path)
    mctl(replayed, *words, status=2)
    assert problem in mctl.errors and contents(tmp_path) == before


@pytest.mark.skipif(not shutil.which("g++"), reason="it needs g++")
def test_the_header_chooses_at_compile_time_and_at_run_time(replayed, tmp_path, mctl):
    mctl(replayed, "export", "table", "moe.h")
    (tmp_path / "main.cpp").write_text("""#include "moe.h"
using namespace moe;
constexpr int tile(std::string_view name, int m) { return configs[choose_on(name, m)].BM; }
static_assert(tile(card, 36) == 16 && tile(card, 37) == 32 && tile(card, 9000) == 128 && tile("NVIDIA H20", 1) == 64);
static_assert(configs[1].mode == "a\\\\\\"b" && M == 5);
int main() {
  int found = 0;
  dispatch(choose_on(card, 64), [&](auto at) { constexpr Config c = configs[decltype(at)::value]; found = c.BM; });
  return found;
}""")
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", "-DM=5", "main.cpp"], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path, check=False).returncode == 32


@pytest.mark.gpu
def test_a_triton_program_is_right_with_its_table_on_a_gpu(tmp_path, mctl):
    """The times that choose the table are simulated, so that there is one. Its card is the real one."""
    require_gpu()
    torch = pytest.importorskip("torch")
    project = triton_task(tmp_path).project
    mctl(project, "export", "table", "product_table.py")
    mctl(project, "apply", "--table", "--approve", "all")
    old = (PROGRAMS / "matmul.py").read_text()
    used = old.replace("@triton.autotune", "@by_shape\n@triton.autotune")
    (tmp_path / "user.py").write_text(f"from product_table import by_shape\n{used}")
    for path in (tmp_path / "matmul.py", tmp_path / "product_table.py"):
        path.write_text(path.read_text().replace("Simulated", torch.cuda.get_device_name()))
    script = """import matmul, user, torch
for each, tuner in ((matmul, matmul.product.fn), (user, user.product.fn.fn)):
    a = torch.ones(200, 64, device="cuda").half()
    assert (each.matmul(a, a[:64]) == 64).all() and not tuner.cache
    each.check("cuda")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


WHOLE = f"""#include <cstdio>
{SPIN}
#define THREADS 128
__global__ void k(const float* x, float* y, int n) {{
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= n) return;
  SPIN(THREADS == (n <= 1000 ? 64 : 256) ? 600 : 2400);
  y[i] = 0.5f * x[i] + 1;
}}
void step(float* x, float* y, int n) {{
  k<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, y, n);
}}
int main() {{
  float *x, *y, values[1500] = {{}};
  cudaMalloc((void**)&x, sizeof values);
  cudaMalloc((void**)&y, sizeof values);
  cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice);
  for (int i = 0; i < 5; i++) step(x, y, 1500), step(y, x, 500);
  cudaMemcpy(values, x, sizeof values, cudaMemcpyDeviceToHost);
  printf("last %f\\n", values[499]);
}}
"""
WHOLE_TARGET = f"""source = "k.cu"
kernel = "k"
args = [{VECTORS}  {{ name = "n", dtype = "int32", value = "n" }}]
shapes = [{{ n = 500 }}, {{ n = 1500 }}]
params = {{ THREADS = [64, 128, 256] }}
launch = {{ grid = ["ceil_div(n, THREADS)"], block = ["THREADS"] }}
program = {{ run = ["./app"] }}
"""


def prove_a_table(folder, backend, nvcc):
    (folder / "k.cu").write_text(WHOLE)
    (folder / "k.toml").write_text(WHOLE_TARGET)
    (folder / "Makefile").write_text(f"app: k.cu\n\t{nvcc} k.cu -o app\n")
    subprocess.run(["make"], cwd=folder, check=True, capture_output=True)
    proof = ApplyFlow(run_task(backend, folder / "k.toml").project, None, table=True).prove(pair_seconds=0)
    assert proof.holds, proof.findings
    assert any(each.detail.endswith("at n=500; n=1500") for each in proof.findings if each.claim == "launches")
    assert proof.kernels[0].speedup.estimate > 2


@pytest.mark.gpu
def test_a_table_is_proven_on_a_cuda_program(tmp_path):
    require_gpu()
    if not shutil.which("nvcc"):
        pytest.skip("the program is built by the nvcc on the PATH")
    prove_a_table(tmp_path, GpuBackend(), "nvcc -arch=native")
