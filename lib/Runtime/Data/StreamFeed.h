// Batches from another process, such as Python's trainer, through a socket.
// docs/program-format.md gives the protocol.

#ifndef EPL_RUNTIME_DATA_STREAMFEED_H
#define EPL_RUNTIME_DATA_STREAMFEED_H

#include "Data/BatchFeed.h"
#include "epl/Runtime/Program.h"

namespace epl::runtime {

/// Takes at most `plan.batches`. The plan's columns count the function's
/// inputs.
std::unique_ptr<BatchFeed> createStreamFeed(const std::string &socket,
                                            const Program &program,
                                            const std::string &function,
                                            FeedPlan plan);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_STREAMFEED_H
