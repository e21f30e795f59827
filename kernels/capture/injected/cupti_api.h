// Loading CUPTI.
#pragma once

#include <cupti_activity.h>
#include <cupti_version.h>
#include <dlfcn.h>
#include <link.h>

#include "trace.h"

namespace {

#define CUPTI_FUNCTIONS(X)                                                                              \
  X(cuptiGetVersion) X(cuptiGetResultString) X(cuptiSubscribe) X(cuptiEnableCallback)                   \
  X(cuptiActivityRegisterCallbacks) X(cuptiActivityEnable) X(cuptiActivityFlushAll)                     \
  X(cuptiActivityGetNextRecord) X(cuptiActivityGetNumDroppedRecords)

struct {
#define DECLARE(name) decltype(&::name) name;
  CUPTI_FUNCTIONS(DECLARE)
} api;

bool succeeds(const char* call, CUptiResult status) {
  if (status == CUPTI_SUCCESS) return true;
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return refuse("another profiler was using CUPTI, which serves one at a time");
  const char* name = nullptr;
  api.cuptiGetResultString(status, &name);  // It has no names where it could not start.
  char reason[256];
  snprintf(reason, sizeof reason, "%s failed with status %d (%s)", call, status, name ? name : "CUPTI did not start");
  return refuse(reason);
}

#define SUCCEEDS(function, ...) succeeds(#function, api.function(__VA_ARGS__))

// Two copies of CUPTI cannot share a process, so the program's own is used if it has one, as PyTorch does.
bool load_cupti() {
  const char* path = getenv("MCTL_CAPTURE_CUPTI");
  auto note_own = [](dl_phdr_info* loaded, size_t, void* path) {
    if (strncmp(basename(loaded->dlpi_name), "libcupti", strlen("libcupti")) != 0) return 0;
    *(const char**)path = loaded->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(note_own, &path);
  void* library = dlopen(path ? path : "libcupti.so.13", RTLD_LAZY);
  if (!library) return refuse(dlerror());
#define LOAD(name) \
  if (!(api.name = (decltype(api.name))dlsym(library, #name))) return refuse("its CUPTI lacks " #name);
  CUPTI_FUNCTIONS(LOAD)
  return true;
}

}  // namespace
