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

  /// One for messages has few channels, each of which costs buffers, and never
  /// holds the host inside NCCL.
  enum class Use : uint8_t { Collectives, Messages };

  /// All members must construct it together, and close it together.
  NcclCommunicator(Gpu &gpu, int rank, int size, const Broadcast &broadcast,
                   Use use = Use::Collectives);
  NcclCommunicator(const NcclCommunicator &) = delete;
  NcclCommunicator &operator=(const NcclCommunicator &) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): NCCL is loaded by now.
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
  std::optional<Ticket>
  startAllToAllV(std::span<const PeerBuffer> sends,
                 std::span<const PeerBuffer> receives) override;
  Ticket startSend(int peer, std::span<const std::byte> bytes);
  Ticket startReceive(int peer, std::span<std::byte> bytes);

  bool advance() override { return false; }
  bool isDone(Ticket ticket) const override { return gpu.hasReached(ticket); }

private:
  /// Makes a call of NCCL's, and sees it through if NCCL returns early.
  template <typename Invoke>
  void complete(const char *call, Invoke invoke);
  template <typename Start>
  Ticket afterCompute(Start start);

  Gpu &gpu;
  CUstream stream;
  bool isBlocking;
  ncclComm *group = nullptr;
};

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_NCCLCOMMUNICATOR_H
