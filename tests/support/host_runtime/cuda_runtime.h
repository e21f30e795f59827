// A stand-in for CUDA's runtime, on the stand-in driver. Add to it what a test's program needs.
#pragma once
#define cudaMalloc unused_malloc
#define cudaDeviceSynchronize unused_synchronize
#define cudaGetErrorString unused_string
#include "../host_cuda.h"
#undef cudaMalloc
#undef cudaDeviceSynchronize
#undef cudaGetErrorString
#include <stdio.h>
#include <stdlib.h>

#include "host_driver.h"

#define __host__
#define __grid_constant__
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using cudaError_t = CUresult;
using cudaStream_t = CUstream;
using cudaGraph_t = CUgraph;
using cudaGraphExec_t = CUgraphExec;
using cudaFunction_t = CUfunction;
using cudaTextureObject_t = CUtexObject;
using cudaEvent_t = long long*;
constexpr auto cudaSuccess = CUDA_SUCCESS;
constexpr auto cudaStreamCaptureModeGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaStreamNonBlocking = 1 };

namespace host {
inline CUresult last_error;
inline CUresult noted(CUresult result) { return result ? last_error = result : result; }

template <class... A>
CUfunction handle_of(void (*kernel)(A...)) {
  static HostKernel known[256];
  HostKernel* it = known;
  while (it->address && it->address != (void*)kernel) it++;
  if (it->address) return (CUfunction)it;
  auto run = [](void* address, void** arguments, const unsigned* s) {
    dim3 sizes[] = {{s[0], s[1], s[2]}, {s[3], s[4], s[5]}};
    run_grid((void (*)(A...))address, arguments, sizes);
  };
  *it = {(void*)kernel, run, sizeof...(A), {sizeof(A)...}};
  size_t alignments[] = {alignof(A)..., 0};
  for (size_t i = 0, end = 0; i < it->count; end = it->offsets[i] + it->bytes[i], i++)
    it->offsets[i] = (end + alignments[i] - 1) / alignments[i] * alignments[i];
  return (CUfunction)it;
}
}  // namespace host

template <class Kernel>
cudaError_t cudaLaunchKernel(Kernel kernel, dim3 g, dim3 b, void** arguments, size_t shared = 0, cudaStream_t on = 0) {
  return host::noted(cuLaunchKernel(host::handle_of(kernel), g.x, g.y, g.z, b.x, b.y, b.z, shared, on, arguments, 0));
}

template <class Kernel>
cudaError_t cudaLaunchCooperativeKernel(Kernel kernel, dim3 g, dim3 b, void** arguments, size_t shared = 0, cudaStream_t on = 0) {
  return host::noted(cuLaunchCooperativeKernel(host::handle_of(kernel), g.x, g.y, g.z, b.x, b.y, b.z, shared, on, arguments));
}

namespace host {
// What `kernel<<<...>>>` becomes.
template <class... A>
auto launch(void (*kernel)(A...), dim3 grid, dim3 block, size_t shared = 0, cudaStream_t on = nullptr) {
  return [=](A... values) {
    void* arguments[] = {(void*)&values..., nullptr};
    cudaLaunchKernel(kernel, grid, block, arguments, shared, on);
  };
}
}  // namespace host

inline void __trap() { host_fail(CUDA_ERROR_LAUNCH_FAILED); }
template <class Kernel> cudaError_t cudaGetFuncBySymbol(CUfunction* to, Kernel kernel) { return cuKernelGetFunction(to, (CUkernel)host::handle_of(kernel)); }
template <class... A> cudaError_t cudaFuncSetAttribute(A...) { return cudaSuccess; }

template <class T> cudaError_t cudaMalloc(T** at, size_t bytes) { return cuMemAlloc((CUdeviceptr*)at, bytes); }
template <class T> cudaError_t cudaMallocAsync(T** at, size_t bytes, cudaStream_t) { return cudaMalloc(at, bytes); }
#define cudaMallocManaged cudaMalloc
#define cudaMallocHost cudaMalloc
inline cudaError_t cudaFree(void* at) { return cuMemFree((CUdeviceptr)at); }
inline cudaError_t cudaMemset(void* at, int byte, size_t bytes) { return memset(at, byte, bytes), cudaSuccess; }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) { return host::noted(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, bytes)); }
template <class T> cudaError_t cudaMemcpyToSymbol(T& to, const void* from, size_t bytes) { return cudaMemcpy((void*)&to, from, bytes, cudaMemcpyDefault); }
template <class T> cudaError_t cudaMemcpyFromSymbol(void* to, T& from, size_t bytes) { return cudaMemcpy(to, &from, bytes, cudaMemcpyDefault); }

inline cudaError_t cudaSetDevice(int) { return cuInit(0); }
inline cudaError_t cudaDeviceSynchronize() { return host::noted(cuCtxSynchronize()); }
inline cudaError_t cudaPeekAtLastError() { return host::last_error; }
inline cudaError_t cudaGetLastError() { CUresult error = host::last_error; return host::last_error = host_fail(cudaSuccess), error; }
inline const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorUnknown" : "cudaSuccess"; }
inline const char* cudaGetErrorString(cudaError_t error) { return error ? "unknown error" : "no error"; }

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = (cudaStream_t)malloc(1), cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return host::noted(host_fail(cudaSuccess)); }
inline cudaError_t cudaStreamBeginCapture(cudaStream_t on, CUstreamCaptureMode mode) { return cuStreamBeginCapture(on, mode); }
inline cudaError_t cudaStreamEndCapture(cudaStream_t on, cudaGraph_t* graph) { return host::noted(cuStreamEndCapture(on, graph)); }
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* to, cudaGraph_t graph, int) { return *to = (cudaGraphExec_t)graph, cudaSuccess; }
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t on) { return cuGraphLaunch(graph, on); }

inline cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = (cudaEvent_t)malloc(8), cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = nullptr) { return *event = clock64(), cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) { return *ms = (*end - *start) / 1e6, cudaSuccess; }
