// The memory that a launch can reach, and the description of a launch that launches.py reads.
#pragma once

#include "launch.h"

namespace {

struct Stretch : Range {
  const char* variable;  // Its symbol, or null for an allocation.
  bool is_partial;
  size_t before, after;  // The numbers of its files, or 0.
};

struct Reach {
  Stretch* stretches;
  uint64_t* pointers;  // In rising order.
  size_t count = 0, pointer_count = 0;

  Stretch* begin() const { return stretches; }
  Stretch* end() const { return stretches + count; }
  void release() { free(stretches), free(pointers); }

  uint64_t bytes() const {
    uint64_t total = 0;
    for (Stretch& stretch : *this) total += stretch.bytes;
    return total;
  }
};

void add_variables(Reach& reach, CUfunction handle, const Module& names) {
  CUmodule module;
  CUfunction function;
  if (driver.cuFuncGetModule(&module, handle) != CUDA_SUCCESS &&
      (driver.cuKernelGetFunction(&function, (CUkernel)handle) != CUDA_SUCCESS ||
       driver.cuFuncGetModule(&module, function) != CUDA_SUCCESS))
    return;
  for (size_t i = 0; i < names.variable_count; i++) {
    CUdeviceptr address;
    size_t bytes;
    if (driver.cuModuleGetGlobal_v2(&address, &bytes, module, names.variables[i]) == CUDA_SUCCESS)
      reach.stretches[reach.count++] = {{address, bytes}, names.variables[i]};
  }
}

// The allocations in rising order, and then those of the module's variables that `names` has.
Reach reach_of(const Launch& launch, const Module* names) {
  const Kernel& kernel = launch.kernel;
  Reach reach = {allocate<Stretch>(kernel.word_count + MOST_VARIABLES), allocate<uint64_t>(kernel.word_count)};
  auto add = [&](uint64_t word) {
    if (is_pointer(word)) reach.pointers[reach.pointer_count++] = word;
  };
  each_word(kernel, [&](size_t, size_t, const TensorMap& map) { add(map.address); },
            [&](size_t, size_t word) { add(kernel.words[word]); });
  qsort(reach.pointers, reach.pointer_count, sizeof(uint64_t), [](const void* a, const void* b) {
    return *(uint64_t*)a < *(uint64_t*)b ? -1 : *(uint64_t*)a > *(uint64_t*)b ? 1 : 0;
  });
  for (size_t i = 0; i < reach.pointer_count; i++) {
    Range range = allocation_at(reach.pointers[i]);
    if (range.bytes && (!reach.count || reach.end()[-1].start != range.start)) reach.stretches[reach.count++] = {range};
  }
  if (names && names->variable_count) add_variables(reach, launch.call.handle, *names);
  return reach;
}

void describe_parameters(Text& text, const Kernel& kernel) {
  bool has_texture = false;
  text.add(",\"parameters\":[");
  for (size_t i = 0; i < kernel.parameter_count; i++) {
    const uint64_t* words = kernel.words + kernel.parameters[i].first_word;
    has_texture |= kernel.parameters[i].bytes == 8 && textures.find(*words);
    text.add(i ? ",\"" : "\"");
    for (size_t at = 0; at < kernel.parameters[i].bytes; at++) text.add("%02x", ((const uint8_t*)words)[at]);
    text.add("\"");
  }
  text.add("],\"has_texture\":%d,\"maps\":[", has_texture);
  const char* comma = "";
  auto on_map = [&](size_t parameter, size_t word, const TensorMap& map) {
    const Layout& layout = map.layout;
    text.add("%s{\"parameter\":%zu,\"offset\":%zu,\"address\":%lu,\"layout\":{\"buffer\":\"\"", comma, parameter,
             8 * (word - kernel.parameters[parameter].first_word), map.address);
    text.add(",\"data_type\":%lu,\"interleave\":%lu,\"swizzle\":%lu,\"l2_promotion\":%lu,\"fill\":%lu",
             layout.data_type, layout.interleave, layout.swizzle, layout.l2_promotion, layout.fill);
    text.add_numbers("sizes", layout.sizes, layout.rank);
    text.add_numbers("strides", layout.strides, layout.rank ? layout.rank - 1 : 0);
    text.add_numbers("box", layout.box, layout.rank);
    text.add_numbers("steps", layout.steps, layout.rank);
    text.add("}}");
    comma = ",";
  };
  each_word(kernel, on_map, [](size_t, size_t) {});
  text.add("]");
}

// `number` is that of its group in a survey, and that of the wanted launch in a capture.
void describe(const Launch& launch, const Reach& reach, size_t number, const char* state, const char* detail = "") {
  Kernel& kernel = launch.kernel;
  if (!kernel.module) kernel.module = module_with(kernel.name_hash);
  Text text;
  text.add("{\"number\":%zu,\"state\":\"%s\",\"detail\":", number, state);
  text.add_string(detail);
  text.add(",\"symbol\":");
  text.add_string(kernel.name);
  text.add(",\"key\":\"%016lx-%016lx\",\"position\":%lu,\"size_hash\":%lu,\"cooperative\":%d,\"code\":%zu",
           launch.family, launch.key, launch.position, hash_sizes(launch.call.sizes), launch.call.cooperative,
           kernel.module ? kernel.module->code : 0);
  text.add_numbers("sizes", launch.call.sizes, 7);
  text.add_numbers("cluster", launch.call.cluster, 3);
  describe_parameters(text, kernel);
  text.add(",\"memory\":[");
  for (Stretch& stretch : reach) {
    text.add("%s{\"address\":%lu,\"size_bytes\":%lu,\"is_partial\":%d,\"before\":%zu,\"after\":%zu,\"variable\":",
             &stretch == reach.begin() ? "" : ",", stretch.start, stretch.bytes, stretch.is_partial, stretch.before,
             stretch.after);
    text.add_string(stretch.variable ? stretch.variable : "");
    text.add("}");
  }
  text.add("]}");
  fflush(text.stream);
  Lock lock(writing);
  append(LAUNCH, text.data, text.bytes);
}

}  // namespace
