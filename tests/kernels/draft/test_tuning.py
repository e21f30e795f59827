"""The parameters, the restrictions and the launch that a draft proposes."""

import pytest

from mctl.kernels.cpp.arithmetic import value_of_text

FLAT = """
__global__ void k(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = n;
}
#define UP(a, b) (((a) + (b) - 1) / (b))
inline int groups(int total, int each) { return (total - 1) / each + 1; }
template <class T> struct Pack { static constexpr int size = 16 / sizeof(T); };
using pack = Pack<short>;
"""


@pytest.mark.parametrize(
    ("host", "grid", "block"),
    [
        ("k<<<(count + 255) / 256, 256>>>(y, count);", ["ceil_div(n, THREADS)"], ["THREADS"]),
        ("k<<<count / 128, 128>>>(y, count);", ["n // THREADS"], ["THREADS"]),
        ("k<<<10, 128>>>(y, 1280);", ["1280 // THREADS"], ["THREADS"]),
        ("dim3 b(64), g(UP(count, b.x), 1, 1); k<<<g, b, 0, s>>>(y, count);", ["ceil_div(n, THREADS)"], ["THREADS"]),
        ("int t = 64; dim3 g; g.x = groups(count, t); k<<<g, t>>>(y, count);", ["(n - 1) // t + 1"], ["t"]),
        ("int t = 64; k<<<(int)ceil(count / (float)t), dim3{t}>>>(y, count);", ["ceil_div(n, t)"], ["t"]),
        ("int t = 64, g = cdiv(count, t * pack::size); k<<<g, t>>>(y, count);", ["ceil_div(n, t * 8)"], ["t"]),
        ("int t = 64; k<< <UP(count * rows, t), t>> >(y, count * rows);", ["ceil_div(n, t)"], ["t"]),
        ("int t = 64; k<<<dim3(UP(count, t), rows), t>>>(y, count);", ["ceil_div(n, t)", "rows"], ["t"]),
        ("int t = 64; k<<<dim3(UP(count, t), rows), t>>>(y, count * rows);", ["?", "?"], ["t"]),
        ("int t = 64, g = 5; if (rows) g = 6; k<<<g, t>>>(y, count);", ["?"], ["t"]),
        ("int t = 64; k<<<ask(), t>>>(y, count);", ["?"], ["t"]),
    ],
)
def test_a_launch_is_translated_and_follows_the_blocks_size(draft, host, grid, block):
    tables = draft(f"{FLAT}void run(float* y, int count, int rows, cudaStream_t s) {{ {host} }}")
    assert tables["launch"] == {"grid": grid, "block": block}
    assert list(tables["params"]) == [*block, "MAX_REGISTERS"]


def test_a_launchers_own_block_size_is_the_parameter(draft):
    tables = draft("""
        __global__ void k(float* y, float eps, int rows) { extern __shared__ float s[]; y[blockDim.y] = eps; }
        void run(float* y, int rows, int block_size) {
          int block_y = block_size / 32;
          k<<<prop.multiProcessorCount * 2, dim3(32, block_y), block_y * sizeof(float)>>>(y, 1e-3f, 100);
          k<<<unknown(), 1>>>(y, 1, 1);
        }""")
    assert tables["launch"]["grid"] == ["sm_count * 2"]
    assert tables["launch"]["block"] == [32, "block_size // 32"]
    assert tables["launch"]["shared_bytes"] == "block_size // 32 * 4"
    assert (tables["args"][1]["value"], tables["shapes"]) == (0.001, [{"rows": 100}])


def test_a_block_that_the_kernel_is_written_for_stays(draft):
    tables = draft("""
        __global__ void __cluster_dims__(2, 1, 1) k(float* y) { __shared__ float s[128]; y[blockDim.x] = s[0]; }
        void run(float* y) { k<<<4, 128>>>(y); }""")
    assert tables["launch"] == {"grid": [4], "block": [128], "cluster": [2, 1, 1]}
    assert (list(tables["params"]), "options" in tables) == (["MAX_REGISTERS"], False)


def test_a_template_in_a_header_takes_its_baseline_from_the_file_that_launches_it(draft, tmp_path):
    (tmp_path / "run.cu").write_text("""
        const int LANES = 32;
        #include "k.cuh"
        void run(double* y, int m) {
          const int ROWS = 32, EACH = 4;
          k<double, ROWS, EACH, 5><<<(m + ROWS - 1) / ROWS, ROWS * ROWS / EACH>>>(y, m);
        }""")
    code = """
        template <class T, int BM, int TM, int ORDER> __global__ void k(T* y, int m) {
          static_assert(BM >= 32, "");
          __shared__ T tile[BM * BM];
          y[threadIdx.x / (BM / TM)] = ORDER * LANES;
        }"""
    tables = draft(code, name="k.cuh")
    assert (tables["kernel"], tables["baseline"]) == ("k<double, BM, TM, 5>", {"BM": 32, "TM": 4})
    assert tables["launch"] == {"grid": ["ceil_div(m, BM)"], "block": ["BM * BM // TM"]}
    assert tables["restrictions"][:3] == ["BM * BM // TM <= 1024", "BM % TM == 0", "BM >= 32"]
    assert (tables["shapes"], tables["bind"]["LANES"]) == ([{"LANES": 32, "m": "?"}], "constant")


