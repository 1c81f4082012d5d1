// Non-blocking collectives and messages between ranks.

#ifndef EPL_RUNTIME_COMMUNICATOR_H
#define EPL_RUNTIME_COMMUNICATOR_H

#include "epl/Runtime/Program.h"

#include <span>

namespace epl::runtime {

/// Names a transfer that was started.
using Ticket = uint64_t;

/// Carries transfers, which own their buffers until they are done. It never
/// blocks, so that a rank can keep several of them moving.
class Transport {
public:
  virtual ~Transport() = default;

  /// Does a little work. False if there was none to do without another rank.
  virtual bool advance() = 0;

  virtual bool isDone(Ticket ticket) const = 0;
};

/// Bytes for, or from, another member of a group.
struct PeerBuffer {
  int peer;
  std::span<std::byte> bytes;
};

/// Collectives in a group of ranks, which all start them in the same order.
class Communicator : public Transport {
public:
  Communicator(int rank, int size) : ownRank(rank), rankCount(size) {}

  int rank() const { return ownRank; }
  int size() const { return rankCount; }

  virtual Ticket startAllReduce(std::byte *data, int64_t count,
                                ElementType type, Reduction reduction) = 0;

  /// `source` is this rank's own part of `target`, or lies outside it.
  virtual Ticket startAllGather(const std::byte *source, int64_t bytes,
                                std::byte *target) = 0;

  /// Sums. `source` has `count` elements for each rank, and lies outside
  /// `target`.
  virtual Ticket startReduceScatter(const std::byte *source, int64_t count,
                                    ElementType type, std::byte *target) = 0;

  /// `source` has `bytes` for each rank, and lies outside `target`.
  virtual Ticket startAllToAll(const std::byte *source, int64_t bytes,
                               std::byte *target) = 0;

  /// An all-to-all of unequal pieces, which match in order for each peer. None
  /// if the communicator leaves that to messages.
  virtual std::optional<Ticket>
  startAllToAllV(std::span<const PeerBuffer> /*sends*/,
                 std::span<const PeerBuffer> /*receives*/) {
    return std::nullopt;
  }

private:
  int ownRank;
  int rankCount;
};

/// Messages between any two ranks of a job. Those of one sender and tag arrive
/// in order.
class Messenger : public Transport {
public:
  virtual Ticket startSend(int rank, int tag,
                           std::span<const std::byte> bytes) = 0;
  virtual Ticket startReceive(int rank, int tag,
                              std::span<std::byte> bytes) = 0;

  /// For a rank with nothing to do. A small send can be done, in that its
  /// buffer is free, before it has left.
  virtual void flush() = 0;
};

/// The communicator of a group of one rank.
std::unique_ptr<Communicator> createSoloCommunicator();

} // namespace epl::runtime

#endif // EPL_RUNTIME_COMMUNICATOR_H
