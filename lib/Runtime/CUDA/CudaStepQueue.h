// The runs of one function on a GPU. All that changes from run to run lies in
// buffers, so the launches are the same each time, and can be replayed.

#ifndef EPL_RUNTIME_CUDA_CUDASTEPQUEUE_H
#define EPL_RUNTIME_CUDA_CUDASTEPQUEUE_H

#include "CUDA/Gpu.h"
#include "epl/Runtime/Device.h"

#include <array>

namespace epl::runtime::cuda {

/// An output that comes to the host at the end of each run.
struct Download {
  int64_t offset;
  std::span<std::byte> bytes;
};

class EventTimer final : public DeviceTimer {
public:
  explicit EventTimer(const Gpu &gpu) : gpu(gpu) {}

  void mark() override;
  std::span<const double> takeIntervals() override;

private:
  const Gpu &gpu;
  std::vector<Owned<CUevent>> events;
  size_t marks = 0;
  std::vector<double> intervals;
};

class CudaStepQueue final : public StepQueue {
public:
  /// What the queues of a device share.
  struct Context {
    Gpu &gpu;
    Device &device;
    CUstream inputStream;
    /// The downloads that are still true of the arena.
    std::span<const Download> current;
  };

  CudaStepQueue(Context &context, const Function &function, size_t scalarCount,
                bool replays);

  /// The GPU memory that a queue holds for a function's next inputs.
  static int64_t inputBytesOf(const Function &function);

  bool takesInputsEarly() const override { return true; }
  void stageInputs(std::span<const Bytes> inputs) override;
  void submit(std::span<const uint64_t> scalars,
              const std::function<void()> &issue) override;
  void storeScalar(size_t index, int64_t offset, int64_t bytes) override;
  std::optional<int64_t> findBadIndex(const CheckIndicesOp &op,
                                      int64_t offset) override;
  std::optional<BadIndex> finish() override;
  DeviceTimer *timer() override { return &eventTimer; }

private:
  void planDownloads();
  void takeInputs();
  void issueWithDownloads(const std::function<void()> &issue);

  Context &context;
  Gpu &gpu;
  const Function &function;
  bool replays, hasRun = false;
  std::optional<Graph> graph;
  CUfunction storeKernel, checkKernel;

  /// The host fills one while the other may be on its way.
  std::array<Memory, 2> pinnedInputs;
  /// The arena's own inputs may be overwritten while the function runs.
  Memory nextInputs;
  /// A BadIndexRecord, and then the scalars.
  int64_t parameterBytes;
  Memory parameters, pinnedParameters;
  Memory pinnedOutputs;
  std::vector<Download> downloads;
  /// A record counts them from 1.
  std::vector<const CheckIndicesOp *> checks;
  EventTimer eventTimer;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_CUDASTEPQUEUE_H
