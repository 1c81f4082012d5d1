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

/// Its arena starts as zeros.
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

  /// The first of the values at `offset` that lies outside [0, limit).
  virtual std::optional<int64_t> findBadIndex(const CheckIndicesOp &op,
                                              int64_t offset) = 0;
};

/// Computes on the OpenMP threads that are available now.
std::unique_ptr<Device> createCpuDevice(int64_t arenaBytes);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DEVICE_H
