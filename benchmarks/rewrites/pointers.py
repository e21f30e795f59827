"""mctl
kernel = "matmul"
restrictions = [
  "2 * num_stages * BK * (BM + BN) <= 200000",
  "BM * BN <= 4096 * num_warps",
  "max(M * K, K * N, M * N) < 2**31", # its offsets have 32 bits
]
params = { BM = [128, 256], BN = [128, 256], BK = [64], num_warps = [4, 8], num_stages = [3, 4] }
baseline = { BM = 128, BN = 256, BK = 64, num_warps = 8, num_stages = 3 }
launch = { grid = ["ceil_div(N, BN)", "ceil_div(M, BM)"] }
"""
# Model-written. A block multiplies one tile on the tensor cores.

import triton
import triton.language as tl


@triton.jit
def matmul(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = (tl.program_id(1) * BM + tl.arange(0, BM))[:, None]
    columns = (tl.program_id(0) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        a = tl.load(A + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0)
        b = tl.load(B + k[:, None] * N + columns, mask=(k[:, None] < K) & (columns < N), other=0)
        total = tl.dot(a, b, total)
    tl.store(C + rows * N + columns, total.to(tl.bfloat16), mask=(rows < M) & (columns < N))
