// One launch for each difficulty. It runs on a GPU and on the host. An argument chooses another, smaller part.
#include <cuda.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <initializer_list>

constexpr int N = 256;
__constant__ float factors[2];
__device__ int calls;

struct Job {
  const float* from;
  int n;
  float scale;
  float* to;
};

#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)

extern "C" {
__global__ void add_one(float* x, int n) { EACH(i, n) x[i] += 1; }
__global__ void in_struct(Job job, const float* bias) { EACH(i, job.n) job.to[i] = job.from[i] * job.scale + (bias ? bias[i] : 0); }
__global__ void twice(const float* from, float* to, int n) { EACH(i, n) to[i] = 2 * from[i]; }
__global__ void with_variables(float* to) { EACH(i, 1) to[0] = factors[1], calls += 1; }
__global__ void with_map(int n, const __grid_constant__ CUtensorMap map, float* to) { EACH(i, n) to[i] = 7; }
__global__ void with_stored_map(const CUtensorMap* map, float* to) { EACH(i, 1) to[0] = 8; }
__global__ void with_table(float** table) { EACH(i, 1) table[0][0] = 9; }
__global__ void only_in_graph(float* x) { EACH(i, N) x[i] += 2; }
__global__ void also_in_graph(float* x) { EACH(i, N) x[i] += 3; }
__global__ void beside_graph(float* x) { EACH(i, N) x[i] += 4; }
__global__ void packed(char c, float* x, short s) { EACH(i, 1) x[0] = c + s; }
__global__ void extended(float* x) { EACH(i, 1) x[0] = 10; }
__global__ void cooperative(float* x) { EACH(i, 1) x[0] = 11; }
__global__ void memories(const float* managed, const float* pinned, float* pooled) { EACH(i, N) pooled[i] = managed[i] + pinned[i]; }
__global__ void in_pool(const float* from, float* to) { EACH(i, N) to[i] = from[i] + 12; }
__global__ void in_pieces(float* x, const float* end) { EACH(i, 1) x[end - x - 1] = 14; }
__global__ void too_large(float* x) { EACH(i, 1) x[0] = 13; }
__global__ void counted(float* x, int n, int step) { EACH(i, n) x[i] = step; }
__global__ void seeded(float* x, int seed) { EACH(i, 1) x[0] = seed; }
__global__ void threaded(float* x) { EACH(i, N) x[i] += 1; }
__global__ void failing(float* x) { __trap(); }
__global__ void nothing() {}
}
__global__ void textured(cudaTextureObject_t texture, float* x) { EACH(i, 1) x[0] = texture != 0; }

float* counting(size_t count = N) {
  float host[N], *device;
  for (int i = 0; i < N; i++) host[i] = i;
  cudaMalloc(&device, count * sizeof(float));
  cudaMemset(device, 0, count * sizeof(float));
  cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
  return device;
}

template <class Kernel>
CUfunction function_of(Kernel kernel) {
  CUfunction function;
#ifdef __CUDACC__
  cudaGetFuncBySymbol(&function, (const void*)kernel);
#else
  cudaGetFuncBySymbol(&function, kernel);
#endif
  return function;
}

#define CHECK(call) \
  if (int error = call) printf("line %d: error %d\n", __LINE__, error)

void arguments(cudaStream_t stream) {
  float *x = counting(), *y = counting(), values[] = {1, 5};
  for (int i = 0; i < 3; i++) add_one<<<2, 32, 0, stream>>>(x, N);
  add_one<<<2, 32, 0, stream>>>(y, N / 2);
  add_one<<<1, 2048>>>(x, N);  // The driver refuses it, and the program must still be the one to find that out.
  nothing<<<1, 1, 0, stream>>>();
  cudaStreamSynchronize(stream);
  printf("refused %d\n", cudaGetLastError() != cudaSuccess);
  x = counting(), y = counting();
  in_struct<<<1, 64>>>(Job{x, N, 3, y}, nullptr);
  in_struct<<<1, 64>>>(Job{x, N, 3, y}, x);
  twice<<<1, 64>>>(x, x + N / 2, N / 2);
  twice<<<1, 64>>>(y, y, N / 2);
  cudaMemcpyToSymbol(factors, values, sizeof values);
  with_variables<<<1, 32>>>(counting());
  seeded<<<1, 32>>>(counting(), getpid());
  for (int step = 0; step < 1000; step++) counted<<<1, 32>>>(x, step < 900 ? N : N / 2, step);
}

