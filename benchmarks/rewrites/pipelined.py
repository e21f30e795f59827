"""mctl
kernel = "matmul"
restrictions = ["N % 8 == 0 and K % 8 == 0", "BM * BN == 32768"]
params = { BM = [128, 256], BN = [128, 256], GROUP = [4, 8, 16], STAGES = [3, 4] }
baseline = { BM = 128, BN = 256, GROUP = 8, STAGES = 3 }
"""
# Model-written. TileLang gives the copies to the copy engine, and warps of their own to drive it.

import tilelang
import tilelang.language as T

BK = 64


@tilelang.jit
def matmul(M, N, K, BM, BN, GROUP, STAGES):
    @T.prim_func
    def main(A: T.Tensor((M, K), "bfloat16"), B: T.Tensor((K, N), "bfloat16"), C: T.Tensor((M, N), "bfloat16")):
        with T.Kernel(T.ceildiv(N, BN), T.ceildiv(M, BM), threads=256) as (across, down):
            a, b = T.alloc_shared((BM, BK), "bfloat16"), T.alloc_shared((BK, BN), "bfloat16")
            total, rounded = T.alloc_fragment((BM, BN), "float32"), T.alloc_shared((BM, BN), "bfloat16")
            T.use_swizzle(GROUP)  # Tiles that run together find each other's data in L2.
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(K, BK), num_stages=STAGES):
                T.copy(A[down * BM, k * BK], a)
                T.copy(B[k * BK, across * BN], b)
                T.gemm(a, b, total, policy=T.GemmWarpPolicy.FullRow)
            T.copy(total, rounded)
            T.copy(rounded, C[down * BM, across * BN])

    return main
