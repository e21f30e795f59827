"""The buffers of a target that is written from a run, and their replay."""

import numpy as np
import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.project.replay import replay
from mctl.kernels.load.target import read_target
from mctl.records.errors import InputError
from support.seen_launches import At, seen, surveyed

SHIFT = """__global__ void shift(const float* x, float* y, const float* bias, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = x[i] + (bias ? bias[i] : 1); }"""
SHIFTED = "_Z5shiftPKfPfS0_i"


def numbers(count):
    return np.arange(1, count + 1, dtype="f4")


def changed(array, where, values):
    array = array.copy()
    array[where] = values
    return array


@pytest.fixture
def replays(project, backend):
    """NVRTC compiles these kernels faster."""

    def check(written):
        target = read_target(written.target.path, tables=written.tables | {"compiler": "nvrtc"})
        found = replay(Project(project.folder, project.settings, backend, target_kinds), target, written.draft.shapes)
        assert found.status == "ok", found.detail

    return check


def test_a_program_that_allocates_for_its_largest_size_gets_the_right_factors(write, memory):
    code = """__global__ void product(int m, int n, int k, float* a, float* b, float* c) {
      a += blockIdx.y * k; b += blockIdx.x; c += blockIdx.y * n + blockIdx.x; float sum = 0;
      for (int at = 0; at < k; ++at) { sum += a[0] * b[0]; a += 1; b += n; } c[0] += sum; }
    void run(int m, int n, int k, float* a, float* b, float* c) { product<<<dim3(n, m), 1>>>(m, n, k, a, b, c); }"""

    def launch(size):
        a, b, c = memory(numbers(64)), memory(numbers(64)), memory(numbers(64), changed(numbers(64), slice(size**2), 0))
        return seen("_Z7productiiiPfS_S_", (size, size), 1, size, size, size, a, b, c)

    args = write(code, [launch(4)], [surveyed(launch(8))]).args
    assert [args[name]["shape"] for name in "abc"] == [["m", "k"], ["n", "k"], ["m", "n"]]
    assert [args[name].get("role") for name in "abc"] == [None, None, "inout"]


def test_a_length_that_no_formula_gives_is_a_size(write, memory):
    code = """__global__ void gather(const float* table, const int* at, float* y, int n) {
      int i = threadIdx.x; if (i < n) y[i] = table[at[i]]; }"""
    y = memory(np.zeros(32, "f4"), numbers(32))
    written = write(
        code, [seen("_Z6gatherPKfPKiPfi", 1, 32, memory(numbers(1001)), memory(np.arange(32, dtype="i4")), y, 32)]
    )
    assert (written.args["table"]["shape"], written.tables["shapes"][0]["table_length"]) == (["table_length"], 1001)
    assert written.args["at"] == {"dtype": "int32", "shape": ["n"], "init": "captured"}


def test_an_output_is_only_out_if_all_of_it_is_written(write, memory):
    def role(*afters):
        outputs = [memory(np.zeros(32, "f4"), after) for after in afters]
        launches = [seen(SHIFTED, 1, 32 * at, memory(numbers(32)), y, None, 32) for at, y in enumerate(outputs, 1)]
        return write(SHIFT, launches).args["y"]["role"]

    assert role(numbers(32)) == role(numbers(32), None) == "out"
    assert role(changed(numbers(32), 0, 0)) == "inout"
    assert role(None) == "out"  # It wrote what was there, so only poison can show that a candidate writes.


def test_pointers_into_one_allocation_are_apart_where_they_cannot_overlap(write, memory):
    pool = memory(numbers(256), changed(numbers(256), slice(64, 96), 0))
    written = write(SHIFT, [seen(SHIFTED, 1, 32, pool, At(pool, 256), None, 32)])
    assert written.args["bias"] == {"null": True}
    assert written.args["y"] == {"dtype": "float32", "shape": ["n"], "role": "out"}
    assert written.draft.shapes[0].regions["y"].offset_bytes == 256


