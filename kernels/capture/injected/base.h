// A lock, a hash, a table and a text: what the C++ library would give, if a program could not bring an older one.
#pragma once

#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace {

struct Lock {
  pthread_mutex_t& mutex;
  Lock(pthread_mutex_t& taken) : mutex(taken) { pthread_mutex_lock(&mutex); }
  ~Lock() { pthread_mutex_unlock(&mutex); }
};

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15 + 1;
  return hash ^ hash >> 29;
}

uint64_t hash_text(const char* text) {
  uint64_t hash = 0;
  while (*text) hash = mix(hash, uint8_t(*text++));
  return hash;
}

template <class T>
T* allocate(size_t count = 1) {
  return (T*)calloc(count ? count : 1, sizeof(T));
}

// A table of values by 64-bit keys. A value starts as zeros, and never moves.
template <class T>
struct Table {
  static constexpr size_t BUCKETS = 4096;
  struct Entry {
    T value;
    uint64_t key;
    Entry* next;
  }* buckets[BUCKETS];
  size_t count;

  T* find(uint64_t key) {
    for (Entry* entry = buckets[mix(0, key) % BUCKETS]; entry; entry = entry->next)
      if (entry->key == key) return &entry->value;
    return nullptr;
  }

  T& operator[](uint64_t key) {
    if (T* found = find(key)) return *found;
    Entry *entry = allocate<Entry>(), *&first = buckets[mix(0, key) % BUCKETS];
    entry->key = key, entry->next = first, first = entry, count++;
    return entry->value;
  }

  void clear() {
    for (Entry*& first : buckets)
      while (Entry* entry = first) first = entry->next, free(entry);
    count = 0;
  }
};

// A growing piece of JSON.
struct Text {
  char* data = nullptr;
  size_t bytes = 0;
  FILE* stream = open_memstream(&data, &bytes);
  ~Text() { fclose(stream), free(data); }

  __attribute__((format(printf, 2, 3))) void add(const char* format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stream, format, values);
    va_end(values);
  }

  void add_string(const char* text) {
    add("\"");
    for (; *text; text++) add(uint8_t(*text) < ' ' || *text == '"' || *text == '\\' ? "\\u%04x" : "%c", *text);
    add("\"");
  }

  template <class Number>
  void add_numbers(const char* name, const Number* numbers, size_t count) {
    add(",\"%s\":[", name);
    for (size_t i = 0; i < count; i++) add("%s%lu", i ? "," : "", uint64_t(numbers[i]));
    add("]");
  }
};

}  // namespace
