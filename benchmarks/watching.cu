// Prints the microseconds that one launch takes in each of several ways, as a median over batches.
#include <algorithm>
#include <chrono>
#include <cstdio>

constexpr int BATCHES = 9, LAUNCHES = 1000;
int total = 0;

__global__ void spin(long long cycles, const float* from, float* to, int n) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

template <class Batch>
void measure(const char* name, Batch batch) {
  double times_us[BATCHES];
  for (double& time_us : times_us) {
    auto start = std::chrono::steady_clock::now();
    batch();
    cudaDeviceSynchronize();
    time_us = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / LAUNCHES;
    total += LAUNCHES;
  }
  std::sort(times_us, times_us + BATCHES);
  printf("%s=%f\n", name, times_us[BATCHES / 2]);
}

int main() {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  float *from, *to;
  cudaMalloc(&from, 4), cudaMalloc(&to, 4);
  auto launch = [&](long long cycles, bool waits) {
    for (int i = 0; i < LAUNCHES; i++) {
      spin<<<1, 32, 0, stream>>>(cycles, from, to, 1);
      if (waits) cudaStreamSynchronize(stream);
    }
  };
  measure("a kernel of 40,000 cycles", [&] { launch(40000, false); });
  measure("an empty kernel", [&] { launch(0, false); });
  measure("an empty kernel and a wait for it", [&] { launch(0, true); });

  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  launch(0, false);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&runnable, graph, 0);
  measure("an empty kernel in a graph", [&] { cudaGraphLaunch(runnable, stream); });
  printf("launches=%d\n", total);
  return cudaGetLastError() != cudaSuccess;
}
