"""A draft says what its kernel needs of the sizes, and nothing of a kernel that checks its bounds."""

import numpy as np
import pytest

from support.seen_launches import seen

WHOLE = "n % TILE == 0"
AT = "int i = blockIdx.x * TILE + threadIdx.x;"
UP, ROWS = "(n + TILE - 1) / TILE", "for (int j = 0; j < n; j += TILE)"


def code(body, grid):
    return f"""#define TILE 64
    __device__ void put(float* x, int i, int n) {{ if (i < n) x[i] = 1; }}
    __global__ void k(float* x, int n, int halo) {{ {body} }}
    void run(float* x, int n, int halo) {{ k<<<{grid}, TILE>>>(x, n, halo); }}"""


def of_sizes(tables):
    return [each for each in tables.get("restrictions", ()) if "n %" in each or "halo" in each]


@pytest.mark.parametrize(
    ("body", "grid", "blocks", "rules"),
    [
        (f"{AT} x[i] = 1;", UP, 16, [WHOLE]),
        (f"{AT} if (i < n) x[i] = 1;", UP, 16, []),
        ("x += blockIdx.x * TILE; int left = n - blockIdx.x * TILE; if (threadIdx.x < left) *x = 1;", UP, 16, []),
        (f"{AT} put(x, i, n);", UP, 16, []),
        (f"{AT} x[min(i, n - 1)] = 1;", UP, 16, []),
        (f"{AT} x[i] = 1;", "n / TILE", 16, [f"TILE == 64 or ({WHOLE} and n % 64 == 0)"]),
        (f"{AT} for (; i < n; i += gridDim.x * TILE) x[i] = 1;", "n / TILE", 16, []),
        (f"{ROWS} x[j + threadIdx.x] = 1;", "1", 1, [WHOLE]),
        (f"{ROWS} if (j + threadIdx.x < n) x[j + threadIdx.x] = 1;", "1", 1, []),
        (f"{ROWS} {{ int at = j + threadIdx.x; put(x, at, n); }}", "1", 1, []),
        ("for (int j = threadIdx.x; j < n; j += TILE) x[j] = 1;", "1", 1, []),
        (f"{AT} if (i < n) x[i] = halo;", "n / (TILE - 2 * halo) + 1", 18, ["TILE - 2 * halo > 0"]),
    ],
)
def test_the_needs_follow_from_the_grid_the_loops_and_the_checks(write, memory, body, grid, blocks, rules):
    x = memory(np.zeros(1024, "f4"), np.ones(1024, "f4"))
    assert of_sizes(write(code(body, grid), [seen("_Z1kPfii", blocks, 64, x, 1024, 2)]).tables) == rules


def test_a_need_that_the_program_itself_breaks_is_not_stated(write, memory):
    padded = memory(np.zeros(1024, "f4"), np.ones(1024, "f4"))
    assert not of_sizes(write(code(f"{AT} x[i] = 1;", UP), [seen("_Z1kPfii", 16, 64, padded, 1000, 2)]).tables)


def test_with_no_run_the_baseline_is_left_free(draft):
    assert of_sizes(draft(code(f"{AT} x[i] = 1;", UP))) == [f"TILE == 64 or {WHOLE}"]


@pytest.mark.parametrize(
    ("fill", "rule"),
    [
        ("reinterpret_cast<float4*>(&tile[4 * threadIdx.x])[0] = *(float4*)x;", "TILE == 4 * THREADS"),
        ("for (int j = threadIdx.x; j < TILE; j += THREADS) tile[j] = x[j];", None),
        ("if (threadIdx.x < TILE / 4) reinterpret_cast<float4*>(&tile[4 * threadIdx.x])[0] = *(float4*)x;", None),
    ],
)
def test_a_shared_tile_that_is_filled_in_one_step_grows_with_the_block(draft, fill, rule):
    source = f"""#define TILE 256
    #define THREADS 64
    __global__ void k(float* x) {{ __shared__ float tile[TILE]; {fill} __syncthreads(); *x = tile[THREADS]; }}
    void run(float* x) {{ k<<<1, THREADS>>>(x); }}"""
    rules = draft(source).get("restrictions", ())
    assert next((each for each in rules if each.startswith("TILE ==")), None) == rule
