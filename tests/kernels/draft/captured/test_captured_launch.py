"""The kernel, the parameters and the launch of a target that is written from a run."""

import re

import numpy as np
import pytest

from mctl.kernels.draft.captured.asking import MOST_REBUILD_SECONDS, LimitedRebuild
from mctl.records.build import TensorMap
from mctl.records.errors import InputError, MctlError
from support.seen_launches import At, seen, surveyed

FILL = "__global__ void fill(float* x, int n) { int i = blockIdx.x * TILE + threadIdx.x; if (i < n) x[i] = 1; }\n"
HIDDEN = f"""#define TILE 64
{FILL}
int blocks_for(int n) {{ int count = 0; for (int at = 0; at < n; at += TILE - 2) ++count; return count; }}
void run(float* x, int n) {{ fill<<<blocks_for(n), TILE>>>(x, n); }}
""".replace("blockIdx.x * TILE + threadIdx.x", "start(TILE)")


@pytest.fixture
def ones(memory):
    return lambda count: memory(np.zeros(count, "f4"), np.ones(count, "f4"))


def test_the_symbol_chooses_the_site_the_types_and_the_baseline(write, memory):
    code = """namespace ops { template <class T, int TILE, bool ADD> static __global__ void fill(T* x, int n) {
      int i = blockIdx.x * TILE + threadIdx.x; if (i < n) x[i] = ADD; } }
    template <class T> void run(T* x, int n, bool small) {
      if (small) { ops::fill<T, 32, true><<<1, 32>>>(x, n); return; }
      constexpr int WIDE = 128; ops::fill<T, WIDE, true><<<(n + WIDE - 1) / WIDE, WIDE>>>(x, n); }"""
    x = memory(np.zeros(1000), np.ones(1000))
    written = write(code, [seen("_ZN3ops4fillIdLi128ELb1EEEvPT_i", 8, 128, x, 1000)])
    assert written.tables["kernel"] == "ops::fill<double, TILE, true>"
    assert written.tables["baseline"]["TILE"] == 128
    assert written.args["x"] == {"dtype": "float64", "shape": ["n"], "role": "out"}
    assert written.grid(TILE=256) == (4, 1, 1)


def test_an_overload_is_told_by_its_types(write, memory):
    code = """__global__ void f(float* x) { x[threadIdx.x] = 1; }
    __global__ void f(int* x, int n) { x[threadIdx.x] = n; }
    __global__ void f(double* x) { x[threadIdx.x] = 1; }"""
    written = write(code, [seen("_Z1fPd", 1, 32, memory(np.zeros(32), np.ones(32)))])
    assert (written.tables["kernel"], written.args["x"]["dtype"]) == ("f(double*)", "float64")


def test_a_grid_from_a_caller_follows_the_parameter_and_the_scalars_stay_tied(write, ones):
    code = """#define TILE 16
    __global__ void relax(float* x, int n, int halo, int steps) {
      int i = blockIdx.x * (TILE - 2 * halo) + threadIdx.x; if (i < n) x[i] = steps; }
    void loop(float* x, int n, int total, int depth, int halo, int blocks) {
      for (int t = 0; t < total; t += depth) relax<<<blocks, TILE>>>(x, n, halo, min(depth, total - t)); }
    int main(int, char** argv) { int n = atoi(argv[1]), depth = atoi(argv[2]); float* x;
      int inner = TILE - 4 * depth; loop(x, n, atoi(argv[3]), depth, 2 * depth, (n + inner - 1) / inner); }"""
    written = write(code, [seen("_Z5relaxPfiii", 13, 16, ones(100), 100, 4, 2)])
    assert written.grid(TILE=32) == (5, 1, 1)
    assert written.args["steps"]["value"] == "min(halo // 2, steps)"


@pytest.mark.parametrize("passed", ["Job job{x, n, tiles};", "Job job; job.x = x; job.n = n; job.tiles = tiles;"])
def test_a_count_of_tiles_in_a_struct_follows_the_parameter(write, ones, passed):
    code = f"""#define TILE 32
    struct Job {{ float* x; int n; int tiles; }};
    __global__ void fill(Job job) {{ int i = blockIdx.x * TILE + threadIdx.x; if (i < job.n) job.x[i] = job.tiles; }}
    void run(float* x, int n) {{ int tiles = (n + TILE - 1) / TILE; {passed} fill<<<job.tiles, TILE>>>(job); }}"""
    written = write(code, [seen("_Z4fill3Job", 4, 32, [ones(100), 100, 4])])
    assert written.args["tiles"]["value"] == "ceil_div(n, TILE)"
    assert (written.tables["shapes"], written.grid(TILE=64)) == ([{"n": 100}], (2, 1, 1))


