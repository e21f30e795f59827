/* mctl
params = { THREADS = [64, 128, 256, 512], KEPT = [1, 2, 4, 8] }
baseline = { THREADS = 128, KEPT = 4 }
launch = { grid = ["rows"], block = ["THREADS"] }
*/
// Model-written. A thread loads 16 bytes at a time, and keeps its first KEPT loads in registers: a row that fits
// there is read once, with one exponential for each value and one barrier.

#include <cuda_bf16.h>

template <int N>
struct alignas(2 * N) Pack {
  __nv_bfloat16 values[N];
};

// Not minus infinity, which would make NaN of a part with no values, or with only masked ones.
constexpr float LOWEST = -3.4e38f;

// Some of a row: its largest value, and the sum of exp(value - top).
struct Part {
  float top = LOWEST, sum = 0;

  __device__ void join(float other_top, float other_sum) {
    const float both = fmaxf(top, other_top);
    sum = sum * __expf(top - both) + other_sum * __expf(other_top - both);
    top = both;
  }
};

__device__ __forceinline__ Part over_a_warp(Part own) {
  float top = own.top;
  for (int distance = 16; distance; distance /= 2) top = fmaxf(top, __shfl_xor_sync(0xffffffff, top, distance));
  float sum = own.sum * __expf(own.top - top);
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(0xffffffff, sum, distance);
  return {top, sum};
}

__device__ __forceinline__ Part over_the_block(Part own) {
  __shared__ float2 of_warp[THREADS / 32];
  const int lane = threadIdx.x % 32;
  own = over_a_warp(own);
  if (lane == 0) of_warp[threadIdx.x / 32] = {own.top, own.sum};
  __syncthreads();
  return over_a_warp(lane < THREADS / 32 ? Part{of_warp[lane].x, of_warp[lane].y} : Part{});
}

template <int N>
__device__ __forceinline__ void one_row(const void* x_row, void* y_row, int packs) {
  const Pack<N>* __restrict__ x = static_cast<const Pack<N>*>(x_row);
  Pack<N>* __restrict__ y = static_cast<Pack<N>*>(y_row);
  const int first = threadIdx.x, rest = first + KEPT * THREADS;

  Pack<N> loaded[KEPT];
#pragma unroll
  for (int i = 0; i < KEPT; i++) {
    for (auto& value : loaded[i].values) value = __ushort_as_bfloat16(0xff80);  // Minus infinity.
    if (first + i * THREADS < packs) loaded[i] = x[first + i * THREADS];
  }
  float kept[KEPT][N];
  Part own;
#pragma unroll
  for (int i = 0; i < KEPT * N; i++) own.top = fmaxf(own.top, kept[i / N][i % N] = loaded[i / N].values[i % N]);
#pragma unroll
  for (int i = 0; i < KEPT * N; i++) own.sum += kept[i / N][i % N] = __expf(kept[i / N][i % N] - own.top);
  const float kept_top = own.top;
  for (int at = rest; at < packs; at += THREADS) {
    const Pack<N> pack = x[at];
    for (float value : pack.values) own.join(value, 1);
  }

  const Part row = over_the_block(own);
  const float scale = 1 / row.sum, kept_scale = __expf(kept_top - row.top) * scale;
#pragma unroll
  for (int i = 0; i < KEPT; i++) {
    Pack<N> pack;
#pragma unroll
    for (int j = 0; j < N; j++) pack.values[j] = kept[i][j] * kept_scale;
    if (first + i * THREADS < packs) y[first + i * THREADS] = pack;
  }
  for (int at = rest; at < packs; at += THREADS) {
    Pack<N> pack = x[at];
    for (auto& value : pack.values) value = __expf(float(value) - row.top) * scale;
    y[at] = pack;
  }
}

__global__ void __launch_bounds__(THREADS) softmax(const __nv_bfloat16* x, __nv_bfloat16* y, int rows, int columns) {
  const size_t start = (size_t)blockIdx.x * columns;
  if (columns % 8 == 0)
    one_row<8>(x + start, y + start, columns / 8);
  else
    one_row<1>(x + start, y + start, columns);
}
