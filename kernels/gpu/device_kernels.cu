// The worker's own kernels: making data, comparing it, flushing L2 and holding the stream.
// They need no header and no barrier. Each thread gathers its own findings, and reports only if it has any.

typedef unsigned long long u64;
typedef unsigned char u8;

// In the order of DTYPES in dtypes.py.
enum { F64, F32, F16, BF16, E4M3, E5M2, I64, I32, I16, I8, U64, U32, U16, U8, BOOL };
enum { NORMAL, RANGE, CONSTANT };
enum { NO_NAN, ANY_NAN, NAN_BUT_POISON };  // In the order of NanMatch in device_kernels.py.

// All zeros means that nothing was found. An index is stored inverted, so that atomicMax keeps the lowest.
struct Finding {
  u64 count, first, unwritten, first_unwritten, worst;
};

struct Magnitude {
  double sum;
  u64 largest, nonzero;
};

#define EACH(i, n) for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < (n); i += gridDim.x * (u64)blockDim.x)

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }
__device__ inline double not_a_number() { return __longlong_as_double(0x7ff8000000000000ll); }

__device__ inline u64 load(const void* data, u64 i, int size) {
  if (size == 4) return ((const unsigned*)data)[i];
  if (size == 2) return ((const unsigned short*)data)[i];
  return size == 8 ? ((const u64*)data)[i] : ((const u8*)data)[i];
}

__device__ inline void store(void* data, u64 i, int size, u64 bits) {
  if (size == 4) ((unsigned*)data)[i] = bits;
  else if (size == 2) ((unsigned short*)data)[i] = bits;
  else if (size == 8) ((u64*)data)[i] = bits;
  else ((u8*)data)[i] = bits;
}

// A float with E exponent bits and M fraction bits. E4M3 has no infinity, and only its last code is NaN.
template <int E, int M>
__device__ inline double widen(unsigned bits) {
  const int top = (1 << E) - 1, ones = (1 << M) - 1, exponent = bits >> M & top, fraction = bits & ones;
  if (exponent == top && (E == 4 ? fraction == ones : fraction != 0)) return not_a_number();
  double size = ldexpf(exponent ? fraction + ones + 1 : 2 * fraction, exponent - top / 2 - M);
  if (exponent == top && E != 4) size = infinity();
  return bits >> (E + M) & 1 ? -size : size;
}

// Rounds toward zero, so that a value never leaves a range that starts at zero.
template <int E, int M>
__device__ inline unsigned narrow(float value) {
  const unsigned bits = __float_as_uint(value), largest = E == 4 ? 0x7e : (((1 << E) - 1) << M) - 1;
  const int bias = (1 << (E - 1)) - 1, exponent = (int)(bits >> 23 & 255) - 127 + bias;
  const unsigned code = exponent > 0 ? exponent << M | (bits & 0x7fffff) >> (23 - M)
                                     : (unsigned)ldexpf(fabsf(value), bias - 1 + M);
  return bits >> 31 << (E + M) | (code < largest ? code : largest);
}

__device__ inline double decode(u64 bits, int dtype) {
  switch (dtype) {
    case F64: return __longlong_as_double(bits);
    case F32: return __uint_as_float(bits);
    case BF16: return __uint_as_float(bits << 16);
    case F16: return widen<5, 10>(bits);
    case E4M3: return widen<4, 3>(bits);
    case E5M2: return widen<5, 2>(bits);
    case I64: return (long long)bits;
    case I32: return (int)bits;
    case I16: return (short)bits;
    case I8: return (signed char)bits;
    default: return bits;
  }
}

__device__ inline u64 encode(double value, int dtype) {
  switch (dtype) {
    case F64: return __double_as_longlong(value);
    case F32: return __float_as_uint(value);
    case BF16: return __float_as_uint(value) >> 16;
    case F16: return narrow<5, 10>(value);
    case E4M3: return narrow<4, 3>(value);
    case E5M2: return narrow<5, 2>(value);
    case U64: return (u64)value;
    default: return (long long)floor(value);
  }
}

