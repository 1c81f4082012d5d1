// Collectives made of messages, for ranks that share no memory.

#ifndef EPL_RUNTIME_COLLECTIVES_RINGCOMMUNICATOR_H
#define EPL_RUNTIME_COLLECTIVES_RINGCOMMUNICATOR_H

#include "epl/Runtime/Communicator.h"

namespace epl::runtime {

/// `members` are the group's ranks in the job, `rank` among them. No other
/// group of this rank may have the same tag. `messenger` must outlive it.
std::unique_ptr<Communicator> createRingCommunicator(Messenger &messenger,
                                                     int tag,
                                                     std::vector<int> members,
                                                     int rank);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_RINGCOMMUNICATOR_H
