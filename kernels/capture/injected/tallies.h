// The count and the time of each group of launches. They lie in a mapped file, so a process that is killed keeps them.
#pragma once

#include <sys/mman.h>

#include "trace.h"

namespace {

constexpr uint32_t MOST_GROUPS = 16384;
constexpr uint32_t SLOTS = 1 << 18;  // Far more launches than are made between two flushes.

struct Tally {
  uint64_t eager, recorded;  // Launches that ran at once, and those that went into a CUDA graph.
  uint64_t timed, time_ns;
};

// A launch's group and its time meet here, by its correlation id. Either may come first.
struct Slot {
  uint32_t correlation;
  uint32_t group;  // Counted from 1.
  uint64_t time_ns;
};

Tally* tallies;
Slot* slots;
pthread_mutex_t tallying = PTHREAD_MUTEX_INITIALIZER;

bool open_tallies() {
  int file = create_file(OwnPath("tallies").text);
  if (file < 0) return false;
  size_t bytes = MOST_GROUPS * sizeof(Tally);
  bool has_room = posix_fallocate(file, 0, bytes) == 0;  // On a full disk, a later write would kill the program.
  void* mapped = has_room ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  if (mapped == MAP_FAILED || !(slots = allocate<Slot>(SLOTS))) return false;
  tallies = (Tally*)mapped;
  return true;
}

void meet(Slot half) {
  Lock lock(tallying);
  Slot& slot = slots[half.correlation % SLOTS];
  if (slot.correlation != half.correlation || !slot.group == !half.group) {
    slot = half;
    return;
  }
  Tally& tally = tallies[slot.group + half.group - 1];
  tally.timed++, tally.time_ns += slot.time_ns + half.time_ns;
  slot = {};
}

void note_group(uint32_t correlation, uint32_t group) { meet({correlation, group + 1, 0}); }
void note_time(uint32_t correlation, uint64_t time_ns) { meet({correlation, 0, time_ns}); }

// Of a grid, a block and the dynamic shared memory.
template <class Number>
uint64_t hash_sizes(const Number (&sizes)[7]) {
  uint64_t hash = 0;
  for (Number size : sizes) hash = mix(hash, uint32_t(size));
  return hash;
}

}  // namespace
