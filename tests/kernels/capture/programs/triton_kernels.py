"""A program whose Triton launches hold what a draft finds hard. Its argument chooses further launches."""

import random
import sys

import cpu_triton
import torch
import triton
import triton.language as tl

TILES = [triton.Config({"BM": size, "BN": 32}, num_warps=warps) for size, warps in ((16, 2), (32, 4))]


@triton.autotune(TILES, key=["M", "N"], reset_to_zero=["total"])
@triton.heuristics({"EVEN": lambda given: given["N"] % given["BN"] == 0})
@triton.jit
def doubled(
    x, y, total, bias, M, N, pitch, scale, MODE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, EVEN: tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inside = (rows < M) & (columns < N)
    values = tl.load(x + rows * pitch + columns, inside, 0.0) * scale
    tl.store(y + rows * N + columns, values, inside)
    tl.atomic_add(total, tl.sum(values))


def double(x):
    M, N = x.shape
    y, total = torch.empty((M, N)), torch.rand(1)
    doubled[lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"]))](
        x, y, total, None, M, N, x.stride(0), 2.0, MODE=""
    )
    return y


@triton.jit
def gated(gate, value, out, row_stride, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    first = tl.program_id(0) * row_stride
    product = tl.load(gate + first + at, at < width) * tl.load(value + first + at, at < width)
    tl.store(out + tl.program_id(0) * width + at, product, at < width)


def gate(both):
    rows, width = both.shape[0], both.shape[1] // 2
    left, right, out = both[:, :width], both[:, width:], torch.empty((rows, width))
    gated[(rows,)](left, right, out, left.stride(0), width, BLOCK=triton.next_power_of_2(width), num_warps=2)


@triton.jit
def shifted(x, y, n, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) + 1, at < n)


def shift(x, y):
    n = x.numel()
    shifted[(triton.cdiv(n, 128),)](x, y, n, random.getrandbits(30), BLOCK=128)


@triton.jit
def block_sums(x, sums, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at, at < n, 0.0)))


def sum_blocks(x, block):
    n = x.numel()
    count = triton.cdiv(n, block)
    block_sums[(count,)](x, torch.empty((count,)), n, BLOCK=block)


@triton.jit
def filled(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 1.0, at < n)


def launch(kernel, grid, *given, **named):
    kernel[grid](*given, **named)


@triton.jit
def paired(x, sizes):
    tl.store(x, sizes[0])


def _double(x, y, total, *_):
    y[...] = 2 * x
    total += y.sum()


cpu_triton.EFFECTS.update(doubled=_double, gated=lambda left, right, out, *_: out.__setitem__(..., left * right))
if __name__ == "__main__":
    for shape in ((64, 64), (64, 64), (40, 96)):
        print(double(torch.rand(*shape)).array.sum())
    gate(torch.rand(8, 200))
    gate(torch.rand(4, 600))
    tail = torch.rand(1001)[1:]
    shift(tail, tail)
    sum_blocks(torch.rand(1000), 256)
    launch(filled, lambda meta: (triton.cdiv(5000, meta["BLOCK"]),), torch.rand(5000), 5000, BLOCK=512)
    if sys.argv[1:] == ["odd"]:
        paired[(1,)](torch.rand(4), (3, 4))
        x = torch.rand(77)
        filled.warmup(x, 77, BLOCK=128, num_warps=8, grid=(1,))[(1, 1, 1)](x, 77, 128)
        calls = []
        filled[lambda meta: calls.append(meta) or (3,)](torch.rand(300), 300, BLOCK=128)
        print("calls of the grid:", len(calls))
        n = random.randrange(2000, 10**5)
        shift(torch.rand(n), torch.rand(n))
        torch.is_recording = True
        sum_blocks(torch.rand(50), 64)
    print(cpu_triton.GRIDS[:12])
