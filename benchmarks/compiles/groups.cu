// Layer normalisation in bf16, one warp for each row. It has no host code, so NVRTC builds it.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>

namespace cg = cooperative_groups;

#ifndef WARPS
#define WARPS 4
#endif
#ifndef WIDTH
#define WIDTH 2
#endif

__global__ void __launch_bounds__(32 * WARPS)
    normalise(const __nv_bfloat16* x, __nv_bfloat16* y, int rows, int columns) {
  const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(cg::this_thread_block());
  const int row = blockIdx.x * WARPS + warp.meta_group_rank();
  if (row >= rows) return;
  x += (size_t)row * columns;
  y += (size_t)row * columns;
  float sum = 0, squares = 0;
  for (int first = warp.thread_rank() * WIDTH; first < columns; first += 32 * WIDTH) {
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      const float value = first + i < columns ? __bfloat162float(x[first + i]) : 0.0f;
      sum += value;
      squares += value * value;
    }
  }
  const float mean = cg::reduce(warp, sum, cg::plus<float>()) / columns;
  const float scale = rsqrtf(cg::reduce(warp, squares, cg::plus<float>()) / columns - mean * mean + 1e-5f);
  for (int column = warp.thread_rank(); column < columns; column += 32)
    y[column] = __float2bfloat16((__bfloat162float(x[column]) - mean) * scale);
}
