// A kernel in a shared library, as a PyTorch extension has it, less the headers that take half a minute to compile.
extern "C" __global__ void scale(const float* x, float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] += 2 * x[threadIdx.x];
}

extern "C" void launch(const float* x, float* y, int n, cudaStream_t stream) { scale<<<1, n, 0, stream>>>(x, y, n); }
