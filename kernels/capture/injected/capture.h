// The capture: the memory of each wanted launch is copied before it and after it, while other threads' launches wait.
#pragma once

#include "copies.h"

namespace {

struct Wanted {
  char* symbol;
  uint64_t family, key, position, count;
  Module names;  // From the survey, since the module may not be loaded before the launch.
  uint64_t seen;
  bool is_settled, met_graph;
};

Wanted* wanted;
size_t wanted_count;
uint64_t most_bytes;

// The file is words between spaces, as launches.py writes it.
bool read_wanted() {
  FILE* file = fopen(SharedPath("wanted").text, "re");
  if (!file) return false;
  bool ok = fscanf(file, "%lu %zu", &most_bytes, &wanted_count) == 2 && (wanted = allocate<Wanted>(wanted_count));
  for (Wanted* one = wanted; ok && one < wanted + wanted_count; one++) {
    size_t& count = one->names.variable_count;
    ok = fscanf(file, "%ms %lx-%lx %lu %lu %zu", &one->symbol, &one->family, &one->key, &one->position, &one->count,
                &count) == 6 && count <= MOST_VARIABLES;
    one->names.variables = allocate<const char*>(MOST_VARIABLES);
    for (size_t i = 0; ok && i < count; i++) ok = fscanf(file, "%ms", (char**)&one->names.variables[i]) == 1;
  }
  fclose(file);
  return ok;
}

bool is_wanted(const char* symbol) {
  for (size_t i = 0; i < wanted_count; i++)
    if (strcmp(wanted[i].symbol, symbol) == 0) return true;
  return false;
}

// Only one process copies a launch.
bool claim(const char* kind, size_t number) {
  int file = create_file(SharedPath(kind, number).text);
  if (file >= 0) close(file);
  return file >= 0;
}

// The launch that the survey described, or the next or the last with its key. A seed or a struct's padding may change
// a key between runs, so one of the same family at the same position is taken too, until a better one comes.
Wanted* choose(const Launch& launch) {
  Wanted *exact = nullptr, *alike = nullptr;
  for (Wanted* one = wanted; one < wanted + wanted_count; one++) {
    if (one->is_settled || one->family != launch.family) continue;
    if (one->key != launch.key) alike = one->position == launch.position ? one : alike;
    else if ((++one->seen >= one->count || launch.position >= one->position) && !exact) exact = one;
  }
  Wanted* chosen = exact ? exact : alike;
  if (!chosen) return nullptr;
  size_t number = chosen - wanted;
  if (open_graphs || records_graph(launch.call.stream)) {
    if (!chosen->met_graph) describe(launch, {}, number, "graph");
    chosen->met_graph = true;
    return nullptr;
  }
  if (!exact) return access(SharedPath("exact", number).text, F_OK) != 0 && claim("alike", number) ? alike : nullptr;
  exact->is_settled = true;
  return claim("exact", number) ? exact : nullptr;
}

// The launch that is being copied. Its thread holds `launching` from before the call until after it.
struct {
  Call call;
  Kernel* kernel;
  uint64_t position, family, key;
  size_t number;
  Reach reach;
  Launch launch() { return {call, *kernel, position, family, key}; }
} current;

Trouble wait_for_gpu(const char* state) {
  CUresult result = driver.cuCtxSynchronize();
  return result == CUDA_SUCCESS ? Trouble{} : Trouble{state, name_of(result)};
}

Trouble copy_before() {
  if (!fit(current.reach, most_bytes)) return {"too_large", ""};
  describe(current.launch(), current.reach, current.number, "begun");
  Trouble trouble = wait_for_gpu("earlier_failed");
  Copier copier;
  for (Stretch& stretch : current.reach)
    if (!trouble.state) trouble = copier.save_before(stretch);
  return trouble;
}

Trouble copy_after(CUresult result) {
  Trouble trouble = result == CUDA_SUCCESS ? wait_for_gpu("failed") : Trouble{"failed", name_of(result)};
  Copier copier;
  for (Stretch& stretch : current.reach)
    if (!trouble.state) trouble = copier.save_after(stretch);
  return trouble;
}

void conclude(Trouble trouble) {
  if (trouble.state) discard_files(current.reach);
  else trouble = {"copied", ""};
  describe(current.launch(), current.reach, current.number, trouble.state, trouble.detail);
  current.reach.release();
}

// Whether its memory was copied.
bool begin_launch(const Call& call, const char* symbol) {
  Relaxed relaxed;
  Kernel& kernel = kernel_of(call.handle, symbol);
  Launch launch = {call, kernel, kernel.symbol->launches++};
  Wanted* chosen = read_launch(launch) ? choose(launch) : nullptr;
  if (!chosen) return false;
  current = {call, &kernel, launch.position, launch.family, launch.key, size_t(chosen - wanted)};
  current.reach = reach_of(launch, &chosen->names);
  Trouble trouble = copy_before();
  if (trouble.state) conclude(trouble);
  return !trouble.state;
}

void capture_launch(const CUpti_CallbackData& data, const Call& call) {
  static __thread bool is_copying;
  if (!call.handle || getpid() != owner) return;
  const char* symbol = symbol_of(data, call.handle);
  bool is_entry = data.callbackSite == CUPTI_API_ENTER;
  if (!is_copying) pthread_mutex_lock(&launching);
  if (is_entry && !is_copying) {
    is_copying = is_wanted(symbol) && begin_launch(call, symbol);
  } else if (!is_entry) {
    Symbol* counted = has_succeeded(data) ? nullptr : symbols.find(hash_text(symbol));
    if (counted) counted->launches--;  // A survey counts only the launches that the driver takes.
    if (is_copying) conclude(copy_after(result_of(data)));
    is_copying = false;
  }
  if (!is_copying) pthread_mutex_unlock(&launching);
}

}  // namespace
