// A stand-in for libcuda, on the real headers. Device memory is the host's, and a launch runs at once.
// It reports to the stand-in CUPTI, and is as strict as the driver about handles and about recording a graph.
#include <cupti.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "host_driver.h"

extern "C" void fake_callback(CUpti_CallbackDomain, CUpti_CallbackId, const void*);
extern "C" void fake_launch(const char*, uint64_t, uint64_t, const unsigned*, uint32_t, int);

namespace {

struct Node {
  HostKernel* kernel;
  unsigned sizes[7];
  std::vector<std::vector<char>> values;
};
using Graph = std::vector<Node>;

auto& guard = *new std::recursive_mutex;
auto& allocations = *new std::map<CUdeviceptr, size_t>;
auto& reservations = *new std::map<CUdeviceptr, size_t>;
auto& cubins = *new std::vector<CUpti_ModuleResourceData>;
auto& recording = *new std::map<CUstream, Graph*>;
std::atomic<uint32_t> correlations;
CUresult failure;
bool is_graph_broken;

// A symbol of the program, under nvcc's name for it, which does not mark what is static.
template <class Matches>
std::pair<std::string, const Elf64_Sym*> find_symbol(Matches matches) {
  static int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  static auto image = (const char*)mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
  auto head = (const Elf64_Ehdr*)image;
  auto sections = (const Elf64_Shdr*)(image + head->e_shoff);
  for (auto table = sections; table < sections + head->e_shnum; table++) {
    for (size_t at = 0; table->sh_type == SHT_SYMTAB && at < table->sh_size; at += sizeof(Elf64_Sym)) {
      auto symbol = (const Elf64_Sym*)(image + table->sh_offset + at);
      std::string name = image + sections[table->sh_link].sh_offset + symbol->st_name;
      bool is_object = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT;
      if (name.rfind("_ZL", 0) == 0)
        name = is_object ? name.substr(name.find_first_not_of("0123456789", 3)) : "_Z" + name.substr(3);
      if (symbol->st_size && matches(name, *symbol)) return {name, symbol};
    }
  }
  return {};
}

HostKernel* named(CUfunction handle) {
  std::lock_guard lock(guard);
  auto kernel = (HostKernel*)handle;
  auto is_it = [&](auto&, auto& symbol) { return symbol.st_value == (size_t)kernel->address; };
  if (!kernel->name) kernel->name = strdup(find_symbol(is_it).first.c_str());
  return kernel;
}

void load_modules() {
  std::lock_guard lock(guard);
  for (auto& cubin : cubins) {
    CUpti_ResourceData data = {};
    data.resourceDescriptor = &cubin;
    fake_callback(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &data);
  }
  cubins.clear();
}

template <class Parameters, class Work>
CUresult reported(CUpti_CallbackId id, Parameters parameters, Work work, CUfunction handle = nullptr) {
  cuInit(0);
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData data = {CUPTI_API_ENTER, "", &parameters, nullptr, handle ? named(handle)->name : nullptr};
  data.correlationId = ++correlations;
  fake_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  result = work(data.correlationId);
  data.callbackSite = CUPTI_API_EXIT, data.functionReturnValue = &result;
  fake_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}

#define REPORTED(name, ...) reported(CUPTI_DRIVER_TRACE_CBID_##name, name##_params __VA_ARGS__)

uint64_t now_ns(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// Its time is the processor's, which other tests' load does not enter.
void run(Node node, uint32_t correlation, bool in_graph) {
  std::vector<void*> arguments;
  for (auto& value : node.values) {
    arguments.push_back(aligned_alloc(128, value.size() / 128 * 128 + 128));
    memcpy(arguments.back(), value.data(), value.size());
  }
  uint64_t start = now_ns(CLOCK_REALTIME), used = now_ns(CLOCK_THREAD_CPUTIME_ID);
  node.kernel->run(node.kernel->address, arguments.data(), node.sizes);
  uint64_t end = start + now_ns(CLOCK_THREAD_CPUTIME_ID) - used + 1;
  fake_launch(node.kernel->name, start, end, node.sizes, correlation, in_graph);
  for (void* argument : arguments) free(argument);
}

CUresult launch(Node node, CUstream stream, void** parameters, void** extra, uint32_t correlation) {
  load_modules();
  std::lock_guard lock(guard);
  const unsigned* sizes = node.sizes;
  if (failure) return failure;
  if (!sizes[0] || !sizes[3] || sizes[3] * sizes[4] * sizes[5] > 1024) return CUDA_ERROR_INVALID_VALUE;
  for (size_t i = 0; i < node.kernel->count; i++) {
    const char* value = parameters ? (char*)parameters[i] : (char*)extra[1] + node.kernel->offsets[i];
    node.values.emplace_back(value, value + node.kernel->bytes[i]);
  }
  if (recording.count(stream)) recording[stream]->push_back(node);
  else run(node, correlation, false);
  return CUDA_SUCCESS;
}

CUresult parameter_of(void* handle, bool is_function, size_t index, size_t* offset, size_t* bytes) {
  auto kernel = (HostKernel*)handle;
  if (kernel->is_function != is_function) return CUDA_ERROR_INVALID_HANDLE;
  if (index >= kernel->count) return CUDA_ERROR_INVALID_VALUE;
  *offset = kernel->offsets[index], *bytes = kernel->bytes[index];
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

void host_add_cubin(const char* start, const char* end) { cubins.push_back({0, size_t(end - start), start}); }
CUresult host_fail(CUresult error) { return failure = error ? error : failure; }

CUresult cuInit(unsigned) {
  static std::once_flag once;
  std::call_once(once, [] {
    if (const char* path = getenv("CUDA_INJECTION64_PATH"))
      ((int (*)())dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  });
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = !error ? "CUDA_SUCCESS" : error == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED" : "CUDA_ERROR_OTHER";
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  cuInit(0);
  std::lock_guard lock(guard);
  is_graph_broken |= !recording.empty();
  return recording.empty() ? failure : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  cuInit(0);
  std::lock_guard lock(guard);
  *address = (CUdeviceptr)mmap(nullptr, bytes + 256, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  allocations[*address] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  std::lock_guard lock(guard);
  if (allocations.count(address)) munmap((void*)address, allocations[address] + 256);
  allocations.erase(address);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  std::lock_guard lock(guard);
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin() || (--found, address - found->first >= found->second)) return CUDA_ERROR_NOT_FOUND;
  *start = found->first, *bytes = found->second;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned, CUpointer_attribute*, void** values, CUdeviceptr address) {
  auto reserved = reservations.upper_bound(address);
  *(bool*)values[2] = !cuMemGetAddressRange((CUdeviceptr*)values[0], (size_t*)values[1], address);
  if (reserved != reservations.begin() && (--reserved, address - reserved->first < reserved->second))
    *(CUdeviceptr*)values[0] = reserved->first, *(size_t*)values[1] = reserved->second;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr, unsigned long long) {
  auto start = (CUdeviceptr)mmap(nullptr, bytes + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return reservations[*address = (start / alignment + 1) * alignment] = bytes, CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle, unsigned long long) {
  return allocations[address] = bytes, CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle*, void* address) {
  for (auto [start, bytes] : reservations)
    if ((CUdeviceptr)address - start < bytes) return CUDA_SUCCESS;
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle*, size_t, const CUmemAllocationProp*, unsigned long long) { return CUDA_SUCCESS; }
CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc*, size_t) { return CUDA_SUCCESS; }
CUresult cuMemRelease(CUmemGenericAllocationHandle) { return CUDA_SUCCESS; }

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  CUresult result = cuCtxSynchronize();
  if (!result) memmove((void*)to, (void*)from, bytes);
  return result;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return cuMemcpy((CUdeviceptr)to, from, bytes); }

CUresult cuFuncGetParamInfo(CUfunction f, size_t i, size_t* at, size_t* bytes) { return parameter_of(f, true, i, at, bytes); }
CUresult cuKernelGetParamInfo(CUkernel k, size_t i, size_t* at, size_t* bytes) { return parameter_of(k, false, i, at, bytes); }
CUresult cuFuncGetName(const char** name, CUfunction f) { return *name = named(f)->name, CUDA_SUCCESS; }
CUresult cuKernelGetName(const char** name, CUkernel k) { return cuFuncGetName(name, (CUfunction)k); }

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  auto made = new HostKernel(*(HostKernel*)kernel);
  made->is_function = true;
  return *function = (CUfunction)made, CUDA_SUCCESS;
}

CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  *module = nullptr;
  return ((HostKernel*)function)->is_function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule, const char* wanted) {
  auto symbol = find_symbol([&](auto& name, auto&) { return name == wanted; }).second;
  if (symbol) *address = symbol->st_value, *bytes = symbol->st_size;
  return symbol ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void** parameters, void** extra) {
  auto work = [&](uint32_t id) { return launch({named(f), {gx, gy, gz, bx, by, bz, shared}}, stream, parameters, extra, id); };
  return REPORTED(cuLaunchKernel, {f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra}, work, f);
}

CUresult cuLaunchCooperativeKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                   unsigned bz, unsigned shared, CUstream stream, void** parameters) {
  auto work = [&](uint32_t id) { return launch({named(f), {gx, gy, gz, bx, by, bz, shared}}, stream, parameters, nullptr, id); };
  return REPORTED(cuLaunchCooperativeKernel, {f, gx, gy, gz, bx, by, bz, shared, stream, parameters}, work, f);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction f, void** parameters, void** extra) {
  Node node = {named(f), {c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes}};
  auto work = [&](uint32_t id) { return launch(node, c->hStream, parameters, extra, id); };
  return REPORTED(cuLaunchKernelEx, {c, f, parameters, extra}, work, f);
}

