"""What a kernel writes to a `__device__` variable is drafted as an output, and checked like one."""

import tomllib

import pytest
import tomlkit

from mctl.kernels.draft.compose import compose, survey
from support.targets import run_task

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
    symbols = drafted(tmp_path, variable, statement, reader).get("symbols", ())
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
