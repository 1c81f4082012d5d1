// Builds a rank's communicators, whichever way the job was started.

#ifndef EPL_RUNTIME_COLLECTIVES_GROUPS_H
#define EPL_RUNTIME_COLLECTIVES_GROUPS_H

#include "Collectives/JobMessenger.h"
#include "Collectives/Network.h"

namespace epl::runtime {

/// The shared memory of one rank: a staging area for each axis.
size_t windowBytes();

/// The rank of the process that a launcher or a platform numbered so.
int rankOfProcess(const Program &program, int process);

struct Topology {
  int rank = 0;
  /// By rank: a number that is the same for those that share memory.
  std::vector<int32_t> neighbourhoods;
  /// By rank, the zeroed `windowBytes` of those that share memory with this
  /// one.
  std::map<int, std::byte *> windowParts;
  /// By rank. Empty on a single host.
  std::vector<std::string> hosts;
  bool isOversubscribed = false;
};

Network connectGroups(const Program &program, const Topology &topology,
                      std::unique_ptr<JobMessenger> messenger, double timeout);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_GROUPS_H
