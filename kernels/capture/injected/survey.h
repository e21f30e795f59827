// The survey: every launch is counted in a group of its like, and each group is described at most three times.
#pragma once

#include "description.h"

namespace {

// A family is the launches of one symbol with one grid and block. A counter, a seed or a struct's padding could give
// each of them a key of its own. So at every GROUPS_STEP groups, the words that have had many values stop counting.
constexpr uint32_t GROUPS_STEP = 32, MANY_VALUES = 16, MOST_IN_FAMILY = 4 * GROUPS_STEP;
constexpr uint32_t MOST_OF_SYMBOL = 2048, MOST_OF_LIBRARY_SYMBOL = 16;

struct Group {
  uint32_t number;
  uint32_t described;  // How many of its eager launches were.
  uint32_t* halves;    // Of its plain words, since a counter often shares a word with a size.
  uint64_t steady_hash;
  Group* earlier;  // In its family.
};

struct Family {
  Group* latest;
  uint32_t count;
  bool* varies;  // For each half of a word.
};

Table<Group> groups;
Table<Family> families;

uint64_t hash_steady(const Family& family, const void* words, size_t half_count) {
  uint64_t hash = 0;
  for (size_t i = 0; i < half_count; i++) {
    uint32_t half;
    memcpy(&half, (const char*)words + 4 * i, 4);
    if (!family.varies[i]) hash = mix(hash, half);
  }
  return hash;
}

void find_varying(Family& family, size_t half_count) {
  if (!family.varies) family.varies = allocate<bool>(half_count);
  for (size_t i = 0; i < half_count; i++) {
    uint32_t values = 0;
    for (Group* group = family.latest; group; group = group->earlier) {
      Group* same = group->earlier;
      while (same && same->halves[i] != group->halves[i]) same = same->earlier;
      if (!same) values++;
    }
    family.varies[i] = values >= MANY_VALUES;
  }
  for (Group* group = family.latest; group; group = group->earlier)
    group->steady_hash = hash_steady(family, group->halves, half_count);
}

// The group that counts a launch whose key is new: one that differs only in what varies, or else a full family's last.
Group* similar_group(const Launch& launch) {
  Family* family = families.find(launch.family);
  if (!family || !family->varies) return nullptr;
  uint64_t hash = hash_steady(*family, launch.kernel.plain_words, 2 * launch.kernel.word_count);
  for (Group* group = family->latest; group; group = group->earlier)
    if (group->steady_hash == hash) return group;
  return family->count == MOST_IN_FAMILY ? family->latest : nullptr;
}

Group* new_group(const Launch& launch) {
  const Kernel& kernel = launch.kernel;
  uint32_t most = kernel.is_library ? MOST_OF_LIBRARY_SYMBOL : MOST_OF_SYMBOL, number = groups.count;
  if (number == MOST_GROUPS || kernel.symbol->groups == most) return nullptr;
  kernel.symbol->groups++;
  size_t half_count = 2 * kernel.word_count;
  Family& family = families[launch.family];
  Group& group = groups[launch.key] = {number, 0, allocate<uint32_t>(half_count), 0, family.latest};
  memcpy(group.halves, kernel.plain_words, 4 * half_count);
  family.latest = &group;
  if (++family.count % GROUPS_STEP == 0) find_varying(family, half_count);
  else if (family.varies) group.steady_hash = hash_steady(family, group.halves, half_count);
  return &group;
}

void describe_group(const Launch& launch, const Group& group, bool recorded) {
  Kernel& kernel = launch.kernel;
  if (!kernel.module) kernel.module = module_with(kernel.name_hash);
  Reach reach = reach_of(launch, recorded || kernel.is_library ? nullptr : kernel.module);
  describe(launch, reach, group.number, recorded ? "graph" : "seen");
  reach.release();
}

// After the call, when the module has been loaded and the GPU is already at work.
void survey_launch(const CUpti_CallbackData& data, const Call& call) {
  if (!has_succeeded(data)) return;
  Lock lock(launching);
  Relaxed relaxed;
  Kernel& kernel = kernel_of(call.handle, symbol_of(data, call.handle));
  Launch launch = {call, kernel, kernel.symbol->launches++};
  if (!read_launch(launch)) return;
  Group* own = groups.find(launch.key);
  Group* group = own ? own : similar_group(launch);
  if (!group && !(group = own = new_group(launch))) return;
  Tally& tally = tallies[group->number];
  if (records_graph(call.stream)) {
    if (tally.recorded++ == 0 && !tally.eager && own) describe_group(launch, *group, true);
    return;
  }
  tally.eager++;
  note_group(data.correlationId, group->number);
  if (own && group->described < 2) {  // The second replaces the first, which is often a warm-up on zeros.
    group->described++;
    describe_group(launch, *group, false);
  }
}

}  // namespace