def test_a_size_inside_a_librarys_struct_is_found_by_its_value(write, ones):
    code = """__global__ void fill(lib::Accessor<float, 2> x) {
      int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < x.size(1)) x[blockIdx.y][i] = 1; }
    void run(Tensor x) { const auto width = x.size(1); const int threads = 128;
      fill<<<dim3((width + threads - 1) / threads, x.size(0)), threads>>>(x.accessor()); }"""
    written = write(code, [seen("_Z4fillN3lib8AccessorIfLi2EEE", (3, 16), 128, [ones(16 * 300), 16, 300, 300, 1])])
    assert written.grid(threads=64) == (5, 16, 1)
    assert (written.args["x_at0"]["shape"], written.args["x_at16"]["value"]) == (["x_at8", "x_at12"], "x_at12")


def test_a_block_that_only_the_run_shows_is_the_baseline(write, ones):
    code = FILL.replace("TILE", "blockDim.x")
    code += "void run(float* x, int n, int threads) { fill<<<(n + threads - 1) / threads, threads>>>(x, n); }"
    written = write(code, [seen("_Z4fillPfi", 11, 96, ones(1000), 1000)])
    assert (written.tables["baseline"]["threads"], written.grid(threads=500)) == (96, (2, 1, 1))

    others = [surveyed(seen("_Z4fillPfi", 4, 256, ones(1000), 1000))]
    written = write(code, [seen("_Z4fillPfi", 11, 96, ones(1000), 1000)], others)
    assert "threads" not in written.target.baseline
    assert written.tables["shapes"] == [{"threads": 96, "n": 1000}]


def test_a_value_that_the_build_was_given_is_the_baseline(write, ones):
    code = (
        f"#ifndef TILE\n#define TILE 64\n#endif\n{FILL} void run(float* x, int n) {{ fill<<<n / TILE, TILE>>>(x, n); }}"
    )
    written = write(code, [seen("_Z4fillPfi", 4, 32, ones(128), 128)])
    assert (written.target.baseline["TILE"], written.grid(TILE=128)) == (32, (1, 1, 1))


def test_a_launch_that_the_source_contradicts_is_kept_as_it_ran(write, ones):
    code = "__global__ void f(float* x) { x[threadIdx.x] = 1; }\nvoid run(float* x) { f<<<1, 64>>>(x); }"
    assert write(code, [seen("_Z1fPf", 1, 96, ones(96))]).tables["launch"]["block"] == [96]


def test_a_formula_that_one_launch_contradicts_is_not_used(write, ones):
    code = f"#define TILE 64\n{FILL} void run(float* x, int n) {{ fill<<<n / TILE, TILE>>>(x, n); }}"
    captured = [seen("_Z4fillPfi", 2, 64, ones(128), 128)]
    assert "TILE" in write(code, captured).target.baseline
    written = write(code, captured, [surveyed(seen("_Z4fillPfi", 9, 64, ones(100), 100))])
    assert "TILE" not in written.target.baseline


def test_launches_from_another_site_are_left_out(write, ones):
    code = f"""#define TILE 64\n{FILL}
    void warm_up(float* x, int n) {{ fill<<<1, 32>>>(x, n); }}
    void run(float* x, int n) {{ fill<<<(n + TILE - 1) / TILE, TILE>>>(x, n); }}"""
    captured = [seen("_Z4fillPfi", 16, 64, ones(1000), 1000, time_ms=5.0), seen("_Z4fillPfi", 1, 32, ones(500), 500)]
    written = write(code, captured)
    assert (written.tables["shapes"], written.grid(TILE=128)) == ([{"n": 1000}], (8, 1, 1))


def test_shared_memory_that_is_a_structs_size_follows_the_parameter(write, ones):
    code = f"""template <class T, int ROWS> struct Staging {{ alignas(16) T a[ROWS * 8]; int b[ROWS]; }};
    template <int TILE> {FILL} void run(float* x, int n) {{ constexpr int TILE = 64;
      fill<TILE><<<n / TILE, TILE, sizeof(Staging<double, TILE>)>>>(x, n); }}"""
    target = write(code, [seen("_Z4fillILi64EEvPfi", 2, 64, ones(128), 128, shared_bytes=68 * 64)]).target
    assert target.launches(target.baseline | {"TILE": 32})[0].shared_bytes == 68 * 32


def rebuilt(launch):
    """A program whose launch follows its TILE."""

    def ask(files):
        ask.values += [tile := int(re.findall(rb"TILE =? ?(\d+)", *files.values())[0])]
        return [surveyed(launch(tile))]

    ask.values = []
    return ask


