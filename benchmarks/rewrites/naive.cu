// The product that benchmarks/rewrites.py starts from: one thread for each element.
#include <cuda_bf16.h>

template <class T>
__global__ void naive_gemm(const T* A, const T* B, T* C, int M, int N, int K) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= M || column >= N) return;
  float sum = 0;
  for (int k = 0; k < K; k++) sum += float(A[(size_t)row * K + k]) * float(B[(size_t)k * N + column]);
  C[(size_t)row * N + column] = T(sum);
}
