// Where a rank keeps its arena and computes.

#ifndef EPL_RUNTIME_DEVICE_H
#define EPL_RUNTIME_DEVICE_H

#include "epl/Runtime/Program.h"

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

  /// The first of the values at `offset` that lies outside [0, limit). A device
  /// that works behind the host tells of it in `finish` instead.
  virtual std::optional<int64_t> findBadIndex(const CheckIndicesOp &op,
                                              int64_t offset) = 0;

  /// Between the two memory spaces. Work after `awaitCopy` sees the result.
  virtual uint64_t startCopy(int64_t source, int64_t target, int64_t bytes) = 0;
  virtual void awaitCopy(uint64_t ticket) {}

  /// Waits for the work so far.
  virtual void synchronize() {}
  /// The same, at the end of a function.
  virtual std::optional<BadIndex> finish() { return std::nullopt; }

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
