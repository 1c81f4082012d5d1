// The command serve: ranks that stay up, and do what Python's trainer asks.

#ifndef EPL_RUNTIME_DRIVER_SERVE_H
#define EPL_RUNTIME_DRIVER_SERVE_H

#include "Driver/Job.h"

namespace epl::runtime {

/// `program` is the job's, whose offsets change as variants join it. Returns
/// the signal at which the ranks stopped, or else 0. A rank that `hasTrainer`
/// connects to the socket.
int serve(Program &program, Job &job, Network &network, bool hasTrainer);

} // namespace epl::runtime

#endif // EPL_RUNTIME_DRIVER_SERVE_H
