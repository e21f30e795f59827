"""Kernels that need more than buffers and a plain launch, from the target file to the verdict."""

import importlib.util
import json
import subprocess
import sys
from contextlib import closing

import pytest

from mctl.cli.wiring import open_project
from mctl.control.project.replay import Replayer
from mctl.kernels.capture.observer import Observer, Program
from mctl.kernels.compile.nvcc import identify
from mctl.kernels.draft.triton.captured import draft_captured
from mctl.kernels.load.target import read_target
from support.backends import GpuBackend, require_gpu
from support.host_descriptors import write_product
from support.targets import run_task, write_target

X = '{ name = "x", dtype = "float32", shape = ["n"] },'
Y = '{ name = "y", dtype = "float32", shape = ["n"], role = "out" },'
N = '{ name = "n", dtype = "int32", value = "n" },'
BY_THREADS = 'grid = ["ceil_div(n, THREADS)"]\nblock = ["THREADS"]'


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu)])
def card():
    require_gpu()
    return GpuBackend()


def target(folder, source, args, params, launch, shapes="{ n = 262144 }", top="", kernel="k", reference=None):
    (folder / "k.cu").write_text(source)
    text = f'source = "k.cu"\nkernel = "{kernel}"\n{top}\nargs = [{args}]\nshapes = [{shapes}]\n'
    text += f"[params]\n{params}\n[launch]\n{launch}\n"
    if reference:
        (folder / "right.py").write_text(f"import numpy as np\n{reference}\n")
        text += '[check]\nreference = "right.py:right"\n'
    (folder / "k.toml").write_text(text)
    return folder / "k.toml"


def statuses(result, name):
    return {trial.params[name]: trial.status for trial in result.trials}


def details(result):
    return [result.handoff.headline, *(f"{trial.params}: {trial.status}, {trial.detail}" for trial in result.trials)]


def said(result):
    """All that the user is told of a task that failed."""
    assert result.handoff.state == "failed", details(result)
    return result.handoff.model_dump_json().replace('\\"', '"')


REVERSING = """#include <cooperative_groups.h>
__global__ void k(const float* x, float* staged, float* y, int n) {
  const int start = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  for (int i = start; i < n; i += step) staged[i] = x[i] + 1;
  cooperative_groups::this_grid().sync();
  for (int i = start; i < n; i += step) y[i] = staged[n - 1 - i];
}
"""
STAGED = X + '{ name = "staged", dtype = "float32", shape = ["n"], role = "scratch" },' + Y + N


def test_a_kernel_that_waits_for_its_grid_is_tuned_and_a_grid_too_large_is_pruned(tmp_path, card):
    params, launch = "THREADS = [32, 256]\nBLOCKS = [1, 4, 64]", 'grid = ["BLOCKS * sm_count"]\nblock = ["THREADS"]'
    reference = 'def right(x): return {"y": x[::-1] + 1}'
    path = target(tmp_path, REVERSING, STAGED, params, launch, "{ n = 2097152 }", reference=reference)
    result = run_task(card, path)
    assert result.handoff.verdict == "improved", details(result)
    for trial in result.trials:
        assert trial.status == ("pruned" if trial.params["BLOCKS"] == 64 else "ok"), details(result)
    assert "cannot be resident" in result.trial(THREADS=256, BLOCKS=64).detail


def test_a_plain_launch_of_it_fails_and_names_the_key(tmp_path, card):
    launch = 'grid = ["sm_count"]\nblock = ["THREADS"]\ncooperative = false'
    assert "cooperative = true" in said(
        run_task(card, target(tmp_path, REVERSING, STAGED, "THREADS = [64, 128]", launch))
    )


def test_a_candidate_must_be_resident_wherever_the_baseline_is(tmp_path, backend):
    """An SM holds too few blocks of one warp to fill it. That shows only just below the baseline's own limit."""
    source = "__global__ void k(const float* x, float* y, int n) {\n"
    source += "  const int i = blockIdx.x * blockDim.x + threadIdx.x;\n  if (i < n) y[i] = 2 * x[i];\n}\n"
    path = target(
        tmp_path, source, X + Y + N, "THREADS = [256, 32]", f"{BY_THREADS}\ncooperative = true", "{ n = 200 }"
    )
    result = run_task(backend, path)
    assert statuses(result, "THREADS") == {256: "ok", 32: "wrong"}, details(result)
    assert "cannot be resident" in result.trial(THREADS=32).detail


