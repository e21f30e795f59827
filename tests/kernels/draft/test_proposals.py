"""What a draft adds to a source's own parameters, and the values that it gives those."""

import pytest

FIRST = "blockIdx.x * blockDim.x + threadIdx.x"
STRIDING = f"for (int i = {FIRST}; i < n; i += gridDim.x * blockDim.x) s += x[i];"


def kernel(body, head="", launch="(n + 255) / 256, 256"):
    return f"""
        #define UNROLLED _Pragma("unroll")
        __global__ void {head} k(const float* x, float* y, int n) {{
          float s = 0;
          {body}
        }}
        void run(float* x, float* y, int n) {{ k<<<{launch}>>>(x, y, n); }}"""


@pytest.mark.parametrize(
    ("body", "has_between"),
    [
        (f"y[{FIRST}] = s;", True),
        ("for (int d = 16; d > 0; d /= 2) s += __shfl_down_sync(~0, s, d); y[blockDim.x] = s;", True),
        ("for (int d = blockDim.x / 2; d > 0; d >>= 1) y[threadIdx.x] += y[threadIdx.x + d];", False),
        ("int size = blockDim.x, d = 1; while (d < size) { y[d] = s; d = d * 2; }", False),
        ("y[n & (blockDim.x - 1)] = s;", False),
    ],
)
def test_a_block_between_powers_of_two_is_proposed_unless_the_kernel_halves_it(draft, body, has_between):
    between = [96, 192, 384, 768] if has_between else []
    assert draft(kernel(body))["params"]["THREADS"] == sorted([64, 128, 256, 512, 1024, *between])


@pytest.mark.parametrize(
    ("body", "binding"),
    [
        (STRIDING, "unroll 1"),
        ("for (int r = 0; r < n; r++) for (int c = 0; c < n; c++) for (int j = 0; j < 4; j++) s += x[c];", "unroll 2"),
        (f"for (int j = 0; j < 4; j++) s++;\n#pragma unroll 4\n{STRIDING}\n{STRIDING}", "unroll 2 3"),
        (f"\n#ifdef OTHER\n{STRIDING}\n#endif\ns = 1;\n{STRIDING}", "unroll 2"),
        (f"\n#pragma unroll\n{STRIDING}", None),
        (f"UNROLLED {STRIDING}", None),
        (f"\n#if __CUDA_ARCH__ > 800\n#pragma unroll 2\n#endif\n{STRIDING}", None),
        ("for (int d = n; d > 0; d /= 2) s += x[d];", None),
    ],
)
def test_the_innermost_long_loops_are_unrolled(draft, body, binding):
    assert draft(kernel(body))["bind"].get("UNROLL") == binding


def test_a_kernel_with_launch_bounds_gets_their_second_number(draft):
    tables = draft(kernel("y[0] = s;", head="__launch_bounds__(512)"))
    assert (tables["bind"], tables["restrictions"]) == ({"MIN_BLOCKS": "min_blocks"}, ["MIN_BLOCKS * 512 <= 2048"])


def test_a_kernel_that_is_declared_with_launch_bounds_gets_no_cap(draft):
    declared = "__global__ void __launch_bounds__(512) k(const float* x, float* y, int n);"
    assert draft(declared + kernel(STRIDING))["bind"] == {"UNROLL": "unroll 1"}


@pytest.mark.parametrize(
    ("host", "grid"),
    [
        ("int blocks = (n + 255) / 256; if (blocks > 1024) blocks = 1024;", "min(ceil_div(n, 256), 1024)"),
        ("int blocks = n / 256; if (1 > blocks) { blocks = 1; }", "max(1, n // THREADS)"),
        (
            "int sms = 0; cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0); int blocks = 5 * sms;",
            "5 * sm_count",
        ),
        ("int blocks = 1;", "1"),
        ("int blocks = (n + 255) / 256; if (blocks > 1024) blocks = 512;", "?"),
        ("int blocks = 0, threads; cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, k);", "?"),
        ("int blocks = configured_blocks();", "?"),
    ],
)
def test_the_grid_of_a_grid_stride_loop_is_read_or_left_blank_and_never_guessed(draft, host, grid):
    source = kernel(STRIDING, launch="blocks, 256").replace("k<<<", f"{host} k<<<")
    assert draft(source)["launch"]["grid"][0].rpartition(" else ")[2] == grid


def test_a_loop_that_is_given_its_stride_keeps_the_number_of_threads_that_is_shipped(draft):
    body = f"for (int i = {FIRST}; i < n; i += 2048) y[i] = x[i];"
    assert draft(kernel(body, launch="8, 256"))["launch"]["grid"] == ["2048 // THREADS"]


def test_a_block_that_follows_the_problem_keeps_room_for_1024_threads(draft):
    tables = draft(kernel("for (int i = 0; i < n; i++) y[threadIdx.x] += x[i];", launch="1, n"))
    assert max(tables["params"]["MAX_REGISTERS"]) == 64
    assert tables["restrictions"] == ["MAX_REGISTERS > 0 or UNROLL == 0"]


@pytest.mark.parametrize(
    ("body", "launch", "grid"),
    [
        (STRIDING, "n / 256, 256", "min(n // THREADS, BLOCKS_PER_SM * sm_count) if BLOCKS_PER_SM else n // THREADS"),
        (STRIDING, "80, 256", "BLOCKS_PER_SM * sm_count if BLOCKS_PER_SM else 80"),
        (f"{STRIDING} y[blockIdx.x] = s;", "80, 256", 80),
        (f"int block = blockIdx.x; float* own = y + block; {STRIDING} *own = s;", "80, 256", 80),
        (
            f"int first = {FIRST}, step = gridDim.x * blockDim.x; for (int i = first; i < n; i += step) y[i] = s;",
            "80, 256",
            "BLOCKS_PER_SM * sm_count if BLOCKS_PER_SM else 80",
        ),
        (f"{STRIDING} cg::this_grid().sync();", "80, 256", 80),
    ],
)
def test_a_grid_is_tuned_where_any_grid_does_the_same_work(draft, body, launch, grid):
    assert draft(kernel(body, launch=launch))["launch"]["grid"] == [grid]


def test_a_hint_takes_no_name_of_the_sources(draft):
    assert list(draft("enum { MAX_REGISTERS };" + kernel("y[0] = s;"))["bind"]) == ["MAX_REGISTERS_"]
