// The arguments of the driver's functions, as CUPTI passes them to a callback: in their order, up to the last we read.
// CUPTI's own header of these compiles only with the cuda.h of its release, and the two may come from different ones.
#pragma once

#include <cuda.h>

namespace {

struct LaunchArguments {
  CUfunction handle;  // Or a CUkernel.
  unsigned sizes[7];  // The grid, the block and the dynamic shared memory.
  CUstream stream;
  void** parameters;
};

struct CooperativeArguments {
  LaunchArguments launch;
};

struct PlainArguments {
  LaunchArguments launch;
  void** extra;
};

struct ExtendedArguments {
  const CUlaunchConfig* config;
  CUfunction handle;
  void **parameters, **extra;
};

struct MapArguments {  // Every function that encodes a map begins with these.
  CUtensorMap* encoded;
  CUtensorMapDataType data_type;
  cuuint32_t rank;
  void* address;
};

struct TiledMapArguments {
  MapArguments map;
  const cuuint64_t *sizes, *strides;
  const cuuint32_t *box, *steps;
  CUtensorMapInterleave interleave;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion l2_promotion;
  CUtensorMapFloatOOBfill fill;
};

struct NewAddressArguments {
  CUtensorMap* encoded;
  void* address;
};

struct TextureArguments {  // Or a surface's.
  CUtexObject* handle;
};

}  // namespace