THROUGH_A_MAP = r"""#include <cuda.h>
template <int ROWS> __global__ void k(const __grid_constant__ CUtensorMap map, float* y, int rows, int cols) {
  __shared__ __align__(128) float tile[ROWS][32];
  __shared__ __align__(8) unsigned long long arrived;
  const unsigned barrier = __cvta_generic_to_shared(&arrived), into = __cvta_generic_to_shared(tile);
  const int top = blockIdx.x * ROWS, left = blockIdx.y * 32;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(ROWS * 128) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" :: "r"(into), "l"(&map), "r"(left), "r"(top), "r"(barrier) : "memory");
  }
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier) : "memory");
  for (int i = threadIdx.x; i < ROWS * 32; i += blockDim.x)
    if (top + i / 32 < rows && left + i % 32 < cols)
      y[(size_t)(top + i / 32) * cols + left + i % 32] = 2 * tile[i / 32][i % 32];
}
"""
MATRIX = """{ name = "y", dtype = "float32", shape = ["rows", "cols"], role = "out" },
{ name = "rows", dtype = "int32", value = "rows" }, { name = "cols", dtype = "int32", value = "cols" },"""


def require_hopper(card):
    device = card.device()
    arch = device.probe().limits.arch
    device.close()
    if arch != "sm_90":
        pytest.skip("it is written for sm_90")


def test_a_kernel_that_takes_a_tensor_map_is_tuned_with_its_box(tmp_path, card):
    require_hopper(card)
    layout = 'buffer = "x", data_type = 7, sizes = ["cols", "rows"], strides = ["4 * cols"], box = [32, "ROWS"]'
    args = f'{{ name = "map", tensor_map = {{ {layout} }} }}, {MATRIX}'
    args += '{ name = "x", dtype = "float32", shape = ["rows", "cols"], passed = false }'
    launch = 'grid = ["ceil_div(rows, ROWS)", "ceil_div(cols, 32)"]\nblock = [128]'
    shapes, reference = "{ rows = 2048, cols = 1024 }", 'def right(x): return {"y": 2 * x}'
    path = target(tmp_path, THROUGH_A_MAP, args, "ROWS = [1, 16, 64, 512]", launch, shapes, "", "k<ROWS>", reference)
    result = run_task(card, path)
    assert statuses(result, "ROWS") == {1: "ok", 16: "ok", 64: "ok", 512: "pruned"}, details(result)
    assert result.handoff.verdict == "improved", details(result)


def test_a_kernel_that_launches_children_is_linked_and_tuned(tmp_path, card):
    source = """__global__ void part(const float* x, float* y, int n) {
      for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = (FAULT ? 4 : 3) * x[i];
    }
    __global__ void k(const float* x, float* y, int n) {
      const int first = blockIdx.x * ((n + 3) / 4), count = min((n + 3) / 4, n - first);
      if (count > 0) part<<<1, CHILD>>>(x + first, y + first, count);
    }
    """
    params, reference = "CHILD = [32, 512]\nFAULT = [0, 1]", 'def right(x): return {"y": 3 * x}'
    result = run_task(card, target(tmp_path, source, X + Y + N, params, "grid = [4]\nblock = [1]", reference=reference))
    assert result.handoff.verdict == "improved", details(result)
    assert all(trial.status == ("wrong" if trial.params["FAULT"] else "ok") for trial in result.trials), details(result)


def each_element(statement, head=""):
    return f"""{head}
    __global__ void k(const float* x, float* y, int n) {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      {statement}
    }}
    """


def test_device_code_of_another_file_is_linked(tmp_path, card):
    (tmp_path / "other.cu").write_text("__device__ float thrice(float v) { return 3 * v; }\n")
    source = each_element("if (i < n) y[i] = thrice(x[i]);", "__device__ float thrice(float);")
    keys = {"top": 'link = ["other.cu"]', "reference": 'def right(x): return {"y": 3 * x}'}
    result = run_task(card, target(tmp_path, source, X + Y + N, "THREADS = [256, 128]", BY_THREADS, **keys))
    assert statuses(result, "THREADS") == {256: "ok", 128: "ok"}, details(result)


def test_an_instruction_of_sm_90a_needs_no_flag(tmp_path, card):
    require_hopper(card)
    source = each_element('asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); if (i < n) y[i] = 2 * x[i];')
    result = run_task(card, target(tmp_path, source, X + Y + N, "THREADS = [256, 128]", BY_THREADS))
    assert statuses(result, "THREADS") == {256: "ok", 128: "ok"}, details(result)
    assert result.project.task(result.handoff.task_id).environment.arch == "sm_90a"


