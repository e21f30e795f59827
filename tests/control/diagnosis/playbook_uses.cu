
// This follows the playbook's snippets. `plays` calls each of their functions, and `plainly` gives the same results.

__device__ unsigned short narrow(float value) { return __float_as_uint(value) >> 16; }
__device__ float product(const float* x, int row, int column, int length) {
  float sum = 0;
  for (int k = 0; k < length; k++)
    sum += __uint_as_float(narrow(x[row * 64 + k]) << 16) * __uint_as_float(narrow(x[(64 + column) * 64 + k]) << 16);
  return sum;
}

__global__ void plays(const float* x, float* y) {  // One block of 128 threads.
  __shared__ __align__(1024) unsigned short swizzled[72 * 64];
  __shared__ __align__(16) unsigned short plain[72 * 64];
  __shared__ __align__(16) float slices[2][8][128];
  __shared__ int counts[3];
  const int thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
  for (int i = thread; i < 72 * 64; i += 128)
    plain[i] = swizzled[i / 64 * 64 + (i % 64 / 8 ^ i / 64 % 8) * 8 + i % 8] = narrow(x[i]);
  if (thread < 3) counts[thread] = 0;
  for (int i = 4 * thread; i < 2048; i += 512) copy_16(&slices[0][0][0] + i, x + i, true);
  end_tile();
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  wait_for_tile<2>();

  float of_group[4] = {}, of_warp[4] = {}, tile[8][8] = {};
  group_product(swizzled, swizzled + 64 * 64, of_group);
  warp_product(plain + warp * 16 * 64, plain + 64 * 64, 64, of_warp);
  for (int i = 0; i < 4; i++) {
    const int at = (warp * 16 + lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2;
    y[at] = of_group[i], y[512 + at] = of_warp[i];
  }
  multiply_slice(slices[0], slices[1], tile);
  y[1024 + thread] = tile[5][2] + segment_sum(x, thread, 2 * thread);
  const int slot = take_slot(counts, thread % 3);
  y[1152 + 3 * slot + thread % 3] = x[3 * slot + thread % 3];
}

__global__ void plainly(const float* x, float* y) {
  const int thread = threadIdx.x;
  for (int at = thread; at < 512; at += 128) y[at] = product(x, at / 8, at % 8, 64), y[512 + at] = product(x, at / 8, at % 8, 16);
  float sum = 0;
  for (int k = 0; k < 8; k++) sum += x[k * 128 + 64 + thread / 16 * 4 + 1] * x[1024 + k * 128 + thread % 16 * 4 + 2];
  for (int i = thread; i < 2 * thread; i++) sum += x[i];
  y[1024 + thread] = sum;
  y[1152 + thread] = x[thread];
}
