// Finding the ranks that have fallen silent.

#ifndef EPL_RUNTIME_COLLECTIVES_LIVENESSCHECK_H
#define EPL_RUNTIME_COLLECTIVES_LIVENESSCHECK_H

#include "Collectives/JobMessenger.h"
#include "Collectives/Network.h"

namespace epl::runtime {

/// A rank that has waited for half the timeout calls all others, and names
/// those that do not answer in the other half. Ranks answer while they wait,
/// and on each `pulse` of this thread.
std::unique_ptr<Watch> createLivenessCheck(JobMessenger &messenger, int rank,
                                           int size, double timeout,
                                           std::vector<std::string> hosts);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_LIVENESSCHECK_H
