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

/// Work that a Gpu has captured.
using Graph = size_t;

/// Starts the driver, and fails if it is unfit or finds no GPU.
int countGpus();

class Gpu {
public:
  /// Takes that one of the GPUs which `countGpus` found, for this thread.
  explicit Gpu(int ordinal);

  const std::string &name() const { return description; }
  /// Such as 90.
  int arch() const;
  /// Adds a module of kernels.
  void load(const std::string &image);

  int64_t freeBytes() const;
  /// Fails with one line that tells the sizes, and then `remark`.
  void requireFree(int64_t bytes, const std::string &remark = "") const;
  Memory allocate(int64_t bytes) const;
  /// Host memory that the GPU can reach at the same address.
  static Memory allocatePinned(int64_t bytes);
  /// A copy on the GPU. It waits, so it is not for use within a step.
  Memory upload(const void *data, int64_t bytes);

  CUstream compute() const { return streams.front().get(); }
  /// Its work gets ahead of the compute stream's where both are ready.
  CUstream newUrgentStream();

  static Owned<CUevent> newEvent(unsigned flags);
  /// Records an event after the work that `stream` has now. Each event is used
  /// once.
  Event record(CUstream stream);
  /// Holds the stream's later work back, but not the host.
  void streamWait(CUstream stream, Event event);
  bool hasReached(Event event) const;
  /// Holds the host back.
  void synchronize(Event event);
  void synchronizeCompute() { synchronize(record(compute())); }
  /// Called again and again in `synchronize`, with its seconds so far. It may
  /// throw.
  std::function<void(double)> watch;

  /// Records, and does not run, what `issue` hands to the compute stream and to
  /// the streams that wait for it. It must wait for those in turn.
  Graph capture(const std::function<void()> &issue);
  void replay(Graph graph) const;
  /// NCCL cannot end a communicator while a graph holds one of its transfers.
  void dropGraphs() { graphs.clear(); }

  void copy(void *target, const void *source, int64_t bytes,
            CUstream stream) const;
  Step clear(void *target, int64_t bytes) const;

  /// Modules count in the order of their loading.
  CUfunction function(size_t module, const std::string &name) const;
  /// One of the runtime's own kernels, which is the same in any module.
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
  std::vector<Owned<CUmodule>> modules;
  std::vector<Owned<CUstream>> streams;
  /// By event.
  std::vector<Owned<CUevent>> events;
  std::vector<Event> unusedEvents;
  std::vector<Owned<CUgraphExec>> graphs;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_GPU_H
