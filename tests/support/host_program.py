"""Running a whole CUDA program on the host, launches and all, one thread after another."""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
_RUNTIME = f"""#include "{HERE / "host_cuda.h"}"
#include <stdio.h>
#include <stdlib.h>
#include <assert.h>
#include <type_traits>
#ifndef __host__
#define __host__
#endif
namespace host {{
typedef void* stream;
static long allowed = 48 * 1024;
inline long begin(dim3 grid, dim3 block, long shared = 0, stream on = nullptr) {{
  gridDim = grid, blockDim = block;
  if (shared > allowed) printf("refused\\n"), gridDim.x = 0;
  else printf("launch %u %u %ld %ld\\n", grid.x * grid.y, block.x * block.y, shared, (long)on);
  return 0;
}}
inline bool place(long thread) {{
  unsigned* at[] = {{&threadIdx.x, &threadIdx.y, &blockIdx.x, &blockIdx.y}};
  unsigned size[] = {{blockDim.x, blockDim.y, gridDim.x, gridDim.y}};
  for (int i = 0; i < 4; thread /= size[i++]) {{ if (!size[i]) return false; *at[i] = thread % size[i]; }}
  return thread == 0;
}}
template <class T> int allocate(T** at, size_t bytes, stream = nullptr) {{ *at = (T*)malloc(bytes); return 0; }}
template <class... A>
int launch(void (*kernel)(A...), dim3 grid, dim3 block, void** arguments, long bytes, stream s) {{
  begin(grid, block, bytes, s);
  dim3 sizes[] = {{grid, block}};
  return run_grid(kernel, arguments, sizes), 0;
}}
}}
#define cudaStream_t host::stream
#define cudaMalloc host::allocate
#define cudaMallocAsync host::allocate
#define cudaMemcpy(to, from, bytes, kind) __builtin_memcpy(to, from, bytes)
#define cudaFree free
#define cudaFreeAsync(at, on) free(at)
#define cudaLaunchKernel host::launch
#define cudaFuncSetAttribute(kernel, which, bytes) (host::allowed = (bytes))
#ifndef __CUDA_ARCH__
#define __CUDA_ARCH__ 900
#endif
struct cudaFuncAttributes {{ int ptxVersion; }};
#define cudaFuncGetAttributes(at, ...) ((at)->ptxVersion = __CUDA_ARCH__ / 10)
#define cudaGetDevice(at) 0
#define cudaSuccess 0
struct cudaDeviceProp {{ const char* name; }};
#ifndef CARD
#define CARD "Simulated"
#endif
#define cudaGetDeviceProperties(at, device) ((at)->name = CARD, 0)
#define cudaDeviceGetAttribute(at, ...) (*(at) = 132)
#define LAUNCH(...) for (long thread_ = host::begin(__VA_ARGS__); host::place(thread_); thread_++)
"""
_COMPILER = ("g++", "-std=c++17", "-w")
_LAUNCH = re.compile(r"((?:\(\*\w+\)|[\w:]+)(?:<[^<>;]*>)?)\s*<<<(.*?)>>>(\((?:[^()]|\([^()]*\))*\))", re.DOTALL)


@cache
def _precompiled():
    """A folder with runtime.h, which is most of each compile. g++ reads the text again where a flag would change it."""
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "runtime.h").write_text(_RUNTIME)
    subprocess.run([*_COMPILER, "-x", "c++-header", "runtime.h"], cwd=folder.name, check=True)
    return folder


def run_on_host(folder, units, main, flags=()):
    """The lines that it prints. Each launch prints its blocks, threads, shared bytes and stream."""
    with tempfile.TemporaryDirectory() as name:
        for path in (each for each in folder.rglob("*") if each.suffix in (".cu", ".cuh", ".h", ".tpp")):
            (copy := Path(name, path.relative_to(folder))).parent.mkdir(parents=True, exist_ok=True)
            # The arguments are evaluated once, as a launch does.
            copy.write_text(_LAUNCH.sub(r"[&](auto... given_) { LAUNCH(\2) \1(given_...); }\3", path.read_text()))
        included = (f"{_precompiled().name}/runtime.h", *units)
        text = "".join(f'#include "{each}"\n' for each in included) + f"int main() {{ {main} }}\n"
        command = [*_COMPILER, "-I.", *flags, "-x", "c++", "-", "-o", "program"]
        subprocess.run(command, input=text, text=True, cwd=name, check=True)
        return subprocess.run(["./program"], cwd=name, capture_output=True, text=True, check=True).stdout.splitlines()
