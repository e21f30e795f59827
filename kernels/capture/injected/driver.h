// The CUDA driver's functions, and what they tell of addresses and of streams.
#pragma once

#include <cupti_callbacks.h>
#include <dlfcn.h>

#include "base.h"
#include "calls.h"

namespace {

#define DRIVER_FUNCTIONS(X)                                                                                     \
  X(cuFuncGetParamInfo) X(cuKernelGetParamInfo) X(cuFuncGetName) X(cuKernelGetName) X(cuFuncGetModule)          \
  X(cuKernelGetFunction) X(cuModuleGetGlobal_v2) X(cuMemGetAddressRange_v2) X(cuPointerGetAttributes)           \
  X(cuStreamIsCapturing) X(cuThreadExchangeStreamCaptureMode) X(cuCtxSynchronize) X(cuMemcpyDtoH_v2) X(cuMemcpy) \
  X(cuMemRetainAllocationHandle) X(cuMemRelease) X(cuGetErrorName)

struct {
#define DECLARE_DRIVER(name) decltype(&::name) name;
  DRIVER_FUNCTIONS(DECLARE_DRIVER)
} driver;

bool load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return false;
#define LOAD_DRIVER(name) \
  if (!(driver.name = (decltype(driver.name))dlsym(library, #name))) return false;
  DRIVER_FUNCTIONS(LOAD_DRIVER)
  return true;
}

CUresult result_of(const CUpti_CallbackData& data) { return *(const CUresult*)data.functionReturnValue; }

bool has_succeeded(const CUpti_CallbackData& data) {
  return data.callbackSite == CUPTI_API_EXIT && result_of(data) == CUDA_SUCCESS;
}

const char* name_of(CUresult result) {
  const char* name = nullptr;
  driver.cuGetErrorName(result, &name);
  return name ? name : "an unknown error";
}

// It guards all that is known of launches. The driver is called under it, so a module's callback must not take it.
pthread_mutex_t launching = PTHREAD_MUTEX_INITIALIZER;

struct Range {
  uint64_t start, bytes;
  uint64_t end() const { return start + bytes; }
};

// What the driver has reserved around an address that is mapped, and nothing for any other.
Range reserved_range(uint64_t address) {
  CUdeviceptr start = 0;
  size_t bytes = 0, is_mapped = 0;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                 CU_POINTER_ATTRIBUTE_MAPPED};
  void* values[] = {&start, &bytes, &is_mapped};
  bool known = driver.cuPointerGetAttributes(3, names, values, address) == CUDA_SUCCESS;
  return known && is_mapped && address - start < bytes ? Range{start, bytes} : Range{};
}

Range mapped_range(uint64_t address) {
  CUdeviceptr start = 0;
  size_t bytes = 0;
  bool known = driver.cuMemGetAddressRange_v2(&start, &bytes, address) == CUDA_SUCCESS;
  return known && address - start < bytes ? Range{start, bytes} : Range{};
}

// The allocation that an address lies in, or ends. One that the program mapped itself may have many pieces.
Range allocation_at(uint64_t address) {
  constexpr uint64_t PIECE_BYTES = 2 << 20;
  if (address >> 32 == 0 || address >> 56 != 0) return {};
  Range range = mapped_range(address);
  if (!range.bytes) range = mapped_range(address - 1);
  if (!range.bytes) return reserved_range(address);
  if (range.start % PIECE_BYTES || range.bytes % PIECE_BYTES) return range;
  CUmemGenericAllocationHandle handle;
  if (driver.cuMemRetainAllocationHandle(&handle, (void*)range.start) != CUDA_SUCCESS) return range;
  driver.cuMemRelease(handle);
  Range whole = reserved_range(range.start), piece;
  while (range.end() < whole.end() && (piece = mapped_range(range.end())).start == range.end())
    range.bytes += piece.bytes;
  while (whole.bytes && range.start > whole.start && (piece = mapped_range(range.start - 1)).end() == range.start)
    range = {piece.start, piece.bytes + range.bytes};
  return range;
}

// Only a yes is remembered, since any number may become an address later.
bool is_pointer(uint64_t word) {
  static uint64_t known[1024];
  if (word >> 32 == 0 || word >> 56 != 0) return false;
  uint64_t& remembered = known[mix(0, word) % 1024];
  if (remembered != word && allocation_at(word).bytes) remembered = word;
  return remembered == word;
}

int open_graphs;  // While any stream records a CUDA graph, waiting for the GPU would break that graph.

void on_graph_begin(const CUpti_CallbackData& data) {
  Lock lock(launching);
  if (data.callbackSite == CUPTI_API_ENTER) open_graphs++;
  else if (!has_succeeded(data)) open_graphs--;
}

void on_graph_end(const CUpti_CallbackData& data) {
  if (data.callbackSite != CUPTI_API_EXIT) return;
  CUresult result = result_of(data);
  bool is_over = result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
                 result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  Lock lock(launching);
  if (is_over && open_graphs) open_graphs--;
}

bool records_graph(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// For as long as it lives, our questions to the driver cannot count against a graph that is being recorded.
struct Relaxed {
  bool needed = open_graphs > 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  Relaxed() { exchange(); }
  ~Relaxed() { exchange(); }
  void exchange() {
    if (needed) driver.cuThreadExchangeStreamCaptureMode(&mode);
  }
};

}  // namespace
