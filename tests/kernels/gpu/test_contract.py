"""Sequences, sums, reference kernels, and arguments by value."""

import pytest

from support.backends import GpuBackend, require_gpu
from support.targets import VECTORS, run_task, write_target

REDUCTION = """
template <int V> __global__ void partial(const float* x, float* parts, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int j = i; j < n - (V == 2); j += gridDim.x * blockDim.x) sum += x[j];
  parts[i] = sum;
}
__global__ void total(float* y, const float* parts, int count) {
  float sum = 0;
  for (int j = 0; j < count; j++) sum += parts[j];
  *y = sum;
}
"""
PARAMS = "shapes = [{ n = 300 }]\n[params]\nBLOCKS = [1, 4]\nV = [0, 2]\n"
X, N = (
    '{ name = "x", dtype = "float32", shape = ["n"], init = "uniform" }',
    '{ name = "n", dtype = "int32", value = "n" }',
)


def outcomes(result):
    return {(trial.params["BLOCKS"], trial.params["V"]): trial.status for trial in result.trials}


def test_a_sequence_is_checked_as_one_and_its_scratch_buffer_follows_the_parameters(backend, tmp_path):
    (tmp_path / "k.cu").write_text(REDUCTION)
    (tmp_path / "k.toml").write_text(f"""source = "k.cu"
args = [{X}, {N},
  {{ name = "parts", dtype = "float32", shape = ["32 * BLOCKS"], role = "scratch" }},
  {{ name = "count", dtype = "int32", value = "32 * BLOCKS" }},
  {{ name = "y", dtype = "float32", shape = [1], role = "out" }},
]
{PARAMS}
[[launch]]
kernel = "partial<V>"
args = ["x", "parts", "n"]
grid = "BLOCKS"
block = 32
[[launch]]
kernel = "total"
args = ["y", "parts", "count"]
grid = 1
block = 1
""")
    result = run_task(backend, tmp_path / "k.toml")
    assert outcomes(result) == {(1, 0): "ok", (4, 0): "ok", (1, 2): "wrong", (4, 2): "wrong"}
    beyond = run_task(backend, tmp_path / "k.toml", compare={"BLOCKS": "8"}).handoff
    assert "`parts` would need 256 elements" in beyond.error.problem


@pytest.mark.parametrize("check", ["", '[check]\nreference = "r.py:total"'])
def test_partial_results_are_compared_by_their_sum(backend, tmp_path, check):
    (tmp_path / "k.cu").write_text(REDUCTION)
    (tmp_path / "r.py").write_text("def total(x):\n    return {'parts': x.sum(dtype='float64')}")
    parts = '{ name = "parts", dtype = "float32", shape = ["32 * BLOCKS"], role = "out", reduce = "sum" }'
    (tmp_path / "k.toml").write_text(
        f'source = "k.cu"\nkernel = "partial<V>"\nargs = [{X}, {parts}, {N}]\n{PARAMS}'
        f'[launch]\ngrid = "BLOCKS"\nblock = 32\n{check}'
    )
    result = run_task(backend, tmp_path / "k.toml")
    assert outcomes(result) == {(1, 0): "ok", (4, 0): "ok", (1, 2): "wrong", (4, 2): "wrong"}
    assert result.trial(BLOCKS=4, V=2).detail.startswith("the sum of `parts` is ")


def test_a_candidate_keeps_to_its_own_length_of_a_scratch_buffer(backend, tmp_path):
    spare = '{ name = "spare", dtype = "float32", shape = ["V + 1"], role = "scratch" },'
    body = "if (i == 0) spare[V == 1 ? 2 : V] = V; y[i] = x[i];"
    signature = "const float* x, float* y, float* spare"
    result = run_task(backend, write_target(tmp_path, body, "V = [0, 1, 2]", args=VECTORS + spare, signature=signature))
    assert [result.trial(V=each).status for each in range(3)] == ["ok", "wrong", "ok"]
    assert "beyond the length" in result.trial(V=1).detail


