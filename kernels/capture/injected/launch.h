// Reading one launch: its kernel, its sizes and its parameters, and the key that it shares with its like.
#pragma once

#include "handles.h"
#include "modules.h"
#include "tallies.h"

namespace {

// A call is a launch as any of the driver's functions takes it.
struct Call : LaunchArguments {
  void** extra;
  bool cooperative;
  uint32_t cluster[3];
};

Call read_call(const PlainArguments& given) { return {given.launch, given.extra}; }
Call read_call(const CooperativeArguments& given) { return {given.launch, nullptr, true}; }

Call read_call(const ExtendedArguments& given) {
  if (!given.config) return {};
  const CUlaunchConfig& c = *given.config;
  Call call = {{given.handle,
                {c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ, c.sharedMemBytes},
                c.hStream, given.parameters}, given.extra};
  for (auto attribute = c.attrs; attribute && attribute < c.attrs + c.numAttrs; attribute++) {
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) call.cooperative = attribute->value.cooperative;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      memcpy(call.cluster, &attribute->value.clusterDim, sizeof call.cluster);
  }
  return call;
}

struct Parameter {
  size_t offset, bytes;  // In the driver's own buffer.
  size_t first_word;     // In ours, where each parameter starts a word.
};

// What all the kernels of one name share.
struct Symbol {
  uint64_t launches;
  uint32_t groups;
};

struct Kernel {
  char* name;
  uint64_t name_hash, unloads;
  Symbol* symbol;
  bool is_library;
  const Module* module;
  size_t parameter_count, word_count;
  Parameter* parameters;
  uint64_t *words, *plain_words;  // Of its latest launch. The plain ones hold no address.
};

Table<Kernel> kernels;  // By their handles.
Table<Symbol> symbols;

// The runtime passes a CUkernel where the driver's functions declare a CUfunction.
void read_signature(Kernel& kernel, CUfunction handle) {
  size_t offset, bytes;
  bool is_function = driver.cuFuncGetParamInfo(handle, 0, &offset, &bytes) == CUDA_SUCCESS;
  for (size_t& i = kernel.parameter_count;; i++) {
    CUresult result = is_function ? driver.cuFuncGetParamInfo(handle, i, &offset, &bytes)
                                  : driver.cuKernelGetParamInfo((CUkernel)handle, i, &offset, &bytes);
    if (result != CUDA_SUCCESS) break;
    kernel.parameters = (Parameter*)realloc(kernel.parameters, (i + 1) * sizeof(Parameter));
    kernel.parameters[i] = {offset, bytes, kernel.word_count};
    kernel.word_count += (bytes + 7) / 8;
  }
  kernel.words = allocate<uint64_t>(2 * kernel.word_count);
  kernel.plain_words = kernel.words + kernel.word_count;
}

const char* symbol_of(const CUpti_CallbackData& data, CUfunction handle) {
  const char* name = data.symbolName;
  if (!name && handle && driver.cuFuncGetName(&name, handle) != CUDA_SUCCESS)
    driver.cuKernelGetName(&name, (CUkernel)handle);
  return name ? name : "(unnamed)";
}

Kernel& kernel_of(CUfunction handle, const char* name) {
  Kernel& kernel = kernels[uint64_t(handle)];
  uint64_t now = __atomic_load_n(&unloads, __ATOMIC_RELAXED);
  if (kernel.name && kernel.unloads == now && strcmp(kernel.name, name) == 0) return kernel;
  free(kernel.name), free(kernel.parameters), free(kernel.words);
  uint64_t hash = hash_text(name);
  kernel = {strdup(name), hash, now, &symbols[hash], is_of_a_library(name)};
  read_signature(kernel, handle);
  return kernel;
}

struct Launch {
  const Call& call;
  Kernel& kernel;
  uint64_t position;  // How many launches of the symbol came before it.
  uint64_t family;    // A hash of the symbol and the sizes.
  uint64_t key;       // A hash of those and of the parameters, less their addresses.
};

bool copy_parameters(Kernel& kernel, const Call& call) {
  const char* packed = nullptr;
  size_t packed_bytes = 0;
  for (void** item = call.extra; item && *item != CU_LAUNCH_PARAM_END; item += 2) {
    if (*item == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = (const char*)item[1];
    if (*item == CU_LAUNCH_PARAM_BUFFER_SIZE) packed_bytes = *(const size_t*)item[1];
  }
  for (size_t i = 0; i < kernel.parameter_count; i++) {
    const Parameter& parameter = kernel.parameters[i];
    const void* value = call.parameters ? call.parameters[i] : nullptr;
    if (packed && parameter.offset + parameter.bytes <= packed_bytes) value = packed + parameter.offset;
    if (!value) return false;
    memcpy(kernel.words + parameter.first_word, value, parameter.bytes);
  }
  return true;
}

// Calls `on_map(parameter, word, map)` for each tensor map, and `on_word(parameter, word)` for every other word.
template <class OnMap, class OnWord>
void each_word(const Kernel& kernel, OnMap on_map, OnWord on_word) {
  for (size_t i = 0; i < kernel.parameter_count; i++) {
    size_t first = kernel.parameters[i].first_word, end = first + (kernel.parameters[i].bytes + 7) / 8;
    for (size_t word = first; word < end;) {
      bool fits = (word - first) % MAP_ALIGNMENT_WORDS == 0 && word + MAP_WORDS <= end;
      const TensorMap* map = fits ? find_map(kernel.words + word) : nullptr;
      if (map) on_map(i, word, *map), word += MAP_WORDS;
      else on_word(i, word++);
    }
  }
}

// A pointer becomes the place of the first that equals it, so a launch that works in place has a key of its own.
void remove_addresses(Kernel& kernel) {
  constexpr uint64_t POINTER = 0xadd7e55ull << 32;
  auto on_map = [&](size_t, size_t word, const TensorMap& map) {
    uint64_t numbers[sizeof(Layout) / 8], *plain = kernel.plain_words + word;
    memcpy(numbers, &map.layout, sizeof numbers);
    memset(plain, 0, MAP_WORDS * 8);
    for (uint64_t number : numbers) *plain = mix(*plain, number);
  };
  each_word(kernel, on_map, [&](size_t, size_t word) {
    uint64_t value = kernel.words[word], first = 0;
    if (kernel.plain_words[word] == value) return;  // It was no pointer in the last launch.
    kernel.plain_words[word] = value;
    if (!is_pointer(value)) return;
    while (kernel.words[first] != value) first++;
    kernel.plain_words[word] = POINTER + first;
  });
}

// False if the call is so malformed that the driver will refuse it.
bool read_launch(Launch& launch) {
  Kernel& kernel = launch.kernel;
  if (!copy_parameters(kernel, launch.call)) return false;
  if (!kernel.is_library) remove_addresses(kernel);  // A library's large structs are not worth the time.
  launch.family = mix(mix(kernel.name_hash, hash_sizes(launch.call.sizes)), kernel.word_count);
  for (uint32_t size : launch.call.cluster) launch.family = mix(launch.family, size);
  launch.key = launch.family = mix(launch.family, launch.call.cooperative);
  for (size_t word = 0; word < kernel.word_count; word++) launch.key = mix(launch.key, kernel.plain_words[word]);
  return true;
}

}  // namespace