void handles() {
  CUtensorMap map, *stored;
  cuuint64_t sizes[] = {32, 8}, strides[] = {128};
  cuuint32_t box[] = {16, 4}, steps[] = {1, 1};
  CHECK(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, counting(2 * N) + 64, sizes, strides, box, steps,
                               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_64B,
                               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  with_map<<<1, 32>>>(N, map, counting());
  cudaMalloc(&stored, sizeof map);
  cudaMemcpy(stored, &map, sizeof map, cudaMemcpyHostToDevice);
  with_stored_map<<<1, 32>>>(stored, counting());
  float *x = counting(), **table;
  cudaMalloc(&table, sizeof x);
  cudaMemcpy(table, &x, sizeof x, cudaMemcpyHostToDevice);
  with_table<<<1, 32>>>(table);
  CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_LINEAR};
  resource.res.linear = {(CUdeviceptr)x, CU_AD_FORMAT_FLOAT, 1, N * sizeof(float)};
  CUDA_TEXTURE_DESC reading = {};
  CUtexObject texture;
  CHECK(cuTexObjectCreate(&texture, &resource, &reading, nullptr));
  textured<<<1, 32>>>(texture, counting());
}

void graphs(cudaStream_t stream, cudaStream_t other) {
  float *x = counting(), *y = counting();
  cudaDeviceSynchronize();
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  function_of(beside_graph);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int i = 0; i < 2; i++) only_in_graph<<<1, 32, 0, stream>>>(x);
  also_in_graph<<<1, 32, 0, stream>>>(x);
  beside_graph<<<1, 32, 0, other>>>(y);
  CHECK(cudaStreamEndCapture(stream, &graph));
  cudaGraphInstantiate(&runnable, graph, 0);
  for (int i = 0; i < 3; i++) cudaGraphLaunch(runnable, stream);
  also_in_graph<<<1, 32, 0, stream>>>(x);
}

void driver_launches() {
  float* x = counting();
  struct { char c; float* x; short s; } buffer = {3, x, 40};
  size_t bytes = 18;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  CHECK(cuLaunchKernel(function_of(packed), 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, extra));
  void* parameters[] = {&x};
  CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  cluster.value.clusterDim = {2, 1, 1};
  CUlaunchConfig config = {4, 1, 1, 32, 1, 1, 128, nullptr, &cluster, 1};
  CHECK(cuLaunchKernelEx(&config, function_of(extended), parameters, nullptr));
  CHECK(cuLaunchCooperativeKernel(function_of(cooperative), 1, 1, 1, 32, 1, 1, 0, nullptr, parameters));
}

void kinds_of_memory(cudaStream_t stream) {
  float *managed, *pinned, *pooled, *pool = counting(1 << 22);
  cudaMallocManaged(&managed, N * sizeof(float));
  cudaMallocHost(&pinned, N * sizeof(float));
  cudaMallocAsync(&pooled, N * sizeof(float), stream);
  for (int i = 0; i < N; i++) managed[i] = i, pinned[i] = 100;
  memories<<<1, 32, 0, stream>>>(managed, pinned, pooled);
  in_pool<<<1, 32>>>(pool, pool + (1 << 21));
  too_large<<<1, 32>>>(pool);
}

void mapped_by_hand() {
  constexpr size_t PIECE = 2 << 20;
  CUdeviceptr start;
  CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED};
  kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CHECK(cuMemAddressReserve(&start, 64 * PIECE, PIECE, 0, 0));
  for (size_t at : {size_t(0), PIECE}) {
    CUmemGenericAllocationHandle piece;
    CHECK(cuMemCreate(&piece, PIECE, &kind, 0));
    CHECK(cuMemMap(start + at, PIECE, 0, piece, 0));
  }
  CHECK(cuMemSetAccess(start, 2 * PIECE, &access, 1));
  cudaMemset((void*)start, 0, 2 * PIECE);
  in_pieces<<<1, 32>>>((float*)start, (float*)(start + 2 * PIECE));
}

void* in_thread(void* x) {
  for (int i = 0; i < 200; i++) threaded<<<1, 32>>>((float*)x);
  return nullptr;
}

int main(int count, char** words) {
  const char* part = count > 1 ? words[1] : "";
  if (*part) add_one<<<2, 32>>>(counting(), N);
  if (!strcmp(part, "fail")) failing<<<1, 1>>>(counting());
  if (!strcmp(part, "grids"))
    for (int i = 1; i <= 3000; i++) nothing<<<1, dim3(1 + i % 32, 1 + i / 32 % 32), i / 1024>>>();
  if (!strcmp(part, "hang")) {
    cudaDeviceSynchronize();
    printf("hanging %d\n", getpid()), fflush(stdout), sleep(600);
  }
  if (!*part) {
    cudaStream_t streams[2];
    for (auto& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaStream_t blocking;
    cudaStreamCreate(&blocking);
    arguments(blocking), handles(), graphs(streams[0], streams[1]), driver_launches(), kinds_of_memory(streams[1]);
    mapped_by_hand();
    pthread_t threads[4];
    float* x = counting();
    for (auto& thread : threads) pthread_create(&thread, nullptr, in_thread, x);
    for (auto& thread : threads) pthread_join(thread, nullptr);
  }
  cudaDeviceSynchronize();
  cudaError_t error = cudaGetLastError();
  puts(cudaGetErrorName(error));
  return error != cudaSuccess;
}
