"""A drafted grid covers the data for every drafted value, or is a blank."""

import pytest

FIRST = "blockIdx.x * blockDim.x + threadIdx.x"
BY_THREADS = "ceil_div(n, THREADS)"


def source(body, grid="(n + 255) / 256", above=""):
    launcher = f"void go(float* y, int n, int m) {{ k<<<{grid}, 256>>>(y, n); }}" if grid else ""
    return f"{above}\n__global__ void k(float* y, int n) {{ {body} }}\n{launcher}"


def indexed(index, *more):
    return source(f"size_t i = {index}; if (i < n) y[i] = 1;", *more)


CASES = {
    "static_cast": (indexed("static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x"), BY_THREADS),
    "a cast as a call": (indexed("size_t(blockIdx.x) * blockDim.x + threadIdx.x"), BY_THREADS),
    "a cast of the block": (indexed("threadIdx.x + blockIdx.x * (int64_t)blockDim.x"), BY_THREADS),
    "a wide one": (indexed("1ull * blockDim.x * blockIdx.x + threadIdx.x"), BY_THREADS),
    "copies": (source("int b = blockIdx.x, w = blockDim.x; y[b * w + threadIdx.x] = 1;", "n / 256"), "n // THREADS"),
    "a helper": (indexed("own()", "(n + 255) / 256", f"__device__ int own() {{ return {FIRST}; }}"), BY_THREADS),
    "a group": (
        source("auto g = this_grid(); this_thread_block(); y[g.thread_rank()] = 1;", "n / 256"),
        "n // THREADS",
    ),
    "vectors": (indexed(f"({FIRST}) * 4", "(n + 1023) / 1024"), "ceil_div(n, THREADS * 4)"),
    "a shift": (indexed(f"({FIRST}) << 1", "(n + 511) / 512"), "ceil_div(n, THREADS * 2)"),
    "a row a warp": (indexed(f"({FIRST}) / 32", "(n + 7) / 8"), "ceil_div(n, THREADS // 32)"),
    "one block more": (indexed(FIRST, "n / 256 + 1"), "n // THREADS + 1"),
    "two each": (source(f"int i = {FIRST}; if (i < n) y[i] = y[i + n / 2];", "n / 512"), "n // (2 * THREADS)"),
    "a tuned count": (indexed(f"({FIRST}) * VEC", "n / 1024", "#define VEC 4"), "n // (THREADS * VEC)"),
    "tiles of rows": (
        source("y[blockIdx.x / n * 1024 + blockIdx.x % 4 * blockDim.x + threadIdx.x] = 1;", "4 * n"),
        "4 * n * 256 // THREADS",
    ),
    "a factor that cannot be read": (source("y[blockIdx.x * width(blockDim.x) + threadIdx.x] = 1;"), "?"),
    "an intrinsic, and a float": (
        indexed("__umul24(blockIdx.x, blockDim.x) + threadIdx.x", "(int)ceil(n / 256.0)"),
        BY_THREADS,
    ),
    "from the last block": (indexed("(gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x"), BY_THREADS),
    "a test of the rest": (
        source(f"int i = {FIRST}; if (4 * i < n) y[i] = 1;", "n / 1024 + (n % 1024 != 0)"),
        "n // (4 * THREADS) + (n % (4 * THREADS) != 0)",
    ),
    "an index in stages": (source("int i = blockIdx.x; i *= blockDim.x; y[i + threadIdx.x] = 1;"), "?"),
    "a block's own stretch": (
        source("for (int i = threadIdx.x; i < 256; i += blockDim.x) y[blockIdx.x * 256 + i] = 1;"),
        "ceil_div(n, 256)",
    ),
    "no launch": (indexed(f"({FIRST}) * 4", ""), "ceil_div(n, THREADS * 4)"),
    "no launch, and a wait": (
        source(f"for (int i = {FIRST}; i < n; i += gridDim.x * blockDim.x) y[i] = 1; this_grid().sync();", ""),
        "sm_count",
    ),
    "no launch, and a remainder": (indexed("blockIdx.x % 4 * blockDim.x + threadIdx.x", ""), "?"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_grid_follows_what_a_block_takes(draft, case):
    code, grid = CASES[case]
    assert draft(code)["launch"]["grid"] == [grid]


FOLDED = {
    "two axes in one": """#define TILE 16
        __global__ void k(float* y, int m, int n) {
          int across = (n + TILE - 1) / TILE;
          int r = blockIdx.x / across * TILE + threadIdx.y, c = blockIdx.x % across * TILE + threadIdx.x;
          if (r < m && c < n) y[r * n + c] = 1;
        }
        void go(float* y, int m, int n) { k<<<((m + 15) / 16) * ((n + 15) / 16), dim3(TILE, TILE)>>>(y, m, n); }""",
    "one axis in two": indexed(
        "(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x", "dim3(1024, (n + 262143) / 262144)"
    ),
}


@pytest.mark.parametrize(
    ("case", "grid"),
    [
        ("two axes in one", ["ceil_div(m, TILE) * ceil_div(n, TILE)"]),
        ("one axis in two", ["262144 // THREADS", "?"]),
    ],
)
def test_a_folded_grid_follows_too(draft, case, grid):
    assert draft(FOLDED[case])["launch"]["grid"] == grid


@pytest.mark.parametrize(("caller", "shipped"), [("", "?"), ("void all(float* y) { go(y, 4096, 64); }", 64)])
def test_the_launchers_number_of_partial_sums_is_a_parameter(draft, caller, shipped):
    tables = draft(f"""
        __global__ void k(float* parts, int n) {{
          float sum = 0;
          for (int i = blockIdx.x * 128 + threadIdx.x; i < n; i += gridDim.x * 128) sum += i;
          if (threadIdx.x == 0) parts[blockIdx.x] = sum;
        }}
        void go(float* parts, int n, int blocks) {{ k<<<blocks, 128>>>(parts, n); }}
        {caller}""")
    assert (tables["launch"]["grid"], tables["baseline"]["blocks"]) == (["blocks"], shipped)
    assert (tables["args"][0]["shape"], tables["args"][0]["reduce"]) == (["blocks"], "sum")
    assert len(tables["params"]["blocks"]) > 3


HALO = """#define TILE 8
__global__ void k(float* y, int n) { y[blockIdx.x * (TILE - 2) + threadIdx.x] = 1; }
void step(float* y, int n, int tiles) { k<<<tiles, TILE>>>(y, n); }
"""


@pytest.mark.parametrize(
    ("caller", "grid"),
    [
        ("void all(float* y, int size) { step(y, size, (size + TILE - 3) / (TILE - 2)); }", "ceil_div(n, TILE - 2)"),
        ("void all(float* y, int size) { step(y, size, tiles_of(size, TILE)); }", "?"),
        ("", "tiles * 6 // (TILE - 2)"),
    ],
)
def test_a_grid_that_the_caller_computes_from_the_tile_is_the_callers(draft, caller, grid):
    tables = draft(HALO + caller)
    assert tables["launch"]["grid"] == [grid]
    assert grid == "?" or "TILE - 2 > 0" in tables["restrictions"]


def test_the_cases_of_a_switch_are_left_to_the_user(draft):
    tables = draft("""
template <int THREADS> __global__ void k(float* y, int cols) { y[blockIdx.x * THREADS + threadIdx.x] = cols; }
void go(float* y, int rows, int cols) {
  switch (cols) {
    case 32: k<32><<<rows, 32>>>(y, 32); break;
    case 512: k<512><<<rows, 512>>>(y, 512); break;
  }
}""")
    assert (tables["shapes"], tables["baseline"]) == ([{"cols": "?", "rows": "?"}], {"THREADS": "?"})
    assert tables["launch"]["grid"] == ["rows * cols // THREADS"]
    assert "rows * cols % THREADS == 0" in tables["restrictions"]