def test_numbers_that_repeat_a_template_argument_follow_it(draft):
    tables = draft("""
        template <int BLOCKSIZE> __global__ void k(float* y, int n) { int row = blockIdx.x; y[row * BLOCKSIZE] = 1; }
        void run(float* y, int n) { k<32><<<(n + 31) / 32, 32 * 32>>>(y, n); }""")
    assert tables["launch"] == {"grid": ["ceil_div(n, BLOCKSIZE)"], "block": ["BLOCKSIZE * BLOCKSIZE"]}
    assert tables["params"]["BLOCKSIZE"] == [8, 12, 16, 24, 32]


def test_restrictions_keep_divisions_whole_and_shared_memory_small(draft):
    tables = draft("""
        template <int BK = 64, int BM = 128, int TM = 64> __global__ void k(float* y) {
          __shared__ float a[BM][BK];
          y[BM / TM] = a[0][0];
        }""")
    assert tables["restrictions"] == ["BM % TM == 0", "4 * BM * BK <= 49152"]


def test_only_numbers_that_look_like_a_schedule_are_tuned(draft):
    tables = draft("""
        #define WARP_SIZE 32
        #define FILTER_TILE 5
        #define IMAGE_WIDTH 640
        #define TILE_W 16
        #define TILE_AREA (TILE_W * TILE_W)
        #define ELSEWHERE_TILE 4
        constexpr int kStages = 3, kClasses = 10;
        __global__ void k(float* y) {
          cg::thread_block_tile<32> warp = cg::tiled_partition<32>(cg::this_thread_block());
          const int UNROLL = 4;
        #if use_shared_mem
        #endif
        #if use_bias
        #endif
          y[WARP_SIZE + FILTER_TILE + IMAGE_WIDTH + TILE_AREA + kStages + kClasses + UNROLL] = warp.size() * FLT_MAX;
        }""")
    assert tables["baseline"] == {"UNROLL": 4, "kStages": 3, "TILE_W": 16, "use_shared_mem": 0}
    assert "shapes" not in tables


def test_one_result_a_block_is_compared_as_a_sum(draft):
    (entry, _) = draft("""
        __global__ void k(float* sums, int n) { if (blockIdx.x * blockDim.x < n) sums[blockIdx.x] = 1; }
        void run(float* s, int n) { k<<<(n + 63) / 64, 64>>>(s, n); }""")["args"]
    assert (entry["shape"], entry["reduce"]) == (["ceil_div(n, THREADS)"], "sum")


@pytest.mark.parametrize(
    ("host", "params", "launch"),
    [
        ("k<<<4, THREADS>>>(y, 4 * THREADS);", ["THREADS"], {"grid": ["ceil_div(n, THREADS)"], "block": ["THREADS"]}),
        ("int count = 512; k<<<1, count>>>(y, count);", [], {"grid": [1], "block": ["n"]}),
        ("k<<<512 / sizeof(float), LIMIT / 2>>>(y, 512);", [], {"grid": [128], "block": [4]}),
    ],
)
def test_no_parameter_changes_the_problems_size(draft, host, params, launch):
    tables = draft(f"""
        #define THREADS 128
        #define LIMIT 8
        __global__ void k(float* y, int n) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = LIMIT; }}
        void run(float* y) {{ {host} }}""")
    assert (tables["shapes"], tables["args"][1]["value"]) == ([{"n": 512}], "n")
    assert (list(tables["params"]), tables["launch"]) == ([*params, "MAX_REGISTERS"], launch)


def test_a_launcher_that_picks_the_template_by_its_block_size_has_one_parameter(draft):
    tables = draft("""
        template <int blockSize> __global__ void k(float* y) { y[blockDim.x] = blockSize; }
        void run(float* y, int threads) { if (threads == 512) k<512><<<9, dim3(threads, 1)>>>(y); }""")
    assert (tables["baseline"], tables["launch"]["block"]) == ({"blockSize": 512}, ["blockSize"])


def test_a_tile_is_not_taken_for_the_block_where_a_thread_may_cover_several_rows(draft):
    tables = draft("""
        const int TILE = 32, BLOCK_ROWS = 8;
        __global__ void k(float* y) {
          int column = blockIdx.x * TILE + threadIdx.x, row = blockIdx.y * TILE + threadIdx.y;
          for (int i = 0; i < TILE; i += BLOCK_ROWS) y[row + i] = column;
        }""")
    assert tables["launch"]["block"] == ["?", "?"]


def test_a_size_does_not_take_the_name_of_a_macro(draft):
    tables = draft("#ifdef FIXED\n#define pitch 384\n#endif\n__global__ void k(int pitch) {}")
    assert tables["shapes"] == [{"pitch_": "?"}]


@pytest.mark.parametrize(
    ("code", "value"),
    [("1 << 4 + 1", 32), ("0x10u / 3 % 4", 1), ("010 + 1'000", 1008), ("!0 && 2 > 1 ? 1.5f : 2", 1.5), ("1 / 0", None)],
)
def test_arithmetic_keeps_its_meaning(code, value):
    assert value_of_text(code) == value
