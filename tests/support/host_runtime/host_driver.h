// What the stand-in runtime and the stand-in driver share.
#pragma once
#include <cuda.h>

// A CUfunction or a CUkernel points to one of these.
struct HostKernel {
  void* address;
  void (*run)(void* address, void** arguments, const unsigned* sizes);
  size_t count, bytes[64], offsets[64];
  bool is_function;
  const char* name;
};

extern "C" {
void host_add_cubin(const char* start, const char* end);
CUresult host_fail(CUresult error);  // As after an illegal address. Zero only asks.
}
