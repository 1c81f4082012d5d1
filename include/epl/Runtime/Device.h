// Where a rank keeps its arena and computes.

#ifndef EPL_RUNTIME_DEVICE_H
#define EPL_RUNTIME_DEVICE_H

#include "epl/Runtime/Program.h"

#include <functional>
#include <span>

namespace epl::runtime {

/// A kernel or a call, bound to its buffers so that it allocates nothing.
class Launch {
public:
  virtual ~Launch() = default;
  virtual void run() = 0;
};

class Network;

struct BadIndex {
  const CheckIndicesOp *check;
  int64_t value;
};

/// Times a device's work without holding it up.
class DeviceTimer {
public:
  virtual ~DeviceTimer() = default;

  /// Notes when the device will have done the work so far.
  virtual void mark() = 0;
  /// Once it has: the seconds from each mark to the next. Forgets the marks.
  virtual std::span<const double> takeIntervals() = 0;
};

/// Hands the runs of one function to a device, each finished before the next.
class StepQueue {
public:
  using Bytes = std::span<const std::byte>;

  virtual ~StepQueue() = default;

  /// Whether the next inputs may be staged between `submit` and `finish`.
  virtual bool takesInputsEarly() const { return false; }
  /// Takes a copy of each of the function's inputs, for the next run.
  virtual void stageInputs(std::span<const Bytes> inputs) = 0;

  /// Starts a run, whose work `issue` gives to the device. That must be the
  /// same work each time, since a device may replay it and not ask again.
  virtual void submit(std::span<const uint64_t> scalars,
                      const std::function<void()> &issue) = 0;
  /// Waits for the run. Its small outputs can then be read without waiting.
  virtual std::optional<BadIndex> finish() { return std::nullopt; }

  /// For `issue`: stores the low bytes of one of the run's scalars.
  virtual void storeScalar(size_t index, int64_t offset, int64_t bytes) = 0;
  /// For `issue`: the first of the values at `offset` that lies outside
  /// [0, limit). A device that works behind the host tells of it in `finish`.
  virtual std::optional<int64_t> findBadIndex(const CheckIndicesOp &op,
                                              int64_t offset) = 0;

  /// Null if the host's clock will do. A run that is replayed cannot be timed.
  virtual DeviceTimer *timer() { return nullptr; }
};

/// Its arena starts as zeros. It may do its work later than it is asked, but
/// always as if in that order.
class Device {
public:
  virtual ~Device() = default;

  virtual void write(int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(int64_t offset, std::span<std::byte> bytes) = 0;

  /// For the communicator of this kind of device; others use read and write.
  virtual std::byte *address(int64_t offset) = 0;

  /// A launch must not outlive its device.
  virtual std::unique_ptr<Launch> prepare(const KernelOp &op) = 0;
  virtual std::unique_ptr<Launch> prepare(const CallOp &op) = 0;

  /// The queue lives as long as the device. With `replays`, a GPU captures a
  /// run as a CUDA graph.
  virtual StepQueue &addQueue(const Function &function, size_t scalarCount,
                              bool replays) = 0;

  /// Between the two memory spaces. Returns an event.
  virtual uint64_t startCopy(int64_t source, int64_t target, int64_t bytes) = 0;
  /// Holds the later work back, but not the host, until a copy or a transfer of
  /// the device's own network has finished.
  virtual void streamWait(uint64_t event) {}

  /// What carries transfers between arenas, unless the host's network does.
  virtual Network *network() { return nullptr; }
};

/// Computes on the OpenMP threads that are available now.
std::unique_ptr<Device> createCpuDevice(int64_t arenaBytes);

/// The device of this executable's target, for the rank's stage. All ranks call
/// it together, and `network` must outlive the device. The CUDA runtime has a
/// definition of its own, and is linked ahead of the CPU's.
std::unique_ptr<Device> createDevice(const Program &program, Network &network,
                                     double timeoutSeconds);

/// Sets the variables that the target's driver reads as it starts, which MPI
/// may make it do. Each target defines it beside `createDevice`.
void prepareDeviceEnvironment(const Program &program);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DEVICE_H