def test_a_failed_assertion_is_quoted_with_its_line(tmp_path, card):
    statement = 'if (i == 0) assert(blockDim.x < 512 && "too many threads"); if (i < n) y[i] = 2 * x[i];'
    source = each_element(statement, "#include <assert.h>")
    result = run_task(card, target(tmp_path, source, X + Y + N, "THREADS = [256, 512, 128]", BY_THREADS))
    assert statuses(result, "THREADS") == {256: "ok", 512: "crashed", 128: "ok"}, details(result)
    assert 'k.cu:4: blockDim.x < 512 && "too many threads"' in result.trial(THREADS=512).detail


def list_of(name, dtype, keys):
    return f'{{ name = "{name}", dtype = "{dtype}", shape = ["n"], role = "out", init = "zeros"{keys} }},'


COUNT = '{ name = "count", dtype = "int32", shape = [1], role = "out", init = "zeros" },'
LISTING = """__global__ void k(const float* x, int* places, float* values, int* count, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n || !(x[i] > 0)) return;
  const int at = atomicAdd(count, 1);
  places[at] = i, values[at] = x[i];
}
"""


def test_a_baseline_that_differs_from_itself_only_in_order_names_the_key_that_tunes_it(tmp_path, card):
    def tuned(keys):
        args = X + list_of("places", "int32", keys) + list_of("values", "float32", keys) + COUNT + N
        return run_task(card, target(tmp_path, LISTING, args, "THREADS = [256, 64, 512]", BY_THREADS))

    message = said(tuned(""))
    assert "differs from itself only in order" in message and "any_order = true" in message
    result = tuned(", any_order = true")
    assert statuses(result, "THREADS") == {256: "ok", 64: "ok", 512: "ok"}, details(result)


def test_a_list_may_have_any_order_but_not_other_items_pairs_or_places(tmp_path, backend):
    body = """if (i) return;
    int at = 0;
    for (int j = 0; j < n; j++) {
      const int own = V == 0 ? j : n - 1 - j, place = V == 4 ? at + 1 : at;
      if (!(x[own] > 0) || place >= n) continue;
      places[place] = V == 2 && at == 0 ? own + 1 : own, values[place] = x[own], at++;
    }
    if (V == 3 && at > 1) { const float first = values[0]; values[0] = values[1], values[1] = first; }
    if (V == 5 && at < n) places[at] = 0, values[at] = 0;
    *count = at;"""
    args = X + list_of("places", "int32", ", any_order = true") + list_of("values", "float32", ", any_order = true")
    signature = "const float* x, int* places, float* values, int* count, int V"
    args += COUNT + '{ name = "V", dtype = "int32", value = "V" },'
    top, tables = 'domain = ["n <= 2048"]', '[bind]\nV = "launch"'
    path = write_target(
        tmp_path, body, "V = [0, 1, 2, 3, 4, 5]", args=args, signature=signature, top=top, tables=tables
    )
    result = run_task(backend, path)
    assert statuses(result, "V") == {0: "ok", 1: "ok"} | dict.fromkeys((2, 3, 4, 5), "wrong"), details(result)


def test_nan_that_is_meant_must_stand_in_the_same_places_at_every_size(tmp_path, backend):
    body = """if (i >= 2) y[i] = x[i] - x[i - 2];
    else if (V != 2) y[i] = V == 3 || (V == 4 && n != 1000) ? 0 : nanf("");"""
    args = X + Y.replace(" }", ", equal_nan = true }") + '{ name = "V", dtype = "int32", value = "V" },'
    keys = {"args": args, "signature": "const float* x, float* y, int V", "tables": '[bind]\nV = "launch"'}
    result = run_task(backend, write_target(tmp_path, body, "V = [0, 1, 2, 3, 4]", **keys))
    assert statuses(result, "V") == {0: "ok", 1: "ok"} | dict.fromkeys((2, 3, 4), "wrong"), details(result)
    assert "never written" in result.trial(V=2).detail


@pytest.mark.parametrize(
    ("body", "keys", "fix"),
    [
        ('y[i] = i ? x[i] : nanf("");', "", "equal_nan = true"),
        ("y[i] = x[i - 1];", ", equal_nan = true", "a read outside a buffer"),
        ("if (i % 2) y[i] = x[i];", "", 'init = "zeros"'),
        ("y[i] = x[i]; ((float*)x)[i] = 0;", "", 'role = "inout"'),
    ],
)
def test_a_baseline_that_fails_names_the_key_that_mends_it(tmp_path, card, body, keys, fix):
    assert fix in said(run_task(card, write_target(tmp_path, body, args=X + Y.replace(" }", f"{keys} }}"))))