@pytest.mark.parametrize("baseline", [0, 1])
def test_partial_results_need_no_more_of_the_program_than_the_baselines(backend, tmp_path, baseline):
    (tmp_path / "k.cu").write_text("""
        template <int V> __global__ void partial(const float* x, float* parts, int n) {
          float v = 0;
          for (int i = blockIdx.x; i < n; i += V == 3 ? 1 : gridDim.x) v += x[i] * x[i];
          if (V == 1) parts[blockIdx.x] += v;
          else if (V != 3 || blockIdx.x == 0) parts[blockIdx.x + (V == 2 ? 2 : 0)] = v;
        }""")
    parts = '{ name = "parts", dtype = "float32", shape = ["BLOCKS"], role = "out", reduce = "sum" }'
    (tmp_path / "k.toml").write_text(
        f'source = "k.cu"\nkernel = "partial<V>"\nargs = [{X}, {parts}, {N}]\nshapes = [{{ n = 100 }}]\n'
        f'restrictions = ["BLOCKS == 2 or V == {baseline}"]\n[params]\nBLOCKS = [2, 4]\nV = [0, 1, 2, 3]\n'
        f'[baseline]\nBLOCKS = 2\nV = {baseline}\n[launch]\ngrid = "BLOCKS"\nblock = 1\n'
    )
    result = run_task(backend, tmp_path / "k.toml")
    assert {key for key, status in outcomes(result).items() if status == "ok"} == {(2, baseline), (4, baseline)}
    said = {0: "overwrites"} if baseline else {1: "starts as zeros", 2: "beyond the length", 3: "unwritten"}
    assert all(words in result.trial(V=variant).detail for variant, words in said.items())


PLAIN = "__global__ void plain(float* y, const float* x, int n) { for (int j = 0; j < n; j++) y[j] = 2 * x[j]; }"
BY_KERNEL = '[check]\nkernel = "plain"\nargs = ["y", "x", "n"]\ngrid = 1\nblock = 1\n'


@pytest.mark.parametrize(("baseline", "state"), [(2, "finished"), (3, "failed")])
def test_a_reference_kernel_judges_the_baseline_too(backend, tmp_path, baseline, state):
    tables = f"{BY_KERNEL}[baseline]\nV = {baseline}"
    path = write_target(tmp_path, "y[i] = V * x[i];", "V = [2, 3]", preamble=PLAIN, tables=tables)
    result = run_task(backend, path, compare={})
    assert result.handoff.state == state
    assert "the kernel plain" in result.evidence("check").description


def test_a_reference_kernel_that_leaves_an_output_unwritten_gets_the_blame(backend, tmp_path):
    path = write_target(tmp_path, "y[i] = 2 * x[i];", preamble=PLAIN.replace("j = 0", "j = 1"), tables=BY_KERNEL)
    assert "the reference kernel never wrote `y` at index 0" in run_task(backend, path).handoff.error.problem


def test_a_vector_and_a_struct_arrive_by_value_in_a_file_with_host_code(backend, tmp_path):
    preamble = "struct Job { char tag; const float* x; short pair[2]; float4 v; float* y; };"
    args = """{ name = "scale", dtype = "float32", value = [2, "n / 4"] },
      { name = "job", fields = [
        { name = "tag", dtype = "int8", value = -3 },
        { name = "x", dtype = "float32", shape = ["n"] },
        { name = "pair", dtype = "int16", value = [5, 7] },
        { name = "v", dtype = "float32", value = [1, 2, 3, 4], offset = 32 },
        { name = "y", dtype = "float32", shape = ["n"], role = "out" },
      ] },"""
    body = "job.y[i] = job.x[i] * scale.x + scale.y + job.tag * job.pair[1] * job.v.w;"
    (tmp_path / "r.py").write_text("def f(x, scale, v):\n    return {'y': x * scale[0] + 250 - 21 * v[3]}")
    tables = '[check]\nreference = "r.py:f"'
    path = write_target(
        tmp_path, body, "", args=args, signature="float2 scale, Job job", preamble=preamble, tables=tables
    )
    with (tmp_path / "k.cu").open("a") as source:
        source.write("int main() { k<<<1, 128>>>({}, {}, 0); }")
    handoff = run_task(backend, path).handoff
    assert (handoff.state, handoff.checked, handoff.environment.compiler.name) == ("finished", True, "nvcc")

    path.write_text(path.read_text().replace(", offset = 32", ", offset = 20"))
    assert "the kernel expects 64 bytes there, not 48" in run_task(backend, path).handoff.error.fix


def test_a_cluster_that_does_not_divide_the_grid_is_pruned(backend, tmp_path):
    path = write_target(
        tmp_path, "y[i] = x[i];", "C = [1, 2, 3, 32]", top='domain = "n % 1024 == 1000"', tables='cluster = ["C"]'
    )
    result = run_task(backend, path)
    assert [result.trial(C=each).status for each in (1, 2, 3, 32)] == ["ok", "ok", "pruned", "pruned"]
    assert result.trial(C=3).detail == "grid.x is 8, which 3 does not divide"


@pytest.mark.gpu
def test_blocks_see_their_cluster(tmp_path):
    require_gpu()
    body = 'unsigned size; asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size)); y[i] = x[i] * size / C;'
    parts = {"shapes": "[{ n = 4096 }]", "top": 'restrictions = ["ceil_div(n, 128) % C == 0"]'}
    path = write_target(tmp_path, body, "C = [1, 2, 8, 16]", tables='cluster = ["C"]', **parts)
    assert {trial.status for trial in run_task(GpuBackend(), path).trials} == {"ok"}