// A map holds the address and the sizes, as emulated_driver.py's does.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  auto work = [&](uint32_t) {
    *map = {};
    map->opaque[0] = (cuuint64_t)address;
    for (cuuint32_t axis = 0; axis < rank; axis++) map->opaque[1 + axis] = sizes[axis], map->opaque[8 + axis] = box[axis];
    return CUDA_SUCCESS;
  };
  return REPORTED(cuTensorMapEncodeTiled,
                  {map, type, rank, address, sizes, strides, box, steps, interleave, swizzle, promotion, fill}, work);
}

CUresult cuTexObjectCreate(CUtexObject* handle, const CUDA_RESOURCE_DESC* resource, const CUDA_TEXTURE_DESC* texture,
                           const CUDA_RESOURCE_VIEW_DESC* view) {
  static CUtexObject count;
  return REPORTED(cuTexObjectCreate, {handle, resource, texture, view}, [&](uint32_t) { return *handle = ++count, CUDA_SUCCESS; });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return REPORTED(cuStreamBeginCapture_v2, {stream, mode}, [&](uint32_t) {
    std::lock_guard lock(guard);
    return recording[stream] = new Graph, is_graph_broken = false, CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return REPORTED(cuStreamEndCapture, {stream, graph}, [&](uint32_t) {
    std::lock_guard lock(guard);
    *graph = (CUgraph)recording[stream], recording.erase(stream);
    return is_graph_broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  std::lock_guard lock(guard);
  return *status = recording.count(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }

CUresult cuGraphLaunch(CUgraphExec graph, CUstream) {
  std::lock_guard lock(guard);
  uint32_t correlation = ++correlations;
  for (Node& node : *(Graph*)graph) run(node, correlation, true);
  return CUDA_SUCCESS;
}
}