def test_partial_sums_that_are_split_otherwise_are_named_and_tuned_by_their_sum(tmp_path, card):
    source = """__global__ void k(const float* x, float* parts, int n) {
      float own = 0;
      for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) own += x[i];
      atomicAdd(parts + blockIdx.x, own);
    }
    """

    def other_split(keys):
        args = X + f'{{ name = "parts", dtype = "float32", shape = [16], role = "out", init = "zeros"{keys} }},' + N
        path = target(tmp_path, source, args, "THREADS = [32, 64]", 'grid = [16]\nblock = ["THREADS"]', "{ n = 8192 }")
        return run_task(card, path).trial(THREADS=64)

    assert 'reduce = "sum"' in other_split("").detail
    assert (summed := other_split(', reduce = "sum"')).status == "ok", summed.detail


IMAGE = '["rows", "cols"]'
AT = "c + 0.5f, r + 0.5f"


def over_an_image(handles, statement):
    return f"""__global__ void k({handles}, int rows, int cols) {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x, r = i / cols, c = i % cols;
      if (r < rows) {statement};
    }}
    """


@pytest.mark.parametrize(
    ("data", "keys", "fetch", "right"),
    [
        (f'dtype = "float32", shape = {IMAGE}', ', memory = "linear"', "tex1Dfetch<float>(t, i)", "x"),
        (f'dtype = "float32", shape = {IMAGE}', ', memory = "pitch"', f"tex2D<float>(t, {AT})", "x"),
        (
            f'dtype = "float32", shape = {IMAGE}',
            ', filter = "linear", address = "border"',
            "tex2D<float>(t, c + 1.0f, r + 0.5f)",
            "(x + np.pad(x[:, 1:], ((0, 0), (0, 1)))) / 2",
        ),
        ('dtype = "float32", shape = [3, "rows", "cols"]', "", f"tex3D<float>(t, {AT}, 2.5f)", "x[2]"),
        (
            'dtype = "float16", shape = [3, "rows", "cols"]',
            ", layered = true",
            f"tex2DLayered<float>(t, {AT}, 1)",
            "x[1]",
        ),
        (
            'dtype = "uint8", shape = ["rows", "cols", 4], init = { low = 0, high = 256 }',
            ", channels = 4",
            f"tex2D<uchar4>(t, {AT}).z",
            "x[:, :, 2]",
        ),
    ],
    ids=["linear", "pitch", "filtered", "volume", "layers", "channels"],
)
def test_a_texture_shows_its_buffer(tmp_path, card, data, keys, fetch, right):
    source = over_an_image("cudaTextureObject_t t, float* y", f"y[i] = {fetch}")
    args = f'{{ name = "t", texture = {{ buffer = "x"{keys} }} }}, {MATRIX} {{ name = "x", {data}, passed = false }}'
    launch, reference = BY_THREADS.replace("(n,", "(rows * cols,"), f'def right(x): return {{"y": {right}}}'
    top = "" if "linear" not in keys else 'domain = ["cols <= 4096"]'
    path = target(
        tmp_path, source, args, "THREADS = [256, 128]", launch, "{ rows = 300, cols = 200 }", top, "k", reference
    )
    result = run_task(card, path)
    assert statuses(result, "THREADS") == {256: "ok", 128: "ok"}, details(result)


ON_THE_HOST = """#ifndef __CUDACC__
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
struct Texels { float* first; long width; float& at(int x, int y) { return first[y * width + x]; } };
template <class T> T tex2D(cudaTextureObject_t t, float x, float y) { return ((Texels*)t)->at(x, y); }
void surf2Dwrite(float value, cudaSurfaceObject_t s, int x, int y) { ((Texels*)s)->at(x / 4, y) = value; }
#endif
"""


def test_what_a_surface_gets_is_checked_like_any_output(tmp_path, backend):
    statement = f"if (!SKIP || i != 7) surf2Dwrite(2 * tex2D<float>(t, {AT}), s, 4 * c, r)"
    source = ON_THE_HOST + over_an_image("cudaTextureObject_t t, cudaSurfaceObject_t s, int SKIP", statement)
    args = '{ name = "t", texture = { buffer = "x" } }, { name = "s", surface = { buffer = "y" } },'
    args += '{ name = "SKIP", dtype = "int32", value = "SKIP" },' + MATRIX.replace('"out"', '"out", passed = false')
    args += f'{{ name = "x", dtype = "float32", shape = {IMAGE}, passed = false }}'
    launch, reference = 'grid = ["ceil_div(rows * cols, 64)"]\nblock = [64]', 'def right(x): return {"y": 2 * x}'
    params = 'SKIP = [0, 1]\n[bind]\nSKIP = "launch"'
    result = run_task(
        backend, target(tmp_path, source, args, params, launch, "{ rows = 30, cols = 20 }", "", "k", reference)
    )
    assert statuses(result, "SKIP") == {0: "ok", 1: "wrong"}, details(result)
    assert "1 of 600 elements of `y` were never written" in result.trial(SKIP=1).detail


