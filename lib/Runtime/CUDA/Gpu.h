// One GPU: its memory, streams, events and kernels.

#ifndef EPL_RUNTIME_CUDA_GPU_H
#define EPL_RUNTIME_CUDA_GPU_H

#include "CUDA/KernelArguments.h"
#include "CUDA/Libraries.h"

#include <functional>
#include <string>
#include <vector>

namespace epl::runtime::cuda {

/// The host may compute with a GPU's address, but not read through it.
using Memory = std::shared_ptr<std::byte>;
inline CUdeviceptr asDevicePointer(const void *address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

/// Hands one piece of work to the compute stream, and does not wait for it.
using Step = std::function<void()>;
using Steps = std::vector<Step>;

/// A place in a stream.
using Event = uint64_t;

class Gpu {
public:
  /// Takes the GPU of this process's place on its host, for this thread.
  explicit Gpu(const std::vector<int> &visibleDevices);

  const std::string &name() const { return description; }
  /// Such as 90.
  int arch() const;
  void load(const std::string &image);

  /// Fails with one line that tells the sizes.
  void requireFree(int64_t bytes) const;
  Memory allocate(int64_t bytes) const;
  /// Host memory that the GPU can reach at the same address.
  static Memory allocatePinned(int64_t bytes);
  /// A copy on the GPU. It waits, so it is not for use within a step.
  Memory upload(const void *data, int64_t bytes);

  CUstream compute() const { return streams.front().get(); }
  /// Its work gets ahead of the compute stream's where both are ready.
  CUstream newUrgentStream();

  /// Records an event after the work that `stream` has now. Each event is used
  /// once.
  Event record(CUstream stream);
  /// Holds the stream's later work back, but not the host.
  void streamWait(CUstream stream, Event event);
  /// Holds the host back.
  void synchronize(Event event);
  void synchronizeCompute() { synchronize(record(compute())); }
  /// Called again and again in `synchronize`, with its seconds so far. It may
  /// throw.
  std::function<void(double)> watch;

  void copy(void *target, const void *source, int64_t bytes,
            CUstream stream) const;
  Step clear(void *target, int64_t bytes) const;

  CUfunction function(const std::string &name) const;
  void launch(CUfunction function, int64_t blocks, unsigned threads,
              void **arguments) const;
  /// One of the runtime's own kernels.
  template <typename Arguments>
  void launch(CUfunction function, int64_t threads, Arguments arguments) const {
    void *only = &arguments;
    launch(function, (threads + blockThreads - 1) / blockThreads, blockThreads,
           &only);
  }
  template <typename Arguments>
  Step step(const std::string &kernel, int64_t threads,
            const Arguments &arguments) const {
    return [=, this, found = function(kernel)] {
      launch(found, threads, arguments);
    };
  }

private:
  CUstream newStream(int priority);

  CUdevice device = 0;
  std::string description;
  Owned<CUcontext> context;
  Owned<CUmodule> kernels;
  std::vector<Owned<CUstream>> streams;
  /// By event.
  std::vector<Owned<CUevent>> events;
  std::vector<Event> unusedEvents;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_GPU_H
