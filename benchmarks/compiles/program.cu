// A whole program round the kernel of groups.cu: two more kernels, a check on the host and a timing loop.
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <random>
#include <stdexcept>
#include <vector>

#include "groups.cu"

__global__ void narrow(const float* from, __nv_bfloat16* to, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = __float2bfloat16(from[i]);
}

__global__ void widen(const __nv_bfloat16* from, float* to, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = __bfloat162float(from[i]);
}

static void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class T>
static T* allocate(size_t count) {
  T* pointer = nullptr;
  require(cudaMalloc(&pointer, count * sizeof(T)));
  return pointer;
}

int main() {
  const int rows = 4096, columns = 1024, count = rows * columns, launches = 100;
  std::mt19937 random(1);
  std::normal_distribution<float> normal(2.0f, 3.0f);
  std::vector<float> values(count);
  std::generate(values.begin(), values.end(), [&] { return normal(random); });

  float* wide = allocate<float>(count);
  __nv_bfloat16 *x = allocate<__nv_bfloat16>(count), *y = allocate<__nv_bfloat16>(count);
  require(cudaMemcpy(wide, values.data(), count * sizeof(float), cudaMemcpyHostToDevice));
  narrow<<<count / 256, 256>>>(wide, x, count);

  cudaEvent_t start, end;
  require(cudaEventCreate(&start));
  require(cudaEventCreate(&end));
  require(cudaEventRecord(start));
  for (int launch = 0; launch < launches; ++launch)
    normalise<<<(rows + WARPS - 1) / WARPS, 32 * WARPS>>>(x, y, rows, columns);
  require(cudaEventRecord(end));
  widen<<<count / 256, 256>>>(y, wide, count);
  require(cudaMemcpy(values.data(), wide, count * sizeof(float), cudaMemcpyDeviceToHost));

  float milliseconds = 0;
  require(cudaEventElapsedTime(&milliseconds, start, end));
  double squares = 0;
  for (float value : values) squares += value * value;
  std::cout << milliseconds / launches << " ms, variance " << squares / count << '\n';
  return std::abs(squares / count - 1) > 0.01;
}
