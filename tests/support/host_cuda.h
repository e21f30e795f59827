// Just enough CUDA to run simple kernels on the host. Threads run one after another; with COOPERATIVE defined, each runs
// until it meets a barrier or a shuffle.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // C++'s own <math.h> would take most of each compile.
#include <math.h>
#undef _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <string.h>
#include <time.h>

#define __global__
#define __device__
#define __constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __forceinline__ inline
#define __shared__ static

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(8) int2 { int x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

template <class To, class From> inline To bits_as(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
inline double __longlong_as_double(long long x) { return bits_as<double>(x); }
inline long long __double_as_longlong(double x) { return bits_as<long long>(x); }
inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
template <class T, class U> inline T atomicAdd(T* at, U x) { T old = *at; *at += x; return old; }
template <class T> inline T atomicMax(T* at, T x) { T old = *at; if (x > old) *at = x; return old; }

// Each reading skips a microsecond, for as long as the emulated driver allows. It counts those as the kernel's time.
extern "C" { __attribute__((weak)) long long skippable_us; }
inline long long clock64() {
  timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  skippable_us -= skippable_us > 0;
  return t.tv_sec * 1000000000ll + t.tv_nsec - 1000 * skippable_us;
}

inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __expf expf
template <class T> inline T __ldg(const T* at) { return *at; }
template <class T, class U> inline auto min(T a, U b) { return a < b ? a : b; }
template <class T, class U> inline auto max(T a, U b) { return a > b ? a : b; }

#define OVER(index, size) \
  for (index.z = 0; index.z < size.z; index.z++) for (index.y = 0; index.y < size.y; index.y++) for (index.x = 0; index.x < size.x; index.x++)

#ifdef COOPERATIVE
#include <setjmp.h>
#include <ucontext.h>

// Each thread has a stack of its own. ucontext only starts it, since its switch makes a system call.
namespace fibers {
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
static struct Fiber { jmp_buf place; bool started; State state; dim3 index; float offered, shuffled; char stack[1 << 15]; } *all, *current;
alignas(16) static char dynamic_shared[227 * 1024], storage[1024 * sizeof(Fiber)];
static jmp_buf scheduler;
static void (*work)(void*), *closure;

__attribute__((noinline)) static void pause(State state) {
  current->state = state;
  if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) static void resume(Fiber* fiber) {
  current = fiber, threadIdx = fiber->index;
  if (_setjmp(scheduler)) return;
  if (current->started) _longjmp(current->place, 1);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = current->stack, start.uc_stack.ss_size = sizeof current->stack, current->started = true;
  makecontext(&start, [] { for (;;) work(closure), pause(DONE); }, 0);
  setcontext(&start);
}

// A warp runs up to the barrier before the next one starts.
template <class Thread> void run_block(Thread thread) {
  all = (Fiber*)storage, closure = &thread, work = [](void* it) { (*(Thread*)it)(); };
  int count = 0;
  OVER(threadIdx, blockDim) all[count].index = threadIdx, all[count++].state = READY;
  for (bool waiting = true; waiting;) {
    waiting = false;
    for (Fiber* warp = all; warp < all + count; warp += 32) {
      Fiber* end = min(warp + 32, all + count);
      for (bool shuffling = true; shuffling;) {
        shuffling = false;
        for (Fiber* lane = warp; lane < end; lane++) if (lane->state < AT_BARRIER) resume(lane);
        for (Fiber* lane = warp; lane < end; lane++) lane->shuffled = lane->offered, shuffling |= lane->state == AT_SHUFFLE;
      }
      for (Fiber* lane = warp; lane < end; lane++) if (lane->state == AT_BARRIER) lane->state = READY, waiting = true;
    }
  }
}
}  // namespace fibers

inline void __syncthreads() { fibers::pause(fibers::AT_BARRIER); }
inline float __shfl_xor_sync(unsigned, float value, int distance) {
  fibers::current->offered = value;
  fibers::pause(fibers::AT_SHUFFLE);
  return fibers::all[(fibers::current - fibers::all) ^ (distance & 31)].shuffled;
}
using fibers::run_block;
#else
template <class Thread> void run_block(Thread thread) { OVER(threadIdx, blockDim) thread(); }
#endif

template <size_t... I> struct Indices {};
template <class... A, size_t... I>
void run_grid(void (*kernel)(A...), void** arguments, const dim3* sizes, Indices<I...>) {
  gridDim = sizes[0], blockDim = sizes[1];
  OVER(blockIdx, gridDim) run_block([&] { kernel(*static_cast<A*>(arguments[I])...); });
}
#undef OVER

template <class... A>
void run_grid(void (*kernel)(A...), void** arguments, const dim3* sizes) {
  run_grid(kernel, arguments, sizes, Indices<__integer_pack(sizeof...(A))...>{});
}

// Host code is compiled and never run.
template <class... A> int cudaMalloc(A...) { return 0; }
inline int cudaDeviceSynchronize() { return 0; }
inline const char* cudaGetErrorString(int) { return ""; }
