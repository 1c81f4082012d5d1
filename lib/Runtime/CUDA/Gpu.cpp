#include "CUDA/Gpu.h"

#include "Collectives/Backoff.h"
#include "Support/Messages.h"
#include "Support/Stopwatch.h"

#include <algorithm>
#include <array>

namespace epl::runtime::cuda {

static int64_t mebibytes(int64_t bytes) {
  return (bytes + (1 << 20) - 1) >> 20;
}

int countGpus() {
  int version = 0;
  EPL_CALL(Driver, cuDriverGetVersion, &version);
  if (version / 1000 < CUDA_VERSION / 1000)
    fail("the NVIDIA driver supports CUDA ", version / 1000, ".",
         version % 1000 / 10, ", but this executable needs CUDA ",
         CUDA_VERSION / 1000, "; update the driver");
  CUresult started = EPL_FIND(Driver, cuInit)(0);
  if (started == CUDA_ERROR_NO_DEVICE)
    fail("the NVIDIA driver finds no GPU; check nvidia-smi and "
         "CUDA_VISIBLE_DEVICES");
  check(started, "cuInit");
  int count = 0;
  EPL_CALL(Driver, cuDeviceGetCount, &count);
  return count;
}

// A release can fail only after an error that has been reported already.

Gpu::Gpu(int ordinal) {
  EPL_CALL(Driver, cuDeviceGet, &device, ordinal);
  std::array<char, 256> model{};
  EPL_CALL(Driver, cuDeviceGetName, model.data(), model.size() - 1, device);
  description = model.data();

  // The libraries work in the primary context.
  CUcontext primary = nullptr;
  EPL_CALL(Driver, cuDevicePrimaryCtxRetain, &primary, device);
  context = {primary, [device = device](CUcontext) {
               EPL_FIND(Driver, cuDevicePrimaryCtxRelease)(device);
             }};
  EPL_CALL(Driver, cuCtxSetCurrent, primary);
  newStream(/*priority=*/0);
}

int Gpu::arch() const {
  int major = 0, minor = 0;
  EPL_CALL(Driver, cuDeviceGetAttribute, &major,
           CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  EPL_CALL(Driver, cuDeviceGetAttribute, &minor,
           CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return 10 * major + minor;
}

void Gpu::load(const std::string &image) {
  CUmodule loaded = nullptr;
  EPL_CALL(Driver, cuModuleLoadData, &loaded, image.c_str());
  modules.emplace_back(loaded, EPL_FIND(Driver, cuModuleUnload));
}

int64_t Gpu::freeBytes() const {
  size_t available = 0, total = 0;
  EPL_CALL(Driver, cuMemGetInfo, &available, &total);
  return static_cast<int64_t>(available);
}

void Gpu::requireFree(int64_t bytes, const std::string &remark) const {
  size_t available = 0, total = 0;
  EPL_CALL(Driver, cuMemGetInfo, &available, &total);
  if (static_cast<size_t>(bytes) > available)
    fail("a rank needs ", mebibytes(bytes), " MiB on its GPU (", description,
         "), where ", available >> 20, " of ", total >> 20, " MiB are free",
         remark,
         "; use more devices or micro-batches, or set "
         "cluster.memory_limit to see what would fit");
}

Memory Gpu::allocate(int64_t bytes) const {
  CUdeviceptr address = 0;
  CUresult result =
      EPL_FIND(Driver, cuMemAlloc)(&address, std::max<int64_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    requireFree(bytes);
  check(result, "cuMemAlloc");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the libraries take pointers.
  return {reinterpret_cast<std::byte *>(address),
          [address](std::byte *) { EPL_FIND(Driver, cuMemFree)(address); }};
}

Memory Gpu::allocatePinned(int64_t bytes) {
  void *address = nullptr;
  CUresult result = EPL_FIND(Driver, cuMemHostAlloc)(
      &address, std::max<int64_t>(bytes, 1), CU_MEMHOSTALLOC_DEVICEMAP);
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail("cannot pin the ", mebibytes(bytes),
         " MiB of host memory that a rank needs");
  check(result, "cuMemHostAlloc");
  return {static_cast<std::byte *>(address), EPL_FIND(Driver, cuMemFreeHost)};
}

Memory Gpu::upload(const void *data, int64_t bytes) {
  Memory memory = allocate(bytes);
  copy(memory.get(), data, bytes, compute());
  synchronizeCompute();
  return memory;
}

CUstream Gpu::newStream(int priority) {
  CUstream stream = nullptr;
  EPL_CALL(Driver, cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING,
           priority);
  streams.emplace_back(stream, EPL_FIND(Driver, cuStreamDestroy));
  return stream;
}

// Lower numbers go first.
CUstream Gpu::newUrgentStream() { return newStream(/*priority=*/-1); }

Owned<CUevent> Gpu::newEvent(unsigned flags) {
  CUevent event = nullptr;
  EPL_CALL(Driver, cuEventCreate, &event, flags);
  return {event, EPL_FIND(Driver, cuEventDestroy)};
}

Event Gpu::record(CUstream stream) {
  if (unusedEvents.empty()) {
    unusedEvents.push_back(events.size());
    events.push_back(newEvent(CU_EVENT_DISABLE_TIMING));
  }
  Event next = unusedEvents.back();
  unusedEvents.pop_back();
  EPL_CALL(Driver, cuEventRecord, events[next].get(), stream);
  return next;
}

// The wait takes the event as it is now, so it may be recorded again at once.
void Gpu::streamWait(CUstream stream, Event event) {
  EPL_CALL(Driver, cuStreamWaitEvent, stream, events[event].get(),
           CU_EVENT_WAIT_DEFAULT);
  unusedEvents.push_back(event);
}

bool Gpu::hasReached(Event event) const {
  CUresult result = EPL_FIND(Driver, cuEventQuery)(events[event].get());
  if (result == CUDA_ERROR_NOT_READY)
    return false;
  check(result, "the GPU's work");
  return true;
}

// It polls, since the driver's own wait would never return from a lost peer.
void Gpu::synchronize(Event event) {
  Backoff backoff(/*oversubscribed=*/true);
  for (Stopwatch waiting; !hasReached(event); backoff.pause())
    if (watch)
      watch(waiting.seconds());
  unusedEvents.push_back(event);
}

Graph Gpu::capture(const std::function<void()> &issue) {
  // The threads of NCCL and MPI may go on calling the driver meanwhile.
  EPL_CALL(Driver, cuStreamBeginCapture, compute(),
           CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  try {
    issue();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph raw = nullptr;
  CUresult ended = EPL_FIND(Driver, cuStreamEndCapture)(compute(), &raw);
  Owned<CUgraph> captured;
  if (ended == CUDA_SUCCESS)
    captured = {raw, EPL_FIND(Driver, cuGraphDestroy)};
  if (failure)
    std::rethrow_exception(failure);
  check(ended, "capturing a step, which --no-cuda-graphs turns off");

  CUgraphExec executable = nullptr;
  EPL_CALL(Driver, cuGraphInstantiate, &executable, raw, /*flags=*/0);
  graphs.emplace_back(executable, EPL_FIND(Driver, cuGraphExecDestroy));
  return graphs.size() - 1;
}

void Gpu::replay(Graph graph) const {
  EPL_CALL(Driver, cuGraphLaunch, graphs.at(graph).get(), compute());
}

void Gpu::copy(void *target, const void *source, int64_t bytes,
               CUstream stream) const {
  EPL_CALL(Driver, cuMemcpyAsync, asDevicePointer(target),
           asDevicePointer(source), bytes, stream);
}

Step Gpu::clear(void *target, int64_t bytes) const {
  return [=, this] {
    EPL_CALL(Driver, cuMemsetD8Async, asDevicePointer(target), 0, bytes,
             compute());
  };
}

CUfunction Gpu::function(size_t module, const std::string &name) const {
  CUfunction found = nullptr;
  EPL_CALL(Driver, cuModuleGetFunction, &found, modules.at(module).get(),
           name.c_str());
  return found;
}

CUfunction Gpu::function(const std::string &name) const {
  CUfunction found = nullptr;
  for (const Owned<CUmodule> &module : std::span(modules).subspan(1))
    if (EPL_FIND(Driver, cuModuleGetFunction)(&found, module.get(),
                                              name.c_str()) == CUDA_SUCCESS)
      return found;
  return function(0, name);
}

void Gpu::launch(CUfunction function, int64_t blocks, unsigned threads,
                 void **arguments) const {
  if (blocks > INT32_MAX)
    fail("a kernel has ", blocks, " blocks, more than a GPU can launch");
  EPL_CALL(Driver, cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1,
           /*sharedMemBytes=*/0, compute(), arguments, /*extra=*/nullptr);
}

} // namespace epl::runtime::cuda
