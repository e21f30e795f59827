// The library that CUDA_INJECTION64_PATH names. It writes what it sees of the GPU's work to files of each process.
//
// It always records times, and for that none of our code runs during a launch but the handing over of an empty buffer.
// MCTL_CAPTURE_JOB adds a survey or a capture. The C++ library is not used, since a program may bring an older one.

#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include "activity.h"
#include "capture.h"
#include "survey.h"

namespace {

// CUPTI 12.0 to 13.x only append fields to the records that are read here.
constexpr uint32_t FIRST_VERSION = 18, FIRST_UNKNOWN_VERSION = 140000;

#define CALL(name) CUPTI_DRIVER_TRACE_CBID_##name

void (*on_launch)(const CUpti_CallbackData&, const Call&);

template <class Arguments, bool PER_THREAD>
void on_launch_call(const CUpti_CallbackData& data) {
  Call call = read_call(*(const Arguments*)data.functionParams);
  if (PER_THREAD && !call.stream) call.stream = CU_STREAM_PER_THREAD;
  on_launch(data, call);
}

// A `_ptsz` function has the parameters of the plain one.
constexpr struct {
  CUpti_CallbackId id;
  void (*handle)(const CUpti_CallbackData&);
} HANDLERS[] = {
    {CALL(cuLaunchKernel), on_launch_call<PlainArguments, false>},
    {CALL(cuLaunchKernelEx), on_launch_call<ExtendedArguments, false>},
    {CALL(cuLaunchCooperativeKernel), on_launch_call<CooperativeArguments, false>},
    {CALL(cuLaunchKernel_ptsz), on_launch_call<PlainArguments, true>},
    {CALL(cuLaunchKernelEx_ptsz), on_launch_call<ExtendedArguments, true>},
    {CALL(cuLaunchCooperativeKernel_ptsz), on_launch_call<CooperativeArguments, true>},
    {CALL(cuTensorMapEncodeTiled), on_tiled_map},
    {CALL(cuTensorMapEncodeIm2col), on_other_map},
    {CALL(cuTensorMapEncodeIm2colWide), on_other_map},
    {CALL(cuTensorMapReplaceAddress), on_new_map_address},
    {CALL(cuTexObjectCreate), on_texture},
    {CALL(cuSurfObjectCreate), on_texture},
    {CALL(cuStreamBeginCapture), on_graph_begin},
    {CALL(cuStreamBeginCapture_ptsz), on_graph_begin},
    {CALL(cuStreamBeginCapture_v2), on_graph_begin},
    {CALL(cuStreamBeginCapture_v2_ptsz), on_graph_begin},
    {CALL(cuStreamBeginCaptureToGraph), on_graph_begin},
    {CALL(cuStreamBeginCaptureToGraph_ptsz), on_graph_begin},
    {CALL(cuStreamEndCapture), on_graph_end},
    {CALL(cuStreamEndCapture_ptsz), on_graph_end},
};

void CUPTIAPI on_call(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  int programs_error = errno;
  auto call = (const CUpti_CallbackData*)data;
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    for (auto& handler : HANDLERS)
      if (handler.id == id) handler.handle(*call);
  } else if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) on_module_loaded(*(const CUpti_ResourceData*)data);
    if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) on_module_unloaded();
  } else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API && id == CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020) {
    if (call->callbackSite == CUPTI_API_ENTER) api.cuptiActivityFlushAll(0);
  }
  errno = programs_error;
}

// Where this fails, the times are still recorded, and the reader finds kernels that have no launches.
void follow_launches(CUpti_SubscriberHandle subscriber, const char* job) {
  bool captures = strcmp(job, "capture") == 0;
  if (!load_driver() || !(captures ? read_wanted() : open_tallies())) return;
  on_launch = captures ? capture_launch : survey_launch;
  if (const char* prefixes = getenv("MCTL_CAPTURE_LIBRARIES")) library_prefixes = strdup(prefixes);
  for (auto& handler : HANDLERS) api.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, handler.id);
  api.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED);
  api.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
}

bool watch() {
  CUpti_SubscriberHandle subscriber;  // Subscribing is also how the users of CUPTI keep out of each other's way.
  if (!load_cupti() || !SUCCEEDS(cuptiSubscribe, &subscriber, on_call, nullptr)) return false;
  uint32_t version = 0;
  if (!SUCCEEDS(cuptiGetVersion, &version)) return false;
  if (version < FIRST_VERSION || version >= FIRST_UNKNOWN_VERSION) return refuse("its CUPTI is not of CUDA 12 or 13");
  api.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020);
  if (const char* job = getenv("MCTL_CAPTURE_JOB")) follow_launches(subscriber, job);
  if (!SUCCEEDS(cuptiActivityRegisterCallbacks, buffer_requested, buffer_completed)) return false;
  api.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY2);  // Copies between GPUs, which not every machine has.
  return SUCCEEDS(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) &&
         SUCCEEDS(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_MEMCPY) &&
         SUCCEEDS(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_MEMSET);
}

}  // namespace

// The driver calls this as it starts. The program goes on whatever happens here.
extern "C" int InitializeInjection() {
  const char* folder = getenv("MCTL_CAPTURE_FOLDER");
  if (owner || !folder) return 1;
  owner = getpid();
  snprintf(run_folder, sizeof run_folder, "%s", folder);
  snprintf(stop_path, sizeof stop_path, "%s/stop", folder);
  snprintf(trace_path, sizeof trace_path, "%s/trace-%d-XXXXXX", folder, owner);  // An exec keeps the number.
  int file = mkstemp(trace_path);
  if (file < 0) return 1;
  close(file);
  if (watch()) atexit(finish);
  return 1;
}
