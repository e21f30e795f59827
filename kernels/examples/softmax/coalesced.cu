/* mctl
params = { THREADS = [64, 128, 256, 512] }
launch = { grid = ["rows"], block = ["THREADS"] }
*/
// Model-written. A block shares a row, so that neighbouring threads touch neighbouring addresses.

#include <cuda_bf16.h>

template <class Join>
__device__ float over_the_block(float value, Join join) {
  __shared__ float of_warp[THREADS / 32];
  for (int distance = 16; distance; distance /= 2) value = join(value, __shfl_xor_sync(0xffffffff, value, distance));
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < THREADS / 32; warp++) value = join(value, of_warp[warp]);
  return value;
}

__global__ void softmax(const __nv_bfloat16* x, __nv_bfloat16* y, int rows, int columns) {
  x += (size_t)blockIdx.x * columns, y += (size_t)blockIdx.x * columns;
  float top = x[0], sum = 0;
  for (int i = threadIdx.x; i < columns; i += THREADS) top = fmaxf(top, x[i]);
  top = over_the_block(top, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x; i < columns; i += THREADS) sum += expf(float(x[i]) - top);
  sum = over_the_block(sum, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < columns; i += THREADS) y[i] = expf(float(x[i]) - top) / sum;
}