// The SplitMix64 mixer over the index: the data depends on the seed alone, not on the launch.
__device__ inline u64 random_bits(u64 seed, u64 i) {
  u64 z = seed + (i + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}

extern "C" __global__ void mctl_fill(void* data, u64 n, int dtype, int size, int kind, double low, double high, u64 seed) {
  EACH(i, n) {
    const u64 bits = random_bits(seed, i);
    double value = low;
    if (kind == NORMAL) {
      const float radius = sqrtf(-2.0f * logf(((bits >> 40) + 1) * 0x1p-24f));
      value = radius * cosf((bits & 0xffffff) * (0x1p-24f * 6.2831853f));
      if (dtype == F64) value *= 1 + (bits >> 24 & 0xffff) * 0x1p-40;  // Or it would survive a round trip through float.
    } else if (kind == RANGE) {
      value = low + (high - low) * ((bits >> 11) * 0x1p-53);
      if (decode(encode(value, dtype), dtype) >= high) value = low;
    }
    store(data, i, size, encode(value, dtype));
  }
}

// Every other row of `zero_rows` elements is cleared, and one element in `outliers` grows 32-fold, as do both ends
// of each row of `large_ends` elements. One element in `masked` becomes minus infinity. 0 turns each of these off.
extern "C" __global__ void mctl_change(void* data, u64 n, int dtype, int size, double scale, double shift, int absolute,
                                       u64 zero_rows, u64 outliers, u64 large_ends, u64 masked) {
  EACH(i, n) {
    double value = decode(load(data, i, size), dtype);
    if (!(fabs(value) < infinity())) continue;
    value = (absolute ? fabs(value) : value) * scale + shift;
    if (zero_rows && i / zero_rows % 2 == 0) value = 0;
    if (outliers && random_bits(1, i) % outliers == 0) value *= 32;
    if (large_ends && (i + 1) % large_ends < 2) value *= 32;
    if (masked && random_bits(2, i) % masked == 0) value = -infinity();
    store(data, i, size, encode(value, dtype));
  }
}

// Of each element and its mirror image, one becomes NaN. `half` is 0 or 1, and says which.
extern "C" __global__ void mctl_nans(void* data, u64 n, int dtype, int size, int half) {
  const u64 nan = dtype == F16 ? 0x7e00 : size == 1 ? 0x7f : encode(not_a_number(), dtype);
  EACH(i, n) {
    const u64 mirror = n - 1 - i;
    if ((random_bits(3, i < mirror ? i : mirror) + (i > mirror) + half) % 2) store(data, i, size, nan);
  }
}

// Rounds each element to a multiple of one of 1, 1/2, ... 1/256, if that lies from `low` to below `high`.
extern "C" __global__ void mctl_lattice(void* data, u64 n, int dtype, int size, double low, double high, u64 seed) {
  EACH(i, n) {
    const double steps = 1 << random_bits(seed, i) % 9;
    const double value = floor(decode(load(data, i, size), dtype) * steps + 0.5) / steps;
    if (value >= low && value < high) store(data, i, size, encode(value, dtype));
  }
}

// Each element with a fraction becomes the mean of four random numbers from `low` to `high`. The density of such a
// mean has no edge, so a long sum rounds it up as often as down.
extern "C" __global__ void mctl_smooth(void* data, u64 n, int dtype, int size, double low, double high, u64 seed) {
  EACH(i, n) {
    const double value = decode(load(data, i, size), dtype);
    const u64 bits = random_bits(seed, i), sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    if (value > floor(value)) store(data, i, size, encode(low + (high - low) * (sum * 0x1p-18), dtype));
  }
}

// One element in `places` becomes `value`. No two values of `place` share an element.
extern "C" __global__ void mctl_plant(void* data, u64 n, int dtype, int size, double value, u64 place, u64 places) {
  EACH(i, n) if (random_bits(4, i) % places == place) store(data, i, size, encode(value, dtype));
}

// Moves each float away from zero, by `least` to `most` units in its last place. `least` may be negative.
// Signs, zeros and what is not finite stay.
extern "C" __global__ void mctl_jitter(void* data, u64 n, int dtype, int size, long long least, long long most, u64 seed) {
  EACH(i, n) {
    const u64 bits = load(data, i, size), moved = bits + random_bits(seed, i) % (most - least + 1) + least;
    const double ratio = decode(moved, dtype) / decode(bits, dtype);
    if (ratio > 0.25 && ratio < 4) store(data, i, size, moved);
  }
}

// The most that each output has differed from the reference. Infinite where it cannot be judged.
// With `keeps_nans`, NaN in both is a steady result.
extern "C" __global__ void mctl_spread(const void* output, const void* reference, u64 n, int dtype, int size,
                                       int excuse_overflow, int keeps_nans, float* noise) {
  EACH(i, n) {
    const double got = decode(load(output, i, size), dtype), expected = decode(load(reference, i, size), dtype);
    if (keeps_nans && got != got && expected != expected) continue;
    const double error = got == expected && !excuse_overflow ? 0 : fabs(got - expected);
    noise[i] = error < infinity() ? fmax((double)noise[i], error) : infinity();
  }
}

extern "C" __global__ void mctl_digest(const u8* data, u64 bytes, u64* digest) {
  u64 sum = 0;
  EACH(i, bytes) sum += random_bits(data[i], i * 257);
  atomicAdd(digest, sum);
}

extern "C" __global__ void mctl_magnitude(const void* data, u64 n, int dtype, int size, Magnitude* result) {
  double sum = 0, largest = 0;
  u64 nonzero = 0;
  EACH(i, n) {
    const double value = fabs(decode(load(data, i, size), dtype));
    if (value > 0 && value < infinity()) sum += value, largest = fmax(largest, value), nonzero++;
  }
  if (!nonzero) return;
  atomicAdd(&result->sum, sum);
  atomicMax(&result->largest, (u64)__double_as_longlong(largest));
  atomicAdd(&result->nonzero, nonzero);
}

extern "C" __global__ void mctl_sum(const void* data, u64 n, int dtype, int size, double* total) {
  double sum = 0;
  EACH(i, n) sum += decode(load(data, i, size), dtype);
  if (sum != 0) atomicAdd(total, sum);
}

extern "C" __global__ void mctl_sample(const void* data, u64 n, int dtype, int size, double* sizes, u64 count) {
  EACH(i, count) sizes[i] = fabs(decode(load(data, n == count ? i : random_bits(0, i) % n, size), dtype));
}

__device__ inline void note(u64& count, u64& first, u64 i) {
  if (!count++) first = ~i;
}

__device__ inline void report(const Finding& mine, Finding* all) {
  if (!mine.count) return;
  atomicAdd(&all->count, mine.count);
  atomicMax(&all->first, mine.first);
  atomicAdd(&all->unwritten, mine.unwritten);
  atomicMax(&all->first_unwritten, mine.first_unwritten);
  atomicMax(&all->worst, mine.worst);
}

// `worst` is the largest error in units of the tolerance. NaN passes only where the noise is infinite, and with
// `nan_matches` for another NaN.
// With `noise`, an element may also be off by `weight` times its own noise, plus `floor`.
extern "C" __global__ void mctl_compare(const void* output, const void* reference, u64 n, int dtype, int size,
                                        double rtol, double atol, u64 poison, int poisoned, const float* noise,
                                        double weight, double floor, int nan_matches, Finding* finding) {
  Finding mine = {};
  EACH(i, n) {
    const u64 bits = load(output, i, size), wanted = load(reference, i, size);
    const double got = decode(bits, dtype), expected = decode(wanted, dtype);
    const bool may_match = nan_matches == ANY_NAN || (nan_matches == NAN_BUT_POISON && !(poisoned && bits == poison));
    if (got == got ? bits == wanted : may_match && expected != expected) continue;
    const double error = fabs(got - expected), rounding = noise ? weight * noise[i] + floor : 0;
    const double allowed = fmax(atol + rtol * fabs(expected), rounding);
    // Two 64-bit integers can differ and still be one double.
    if (rounding == infinity() || (error <= allowed && error < infinity() && (dtype < I64 || allowed >= 1))) continue;
    note(mine.count, mine.first, i);
    if (poisoned && bits == poison) note(mine.unwritten, mine.first_unwritten, i);
    const u64 ratio = __double_as_longlong(error < infinity() && allowed > 0 ? error / allowed : infinity());
    if (ratio > mine.worst) mine.worst = ratio;
  }
  report(mine, finding);
}

extern "C" __global__ void mctl_error(const void* output, const void* reference, u64 n, int dtype, int size,
                                      double typical, double* squares) {
  double sum = 0;
  EACH(i, n) {
    const double got = decode(load(output, i, size), dtype), expected = decode(load(reference, i, size), dtype);
    const double error = (got - expected) / fmax(fabs(expected), typical);
    if (fabs(error) < infinity()) sum += error * error;
  }
  if (sum != 0) atomicAdd(squares, sum);
}

extern "C" __global__ void mctl_changed_elements(void* changed, const void* after, const void* before, u64 n, int size) {
  EACH(i, n) store(changed, i, size, load(after, i, size) == load(before, i, size) ? 0 : load(after, i, size));
}

__device__ inline bool is_close(u64 a, u64 b, int dtype, double tolerance, double scale) {
  const double x = decode(a, dtype), y = decode(b, dtype), error = fabs(x - y);
  return a == b || (x != x && y != y) || (dtype < I64 && error < infinity() && error <= tolerance * (scale + fabs(y)));
}

// A value that no tolerance takes for this one. An integer may be an index, so it moves by one and stays in its range,
// and neither a marker of -1 nor a lock in a buffer of zeros moves at all. A float moves by its own amount, since one part
// of a buffer may be a copy of another.
__device__ inline u64 displaced(u64 bits, u64 i, int dtype, double scale) {
  const double value = decode(bits, dtype), factor = 2 + (random_bits(5, i) >> 11) * 0x1p-52;
  if (dtype >= I64) return value > 0 ? bits - 1 : value < -1 || (value == 0 && scale > 0) ? bits + 1 : bits;
  if (!(fabs(value) < infinity())) return encode(scale, dtype);
  return encode(fabs(value) > 2 * scale ? value / 2 / factor : value + (value < 0 ? -scale : scale) * factor, dtype);
}

extern "C" __global__ void mctl_displace(void* live, const void* original, const void* result, u64 n, int dtype, int size,
                                         double tolerance, double scale) {
  EACH(i, n) {
    const u64 start = load(original, i, size);
    if (is_close(start, load(result, i, size), dtype, tolerance, scale)) store(live, i, size, displaced(start, i, dtype, scale));
  }
}

extern "C" __global__ void mctl_keep_displaced(const void* live, void* original, const void* result, u64 n, int dtype,
                                               int size, double tolerance, double scale, Finding* finding) {
  Finding mine = {};
  EACH(i, n) {
    const u64 start = load(original, i, size), other = displaced(start, i, dtype, scale);
    if (!is_close(start, load(result, i, size), dtype, tolerance, scale)) continue;
    if (is_close(other, load(live, i, size), dtype, tolerance, scale)) continue;
    store(original, i, size, other);
    note(mine.count, mine.first, i);
  }
  report(mine, finding);
}

struct alignas(16) Chunk {
  u64 low, high;
};

extern "C" __global__ void mctl_same_bytes(const u8* live, const u8* original, u64 bytes, Finding* finding) {
  Finding mine = {};
  EACH(chunk, (bytes + 15) / 16) {
    if (chunk < bytes / 16) {
      const Chunk a = ((const Chunk*)live)[chunk], b = ((const Chunk*)original)[chunk];
      if (a.low == b.low && a.high == b.high) continue;
    }
    for (u64 i = 16 * chunk; i < 16 * chunk + 16 && i < bytes; i++)
      if (live[i] != original[i]) note(mine.count, mine.first, i);
  }
  report(mine, finding);
}

// An allocation is a band, `bytes` of data, and another band. Both bands repeat `word`, and `band` is a multiple of 16.
extern "C" __global__ void mctl_bands(const u8* allocation, u64 band, u64 bytes, unsigned word, Finding* finding) {
  Finding mine = {};
  const u64 twice = word | (u64)word << 32, end = 2 * band + bytes;
  EACH(j, 2 * band / 16 + 1) {
    const u64 chunk = j < band / 16 ? j : j + bytes / 16;
    if (chunk < end / 16) {
      const Chunk found = ((const Chunk*)allocation)[chunk];
      if (found.low == twice && found.high == twice) continue;
    }
    for (u64 i = 16 * chunk; i < 16 * chunk + 16 && i < end; i++)
      if ((i < band || i >= band + bytes) && allocation[i] != (u8)(word >> 8 * (i & 3))) note(mine.count, mine.first, i);
  }
  report(mine, finding);
}

// Reading leaves clean lines. After a memset, the timed kernel would pay for writing the dirty ones back.
extern "C" __global__ void mctl_flush(Chunk* zeros, u64 n) {
  u64 seen = 0;
  EACH(i, n) {
    const Chunk chunk = zeros[i];
    seen |= chunk.low | chunk.high;
  }
  if (seen) zeros[0].low = 0;
}

__device__ inline u64 nanoseconds() {
#ifdef __CUDA_ARCH__
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#else
  return clock64();
#endif
}

// 16 independent chains a thread, of `rounds` fused multiply-adds each: the card's fp32 rate.
extern "C" __global__ void mctl_arithmetic(float* sink, int rounds, float factor) {
  float sums[16], total = 0;
  for (int i = 0; i < 16; i++) sums[i] = threadIdx.x + i;
#pragma unroll 32
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < 16; i++) sums[i] = fmaf(sums[i], factor, 1.0f);
  for (int i = 0; i < 16; i++) total += sums[i];
  if (total < 0) *sink = total;
}

extern "C" __global__ void mctl_empty() {}

extern "C" __global__ void mctl_delay(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}

// flags[0]: the host lets go. flags[1]: it did not in time.
extern "C" __global__ void mctl_hold(volatile int* flags, u64 limit_ns) {
  const u64 start = nanoseconds();
  while (!flags[0]) {
    if (nanoseconds() - start > limit_ns) {
      flags[1] = 1;
      return;
    }
  }
}