def test_the_program_is_asked_where_the_source_hides_the_grid(write, ones):
    def launch(tile):
        return seen("_Z4fillPfi", -(-100_000 // (tile - 2)), tile, ones(100_000), 100_000)

    written = write(HIDDEN, [launch(64)], ask=(ask := rebuilt(launch)))
    assert written.tables["launch"]["grid"] == ["ceil_div(n, TILE - 2)"]
    assert ask.values == [32]


def test_a_slow_program_is_not_rebuilt(write, ones):
    ask = LimitedRebuild(rebuild := rebuilt(None), expected_seconds=MOST_REBUILD_SECONDS + 1)
    assert "TILE" not in write(HIDDEN, [seen("_Z4fillPfi", 17, 64, ones(1000), 1000)], ask=ask).target.baseline
    assert rebuild.values == []


def test_no_source_is_edited_for_a_macro_that_the_build_passes(write, ones, tmp_path):
    (tmp_path / "Makefile").write_text("k: k.cu\n\tnvcc -DTILE=64 k.cu -o k\n")
    code = HIDDEN.replace("#define TILE 64", "#ifndef TILE\n#define TILE 64\n#endif")
    written = write(code, [seen("_Z4fillPfi", 17, 64, ones(1000), 1000)], ask=(ask := rebuilt(None)))
    assert ("TILE" in written.target.baseline, ask.values) == (False, [])


def test_no_more_blocks_are_asked_for_than_fit_an_sms_shared_memory(write, ones):
    code = """__global__ void __launch_bounds__(64) fill(float* x, int n) { x[threadIdx.x] = n; }
    void run(float* x, int n) { fill<<<1, 64, 100000>>>(x, n); }"""
    target = write(code, [seen("_Z4fillPfi", 1, 64, ones(64), 64, shared_bytes=100_000)]).target
    assert [bool(target.space.violation(target.baseline | {"MIN_BLOCKS": each})) for each in (2, 3)] == [False, True]


def refusing(_):
    raise MctlError("the build failed")


@pytest.mark.parametrize("kind", ["none", "fails", "no formula", "unchanged"])
def test_a_parameter_whose_effect_stays_unknown_is_not_tuned(write, ones, kind):
    first = seen("_Z4fillPfi", 17, 64, ones(1000), 1000)
    asks = {
        "none": None,
        "fails": refusing,
        "no formula": rebuilt(lambda tile: seen("_Z4fillPfi", 977, tile, ones(1000), 1000)),
        "unchanged": lambda _: [surveyed(first)],
    }
    written = write(HIDDEN, [first], ask=asks[kind])
    assert "TILE" not in written.target.baseline
    assert [note for note in written.draft.notes if "TILE" in note]


def test_a_tensor_maps_box_follows_the_parameter(write, memory):
    code = """#include <cuda.h>
    template <int TILE> __global__ void load(const __grid_constant__ CUtensorMap map, int rows, int columns) {}
    void run(float* x, int rows, int columns) { constexpr int TILE = 64;
      CUtensorMap map = describe(x, rows, columns, TILE); load<TILE><<<rows / TILE, 128>>>(map, rows, columns); }"""

    def launch(tile):
        numbers = dict.fromkeys(("interleave", "swizzle", "l2_promotion", "fill"), 0)
        sizes = {"sizes": (48, 256), "strides": (192,), "box": (16, tile), "steps": (1, 1)}
        at = At(memory(np.zeros(256 * 48, "f4")), layout=TensorMap(buffer="", data_type=7, **sizes, **numbers))
        return seen(f"_Z4loadILi{tile}EEv14CUtensorMap_stii", 256 // tile, 128, at, 256, 48)

    written = write(code, [launch(64)], ask=rebuilt(launch))
    table = written.args["map"]["tensor_map"]
    assert (table["sizes"], table["strides"], table["box"]) == (["columns", "rows"], ["4 * columns"], [16, "TILE"])
    assert written.draft.shapes[0].regions[table["buffer"]].shape == (256 * 48,)


def test_shapes_are_weighted_by_time_and_hold_what_differs(write, ones):
    code = "__global__ void f(float* x, int n, float a, float b, unsigned seed) { x[threadIdx.x] = a + b + seed + n; }"

    def launch(n, a, time_ms):
        return seen("_Z1fPfiffj", 1, n, ones(n), n, a, 0.1, 7, time_ms=time_ms)

    written = write(code, [launch(512, 1.5, 6.0), launch(32, 2.5, 1.0)], [surveyed(launch(64, 0.5, 1.0))])
    assert [(each["n"], each["a"], each["weight"]) for each in written.tables["shapes"]] == [
        (512, 1.5, 0.75),
        (32, 2.5, 0.25),
    ]
    assert (written.args["b"]["value"], written.args["seed"]["value"]) == (0.1, 7)


def test_a_header_that_leans_on_its_includer_is_built_through_it(write, memory, tmp_path):
    (tmp_path / "main.cu").write_text('typedef float real;\n#include "k.cuh"\n')
    code = "__global__ void f(real* x) { x[threadIdx.x] = 1; }\nvoid run(real* x) { f<<<1, 32>>>(x); }"
    launch = seen("_Z1fPf", 1, 32, memory(np.zeros(32, "f4"), np.ones(32, "f4")))
    assert write(code, [launch], name="k.cuh").tables["source"] == "main.cu"


def test_a_kernel_that_the_source_no_longer_has_is_refused(write, ones):
    with pytest.raises(InputError, match="does not define `gone`"):
        write(FILL, [seen("_Z4gonePf", 1, 32, ones(32))])
