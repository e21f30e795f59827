"""mctl
kernel = "matmul"
restrictions = ["N % 8 == 0 and K % 8 == 0", "BM * BN == 32768"]
params = { BM = [128, 256], BN = [128, 256], GROUP = [4, 8, 16], FLAT = [true, false], num_stages = [3, 4] }
derived = { BK = "64", num_warps = "8" }
baseline = { BM = 128, BN = 256, GROUP = 8, FLAT = true, num_stages = 3 }
launch = { grid = ["min(sm_count, ceil_div(M, BM) * ceil_div(N, BN))"] }
"""
# Model-written. One block stays on each SM, and the copy engine fetches its tiles, with zeros outside the matrices.

import triton
import triton.language as tl


@triton.jit
def matmul(
    A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, FLAT: tl.constexpr
):
    a = tl.make_tensor_descriptor(A, [M, K], [K, 1], [BM, BK])
    b = tl.make_tensor_descriptor(B, [K, N], [N, 1], [BK, BN])
    c = tl.make_tensor_descriptor(C, [M, N], [N, 1], [BM, BN // 2])
    down, across = tl.cdiv(M, BM), tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=FLAT):
        # Tiles that run together cover a few rows, so that they find each other's data in L2.
        band, inside = tile // (GROUP * across), tile % (GROUP * across)
        height = tl.minimum(GROUP, down - band * GROUP)
        top, left = (band * GROUP + inside % height) * BM, inside // height * BN
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(tl.cdiv(K, BK)):
            total = tl.dot(a.load([top, k * BK]), b.load([k * BK, left]), total)
        # Half a tile at a time leaves shared memory for one more stage.
        first, second = total.to(tl.bfloat16).reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        c.store([top, left], first)
        c.store([top, left + BN // 2], second)
