"""A bf16 product of a batch with a weight matrix, as a layer of a model makes it."""

import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    down, across = tl.program_id(0) % tl.cdiv(M, BM), tl.program_id(0) // tl.cdiv(M, BM)
    m, n, k = down * BM + tl.arange(0, BM), across * BN + tl.arange(0, BN), tl.arange(0, BK)
    left, right = a + m[:, None] * K + k[None, :], b + k[:, None] * N + n[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        rows = tl.load(left, mask=(m[:, None] < M) & (k[None, :] < K - start), other=0)
        columns = tl.load(right, mask=(k[:, None] < K - start) & (n[None, :] < N), other=0)
        total = tl.dot(rows, columns, total)
        left, right = left + BK, right + BK * N
    tl.store(c + m[:, None] * N + n[None, :], total, mask=(m[:, None] < M) & (n[None, :] < N))


def matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty((M, N), device=a.device, dtype=a.dtype)
    product[lambda meta: (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)](
        a, b, c, M, N, K, BM=64, BN=64, BK=32, num_warps=4, num_stages=3
    )
    return c
