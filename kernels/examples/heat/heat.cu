// Heat spreads through a square plate, and the plate radiates it away. Usage: heat [SIDE [STEPS]]
#include <cstdio>
#include <cstdlib>
#include <vector>

#define BLOCK_X 8
#define BLOCK_Y 8

__global__ void diffuse(const float* now, float* next, int width, int height, float rate) {
  const int x = blockIdx.x * BLOCK_X + threadIdx.x;
  const int y = blockIdx.y * BLOCK_Y + threadIdx.y;
  if (x >= width || y >= height) return;
  const float here = now[y * width + x];
  const float left = x > 0 ? now[y * width + x - 1] : here;
  const float right = x < width - 1 ? now[y * width + x + 1] : here;
  const float above = y > 0 ? now[(y - 1) * width + x] : here;
  const float below = y < height - 1 ? now[(y + 1) * width + x] : here;
  next[y * width + x] = here + rate * (left + right + above + below - 4 * here);
}

__global__ void radiate(float* plate, int cells, float loss) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < cells) plate[i] -= loss * plate[i] * plate[i] * plate[i] * plate[i];
}

int main(int argc, char** argv) {
  const int side = argc > 1 ? atoi(argv[1]) : 4096;
  const int steps = argc > 2 ? atoi(argv[2]) : 2000;
  const int cells = side * side;
  std::vector<float> plate(cells);
  for (int i = 0; i < cells; i++) plate[i] = (i % side * 7 + i / side * 13) % 101 / 101.0f;

  float *now, *next;
  cudaMalloc(&now, cells * sizeof(float));
  cudaMalloc(&next, cells * sizeof(float));
  cudaMemcpy(now, plate.data(), cells * sizeof(float), cudaMemcpyHostToDevice);
  const dim3 block(BLOCK_X, BLOCK_Y);
  const dim3 grid((side + BLOCK_X - 1) / BLOCK_X, (side + BLOCK_Y - 1) / BLOCK_Y);
  for (int step = 0; step < steps; step++) {
    diffuse<<<grid, block>>>(now, next, side, side, 0.2f);
    radiate<<<(cells + 63) / 64, 64>>>(next, cells, 0.01f);
    float* const earlier = now;
    now = next;
    next = earlier;
  }
  const cudaError_t status = cudaMemcpy(plate.data(), now, cells * sizeof(float), cudaMemcpyDeviceToHost);
  if (status != cudaSuccess) {
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
    return 1;
  }
  double total = 0;
  for (const float cell : plate) total += cell;
  printf("mean temperature: %.6f\n", total / cells);
}
