// Tensor maps and textures, which are opaque among a launch's parameters, and so are remembered as they are made.
#pragma once

#include "driver.h"

namespace {

constexpr size_t MAP_WORDS = 16, MAP_ALIGNMENT_WORDS = 8, MOST_RANK = 5, MOST_MAPS = 1 << 16;

struct Layout {
  uint64_t rank;  // 0 for a map that is not tiled.
  uint64_t data_type, interleave, swizzle, l2_promotion, fill;
  uint64_t sizes[MOST_RANK], strides[MOST_RANK], box[MOST_RANK], steps[MOST_RANK];
};

struct TensorMap {
  uint64_t address;
  Layout layout;
};

Table<TensorMap> tensor_maps;
Table<bool> textures;

// CUTLASS and Triton clear one bit of a small tensor's map after the driver has encoded it.
uint64_t hash_map(const void* encoded) {
  uint64_t words[MAP_WORDS], hash = 0;
  memcpy(words, encoded, sizeof words);
  words[1] &= ~(uint64_t(1) << 21);
  for (uint64_t word : words) hash = mix(hash, word);
  return hash;
}

const TensorMap* find_map(const void* encoded) {
  return tensor_maps.count ? tensor_maps.find(hash_map(encoded)) : nullptr;
}

void remember_map(const void* encoded, const TensorMap& map) {
  Lock lock(launching);
  if (tensor_maps.count >= MOST_MAPS) tensor_maps.clear();  // Such a program encodes its maps anew for each launch.
  tensor_maps[hash_map(encoded)] = map;
}

void on_tiled_map(const CUpti_CallbackData& data) {
  auto& given = *(const TiledMapArguments*)data.functionParams;
  if (!has_succeeded(data) || given.map.rank > MOST_RANK) return;
  Layout layout = {given.map.rank, given.map.data_type, given.interleave, given.swizzle,
                   given.l2_promotion, given.fill};
  for (size_t axis = 0; axis < layout.rank; axis++) {
    layout.sizes[axis] = given.sizes[axis], layout.box[axis] = given.box[axis];
    layout.steps[axis] = given.steps[axis];
    if (axis) layout.strides[axis - 1] = given.strides[axis - 1];
  }
  remember_map(given.map.encoded, {uint64_t(given.map.address), layout});
}

void on_other_map(const CUpti_CallbackData& data) {
  auto& given = *(const MapArguments*)data.functionParams;
  if (has_succeeded(data)) remember_map(given.encoded, {uint64_t(given.address), {}});
}

void on_new_map_address(const CUpti_CallbackData& data) {
  static __thread Layout layout;
  auto& given = *(const NewAddressArguments*)data.functionParams;
  if (has_succeeded(data)) remember_map(given.encoded, {uint64_t(given.address), layout});
  if (data.callbackSite != CUPTI_API_ENTER || !given.encoded) return;
  Lock lock(launching);
  const TensorMap* old = find_map(given.encoded);
  layout = old ? old->layout : Layout{};
}

void on_texture(const CUpti_CallbackData& data) {
  if (!has_succeeded(data)) return;
  Lock lock(launching);
  textures[*((const TextureArguments*)data.functionParams)->handle] = true;
}

}  // namespace
