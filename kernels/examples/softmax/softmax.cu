// Softmax along each row, in bf16 with fp32 sums: one thread for each row, and three passes over it.

#include <cuda_bf16.h>

__global__ void softmax(const __nv_bfloat16* x, __nv_bfloat16* y, int rows, int columns) {
  const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += row * columns, y += row * columns;
  float top = x[0], sum = 0;
  for (int i = 1; i < columns; i++) top = fmaxf(top, x[i]);
  for (int i = 0; i < columns; i++) sum += expf(float(x[i]) - top);
  for (int i = 0; i < columns; i++) y[i] = expf(float(x[i]) - top) / sum;
}
