// Copying the memory that a launch can reach to files, in pieces, and within a limit.
#pragma once

#include "description.h"

namespace {

constexpr size_t COPY_BYTES = 8 << 20;
constexpr uint64_t WINDOW_STEP_BYTES = 256;

// Why a launch was not copied. A null state means that all is well.
struct Trouble {
  const char *state, *detail;
};

// Keeps at most `width` bytes from each pointer, of each allocation that is pointed into anywhere but at its start.
Reach windows_of(const Reach& reach, uint64_t width, Stretch* room) {
  Reach cut = {room, reach.pointers, 0, reach.pointer_count};
  const uint64_t* last = reach.pointers + reach.pointer_count;
  for (Stretch& whole : reach) {
    auto is_inside = [&](const uint64_t* pointer) { return *pointer - whole.start < whole.bytes; };
    bool is_pool = false;
    for (auto pointer = reach.pointers; pointer < last; pointer++)
      is_pool |= is_inside(pointer) && *pointer > whole.start;
    if (!is_pool || whole.variable || whole.bytes <= width) {
      room[cut.count++] = whole;
      continue;
    }
    Stretch* window = nullptr;
    for (auto pointer = reach.pointers; pointer < last; pointer++) {
      if (!is_inside(pointer)) continue;
      if (!window || *pointer > window->end()) *(window = &room[cut.count++]) = {{*pointer, 0}, nullptr, true};
      window->bytes = (whole.end() - *pointer < width ? whole.end() : *pointer + width) - window->start;
    }
  }
  return cut;
}

// A pool may be far larger than the tensors that lie in it. Whether a window holds its tensor, only a replay can show.
bool fit(Reach& reach, uint64_t most_bytes) {
  if (reach.bytes() <= most_bytes) return true;
  Stretch* room = allocate<Stretch>(reach.count + reach.pointer_count);
  uint64_t fits = 0, too_many = most_bytes / WINDOW_STEP_BYTES + 1;
  while (fits + 1 < too_many) {
    uint64_t steps = (fits + too_many) / 2;
    (windows_of(reach, steps * WINDOW_STEP_BYTES, room).bytes() <= most_bytes ? fits : too_many) = steps;
  }
  if (!fits) return free(room), false;
  Stretch* wholes = reach.stretches;
  reach = windows_of(reach, fits * WINDOW_STEP_BYTES, room);
  free(wholes);
  return true;
}

// Asking the driver about every word would take minutes, so it is asked a few times, about words near a known address.
struct PointerSearch {
  static constexpr uint64_t NEAR_BYTES = uint64_t(1) << 38;
  static constexpr uint32_t SMALL_NUMBER = 1 << 20;  // Two such numbers side by side are indices.
  uint64_t near;
  int questions = 4096;

  Trouble look(const uint64_t* words, size_t count) {
    for (size_t i = 0; i < count && questions; i++) {
      uint64_t word = words[i];
      if (word - near + NEAR_BYTES > 2 * NEAR_BYTES || word >> 32 == 0) continue;
      if (uint32_t(word) && uint32_t(word) < SMALL_NUMBER) continue;
      questions--;
      if (mapped_range(word).bytes)
        return {i + MAP_WORDS <= count && find_map(words + i) ? "stored_map" : "pointers", ""};
    }
    return {};
  }
};

struct Copier {
  uint64_t *piece = (uint64_t*)malloc(COPY_BYTES), *earlier = (uint64_t*)malloc(COPY_BYTES);
  ~Copier() { free(piece), free(earlier); }

  // Calls `use(offset, bytes)` with each piece, until it has trouble.
  template <class Use>
  Trouble each_piece(const Range& range, Use use) {
    if (!piece || !earlier) return {"unwritten", strerror(ENOMEM)};
    for (uint64_t at = 0; at < range.bytes; at += COPY_BYTES) {
      size_t bytes = range.bytes - at < COPY_BYTES ? range.bytes - at : COPY_BYTES;
      CUresult result = driver.cuMemcpyDtoH_v2(piece, range.start + at, bytes);
      if (result != CUDA_SUCCESS) result = driver.cuMemcpy(CUdeviceptr(piece), range.start + at, bytes);  // The host's.
      if (result != CUDA_SUCCESS) return {"unread", name_of(result)};
      if (Trouble trouble = use(at, bytes); trouble.state) return trouble;
    }
    return {};
  }

  Trouble save(const Range& range, size_t& number, bool refuses_pointers) {
    static size_t files;
    int file = create_file(OwnPath("data", number = ++files).text);
    if (file < 0) return {"unwritten", strerror(errno)};
    PointerSearch search = {range.start};
    Trouble trouble = each_piece(range, [&](uint64_t, size_t bytes) -> Trouble {
      if (!write_all(file, piece, bytes)) return {"unwritten", strerror(errno)};
      return refuses_pointers && range.start % 8 == 0 ? search.look(piece, bytes / 8) : Trouble{};
    });
    close(file);
    return trouble;
  }

  // A variable that holds a pointer may be another kernel's, so that is left to the replay.
  Trouble save_before(Stretch& stretch) { return save(stretch, stretch.before, !stretch.variable); }

  Trouble save_after(Stretch& stretch) {
    int file = open(OwnPath("data", stretch.before).text, O_RDONLY | O_CLOEXEC);
    if (file < 0) return {"unwritten", strerror(errno)};
    Trouble difference = each_piece(stretch, [&](uint64_t at, size_t bytes) {
      bool is_same = pread(file, earlier, bytes, at) == ssize_t(bytes) && memcmp(piece, earlier, bytes) == 0;
      return is_same ? Trouble{} : Trouble{"changed", ""};
    });
    close(file);
    return difference.state ? save(stretch, stretch.after, false) : Trouble{};
  }
};

void discard_files(Reach& reach) {
  for (Stretch& stretch : reach) {
    if (stretch.before) unlink(OwnPath("data", stretch.before).text);
    if (stretch.after) unlink(OwnPath("data", stretch.after).text);
    stretch.before = stretch.after = 0;
  }
}

}  // namespace
