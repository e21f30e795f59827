// Two kernels with a variant that is faster alone, and an application that pays more for it than it gains.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// WIDTH 4 needs data that starts on 16 bytes.
template <int WIDTH>
__global__ void doubled(const float* x, float* y) {
  struct alignas(4 * WIDTH) Pack { float values[WIDTH]; };
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  Pack pack = reinterpret_cast<const Pack*>(x)[i];
  for (float& value : pack.values) value *= 2;
  reinterpret_cast<Pack*>(y)[i] = pack;
}

// Any grid is right. One that fits the data is faster, but the host must then know the data's size.
__global__ void halved(const float* x, float* y, const int* size) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < *size; i += gridDim.x * blockDim.x) y[i] = x[i] / 2;
}

constexpr int LARGE = 1 << 24, SMALL = 4096, LAYERS = 16, STEPS = 200;

int main(int, char** words) {
  const int variant = atoi(words[2]);
  float *x, *y, *staged;
  int *size, known = SMALL;
  for (float** each : {&x, &y, &staged}) cudaMalloc(each, 4 * (LARGE + 1));
  cudaMalloc(&size, 4);
  cudaMemset(x, 0, 4 * (LARGE + 1));
  cudaMemcpy(size, &known, 4, cudaMemcpyHostToDevice);
  cudaStream_t stream;
  cudaStreamCreate(&stream);

  cudaGraph_t graph;
  cudaGraphExec_t layers;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int layer = 0; layer < LAYERS; layer++) halved<<<64, 256, 0, stream>>>(x, y, size);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&layers, graph);

  auto layout_step = [&] {  // Its data follows a header of four bytes.
    if (variant == 1) return doubled<1><<<LARGE / 256, 256, 0, stream>>>(x + 1, y);
    cudaMemcpyAsync(staged, x + 1, 4 * LARGE, cudaMemcpyDeviceToDevice, stream);
    doubled<4><<<LARGE / 1024, 256, 0, stream>>>(staged, y);
  };
  auto graph_step = [&] {
    if (variant == 0) return (void)cudaGraphLaunch(layers, stream);
    for (int layer = 0; layer < LAYERS; layer++) {
      cudaMemcpy(&known, size, 4, cudaMemcpyDeviceToHost);
      halved<<<known / 256, 256, 0, stream>>>(x, y, size);
    }
  };
  auto run = [&](int steps) {
    for (int step = 0; step < steps; step++) strcmp(words[1], "layout") ? graph_step() : layout_step();
    cudaStreamSynchronize(stream);
    return std::chrono::steady_clock::now();
  };
  const auto start = run(5), end = run(STEPS);
  printf("step: %.5f ms\n", std::chrono::duration<double, std::milli>(end - start).count() / STEPS);
  return cudaGetLastError();
}
