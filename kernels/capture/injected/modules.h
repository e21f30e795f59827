// The cubins that the program loads: a file of each, and the names of its kernels and variables.
#pragma once

#include <elf.h>

#include "driver.h"
#include "trace.h"

namespace {

constexpr size_t MOST_VARIABLES = 256;
constexpr size_t LARGE_CUBIN_BYTES = 1 << 20;

struct Module {
  size_t code;  // The number of its file, or 0.
  size_t variable_count;
  const char** variables;
};

pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
Table<Module> modules;           // By the cubin's hash, since a program may load one again and again.
Table<Module*> module_by_kernel;  // The latest that has a kernel of that name.
uint64_t unloads;                // After one, a handle may be another kernel's.
const char* library_prefixes = "";

bool is_of_a_library(const char* symbol) {
  for (const char* prefix = library_prefixes; *prefix; prefix += strspn(prefix, " ")) {
    size_t length = strcspn(prefix, " ");
    if (length && strncmp(symbol, prefix, length) == 0) return true;
    prefix += length;
  }
  return false;
}

// Calls `visit(name, symbol, name of its section)` for each symbol that the cubin defines.
template <class Visit>
void each_symbol(const char* cubin, size_t bytes, Visit visit) {
  auto head = (const Elf64_Ehdr*)cubin;
  if (bytes < sizeof *head || memcmp(cubin, ELFMAG, SELFMAG) != 0 || cubin[EI_CLASS] != ELFCLASS64) return;
  if (head->e_shoff + head->e_shnum * sizeof(Elf64_Shdr) > bytes || head->e_shstrndx >= head->e_shnum) return;
  auto sections = (const Elf64_Shdr*)(cubin + head->e_shoff);
  auto text_at = [&](size_t table, size_t at) {
    return (at += sections[table].sh_offset) < bytes && memchr(cubin + at, 0, bytes - at) ? cubin + at : "";
  };
  for (auto table = sections; table < sections + head->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB || table->sh_offset + table->sh_size > bytes) continue;
    if (table->sh_link >= head->e_shnum) continue;
    auto symbols = (const Elf64_Sym*)(cubin + table->sh_offset);
    for (auto symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbols; symbol++)
      if (symbol->st_shndx != SHN_UNDEF && symbol->st_shndx < head->e_shnum)
        visit(text_at(table->sh_link, symbol->st_name), *symbol,
              text_at(head->e_shstrndx, sections[symbol->st_shndx].sh_name));
  }
}

bool starts_with(const char* text, const char* start) { return strncmp(text, start, strlen(start)) == 0; }
bool is_function(const Elf64_Sym& symbol) { return ELF64_ST_TYPE(symbol.st_info) == STT_FUNC; }

// The compiler's own tables and strings, and the empty objects of CUDA's headers, are no variables of the program.
bool is_variable(const char* name, const Elf64_Sym& symbol, const char* section) {
  if (!symbol.st_size || !(starts_with(section, ".nv.global") || strcmp(section, ".nv.constant3") == 0)) return false;
  if (symbol.st_size == 1 && strstr(name, "_INTERNAL_")) return false;
  return *name && *name != '$' && !starts_with(name, "__cudart") && !starts_with(name, "__unnamed");
}

// PyTorch alone may load hundreds of megabytes.
bool is_worth_keeping(const char* cubin, size_t bytes) {
  if (bytes < LARGE_CUBIN_BYTES) return true;
  long others = 0;
  each_symbol(cubin, bytes, [&](const char* name, const Elf64_Sym& symbol, const char*) {
    if (is_function(symbol) && *name != '$') others += is_of_a_library(name) ? -1 : 1;
  });
  return others >= 0;
}

void keep(Module& module, const char* cubin, size_t bytes) {
  int file = create_file(OwnPath("code", modules.count).text);
  if (file >= 0 && write_all(file, cubin, bytes)) module.code = modules.count;
  if (file >= 0) close(file);
  module.variables = allocate<const char*>(MOST_VARIABLES);
  each_symbol(cubin, bytes, [&](const char* name, const Elf64_Sym& symbol, const char* section) {
    if (module.variable_count < MOST_VARIABLES && is_variable(name, symbol, section))
      module.variables[module.variable_count++] = strdup(name);
  });
}

void on_module_loaded(const CUpti_ResourceData& data) {
  auto loaded = (const CUpti_ModuleResourceData*)data.resourceDescriptor;
  if (!loaded || !loaded->pCubin || !is_worth_keeping(loaded->pCubin, loaded->cubinSize)) return;
  uint64_t hash = loaded->cubinSize, word;
  for (size_t at = 0; at + 8 <= loaded->cubinSize; at += 8) {
    memcpy(&word, loaded->pCubin + at, 8);
    hash = mix(hash, word);
  }
  Lock lock(loading);
  Module& module = modules[hash];
  if (!module.variables) keep(module, loaded->pCubin, loaded->cubinSize);
  each_symbol(loaded->pCubin, loaded->cubinSize, [&](const char* name, const Elf64_Sym& symbol, const char*) {
    if (is_function(symbol)) module_by_kernel[hash_text(name)] = &module;
  });
}

void on_module_unloaded() { __atomic_add_fetch(&unloads, 1, __ATOMIC_RELAXED); }

// CUPTI does not say which module a handle is of. Modules load lazily, so at a first launch the latest is the one.
const Module* module_with(uint64_t symbol_hash) {
  Lock lock(loading);
  Module** found = module_by_kernel.find(symbol_hash);
  return found ? *found : nullptr;
}

}  // namespace
