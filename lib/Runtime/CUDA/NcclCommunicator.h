// An NCCL communicator with a stream of its own.

#ifndef EPL_RUNTIME_CUDA_NCCLCOMMUNICATOR_H
#define EPL_RUNTIME_CUDA_NCCLCOMMUNICATOR_H

#include "CUDA/Gpu.h"
#include "epl/Runtime/Communicator.h"

struct ncclComm;

namespace epl::runtime::cuda {

/// Each transfer starts after what the compute stream has been given so far.
/// Tickets are events.
class NcclCommunicator final : public Communicator {
public:
  /// Gives every member the bytes of the first.
  using Broadcast = std::function<void(std::span<std::byte>)>;

  /// All members must construct it together, and close it together.
  NcclCommunicator(Gpu &gpu, int rank, int size, const Broadcast &broadcast);
  NcclCommunicator(const NcclCommunicator &) = delete;
  NcclCommunicator &operator=(const NcclCommunicator &) = delete;
  ~NcclCommunicator() override { abort(); }

  /// Unless it was closed, this ends whatever is still under way.
  void abort();

  /// For when all its transfers have finished.
  void close();
  /// Fails if NCCL has met an error in the background.
  void checkHealth() const;

  Ticket startAllReduce(std::byte *data, int64_t count, ElementType type,
                        Reduction reduction) override;
  Ticket startAllGather(const std::byte *source, int64_t bytes,
                        std::byte *target) override;
  Ticket startReduceScatter(const std::byte *source, int64_t count,
                            ElementType type, std::byte *target) override;
  Ticket startAllToAll(const std::byte *source, int64_t bytes,
                       std::byte *target) override;
  Ticket startSend(int peer, std::span<const std::byte> bytes);
  Ticket startReceive(int peer, std::span<std::byte> bytes);

  bool advance() override { return false; }
  /// Makes it so for all that the compute stream is given from now on.
  bool isDone(Ticket ticket) const override;

private:
  template <typename Start>
  Ticket afterCompute(Start start);

  Gpu &gpu;
  CUstream stream;
  ncclComm *group = nullptr;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_NCCLCOMMUNICATOR_H
