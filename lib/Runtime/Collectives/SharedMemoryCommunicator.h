// Collectives among the ranks of one host, through memory that all can see.

#ifndef EPL_RUNTIME_COLLECTIVES_SHAREDMEMORYCOMMUNICATOR_H
#define EPL_RUNTIME_COLLECTIVES_SHAREDMEMORYCOMMUNICATOR_H

#include "epl/Runtime/Communicator.h"

namespace epl::runtime {

/// The shared memory that each rank gives a group, whatever the model's size.
size_t stagingBytes();

/// `areas[r]` is rank r's `stagingBytes`, zeroed before any rank gets here.
/// Sums are taken in rank order, so all ranks and all runs get the same bits.
std::unique_ptr<Communicator>
createSharedMemoryCommunicator(int rank, const std::vector<std::byte *> &areas);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_SHAREDMEMORYCOMMUNICATOR_H