PROGRAM = r"""#include <cooperative_groups.h>
#include <cstdio>
#include <vector>
#define THREADS 32
__global__ void pick(const float* x, float* staged, int* places, int* count, int n) {
  const int start = blockIdx.x * THREADS + threadIdx.x, step = gridDim.x * THREADS;
  for (int i = start; i < n; i += step) staged[i] = 2 * x[i];
  cooperative_groups::this_grid().sync();
  for (int i = start; i < n; i += step)
    if (staged[n - 1 - i] > 3.5f) places[atomicAdd(count, 1)] = i;
}
int main() {
  int n = 1 << 19, found = 0, *places, *count;
  float *x, *staged;
  std::vector<float> values(n);
  for (int i = 0; i < n; i++) values[i] = i % 1009 == 5 ? 2 + i % 3 : (i % 17) / 16.0f;
  cudaMalloc((void**)&x, 4 * n), cudaMalloc((void**)&staged, 4 * n);
  cudaMalloc((void**)&places, 4 * n), cudaMalloc((void**)&count, 4);
  cudaMemcpy(x, values.data(), 4 * n, cudaMemcpyHostToDevice);
  for (int round = 0; round < 20; round++) {
    cudaMemcpy(count, &(found = 0), 4, cudaMemcpyHostToDevice);
    void* arguments[] = {&x, &staged, &places, &count, &n};
    cudaLaunchCooperativeKernel((void*)pick, 8, THREADS, arguments, 0, 0);
  }
  std::vector<int> listed(n);
  cudaMemcpy(&found, count, 4, cudaMemcpyDeviceToHost);
  cudaMemcpy(listed.data(), places, 4 * n, cudaMemcpyDeviceToHost);
  long sum = 0;
  for (int i = 0; i < found; i++) sum += listed[i];
  printf("%d places, which add up to %ld\n", found, sum);
}
"""


def test_a_program_with_a_cooperative_launch_and_a_list_is_captured_tuned_and_proven(tmp_path, card):
    (tmp_path / "app.cu").write_text(PROGRAM)
    (tmp_path / "Makefile").write_text(f"app: app.cu\n\t{identify().program} -arch=native app.cu -o app\n")
    subprocess.run(["make", "-s"], cwd=tmp_path, check=True)
    words = ("tune", "--build", "make", "--trials", "6", "--approve", "all", "--json", "--", "./app")
    ran = subprocess.run([sys.executable, "-m", "mctl", *words], cwd=tmp_path, capture_output=True, text=True)
    found = json.loads(ran.stdout)
    assert [(each["state"], each["verdict"]) for each in found["kernels"]] == [("tuned", "improved")], ran.stdout
    assert "failed" not in (each["outcome"] for each in found["proof"]["findings"]), ran.stdout


def test_a_triton_kernel_is_tuned_with_the_blocks_of_its_host_descriptors(tmp_path, card):
    pytest.importorskip("triton")
    result = run_task(card, write_product(tmp_path))
    assert result.handoff.state == "finished", details(result)
    assert [trial.status for trial in result.trials] == ["ok"] * 4, details(result)


DESCRIBED = """import torch
from k import run
x, y = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((1000, 272), (272, 528)))
run(x, y, torch.empty((1000, 528), device="cuda"), 1000, 528, 272)
torch.cuda.synchronize()
"""


def test_a_programs_host_descriptors_are_captured_and_replayed(tmp_path, card):
    if not importlib.util.find_spec("torch"):
        pytest.skip("the program needs torch")
    (project := tmp_path / "project").mkdir()
    write_product(project)
    (project / "main.py").write_text(DESCRIBED)
    observer, program = Observer(tmp_path / "runs"), Program([sys.executable, "main.py"], project, 120, quiet=True)
    survey = observer.survey(program, project)
    assert survey.profile.exit_status == 0, survey.output
    own = observer.capture(program, project, [each for each in survey.launches if each.call], 10**8).launches
    draft = draft_captured(own, own, project / "k.py", project, path := project / "new.toml", None)
    path.write_text(draft.text)
    with closing(Replayer(open_project(project))) as replayer:
        found = replayer.replay(read_target(path), draft.shapes).measurement
    assert found.status == "ok", (found.detail, draft.text)
