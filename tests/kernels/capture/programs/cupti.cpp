// A stand-in for libcupti, on the real headers. It holds its caller to the documented order of calls.
#include <cupti.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string>

#if CUPTI_API_VERSION >= 130300
using Kernel = CUpti_ActivityKernel12;
#else
using Kernel = CUpti_ActivityKernel10;
#endif

static auto& guard = *new std::recursive_mutex;
static auto& enabled = *new std::set<int>;
static bool callbacks[CUPTI_CB_DOMAIN_SIZE][2048];
static auto& names = *new std::set<std::string>;
static CUpti_CallbackFunc subscriber;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static uint8_t* buffer;
static size_t capacity, used, dropped;
static bool incomplete;

static void deliver() {
  if (buffer) complete(nullptr, 0, buffer, capacity, used);
  buffer = nullptr, used = 0, incomplete = false;
}

template <class Record>
static void add(Record record, CUpti_ActivityKind kind, uint64_t start, uint64_t end) {
  std::lock_guard lock(guard);
  if (!enabled.count(kind)) return;
  if (used + sizeof record > capacity) deliver();
  size_t most;
  if (!buffer) request(&buffer, &capacity, &most);
  record.kind = kind, record.start = start, record.end = end;
  memcpy(buffer + used, &record, sizeof record);
  used += sizeof record;
  incomplete |= end == 0;
}

extern "C" {

void fake_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (callbacks[domain][id]) subscriber(nullptr, domain, id, data);
}
void fake_launch(const char* name, uint64_t start, uint64_t end, const unsigned* sizes, uint32_t correlation, int graph) {
  Kernel k = {};
  k.name = name, k.correlationId = correlation, k.graphNodeId = graph, k.dynamicSharedMemory = sizes[6];
  k.gridX = sizes[0], k.gridY = sizes[1], k.gridZ = sizes[2], k.blockX = sizes[3], k.blockY = sizes[4], k.blockZ = sizes[5];
  add(k, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, start, end);
}
void fake_kernel(const char* name, uint64_t start, uint64_t end, int grid, int graph) {
  Kernel k = {};
  k.name = names.insert(name).first->c_str();
  k.gridX = grid, k.gridY = k.gridZ = k.blockY = k.blockZ = 1, k.blockX = 128, k.graphNodeId = graph;
  add(k, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, start, end);
}
void fake_copy(uint64_t start, uint64_t end) { add(CUpti_ActivityMemcpy6{}, CUPTI_ACTIVITY_KIND_MEMCPY, start, end); }
void fake_fill(uint64_t start, uint64_t end) { add(CUpti_ActivityMemset4{}, CUPTI_ACTIVITY_KIND_MEMSET, start, end); }
void fake_drop(size_t count) { dropped += count; }
void fake_reset() {
  CUpti_CallbackData data = {};
  data.callbackSite = CUPTI_API_ENTER;
  fake_callback(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020, &data);
  std::lock_guard lock(guard);
  used = 0;
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = getenv("FAKE_VERSION") ? atoi(getenv("FAKE_VERSION")) : CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetResultString(CUptiResult, const char** text) {
  *text = "CUPTI_ERROR_UNKNOWN";
  return CUPTI_SUCCESS;
}
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = callback;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  callbacks[domain][id] = on;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b) {
  request = a, complete = b;
  return subscriber ? CUPTI_SUCCESS : CUPTI_ERROR_UNKNOWN;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  enabled.insert(kind);
  return request ? CUPTI_SUCCESS : CUPTI_ERROR_UNKNOWN;
}
CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  std::lock_guard lock(guard);
  if (flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED || !incomplete) deliver();
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* count) {
  *count = dropped, dropped = 0;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNextRecord(uint8_t* start, size_t valid, CUpti_Activity** record) {
  uint8_t* next = start;
  if (*record) {
    auto kind = (*record)->kind;
    size_t size = kind == CUPTI_ACTIVITY_KIND_MEMCPY   ? sizeof(CUpti_ActivityMemcpy6)
                  : kind == CUPTI_ACTIVITY_KIND_MEMSET ? sizeof(CUpti_ActivityMemset4)
                                                       : sizeof(Kernel);
    next = (uint8_t*)*record + size;
  }
  if (next >= start + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = (CUpti_Activity*)next;
  return CUPTI_SUCCESS;
}

void fake_many(const char* name, uint64_t start, int count) {
  for (int i = 0; i < count; i++) fake_kernel(name, start + 10ull * i, start + 10ull * i + 4, i + 1, 0);
}
}
