// Nothing but products of halves on the tensor cores, by wgmma on sm_90 and by mma.sync elsewhere.
// tensor_rate.py counts the operations that one warp does in a round.

#define FOUR(x, i) "+f"(x[i]), "+f"(x[i + 1]), "+f"(x[i + 2]), "+f"(x[i + 3])
#define SIXTEEN(x, i) FOUR(x, i), FOUR(x, i + 4), FOUR(x, i + 8), FOUR(x, i + 12)

extern "C" __global__ void __launch_bounds__(256) mctl_tensor_rate(float* sink, int rounds, unsigned halves) {
  float sums[64], total = 0;
#pragma unroll
  for (int i = 0; i < 64; i++) sums[i] = threadIdx.x + i;
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  // A 16 by 128 operand, in blocks of 8 by 8 that lie 128 bytes apart along k and 256 along n.
  __shared__ __align__(128) unsigned operand[1024];
  for (int i = threadIdx.x; i < 1024; i += blockDim.x) operand[i] = halves;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  const unsigned a[4] = {operand[0], operand[1], operand[2], operand[3]};
  const unsigned long long layout = (__cvta_generic_to_shared(operand) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < 4; step++)
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
          "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
          "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
          "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
          "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
          "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
          : SIXTEEN(sums, 0), SIXTEEN(sums, 16), SIXTEEN(sums, 32), SIXTEEN(sums, 48)
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(layout));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  }
#elif defined(__CUDA_ARCH__)
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < 64; i += 4)
#if __CUDA_ARCH__ >= 800
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, "
                   "{%0, %1, %2, %3};" : FOUR(sums, i) : "r"(halves));
#else
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, "
                   "{%0, %1, %2, %3};" : FOUR(sums, i) : "r"(halves));
#endif
#endif
#pragma unroll
  for (int i = 0; i < 64; i++) total += sums[i];
  if (total < 0) *sink = total;
}
