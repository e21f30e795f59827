/* mctl
kernel = "patches<SIDE, DEPTH>"
params = { SIDE = [2, 4, 8], DEPTH = [8, 16] }
baseline = { SIDE = 4, DEPTH = 16 }
launch = { grid = ["ceil_div(N, 16 * SIDE)", "ceil_div(M, 16 * SIDE)"], block = [16, 16] }
*/
// Model-written. A thread sums SIDE x SIDE elements in registers, so each value that it loads is used SIDE times.

template <int SIDE, int DEPTH>
__global__ void __launch_bounds__(256) patches(const float* A, const float* B, float* C, int M, int N, int K) {
  constexpr int TILE = 16 * SIDE;
  __shared__ float a[TILE][DEPTH + 1], b[DEPTH][TILE];
  const int top = blockIdx.y * TILE, left = blockIdx.x * TILE, x = threadIdx.x, y = threadIdx.y;
  float sum[SIDE][SIDE] = {};
  for (int k = 0; k < K; k += DEPTH) {
    for (int at = y * 16 + x; at < TILE * DEPTH; at += 256) {
      const int row = top + at / DEPTH, a_k = k + at % DEPTH, b_k = k + at / TILE, column = left + at % TILE;
      a[at / DEPTH][at % DEPTH] = row < M && a_k < K ? A[(size_t)row * K + a_k] : 0;
      b[at / TILE][at % TILE] = b_k < K && column < N ? B[(size_t)b_k * N + column] : 0;
    }
    __syncthreads();
    for (int step = 0; step < DEPTH; step++)
      for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++) sum[i][j] += a[y + 16 * i][step] * b[step][x + 16 * j];
    __syncthreads();
  }
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++)
      if (const int row = top + y + 16 * i, column = left + x + 16 * j; row < M && column < N)
        C[(size_t)row * N + column] = sum[i][j];
}
