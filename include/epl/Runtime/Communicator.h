// Non-blocking collectives over all ranks of a job.

#ifndef EPL_RUNTIME_COMMUNICATOR_H
#define EPL_RUNTIME_COMMUNICATOR_H

#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// All ranks start the same collectives in the same order. A collective owns
/// its buffers until it has been waited for.
class Communicator {
public:
  /// Names a collective that was started.
  using Ticket = uint64_t;

  Communicator(int rank, int size) : ownRank(rank), rankCount(size) {}
  virtual ~Communicator() = default;

  int rank() const { return ownRank; }
  int size() const { return rankCount; }

  virtual Ticket startAllReduce(std::byte *data, int64_t count,
                                ElementType type, Reduction reduction) = 0;

  /// `source` is this rank's own part of `target`, or lies outside it.
  virtual Ticket startAllGather(const std::byte *source, int64_t bytes,
                                std::byte *target) = 0;

  /// Does whatever can be done without waiting for another rank.
  virtual void progress() = 0;

  virtual void wait(Ticket ticket) = 0;

private:
  int ownRank;
  int rankCount;
};

/// The communicator of a job of one rank.
std::unique_ptr<Communicator> createSoloCommunicator();

} // namespace epl::runtime

#endif // EPL_RUNTIME_COMMUNICATOR_H
