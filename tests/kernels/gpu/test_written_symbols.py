"""What a kernel writes to a `__device__` variable is drafted as an output, and checked like one."""

import tomllib
from contextlib import nullcontext

import pytest
import tomlkit

from mctl.kernels.draft.compose import compose, survey
from mctl.kernels.draft.written import require_listed, require_own_variables
from mctl.kernels.load.rewrite import inherit, read_rewritten
from mctl.kernels.load.target import read_target
from mctl.records.errors import InputError
from support.targets import run_task, write_target

SOURCE = """__device__ %s;
__global__ void k(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = 2 * x[i];
  %s
}
void run(float* x, float* y, int n) { k<<<(n + 255) / 256, 256>>>(x, y, n); }
"""
READER = "void* where() { return (void*)&v; }\n"


def drafted(folder, variable, statement, reader=READER):
    (folder / "k.cu").write_text(SOURCE % (variable, statement) + reader)
    return tomllib.loads(compose(survey(folder / "k.cu", "k", folder), folder / "k.toml"))


@pytest.mark.parametrize(
    ("variable", "statement", "reader", "keys"),
    [
        ("float v", "atomicAdd(&v, x[i]);", READER, {"role": "inout", "init": "zeros"}),
        ("int v = 0", "if (x[i] < 0) v = 1;", "", {"role": "out", "init": "zeros"}),
        ("int v = 9999", "atomicMin(&v, i);", READER, {"role": "inout", "init": {"low": 9999, "high": 10000}}),
        ("float v[64]", "if (i < 64) v[i] *= x[i];", READER, {"role": "inout"}),
        ("unsigned v", "if (atomicInc(&v, n) == n) y[0] = 0;", "", None),
    ],
)
def test_a_written_variable_is_an_output_unless_only_the_kernel_uses_it(tmp_path, variable, statement, reader, keys):
    tables = drafted(tmp_path, variable, statement, reader)
    symbols = tables.get("symbols", ())
    assert tables.get("workspace") == (None if keys else ["v"])
    found = [{key: each[key] for key in ("role", "init") if key in each} for each in symbols]
    assert found == ([keys] if keys else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "status"), [("atomicAdd(&v, x[i] > 0);", "ok"), ("if (threadIdx.x == 0) atomicAdd(&v, 1);", "wrong")]
)
def test_a_candidate_must_leave_in_it_what_the_baseline_does(tmp_path, backend, statement, status):
    tables = drafted(tmp_path, "int v", statement) | {"shapes": [{"n": 1000}]}
    (tmp_path / "k.toml").write_text(tomlkit.dumps(tables))
    baseline, candidate = run_task(backend, tmp_path / "k.toml", compare={"THREADS": "128"}).trials
    assert (baseline.status, candidate.status) == ("ok", status), candidate.detail
    assert ("of `v` differ" in candidate.detail) == (status == "wrong")


@pytest.mark.parametrize(
    ("preamble", "statement", "top", "is_refused"),
    [
        ("__device__ int v;", "v = V;", "", True),
        ("__device__ int v;", "v = V;", 'workspace = ["v"]', False),
        ("namespace a { __managed__ float v[4]; }", "atomicAdd(a::v + V, 1);", "", True),
        ("__device__ int v;", "\n#if V\n v = 1;\n#endif\n", "", True),
        ("#define V 0\n__device__ int v;", "\n#if V\n v = 1;\n#endif\n", "", True),
        ("__device__ int v; struct F { __device__ void operator()() { v++; } };", "F{}(); y[i] = V;", "", True),
        ("__device__ cuda::atomic<int> v;", "v.store(V);", "", True),
        ("__device__ int v;", "cuda::atomic_ref<int>(v).store(V);", "", True),
        ("__device__ int v;", "cuda::atomic_ref<int> r(v); r += V;", "", True),
        ("__device__ int v; __global__ void other() { v = 1; }", "int v; v = V;", "", False),
        ("__device__ float v[] = {1, 2};", 'printf("%f", sinf(v[V]));', "", False),
    ],
)
def test_a_target_must_list_each_variable_that_its_kernel_can_write(tmp_path, preamble, statement, top, is_refused):
    target = read_target(write_target(tmp_path, statement, preamble=preamble, top=top))
    with pytest.raises(InputError, match=r"`(a::)?v`") if is_refused else nullcontext():
        require_listed(target)


@pytest.mark.parametrize("name", ["v", "own"])
def test_a_rewrite_may_write_its_own_variables_and_not_the_programs(tmp_path, name):
    base = read_target(write_target(tmp_path, "y[i] = v + V;", preamble="__device__ int v = 1;"))
    code = "__device__ int own;\n" + base.tree.main.read_text().replace("y[i] = v + V;", f"y[i] = v + V; {name} = 1;")
    (source := tmp_path / "rewrite.cu").write_text(code)
    rewrite = read_rewritten(base, source, inherit(base.tables, base.baseline, {}))
    with pytest.raises(InputError, match="`v`") if name == "v" else nullcontext():
        require_own_variables(rewrite, base, "rewrite")


@pytest.mark.slow
def test_the_entry_that_the_refusal_gives_makes_a_lost_write_wrong(tmp_path, backend):
    def run(top):
        body = "y[i] = x[i]; if (!V) v = 0;"
        return run_task(backend, write_target(tmp_path, body, preamble="__device__ int v;", top=top))

    entry = '{ name = "v", dtype = "int32", shape = [1], role = "out", init = "zeros" }'
    assert entry in run("").handoff.model_dump_json().replace("\\", "")
    assert run(f"symbols = [{entry}]").trial(V=1).status == "wrong"
