// The times of kernels and copies, from CUPTI's activity records.
#pragma once

#include <search.h>
#include <signal.h>

#include "cupti_api.h"
#include "tallies.h"

namespace {

struct Span {
  uint64_t start_ns, end_ns;
  uint64_t size_hash;  // Of the grid, the block and the dynamic shared memory.
  uint32_t name;       // A file's names count from 1. A copy or a fill has 0.
  uint32_t in_graph;
};

struct Name {
  const char* text;
  uint32_t number;
};

constexpr size_t BUFFER_BYTES = 1 << 20;
constexpr size_t BLOCK_SPANS = 8192;
constexpr useconds_t FLUSH_PERIOD_US = 50000;

char stop_path[PATH_MAX];
pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER, pooling = PTHREAD_MUTEX_INITIALIZER;
bool flusher_stopped;
void* spare_buffers;  // Each begins with the address of the next. A new one would cost the launches its page faults.

uint32_t number_of(const char* text) {
  static void* names;
  static uint32_t count;
  auto compare = [](const void* a, const void* b) { return strcmp(((Name*)a)->text, ((Name*)b)->text); };
  Name wanted = {text, 0};
  if (void* found = tfind(&wanted, &names, compare)) return (*(Name**)found)->number;
  Name* name = (Name*)malloc(sizeof(Name));
  *name = {strdup(text), ++count};
  tsearch(name, &names, compare);
  append(NAME, text, strlen(text));
  return count;
}

Span kernel_span(const CUpti_ActivityKernel9& k) {
  const int32_t sizes[] = {k.gridX, k.gridY, k.gridZ, k.blockX, k.blockY, k.blockZ, k.dynamicSharedMemory};
  if (tallies && !k.graphNodeId && k.start && k.end >= k.start) note_time(k.correlationId, k.end - k.start);
  return {k.start, k.end, hash_sizes(sizes), number_of(k.name ? k.name : "(unnamed)"), k.graphNodeId != 0};
}

template <class Record>
Span copy_span(const CUpti_Activity* record) {
  return {((const Record*)record)->start, ((const Record*)record)->end, 0, 0, 0};
}

void CUPTIAPI buffer_completed(CUcontext context, uint32_t stream, uint8_t* buffer, size_t, size_t valid_bytes) {
  if (getpid() != owner) return;
  size_t dropped = 0, count = 0;
  api.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  uint64_t lost = dropped;
  Lock lock(writing);
  static Span spans[BLOCK_SPANS];
  CUpti_Activity* record = nullptr;
  CUptiResult status = CUPTI_ERROR_MAX_LIMIT_REACHED;
  while (valid_bytes && (status = api.cuptiActivityGetNextRecord(buffer, valid_bytes, &record)) == CUPTI_SUCCESS) {
    Span span;
    switch (record->kind) {
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: span = kernel_span(*(CUpti_ActivityKernel9*)record); break;
      case CUPTI_ACTIVITY_KIND_MEMCPY: span = copy_span<CUpti_ActivityMemcpy5>(record); break;
      case CUPTI_ACTIVITY_KIND_MEMCPY2: span = copy_span<CUpti_ActivityMemcpyPtoP4>(record); break;
      case CUPTI_ACTIVITY_KIND_MEMSET: span = copy_span<CUpti_ActivityMemset4>(record); break;
      default: continue;
    }
    if (span.start_ns == 0 || span.end_ns < span.start_ns) {  // It had not ended, or CUPTI could not time it.
      lost++;
      continue;
    }
    spans[count++] = span;
    if (count == BLOCK_SPANS) {
      append(SPANS, spans, sizeof spans);
      count = 0;
    }
  }
  if (status != CUPTI_ERROR_MAX_LIMIT_REACHED) lost++;  // An incomplete record, which hides those after it.
  if (count) append(SPANS, spans, count * sizeof(Span));
  if (lost) append(LOST, &lost, sizeof lost);
  if (!buffer) return;
  Lock pool(pooling);
  *(void**)buffer = spare_buffers;
  spare_buffers = buffer;
}

void finish() {
  if (getpid() != owner) return;
  Lock flush(flushing);
  flusher_stopped = true;
  if (ended || api.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != CUPTI_SUCCESS) return;
  Lock lock(writing);
  append(ENDED);
}

// CUPTI's own periodic flush returns only full buffers, and a program that is killed would leave nothing.
void* flush_regularly(void*) {
  while (access(stop_path, F_OK) != 0) {
    usleep(FLUSH_PERIOD_US);
    Lock flush(flushing);
    if (flusher_stopped) return nullptr;
    api.cuptiActivityFlushAll(0);
  }
  finish();
  return nullptr;
}

void stop_flusher() {
  if (getpid() != owner) return;
  Lock flush(flushing);
  flusher_stopped = true;
  api.cuptiActivityFlushAll(0);
}

// At the first work for the GPU. The driver has started by now, so this exit handler runs before the driver's own.
void begin() {
  Lock lock(writing);
  append(BEGAN);
  atexit(stop_flusher);
  sigset_t all, before;  // The program's signals must not be delivered to our thread.
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  if (pthread_create(&thread, nullptr, flush_regularly, nullptr) == 0) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void CUPTIAPI buffer_requested(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, begin);
  Lock pool(pooling);
  *buffer = (uint8_t*)(spare_buffers ? spare_buffers : malloc(BUFFER_BYTES));
  if (spare_buffers) spare_buffers = *(void**)spare_buffers;
  *bytes = *buffer ? BUFFER_BYTES : 0;
  *most_records = 0;
}

}  // namespace
