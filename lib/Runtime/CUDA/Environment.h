// The variables that CUDA's driver and NCCL read as they start.

#ifndef EPL_RUNTIME_CUDA_ENVIRONMENT_H
#define EPL_RUNTIME_CUDA_ENVIRONMENT_H

#include "epl/Runtime/Program.h"

namespace epl::runtime::cuda {

void prepareEnvironment(const Program &program);

/// Tells which inherited values that has replaced. It runs before a rank's
/// notes can reach the user, and so cannot tell it itself.
void noteReplacedVariables();

} // namespace epl::runtime::cuda

#endif // EPL_RUNTIME_CUDA_ENVIRONMENT_H