@pytest.mark.slow
def test_aliases_and_unaligned_pointers_are_views(write, memory, replays):
    x = memory(numbers(32), numbers(32) + numbers(40)[1:33])
    written = write(SHIFT, [seen(SHIFTED, 1, 32, x, x, At(memory(numbers(40)), 4), 32)])
    assert (written.args["x"]["role"], written.args["y"]) == ("inout", {"dtype": "float32", "view": "x"})
    assert written.args["bias"] == {"dtype": "float32", "view": "bias_store", "start": 1}
    replays(written)


@pytest.mark.slow
def test_a_struct_whose_layout_is_unknown_is_passed_word_by_word(write, memory, replays):
    code = """struct Base { int count; };
    template <class T> struct Accessor : Base { T* data; int step; float by; };
    __global__ void scale(Accessor<float> a) { if (threadIdx.x < a.count) a.data[threadIdx.x * a.step] *= a.by; }"""
    data = memory(numbers(60), changed(numbers(60), slice(0, 60, 3), numbers(60)[::3] * 2))
    written = write(code, [seen("_Z5scale8AccessorIfE", 1, 32, [20, -559038737, data, 3, 2.0])])
    assert (written.args["a_at8"]["dtype"], written.args["a_at8"]["role"]) == ("float32", "inout")
    replays(written)


@pytest.mark.slow
def test_a_struct_and_a_symbol_hold_the_programs_values(write, memory, replays):
    code = """__constant__ float taps[2];
    struct Job { char mode; float2 range; float* x; int n; float least; };
    __global__ void filter(Job job) { int i = threadIdx.x;
      if (i < job.n && job.x[i] > job.least) job.x[i] = job.x[i] * taps[job.mode] + job.range.y; }"""
    x, taps = memory(numbers(8), numbers(8) * 2 + 0.25), memory(numbers(2))
    job = [b"\1" + bytes(7), 0.5, 0.25, x, 8, float("-inf")]
    written = write(code, [seen("_Z6filter3Job", 1, 32, job, variables={"taps": taps})])
    assert written.args["job_x"]["shape"] == ["n"]
    assert written.tables["symbols"] == [{"name": "taps", "dtype": "float32", "shape": [2], "init": "captured"}]
    replays(written)


def test_one_result_a_block_is_checked_as_a_sum(write, memory):
    code = """__global__ void total(const float* x, float* sums, int n) { float sum = 0;
      for (int i = blockIdx.x * blockDim.x; i < n; i += gridDim.x * blockDim.x) sum += x[i]; sums[blockIdx.x] = sum; }
    void run(float* x, float* sums, int n) { total<<<(n + 255) / 256, 256>>>(x, sums, n); }"""
    sums = memory(np.zeros(16, "f4"), changed(np.zeros(16, "f4"), slice(4), 1))
    assert (
        write(code, [seen("_Z5totalPKfPfi", 4, 256, memory(numbers(1000)), sums, 1000)]).args["sums"]["reduce"] == "sum"
    )


def test_data_that_holds_addresses_is_refused(write, memory):
    with pytest.raises(InputError, match="holds addresses"):
        write("__global__ void f(float** x) { x[0][0] = 1; }", [seen("_Z1fPPf", 1, 1, memory(numbers(2)))])


@pytest.mark.slow
def test_a_variable_that_the_kernel_writes_is_an_output(write, memory, replays):
    def written(before, after):
        code = "__device__ float total; __global__ void f(const float* x) { total = x[0] + x[1]; }"
        total = memory(np.full(1, before, "f4"), after and np.full(1, after, "f4"))
        return write(code, [seen("_Z1fPKf", 1, 1, memory(numbers(2)), variables={"total": total})])

    assert written(3, None).tables["symbols"][0]["role"] == "inout"
    replays(written(0, 3))
    with pytest.raises(AssertionError):
        replays(written(0, 4))
