// Collectives of a group that has several ranks on some of several hosts.

#ifndef EPL_RUNTIME_COLLECTIVES_TWOLEVELCOMMUNICATOR_H
#define EPL_RUNTIME_COLLECTIVES_TWOLEVELCOMMUNICATOR_H

#include "epl/Runtime/Communicator.h"

namespace epl::runtime {

struct Levels {
  /// The whole group, for collectives that only move bytes.
  std::unique_ptr<Communicator> flat;
  /// The group's ranks on this host.
  std::unique_ptr<Communicator> local;
  /// The first `lanes` ranks of each host take one slice each across the hosts.
  int lanes = 1;
  /// Those of this rank's lane. Null if it has none.
  std::unique_ptr<Communicator> across;
};

/// Reduces within each host first, so that a host sends each sum only once.
std::unique_ptr<Communicator> createTwoLevelCommunicator(Levels levels);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_TWOLEVELCOMMUNICATOR_H
